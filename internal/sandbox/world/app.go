package world

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DefaultNamespace is where applications and pods go unless they name another.
const DefaultNamespace = "spark"

// App is a spark-submit. Its pods are NAME-driver and NAME-exec-1, NAME-exec-2 and so on.
// The fields become spark.properties and pod templates, and the stand-in driver builds its executors from those.
type App struct {
	Name, Queue, Namespace string
	// SparkName is spark.app.name, where that differs from Name. A restarted job keeps it.
	SparkName      string `yaml:"sparkName"`
	ServiceAccount string `yaml:"serviceAccount"`
	// Count above one submits NAME-0, NAME-1 and so on, with "{i}" in Queue and Namespace replaced by that number.
	Count int
	// Every submits them in the background at this pace.
	Every time.Duration

	// Executors is spark.executor.instances, or the minimum once MaxExecutors turns dynamic allocation on.
	Executors    int
	MaxExecutors int `yaml:"maxExecutors"`
	// Cores, MemoryMiB (the heap) and GPU size each executor. Like the driver, it has 1 core and 1024 MiB by default.
	Cores, GPU int
	MemoryMiB  int `yaml:"memoryMiB"`
	// Volume gives each executor an on-demand claim of this storage class; see AddStorageClass.
	Volume string

	// These apply to the driver and the executors.
	Priority            int32
	Labels, Annotations map[string]string
	NodeSelector        map[string]string `yaml:"nodeSelector"`
	Tolerations         []corev1.Toleration
	// OnePerNode gives the executors required anti-affinity, and SpreadOver spreads them evenly over a node label.
	OnePerNode bool   `yaml:"onePerNode"`
	SpreadOver string `yaml:"spreadOver"`

	// Conf adds to spark.properties and wins over the fields. InCode wins over both, and no ConfigMap shows it.
	Conf   map[string]string
	InCode map[string]string `yaml:"inCode"`
	// Template edits the executor pod template, whose first container is Spark's.
	Template func(*corev1.Pod) `yaml:"-"`
	// EditDriver, EditExecutor and EditConfigMap have the last word before an object is created, as a webhook has.
	EditDriver    func(*corev1.Pod)       `yaml:"-"`
	EditExecutor  func(*corev1.Pod)       `yaml:"-"`
	EditConfigMap func(*corev1.ConfigMap) `yaml:"-"`
	// NoConfigMaps keeps the driver's ConfigMaps back until DeliverConfigMaps.
	NoConfigMaps bool `yaml:"noConfigMaps"`

	// Client has no driver pod. Eager creates the executors with the driver, not after it runs.
	Client, Eager bool
	// Batch is the executors requested each second, 10 by default.
	Batch int
	// Startup is the time from the driver's Running to its first executor request.
	Startup time.Duration
	// Run is how long it works once its gang is complete. Zero runs until Finish.
	Run time.Duration
	// PodStartup and PodShutdown replace the world's. An hour is an image that never pulls, or a pod stuck Terminating.
	PodStartup  time.Duration `yaml:"podStartup"`
	PodShutdown time.Duration `yaml:"podShutdown"`
}

// Pod is a pod that is not Spark's. With a Node, another scheduler has bound it and no tally counts it.
// Without one it is ours to schedule, and tallies see an application of that name with only a driver.
type Pod struct {
	Name, Namespace, Queue, Node string
	// Count above one makes NAME-0, NAME-1 and so on, with "{i}" in Node replaced by that number.
	Count       int
	CPU, Memory string
	Edit        func(*corev1.Pod) `yaml:"-"`
}

// Sidecar is an edit that adds a container.
func Sidecar(cpu, memory string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "sidecar", Image: "sidecar",
			Resources: corev1.ResourceRequirements{Requests: Resources("cpu", cpu, "memory", memory)}})
	}
}

// conf is what spark-submit would write into spark.properties.
func (s App) conf(id string, dialect *Dialect) conf {
	c := conf{
		"spark.app.id": id, "spark.app.name": cmp.Or(s.SparkName, s.Name),
		"spark.master": "k8s://https://kubernetes.default.svc", "spark.submit.deployMode": "cluster",
		k8s + "namespace": s.Namespace, k8s + "scheduler.name": dialect.SchedulerName, k8s + "container.image": "apache/spark:" + sparkVersion,
		k8s + "memoryOverheadFactor": "0.1", k8s + "resource.type": "java",
		"spark.executor.cores": strconv.Itoa(cmp.Or(s.Cores, 1)), "spark.executor.memory": fmt.Sprintf("%dm", cmp.Or(s.MemoryMiB, 1024)),
	}
	if s.MaxExecutors > 0 {
		c[dynamic+"enabled"], c[dynamic+"minExecutors"], c[dynamic+"maxExecutors"] = "true", strconv.Itoa(s.Executors), strconv.Itoa(s.MaxExecutors)
	} else {
		c["spark.executor.instances"] = strconv.Itoa(s.Executors)
	}
	if s.GPU > 0 {
		c["spark.executor.resource.gpu.amount"], c["spark.executor.resource.gpu.vendor"] = strconv.Itoa(s.GPU), "nvidia.com"
	}
	if s.Volume != "" {
		volume := claimVolumes + "data."
		c[volume+"options.claimName"], c[volume+"options.storageClass"] = "OnDemand", s.Volume
		c[volume+"options.sizeLimit"], c[volume+"mount.path"] = "10Gi", "/data"
	}
	if s.ServiceAccount != "" {
		c[k8s+"authenticate.driver.serviceAccountName"] = s.ServiceAccount
	}
	if s.Batch > 0 {
		c[k8s+"allocation.batch.size"] = strconv.Itoa(s.Batch)
	}
	c.add(k8s+"node.selector.", s.NodeSelector)
	for _, role := range []string{roleDriver, roleExecutor} {
		c.add(k8s+role+".label.", s.Labels)
		c.add(k8s+role+".annotation.", s.Annotations)
	}
	maps.Copy(c, s.Conf)
	return c
}

// template holds what Spark has no setting for. It is nil if there is nothing.
func (s App) template(id, role string) *corev1.Pod {
	shaped := role == roleExecutor && (s.OnePerNode || s.SpreadOver != "" || s.Template != nil)
	if !shaped && s.Priority == 0 && len(s.Tolerations) == 0 {
		return nil
	}
	pod := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "spark"}}, Tolerations: s.Tolerations}}
	if s.Priority != 0 {
		pod.Spec.PriorityClassName = priorityClass(s.Priority)
	}
	if !shaped {
		return pod
	}
	peers := &metav1.LabelSelector{MatchLabels: map[string]string{labelID: id, labelRole: roleExecutor}}
	if s.OnePerNode {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: peers}}}}
	}
	if s.SpreadOver != "" {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: s.SpreadOver, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: peers}}
	}
	edit(pod, s.Template)
	return pod
}

func priorityClass(value int32) string { return fmt.Sprintf("priority-%d", value) }
