about: Gangs of 200 that want one executor a node wait on 2,000 nodes.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {count: 2000, cpu: 16, memory: 64Gi}
- submit: {name: job, count: 10, queue: root.a, executors: 200, onePerNode: true, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
