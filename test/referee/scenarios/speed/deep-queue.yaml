about: 2,000 applications wait for a full pool while small ones arrive for an idle pool. Read gangP50s and schedulerCpuS.
dialects: [plain, native, muster] # nothing waits under the floor
targets:
- {figure: gangP50s, atMost: 1, of: plain}
- {figure: schedulerCpuS, atMost: 1, of: plain}
steps:
- queues: |
    partitions:
    - name: default
      queues:
      - name: root
        submitacl: "*"
        queues: [{name: a}, {name: b}]
- nodes: {name: full, count: 10, cpu: 8, memory: 64Gi, labels: {pool: full}}
- nodes: {name: idle, count: 500, cpu: 8, memory: 64Gi, labels: {pool: idle}}
- scheduler: start
- submit: {name: holder, queue: root.a, executors: 79, batch: 100, nodeSelector: {pool: full}}
- await: {apps: holder, that: {completed: 1}, for: 1m}
- submit: {name: waiting, count: 2000, queue: root.a, executors: 2, nodeSelector: {pool: full}}
- sleep: 30s
- measure: true
- submit: {name: job, count: 20, every: 1s, queue: root.b, executors: 5, nodeSelector: {pool: idle}}
- await: {apps: job-*, that: {completed: 20}, for: 2m}
