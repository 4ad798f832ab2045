about: 60 applications of 50 executors are submitted at once to 500 nodes. Read seconds.
dialects: [floor, plain, native, muster]
targets:
- {figure: seconds, atMost: 1.1, of: floor}
steps:
- queues: |
    partitions:
    - name: default
      queues:
      - name: root
        submitacl: "*"
        queues: [{name: a}, {name: b}]
- nodes: {count: 500, cpu: 16, memory: 64Gi}
- scheduler: start
- submit: {name: warm, queue: root.a, executors: 1}
- await: {apps: warm, that: {completed: 1}, for: 1m}
- measure: true
- submit: {name: job, count: 60, queue: root.a, executors: 50, cores: 2, memoryMiB: 4096}
- await: {apps: job-*, that: {completed: 60}, for: 3m}
