about: The scheduler restarts beside 50,000 bound pods. Read how long a new application then waits.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {count: 4000, cpu: 16, memory: 64Gi}
- scheduler: start
- submit: {name: old, count: 500, queue: root.a, executors: 99, eager: true}
- await: {apps: old-*, that: {missing: 0}, for: 15m}
- scheduler: kill
- submit: {name: new, queue: root.b, executors: 10, eager: true}
- measure: true
- scheduler: start
- await: {apps: new, that: {missing: 0}, for: 5m}
