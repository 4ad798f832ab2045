# Generated from charts/muster by "make manifests". Do not edit.
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: muster-default-scheduler
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/instance: "muster"
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    matchPolicy: Equivalent
    # Muster must never wait for itself, or for the pods that a cluster needs in order to come up.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "muster-system"]}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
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
          ? [JSONPatch{op: 'replace', path: '/spec/schedulerName', value: 'muster'}] : []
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
  name: muster-default-scheduler
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/instance: "muster"
spec:
  policyName: muster-default-scheduler
  matchResources:
    matchPolicy: Equivalent
    namespaceSelector:
      matchLabels:
        muster.dev/default-scheduler: "true"
    objectSelector: {}
