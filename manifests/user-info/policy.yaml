# Generated from charts/muster by "make manifests". Do not edit.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-user-info
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/instance: "muster"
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
      - {apiGroups: [""], apiVersions: [v1], resources: [replicationcontrollers], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets, deployments, replicasets, statefulsets], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], resources: [cronjobs, jobs], operations: [CREATE, UPDATE], scope: Namespaced}
  variables:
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
        request.kind.kind == 'Pod' ? dyn(object) :
        request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template
    - name: stamp
      expression: variables.pod.?metadata.?annotations[?variables.key].orValue('')
    - name: oldStamp
      expression: >-
        oldObject == null ? '' :
        (request.kind.kind == 'Pod' ? dyn(oldObject) :
        request.kind.kind == 'CronJob' ? dyn(oldObject).spec.jobTemplate.spec.template : dyn(oldObject).spec.template)
        .?metadata.?annotations[?variables.key].orValue('')
    - name: delegateUsers
      expression: "[]"
    - name: delegateGroups
      expression: "[]"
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
  name: muster-user-info
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/instance: "muster"
    app.kubernetes.io/component: user-info
spec:
  policyName: muster-user-info
  validationActions: [Deny]
