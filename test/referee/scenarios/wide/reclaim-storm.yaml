about: Borrowers fill the cluster, and 40 applications take half of it back at once, by guarantee or, under plain, by priority.
dialects: [plain, muster]
targets:
- {figure: seconds, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions:
    - name: default
      queues:
      - name: root
        properties: {preemption.delay: 1ms} # plain has no delay
        queues:
        - {name: a, resources: {guaranteed: {vcore: 800}}}
        - {name: b, resources: {guaranteed: {vcore: 800}}}
- nodes: {count: 100, cpu: 16, memory: 64Gi}
- scheduler: start
- submit: {name: warm, queue: root.a, executors: 1, run: 1ms}
- await: {apps: warm, that: {finished: 1}}
- submit: {name: borrower, count: 40, queue: root.a, executors: 1, maxExecutors: 39, batch: 40}
- await: {apps: borrower-*, that: {incomplete: 0}}
- scale: {apps: borrower-*, executors: 39}
- await: {apps: borrower-*, that: {missing: 0}, for: 2m}
- measure: true
- submit: {name: owner, count: 40, queue: root.b, executors: 19, batch: 20, priority: 100}
- await: {apps: owner-*, that: {incomplete: 0}, for: 5m}
