{{- if .Values.userInfo.trust -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "muster.name" . }}-user-info
  labels:
    {{- include "muster.selector" . | nindent 4 }}
    app.kubernetes.io/component: user-info
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      # A write to a pod's status can change its annotations too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [CREATE, UPDATE], scope: Namespaced}
      # Controllers are believed, so the templates that they copy from are checked.
      {{- include "muster.workloadRules" . | nindent 6 }}
  variables:
    {{- include "muster.userInfoVariables" . | nindent 4 }}
    - name: delegateUsers
      expression: {{ toJson .Values.userInfo.delegateUsers | quote }}
    - name: delegateGroups
      expression: {{ toJson .Values.userInfo.delegateGroups | quote }}
  validations:
    - expression: request.kind.kind != 'Pod' || oldObject == null || variables.stamp == variables.oldStamp
      message: the annotation yunikorn.apache.org/user.info cannot be changed once a pod exists
      reason: Forbidden
    - expression: >-
        variables.stamp in ['', variables.oldStamp] || variables.stamp == variables.ownStamp || variables.isController ||
        variables.delegateUsers.exists(pattern, request.userInfo.username.matches('^(?:' + string(pattern) + ')$')) ||
        request.userInfo.?groups.orValue([]).exists(group, group in variables.delegateGroups)
      message: the annotation yunikorn.apache.org/user.info must be left out, or name whoever sends it
      messageExpression: "'the annotation ' + variables.key + ' must be left out, or be exactly ' + variables.ownStamp"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "muster.name" . }}-user-info
  labels:
    {{- include "muster.selector" . | nindent 4 }}
    app.kubernetes.io/component: user-info
spec:
  policyName: {{ include "muster.name" . }}-user-info
  validationActions: [Deny]
{{- end }}
