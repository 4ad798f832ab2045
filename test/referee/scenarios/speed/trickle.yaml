about: An application of 10 executors arrives every 0.7 s on 2,000 nodes. Read gangP50s and bindP99ms.
dialects: [floor, plain, native, muster]
targets:
- {figure: gangP50s, atMost: 1.3, of: floor}
- {figure: bindP99ms, atMost: 0.333, of: native}
steps:
- queues: |
    partitions:
    - name: default
      queues:
      - name: root
        submitacl: "*"
        queues: [{name: a}, {name: b}]
- nodes: {count: 2000, cpu: 16, memory: 64Gi}
- scheduler: start
- submit: {name: warm, queue: root.a, executors: 1}
- await: {apps: warm, that: {completed: 1}, for: 1m}
- sleep: 3s
- measure: true
- submit: {name: job, count: 30, every: 700ms, queue: root.a, executors: 10, cores: 2, memoryMiB: 4096}
- await: {apps: job-*, that: {completed: 30}, for: 2m}
