about: Other pods leave holes of 1, 3 and 6 cores. Executors of 4 cores fit only the last, a fifth of the nodes.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {name: tight, count: 2000, cpu: 16, memory: 64Gi}
- foreign: {name: on-tight, count: 2000, node: "tight-{i}", cpu: 15}
- nodes: {name: narrow, count: 1200, cpu: 16, memory: 64Gi}
- foreign: {name: on-narrow, count: 1200, node: "narrow-{i}", cpu: 13}
- nodes: {name: roomy, count: 800, cpu: 16, memory: 64Gi}
- foreign: {name: on-roomy, count: 800, node: "roomy-{i}", cpu: 10}
- submit: {name: wide, count: 20, queue: root.a, executors: 20, cores: 4, eager: true}
- submit: {name: thin, count: 30, queue: root.b, executors: 20, cores: 1, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
