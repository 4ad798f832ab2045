{{- if .Values.defaultScheduler.enabled -}}
{{- $selector := .Values.defaultScheduler.namespaceSelector }}
{{- if kindIs "invalid" $selector }}
{{- $selector = dict "matchLabels" (dict "muster.dev/default-scheduler" "true") }}
{{- end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "muster.name" . }}-default-scheduler
  labels:
    {{- include "muster.selector" . | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    matchPolicy: Equivalent
    # Muster must never wait for itself, or for the pods that a cluster needs in order to come up.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
      {{- include "muster.workloadRules" . | nindent 6 }}
  variables:
    {{- include "muster.userInfoVariables" . | nindent 4 }}
    # A controller's copy must stay equal to its source, and an update that added a stamp would restart a workload.
    - name: wanted
      expression: "oldObject != null ? variables.oldStamp : variables.isController ? '' : variables.ownStamp"
    - name: path
      expression: >-
        request.kind.kind == 'Pod' ? '/metadata' :
        request.kind.kind == 'CronJob' ? '/spec/jobTemplate/spec/template/metadata' : '/spec/template/metadata'
  mutations:
    # A DaemonSet's pods need the default scheduler, which preempts to make room for them.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          request.kind.kind == 'Pod' && variables.pod.spec.schedulerName == 'default-scheduler' && !has(variables.pod.spec.nodeName) &&
          !variables.pod.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')
          ? [JSONPatch{op: 'replace', path: '/spec/schedulerName', value: '{{ first .Values.schedulerNames }}'}] : []
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.stamp != '' || variables.wanted == '' ? [] :
          variables.pod.?metadata.?annotations.hasValue()
          ? [JSONPatch{op: 'add', path: variables.path + '/annotations/' + jsonpatch.escapeKey(variables.key), value: variables.wanted}]
          : [JSONPatch{op: 'add', path: variables.path + '/annotations', value: {variables.key: variables.wanted}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "muster.name" . }}-default-scheduler
  labels:
    {{- include "muster.selector" . | nindent 4 }}
spec:
  policyName: {{ include "muster.name" . }}-default-scheduler
  matchResources:
    matchPolicy: Equivalent
    namespaceSelector:
      {{- toYaml $selector | nindent 6 }}
    objectSelector: {}
{{- end }}
