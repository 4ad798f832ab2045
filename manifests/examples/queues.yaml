# Two teams that share a cluster, and a queue for everybody else. Applying this replaces the queue file in force.
apiVersion: v1
kind: ConfigMap
metadata:
  name: muster-queues
  namespace: muster-system
data:
  queues.yaml: |
    queues:
      - name: default
      - name: ads
        resources:
          guaranteed: {cpu: 16, memory: 64Gi}
          max: {cpu: 24, memory: 96Gi}
        queues:
          - name: batch
          - name: adhoc
            maxapplications: 2
      - name: research
        resources:
          guaranteed: {cpu: 8, memory: 32Gi}
