about: 50 applications under dynamic allocation grow from 2 executors to 20 and shrink again, three times. The drivers set the pace, so read bindP50ms.
dialects: [plain, muster]
targets:
- {figure: bindP50ms, atMost: 1, of: plain}
- {figure: schedulerCpuS, of: plain}
- {figure: schedulerPeakMiB, of: plain}
steps:
- queues: |
    partitions: [{name: default, queues: [{name: root, queues: [{name: a}, {name: b}]}]}]
- nodes: {count: 500, cpu: 16, memory: 64Gi}
- scheduler: start
- submit: {name: warm, queue: root.a, executors: 1, run: 1ms}
- await: {apps: warm, that: {finished: 1}}
- submit: {name: job, count: 50, queue: root.a, executors: 2, maxExecutors: 20, batch: 20}
- await: {apps: job-*, that: {incomplete: 0}}
- measure: true
- scale: {apps: job-*, executors: 20}
- await: {apps: job-*, that: {missing: 0}, for: 2m}
- scale: {apps: job-*, executors: 2}
- scale: {apps: job-*, executors: 20}
- await: {apps: job-*, that: {missing: 0}, for: 2m}
- scale: {apps: job-*, executors: 2}
- scale: {apps: job-*, executors: 20}
- await: {apps: job-*, that: {missing: 0}, for: 2m}
