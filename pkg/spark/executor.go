package spark

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// Spark's defaults.
const (
	defaultInstances        = 2
	defaultHeapMiB          = 1024
	defaultMinOverheadMiB   = 384
	defaultOverheadFactor   = 0.1
	defaultPartitions       = 200
	defaultBlockManagerPort = 7079

	mebibyte = 1 << 20
)

// memberPod starts the forecast pod of a group from a template, which may be nil. It copies only what bears on
// scheduling, so that no secret in the template outlives the forecast. The main container comes last, as Spark puts it.
func memberPod(lead *corev1.Pod, group string, template *corev1.Pod, mainName string) *corev1.Pod {
	if template == nil {
		template = &corev1.Pod{}
	}
	from := template.Spec.DeepCopy()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: lead.Namespace, Name: lead.Name + "-forecast", UID: lead.UID + types.UID("-"+group), Labels: map[string]string{},
		},
		Spec: corev1.PodSpec{
			SchedulerName: lead.Spec.SchedulerName, RestartPolicy: corev1.RestartPolicyNever, NodeSelector: map[string]string{},
			Tolerations: from.Tolerations, Affinity: from.Affinity, TopologySpreadConstraints: from.TopologySpreadConstraints,
			Volumes: from.Volumes, ResourceClaims: from.ResourceClaims, Resources: from.Resources, Overhead: from.Overhead,
			PriorityClassName: from.PriorityClassName, RuntimeClassName: from.RuntimeClassName, HostNetwork: from.HostNetwork,
			ServiceAccountName: cmp.Or(from.ServiceAccountName, from.DeprecatedServiceAccount), ActiveDeadlineSeconds: from.ActiveDeadlineSeconds,
		},
	}
	maps.Copy(pod.Labels, template.Labels)
	maps.Copy(pod.Spec.NodeSelector, from.NodeSelector)
	for i := range from.InitContainers {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, slimContainer(&from.InitContainers[i]))
	}
	main := &corev1.Container{}
	mainAt := max(0, slices.IndexFunc(from.Containers, func(c corev1.Container) bool { return mainName != "" && c.Name == mainName }))
	for i := range from.Containers {
		if i == mainAt {
			main = &from.Containers[i]
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, slimContainer(&from.Containers[i]))
		}
	}
	main.Name = cmp.Or(main.Name, executorContainer)
	pod.Spec.Containers = append(pod.Spec.Containers, slimContainer(main))
	return pod
}

// slimContainer copies what bears on scheduling. Its resource lists are never nil.
func slimContainer(c *corev1.Container) corev1.Container {
	slim := corev1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy, Ports: slices.Clone(c.Ports),
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}, Claims: c.Resources.Claims}}
	maps.Copy(slim.Resources.Requests, c.Resources.Requests)
	maps.Copy(slim.Resources.Limits, c.Resources.Limits)
	return slim
}

// executorPod builds an executor as the driver will, before the API server has seen it.
func (c *conf) executorPod(driver, template *corev1.Pod) (*corev1.Pod, gang.Facts) {
	pod := memberPod(driver, gang.ExecutorGroup, template, c.values[keyContainerName])
	c.addLabels(pod.Labels, prefixLabel, driver)
	labelAsExecutor(pod, driver, "0")
	c.addLabels(pod.Spec.NodeSelector, prefixSelector, driver)
	c.addLabels(pod.Spec.NodeSelector, prefixExecutorSelector, driver)
	c.addVolumes(pod)
	pod.Spec.ServiceAccountName = cmp.Or(pod.Spec.ServiceAccountName, c.values[keyServiceAccount], driver.Spec.ServiceAccountName)

	main := &pod.Spec.Containers[len(pod.Spec.Containers)-1]
	if port := c.integer(keyBlockManagerPort, defaultBlockManagerPort); port != 0 {
		main.Ports = append(main.Ports, corev1.ContainerPort{Name: blockManagerPort, ContainerPort: int32(port)}) //nolint:gosec // parsed as 32 bits
	}
	facts := c.size(&main.Resources)
	c.addCustomResources(main.Resources.Limits)
	facts.SpillVolume, facts.SpillBytes = spillVolume(pod)
	return pod, facts
}

func labelAsExecutor(pod, driver *corev1.Pod, profile string) {
	for _, key := range []string{labelAppID, labelAppName, labelVersion} {
		if value, ok := driver.Labels[key]; ok {
			pod.Labels[key] = value
		}
	}
	pod.Labels[labelRole], pod.Labels[labelProfile] = roleExecutor, profile
}

// size sets the Spark container's cores and memory.
func (c *conf) size(r *corev1.ResourceRequirements) gang.Facts {
	f := gang.Facts{ExecutorCores: c.integer(keyCores, 1), HeapMiB: c.mebibytes(keyHeap, mebibyte, defaultHeapMiB)}
	if c.has(keyOverhead) {
		f.OverheadMiB = c.mebibytes(keyOverhead, mebibyte, 0)
	} else {
		floor := int64(defaultMinOverheadMiB)
		if c.version >= 400 {
			floor = c.mebibytes(keyMinOverhead, mebibyte, floor)
		}
		f.OverheadFactor = c.factor(keyOverheadFactor, c.factor(keySharedFactor, defaultOverheadFactor))
		f.OverheadMiB = max(int64(f.OverheadFactor*float64(f.HeapMiB)), floor)
	}
	total := f.HeapMiB + f.OverheadMiB
	if c.boolean(keyOffHeap) {
		total += c.mebibytes(keyOffHeapSize, 1, 0)
	}
	if c.values[keyLanguage] == "python" {
		total += c.mebibytes(keyPythonMemory, mebibyte, 0)
	}
	memory := *resource.NewQuantity(total*mebibyte, resource.BinarySI)
	r.Requests[corev1.ResourceMemory], r.Limits[corev1.ResourceMemory] = memory, memory

	r.Requests[corev1.ResourceCPU] = *resource.NewQuantity(int64(f.ExecutorCores), resource.DecimalSI)
	if cores, ok := c.quantity(keyRequestCores); ok {
		r.Requests[corev1.ResourceCPU] = cores
	}
	if cores, ok := c.quantity(keyLimitCores); ok {
		r.Limits[corev1.ResourceCPU] = cores
	}

	// Only advice rests on this one, so a value that is no number just leaves it unknown.
	if n, err := strconv.ParseInt(cmp.Or(c.values[keyPartitions], strconv.Itoa(defaultPartitions)), 10, 32); err == nil && n > 0 {
		f.ShufflePartitions = int(n)
	}
	return f
}

func (c *conf) addCustomResources(limits corev1.ResourceList) {
	for key, name := range c.between(prefixResource, ".amount") {
		amount, vendorKey := c.integer(key, 0), prefixResource+name+".vendor"
		if amount == 0 {
			continue
		}
		full := c.values[vendorKey] + "/" + name
		if len(validation.IsQualifiedName(full)) > 0 {
			c.bad(vendorKey, "the domain of the resource's vendor, such as nvidia.com")
		}
		limits[corev1.ResourceName(full)] = *resource.NewQuantity(int64(amount), resource.DecimalSI)
	}
}

// addLabels refuses what the API server would: the driver could create no executor.
func (c *conf) addLabels(to map[string]string, prefix string, driver *corev1.Pod) {
	for key, name := range c.between(prefix, "") {
		value := strings.ReplaceAll(strings.ReplaceAll(c.values[key], "{{APP_ID}}", driverID(driver)), "{{EXECUTOR_ID}}", "0")
		if len(validation.IsQualifiedName(name)) > 0 || len(validation.IsValidLabelValue(value)) > 0 {
			c.bad(key, "a valid Kubernetes label")
		}
		to[name] = value
	}
}

// addVolumes adds the kinds that a forecast has a use for. A claim that each executor has to itself gets a name that does not exist.
func (c *conf) addVolumes(pod *corev1.Pod) {
	for key, name := range c.between(prefixClaim, ".options.claimName") {
		claim := c.values[key]
		if strings.Contains(claim, "OnDemand") || strings.Contains(claim, "SPARK_EXECUTOR_ID") {
			claim = pod.Name + "-pvc-" + strconv.Itoa(len(pod.Spec.Volumes))
		} else if len(validation.IsDNS1123Subdomain(claim)) > 0 {
			c.bad(key, "OnDemand or the name of a PersistentVolumeClaim")
		}
		readOnly := c.boolean(prefixClaim + name + ".mount.readOnly")
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim, ReadOnly: readOnly}}})
	}
	for _, name := range c.between(prefixEmptyDir, ".mount.path") {
		dir := &corev1.EmptyDirVolumeSource{}
		if limit, ok := c.quantity(prefixEmptyDir + name + ".options.sizeLimit"); ok {
			dir.SizeLimit = &limit
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: dir}})
	}
}

// spillVolume finds the smallest emptyDir that executors spill to: Spark spreads its files evenly, so that one fills first.
func spillVolume(pod *corev1.Pod) (name string, bytes int64) {
	for _, v := range pod.Spec.Volumes {
		if v.EmptyDir == nil || !strings.HasPrefix(v.Name, spillPrefix) || len(validation.IsDNS1123Label(v.Name)) > 0 {
			continue
		}
		var limit int64
		if v.EmptyDir.SizeLimit != nil {
			limit = resources.Units(resources.Storage, *v.EmptyDir.SizeLimit)
		}
		if name == "" || limit > 0 && (bytes == 0 || limit < bytes) {
			name, bytes = v.Name, limit
		}
	}
	return name, bytes
}
