about: Four gangs of 1,000 executors wait on 5,000 empty nodes.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {count: 5000, cpu: 16, memory: 64Gi}
- submit: {name: job, count: 4, queue: root.a, executors: 1000, cores: 4, memoryMiB: 8192, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
