about: Each of 1,000 waiting executors has a claim that is provisioned on the node that it gets.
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
- storageClass: local
- submit: {name: job, count: 50, queue: root.a, executors: 20, volume: local, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
