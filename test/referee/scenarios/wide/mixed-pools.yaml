about: Five shapes of application wait for general, high-memory, spot and GPU pools, with taints, in three zones.
noKubelet: true
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {name: general, count: 600, cpu: 16, memory: 64Gi, zones: [a, b, c], labels: {pool: general}}
- nodes: {name: highmem, count: 150, cpu: 16, memory: 256Gi, zones: [a, b, c], labels: {pool: highmem}}
- nodes: {name: spot, count: 300, cpu: 8, memory: 32Gi, zones: [a, b, c], labels: {pool: spot}, taints: [{key: spot, effect: NoSchedule}]}
- nodes: {name: gpu, count: 60, cpu: 32, memory: 128Gi, gpu: 4, zones: [a, b], labels: {pool: gpu}, taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
- submit: {name: small, count: 200, queue: root.a, executors: 3, eager: true}
- submit: {name: etl, count: 30, queue: root.a, executors: 40, cores: 3, memoryMiB: 6144, nodeSelector: {pool: general}, eager: true}
- submit: {name: join, count: 15, queue: root.b, executors: 20, cores: 2, memoryMiB: 49152, nodeSelector: {pool: highmem}, eager: true}
- submit: {name: cheap, count: 20, queue: root.b, executors: 30, cores: 2, memoryMiB: 4096, nodeSelector: {pool: spot}, tolerations: [{key: spot, operator: Exists}], eager: true}
- submit: {name: train, count: 10, queue: root.b, executors: 16, cores: 4, gpu: 1, tolerations: [{key: nvidia.com/gpu, operator: Exists}], eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {missing: 0}, for: 5m}
