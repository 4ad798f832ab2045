queues:
  - name: streaming
    resources:
      max: {cpu: 6}
