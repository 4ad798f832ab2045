# Format 1 of the state ConfigMap. Every later release must open it: never change this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: muster-queues-state
data:
  version: "1"
  origin: muster-queues
  applied: "2026-03-01T09:30:00Z"
  edit: 5f1d7c0e6f0b4c1f9a3e8d2b7c6a5e4d3c2b1a09f8e7d6c5b4a3928170615243
  edited: "2026-03-02T10:00:00Z"
binaryData:
  last-good.yaml.gz: H4sIAAAAAAACAyssTS1NLbZSiK7OS8xNtVJISU1LLM0pqdVRgAqkluTUxnIBAJ087pUnAAAA
  scheduler.json.gz: H4sIAAAAAAACA6tWKkstKs7Mz1OyMqwFADOaMHENAAAA
