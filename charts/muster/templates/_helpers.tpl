{{- define "muster.name" -}}
{{- ternary .Release.Name (printf "%s-muster" .Release.Name) (contains "muster" .Release.Name) -}}
{{- end }}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name, namespace and labels of an object in Muster's namespace. Further labels may follow it. */}}
{{- define "muster.metadata" -}}
name: {{ include "muster.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "muster.selector" . | nindent 2 }}
{{- end }}

{{- define "muster.image" -}}
{{- $repository := required "set image.repository to where you pushed the image: make image IMAGE=REPOSITORY" .Values.image.repository -}}
{{- if .Values.image.digest -}}
{{ $repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}

{{/* YAML reads a bare on or off as a boolean. */}}
{{- define "muster.demand" -}}
{{- get (dict "true" "on" "false" "off") (toString .Values.demand) | default .Values.demand -}}
{{- end }}

{{/* CEL variables that both admission policies use. */}}
{{- define "muster.userInfoVariables" -}}
- name: key
  expression: "'yunikorn.apache.org/user.info'"
- name: ownStamp
  expression: >-
    '{"user":' + strings.quote(request.userInfo.username) +
    ',"groups":[' + request.userInfo.?groups.orValue([]).map(g, strings.quote(g)).join(',') + ']}'
- name: isController
  expression: >-
    request.userInfo.username == 'system:kube-controller-manager' ||
    request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
- name: pod
  expression: >-
    {{ include "muster.podOf" "object" }}
- name: stamp
  expression: variables.pod.?metadata.?annotations[?variables.key].orValue('')
- name: oldStamp
  expression: >-
    oldObject == null ? '' :
    ({{ include "muster.podOf" "oldObject" }})
    .?metadata.?annotations[?variables.key].orValue('')
{{- end }}

{{/* The CEL for a pod, or for the pod template of a workload. */}}
{{- define "muster.podOf" -}}
request.kind.kind == 'Pod' ? dyn({{ . }}) :
    request.kind.kind == 'CronJob' ? dyn({{ . }}).spec.jobTemplate.spec.template : dyn({{ . }}).spec.template
{{- end }}

{{/* The workloads whose pods Kubernetes' controllers create. */}}
{{- define "muster.workloadRules" -}}
- {apiGroups: [""], apiVersions: [v1], resources: [replicationcontrollers], operations: [CREATE, UPDATE], scope: Namespaced}
- {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets, deployments, replicasets, statefulsets], operations: [CREATE, UPDATE], scope: Namespaced}
- {apiGroups: [batch], apiVersions: [v1], resources: [cronjobs, jobs], operations: [CREATE, UPDATE], scope: Namespaced}
{{- end }}
