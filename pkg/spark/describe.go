// Package spark turns pods, spark.properties, pod templates and annotations into gangs. It is the only package that
// knows Spark, its operators and the keys that other schedulers' users put on pods. It makes no API call.
//
// Everything that it reads was written by a tenant, so every input is bounded. Its errors are safe to show:
// they never quote a value from spark.properties or from a pod template.
package spark

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"muster.dev/muster/pkg/gang"
)

// OwnerPod names the pod that owns this one, in the same namespace.
func OwnerPod(pod *corev1.Pod) (name string, uid types.UID, ok bool) {
	for _, ref := range pod.OwnerReferences {
		if ref.Kind == "Pod" && ref.APIVersion == "v1" && (!ok || ref.Controller != nil && *ref.Controller) {
			name, uid, ok = ref.Name, ref.UID, true
		}
	}
	return name, uid, ok
}

// IsDriver reports whether a pod is a Spark driver, whichever scheduler it names.
func IsDriver(pod *corev1.Pod) bool { return pod != nil && pod.Labels[labelRole] == roleDriver }

// IsExecutor reports whether a pod is a Spark executor, whichever scheduler it names.
func IsExecutor(pod *corev1.Pod) bool { return pod != nil && pod.Labels[labelRole] == roleExecutor }

// Describe says what a pod is to its application. The owner is the pod that OwnerPod names,
// or nil if there is none, or it has finished or is gone.
func Describe(pod, owner *corev1.Pod, ours func(schedulerName string) bool) gang.Pod {
	d := gang.Pod{Object: pod}
	own := settings{pod: pod}
	switch id := declaredID(pod); {
	case IsDriver(pod):
		d.Role, d.AppID, d.AppName, d.Exited = gang.Driver, driverID(pod), appName(pod, podName(pod)), exited(pod)
	case IsExecutor(pod):
		own.owner = describeExecutor(&d, owner, ours)
	case id != "":
		d.Role, d.AppID, d.AppName, d.Group = gang.Member, id, id, cmp.Or(groupName(pod), defaultGroup)
	default:
		d.AppID, d.AppName = pod.Name, podName(pod)
	}
	d.Options = own.options()
	if len(d.AppID) > maxNameLength || len(d.Group) > maxNameLength {
		own.refuse("the application id or the group name is longer than %d characters: shorten it", maxNameLength)
		d.Role, d.AppID, d.AppName, d.Group = gang.Single, pod.Name, pod.Name, ""
	}
	if d.Driver != "" && lookup(pod, gang.AnnotationAllowReclaim) == "" {
		d.Options.Spare = d.Options.Spare || strings.EqualFold(lookup(owner, gang.AnnotationAllowReclaim), "false")
	}
	d.Problem = own.problem
	return d
}

// describeExecutor returns the pod whose options the executor inherits, if there is one.
func describeExecutor(d *gang.Pod, owner *corev1.Pod, ours func(string) bool) *corev1.Pod {
	pod := d.Object
	d.Role, d.Executor, d.Exited, d.Group = gang.Member, true, exited(pod), gang.ExecutorGroup
	if profile := pod.Labels[labelProfile]; profile != "" && profile != "0" {
		d.Group = profilePrefix + profile
	}
	name, uid, owned := OwnerPod(pod)
	d.AppID = cmp.Or(pod.Labels[labelAppID], declaredID(pod), name, pod.Name)
	d.AppName = appName(pod, d.AppID)
	switch {
	case !owned:
		return nil
	case owner == nil || owner.UID != uid || owner.Namespace != pod.Namespace || finished(owner):
		d.Orphan = true
		return nil
	case IsDriver(owner) && ours(owner.Spec.SchedulerName):
		d.Driver, d.AppID, d.AppName = uid, driverID(owner), appName(owner, podName(owner))
		return nil
	}
	return owner
}

// driverID passes over a declared id, which many drivers may share.
func driverID(pod *corev1.Pod) string { return cmp.Or(pod.Labels[labelAppID], pod.Name) }

// declaredID is the application id that a pod's author gave it.
func declaredID(pod *corev1.Pod) string {
	if id := lookup(pod, gang.LabelAppID); id != "" {
		return id
	}
	id := cmp.Or(lookup(pod, yunikornAppID), pod.Labels["applicationId"], pod.Labels[labelAppID])
	if id == "" || generatedID(id, pod.Namespace) {
		return pod.Labels[labelPodGroup]
	}
	return id
}

// generatedID recognises the ids that YuniKorn's webhook gives to unrelated pods.
func generatedID(id, namespace string) bool {
	shared := "yunikorn-" + namespace + "-autogen"
	return id == shared[:min(len(shared), validation.LabelValueMaxLength)] || strings.HasSuffix(id, "-uniqueautogen")
}

func groupName(pod *corev1.Pod) string {
	return cmp.Or(lookup(pod, gang.AnnotationGroup), pod.Annotations[yunikornGroup])
}

// appName prefers an operator's name for the application, since Spark's own may carry the attempt or the time.
func appName(pod *corev1.Pod, fallback string) string {
	l := pod.Labels
	return cmp.Or(l[labelKubeflowSchedule], l[labelKubeflowApp], l[labelApacheApp], l[labelAppName], fallback)
}

// podName leaves out the random ending of a generated name.
func podName(pod *corev1.Pod) string {
	return cmp.Or(strings.TrimSuffix(pod.GenerateName, "-"), pod.Name)
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || IsDriver(pod) && exited(pod)
}

// exited reports whether the Spark container has ended and will not be restarted.
func exited(pod *corev1.Pod) bool {
	for i := range pod.Status.ContainerStatuses {
		status := &pod.Status.ContainerStatuses[i]
		if status.State.Terminated == nil {
			continue
		}
		c := sparkContainer(pod)
		if c == nil || c.Name != status.Name {
			continue
		}
		policy := pod.Spec.RestartPolicy
		if c.RestartPolicy != nil {
			policy = corev1.RestartPolicy(*c.RestartPolicy)
		}
		return len(c.RestartPolicyRules) == 0 &&
			(policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && status.State.Terminated.ExitCode == 0)
	}
	return false
}

// sparkContainer goes by the ports that Spark adds as well as by name: a template may rename the container,
// and webhooks put sidecars on either side of it.
func sparkContainer(pod *corev1.Pod) *corev1.Container {
	containers := pod.Spec.Containers
	for i := range containers {
		c := &containers[i]
		if len(containers) == 1 || c.Name == driverContainer || c.Name == executorContainer ||
			slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == blockManagerPort || p.Name == driverPort }) {
			return c
		}
	}
	return nil
}
