about: Each of 1,000 queues, made by a placement rule, has one waiting application.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions:
    - name: default
      placementrules: [{name: provided, create: true}]
      queues:
      - name: root
        submitacl: "*"
        childtemplate: {resources: {guaranteed: {vcore: 4}, max: {vcore: 8}}}
        queues: [{name: default}]
- nodes: {count: 500, cpu: 16, memory: 64Gi}
- submit: {name: job, count: 1000, queue: "root.team-{i}", executors: 3, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
