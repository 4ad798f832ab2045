image:
  # Where `make image` pushed the image, such as registry.example.com/muster.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The values of spec.schedulerName that Muster serves. Add yunikorn only once YuniKorn has stopped.
schedulerNames: [muster]

queues:
  configMap: muster-queues
  # The queue file, as YAML or as text (--set-file queues.file=queues.yaml).
  # While it is empty, the chart neither creates nor changes the ConfigMap.
  file: null

# Whether to ask a node autoscaler for whole gangs: auto, "on" or "off".
demand: auto

userInfo:
  # Take a pod's user from yunikorn.apache.org/user.info, and install the policy that keeps that annotation honest.
  trust: false
  # Besides Kubernetes' own controllers, these users (regular expressions, matched whole) and groups may name any user.
  delegateUsers: []
  delegateGroups: []

defaultScheduler:
  # Give Muster the pods that name no scheduler, and stamp user.info, in the namespaces below. Needs Kubernetes 1.36.
  enabled: false
  # The default is the label muster.dev/default-scheduler=true. Muster's own namespace and kube-system never match.
  namespaceSelector: null

# These two need the Prometheus Operator's CRDs. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# More flags, such as --logging-format=json. `muster-scheduler --help` lists them.
extraArgs: []
extraEnv: []
# A KubeSchedulerConfiguration for --config, without its apiVersion and kind.
config: {}

# One replica leads, and the others stand by.
replicas: 2
resources:
  requests:
    cpu: 500m
    memory: 512Mi
priorityClassName: ""
nodeSelector: {}
tolerations: []
# The default keeps replicas on different nodes where it can.
affinity: {}
podLabels: {}
podAnnotations: {}
