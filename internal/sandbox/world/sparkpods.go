package world

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pod builds a driver or an executor as Spark does, from the settings and a template that may be nil.
func (r *reading) pod(role string, template *corev1.Pod) *corev1.Pod {
	pod := cmp.Or(template, &corev1.Pod{}).DeepCopy()
	pod.Labels, pod.Annotations = r.over(pod.Labels, k8s+role+".label."), r.over(pod.Annotations, k8s+role+".annotation.")
	pod.Labels[labelID], pod.Labels[labelName] = r.conf["spark.app.id"], r.conf["spark.app.name"]
	pod.Labels[labelRole], pod.Labels["spark-version"] = role, sparkVersion
	spec := &pod.Spec
	spec.RestartPolicy = corev1.RestartPolicyNever
	spec.NodeSelector = r.over(spec.NodeSelector, k8s+"node.selector.", k8s+role+".node.selector.")
	spec.SchedulerName = cmp.Or(r.conf[k8s+role+".scheduler.name"], r.conf[k8s+"scheduler.name"], spec.SchedulerName)
	spec.ServiceAccountName = cmp.Or(r.conf[k8s+"authenticate."+role+".serviceAccountName"],
		r.conf[k8s+"authenticate.driver.serviceAccountName"], spec.ServiceAccountName, "default")

	container := corev1.Container{Name: "spark-kubernetes-" + role}
	if len(spec.Containers) > 0 {
		i := max(0, slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == r.conf[k8s+role+".podTemplateContainerName"] }))
		container = spec.Containers[i]
		spec.Containers = slices.Delete(spec.Containers, i, i+1)
	}
	container.Image, container.Args = cmp.Or(r.conf[k8s+"container.image"], "apache/spark:"+sparkVersion), []string{role}
	container.Ports = append(container.Ports, corev1.ContainerPort{Name: "blockmanager", ContainerPort: 7079})
	container.Env = append(container.Env, corev1.EnvVar{Name: "SPARK_USER", Value: "spark"},
		corev1.EnvVar{Name: "SPARK_APPLICATION_ID", Value: r.conf["spark.app.id"]},
		corev1.EnvVar{Name: "SPARK_CONF_DIR", Value: "/opt/spark/conf"}, corev1.EnvVar{Name: "SPARK_LOCAL_DIRS", Value: "/var/data/spark"})
	r.size(role, &container)
	spec.Containers = append(spec.Containers, container)
	mount(pod, "spark-local-dir-1", "/var/data/spark", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	return pod
}

// mount gives a volume to Spark's container, which is the last.
func mount(pod *corev1.Pod, name, path string, source corev1.VolumeSource) {
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	container := &pod.Spec.Containers[len(pod.Spec.Containers)-1]
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path})
}

func fromConfigMap(name string) corev1.VolumeSource {
	return corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}
}

// mountedConfigMap returns the name of the ConfigMap behind a volume, or "".
func mountedConfigMap(pod *corev1.Pod, volume string) string {
	for _, v := range pod.Spec.Volumes {
		if v.Name == volume && v.ConfigMap != nil {
			return v.ConfigMap.Name
		}
	}
	return ""
}

// allocation is what a driver makes of its settings.
type allocation struct {
	executor *corev1.Pod
	volumes  []onDemandVolume

	initial, batch, maxPending, maxFailures int
}

type onDemandVolume struct {
	name, path string
	spec       corev1.PersistentVolumeClaimSpec
}

func newAllocation(c conf, template *corev1.Pod) (*allocation, error) {
	r := &reading{conf: c}
	plan := &allocation{
		executor:   r.pod(roleExecutor, template),
		initial:    r.count("spark.executor.instances", 2),
		batch:      r.count(k8s+"allocation.batch.size", 10),
		maxPending: r.count(k8s+"allocation.maxPendingPods", math.MaxInt32),
	}
	most := plan.initial
	if c.enabled(dynamic + "enabled") {
		plan.initial = max(r.count(dynamic+"minExecutors", 0), r.count(dynamic+"initialExecutors", 0), r.count("spark.executor.instances", 0))
		most = r.count(dynamic+"maxExecutors", math.MaxInt32)
	}
	if strings.HasPrefix(c[k8s+"driver.master"], "local") {
		plan.initial = 0
	}
	plan.maxFailures = r.count("spark.executor.maxNumFailures", max(3, 2*min(most, math.MaxInt32/2)))
	for key, claimName := range c.over(nil, claimVolumes) {
		if name, ok := strings.CutSuffix(key, ".options.claimName"); ok && claimName == "OnDemand" {
			prefix := claimVolumes + name + "."
			plan.volumes = append(plan.volumes, onDemandVolume{name, c[prefix+"mount.path"], corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}, StorageClassName: new(c[prefix+"options.storageClass"]),
				Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: r.quantity(prefix+"options.sizeLimit", "")}},
			}})
		}
	}
	return plan, r.err
}

// executor builds an application's next executor, and the claims that follow it.
func (a *app) executor(number int) (pod *corev1.Pod, claims []*corev1.PersistentVolumeClaim) {
	pod = a.plan.executor.DeepCopy()
	pod.Name, pod.Namespace, pod.OwnerReferences = fmt.Sprintf("%s-exec-%d", a.prefix, number), a.Namespace, a.owner()
	pod.Labels[labelID], pod.Labels["spark-exec-id"], pod.Labels["spark-exec-resourceprofile-id"] = a.id, strconv.Itoa(number), "0"
	mount(pod, "spark-conf-volume-exec", "/opt/spark/conf", fromConfigMap("spark-exec-"+a.prefix+"-conf-map"))
	for i, volume := range a.plan.volumes {
		claim := &corev1.PersistentVolumeClaim{Spec: volume.spec, ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("%s-pvc-%d", pod.Name, i), Namespace: a.Namespace, OwnerReferences: a.owner()}}
		mount(pod, volume.name, volume.path, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}})
		claims = append(claims, claim)
	}
	return pod, claims
}
