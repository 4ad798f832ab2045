about: Gangs of 200 that want an even spread over three zones wait on 2,000 nodes.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {count: 2000, cpu: 16, memory: 64Gi, zones: [a, b, c]}
- submit: {name: job, count: 10, queue: root.a, executors: 200, spreadOver: topology.kubernetes.io/zone, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
