about: 2,000 applications of one executor wait on 500 empty nodes.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {count: 500, cpu: 16, memory: 64Gi}
- submit: {name: job, count: 2000, queue: root.a, executors: 1, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
