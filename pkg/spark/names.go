package spark

// What Spark puts on its pods.
const (
	labelRole    = "spark-role"
	labelAppID   = "spark-app-selector"
	labelAppName = "spark-app-name"
	labelVersion = "spark-version"
	labelProfile = "spark-exec-resourceprofile-id"

	roleDriver   = "driver"
	roleExecutor = "executor"

	driverContainer   = "spark-kubernetes-driver"
	executorContainer = "spark-kubernetes-executor"
	driverPort        = "driver-rpc-port"
	blockManagerPort  = "blockmanager"

	propertiesVolume = "spark-conf-volume-driver"
	propertiesKey    = "spark.properties"
	templateVolume   = "pod-template-volume"
	templateKey      = "podspec-configmap-key"
	spillPrefix      = "spark-local-dir-"
)

// What the operators, and the users of other schedulers, put on pods.
const (
	labelKubeflowApp      = "sparkoperator.k8s.io/app-name"
	labelKubeflowSchedule = "sparkoperator.k8s.io/scheduled-app-name"
	labelApacheApp        = "spark.operator/spark-app-name"
	labelPodGroup         = "scheduling.x-k8s.io/pod-group"

	yunikornAppID      = "yunikorn.apache.org/app-id"
	yunikornQueue      = "yunikorn.apache.org/queue"
	yunikornUser       = "yunikorn.apache.org/user.info"
	yunikornGroups     = "yunikorn.apache.org/task-groups"
	yunikornGroup      = "yunikorn.apache.org/task-group-name"
	yunikornPolicy     = "yunikorn.apache.org/schedulingPolicyParameters"
	yunikornPreemption = "yunikorn.apache.org/allow-preemption"
)

// The names of groups that nobody named.
const (
	defaultGroup  = "member"
	profilePrefix = "profile-"
)
