about: 5,000 pods of 100 gangs already wait on 2,000 empty nodes when the scheduler starts. Read podsPerSecond.
noKubelet: true
dialects: [floor, plain, native, muster]
targets:
- {figure: podsPerSecond, atLeast: 0.8, of: floor}
- {figure: podsPerSecond, atLeast: 2, of: plain}
- {figure: seconds, atMost: 1.5, of: floor}
- {figure: writesPerPod, atMost: 1.1}
- {figure: schedulerCpuS, atMost: 0.125, of: native}
- {figure: schedulerPeakMiB, atMost: 1, of: plain}
steps:
- queues: |
    partitions:
    - name: default
      queues:
      - name: root
        submitacl: "*"
        queues: [{name: a}, {name: b}]
- nodes: {count: 2000, cpu: 16, memory: 64Gi}
- submit: {name: job, count: 100, queue: root.a, executors: 49, cores: 2, memoryMiB: 4096, eager: true}
- measure: true
- scheduler: start
- await: {apps: "*", that: {bound: 5000}, for: 3m}
