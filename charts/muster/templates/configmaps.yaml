{{- with .Values.queues.file }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Values.queues.configMap | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "muster.selector" $ | nindent 4 }}
data:
  {{- dict "queues.yaml" (ternary . (toYaml .) (kindIs "string" .)) | toYaml | nindent 2 }}
{{- end }}
{{- with .Values.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "muster.name" $ }}-config
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "muster.selector" $ | nindent 4 }}
data:
  config.yaml: |
    {{- merge (dict) . (dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration") | toYaml | nindent 4 }}
{{- end }}
