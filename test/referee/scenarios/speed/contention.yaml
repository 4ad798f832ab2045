about: 200 applications of 8 cores, 2 s each, on 160 cores. Perfect packing takes 20 s. Read seconds.
dialects: [native, muster] # the floor ignores room, and plain fills the cluster with drivers and stalls
targets:
- {figure: seconds, atMost: 25} # 1.25 times perfect packing
steps:
- queues: |
    partitions:
    - name: default
      queues:
      - name: root
        submitacl: "*"
        queues: [{name: a}, {name: b}]
- nodes: {count: 20, cpu: 8, memory: 64Gi}
- scheduler: start
- submit: {name: warm, queue: root.a, executors: 1, run: 1ms}
- await: {apps: warm, that: {finished: 1}, for: 1m}
- measure: true
- submit: {name: job, count: 200, queue: root.a, executors: 7, run: 2s}
- await: {apps: job-*, that: {finished: 200}, for: 100s}
