about: 3,000 executors of 100 applications with no driver pod wait on 1,000 nodes.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {count: 1000, cpu: 16, memory: 64Gi}
- submit: {name: job, count: 100, queue: root.a, executors: 30, cores: 2, client: true, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
