package spark

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// defaultTolerationSeconds is the API server's own default.
const defaultTolerationSeconds int64 = 300

// shape takes a forecast pod through what will happen to the real one on its way into the cluster, in the same order,
// so that the two come out with one key. The task group may be nil.
func (in *Input) shape(pod *corev1.Pod, group *taskGroup) (*gang.Shape, error) {
	lead, spec := in.Lead.Object, &pod.Spec
	main := len(spec.Containers) - 1
	var stated, driverOnly, late []corev1.Toleration
	if group != nil {
		stated = group.Tolerations
	}
	if in.Application != nil {
		driverOnly, late = in.Application.Driver.Tolerations, in.Application.Executor.Tolerations
	}

	// What precedes the default tolerations was written by the lead's author; what follows came from admission.
	split := slices.IndexFunc(lead.Spec.Tolerations, isDefaultToleration)
	if split < 0 {
		split = len(lead.Spec.Tolerations)
	}
	written, added := without(lead.Spec.Tolerations[:split], driverOnly), without(lead.Spec.Tolerations[split:], driverOnly)
	if lead.Labels[labelKubeflowApp] == "" { // else the task group repeats what the webhook will add
		spec.Tolerations = append(spec.Tolerations, without(stated, spec.Tolerations)...)
	}
	if len(spec.Tolerations) == 0 {
		spec.Tolerations = written
	}
	addDefaultTolerations(spec, lead.Spec.Tolerations)
	if err := in.admit(pod); err != nil {
		return nil, err
	}
	spec.Tolerations = append(spec.Tolerations, without(slices.DeleteFunc(added, isDefaultToleration), spec.Tolerations, late)...)
	if in.Application != nil {
		in.Application.mutate(pod)
	}
	if group != nil {
		spec.Tolerations = append(spec.Tolerations, without(stated, spec.Tolerations)...)
		group.constrain(pod)
	}
	if err := in.admit(pod); err != nil { // the API server runs its own plugins again after a webhook
		return nil, err
	}
	if group != nil {
		group.enlarge(pod, &spec.Containers[main])
		tolerateDevices(pod)
	}
	if spec.PriorityClassName == lead.Spec.PriorityClassName {
		spec.Priority = lead.Spec.Priority
	}
	return boundedShape(pod)
}

func boundedShape(pod *corev1.Pod) (*gang.Shape, error) {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if resources.Units(name, requests[name]) > gang.MaxRequest {
			return nil, fmt.Errorf("each member would request more than %s of %s, which is the limit: make it smaller",
				resources.Number(name, gang.MaxRequest), quote(string(name)))
		}
	}
	return gang.ShapeOf(pod), nil
}

// admit applies the API server's defaulting and its LimitRanger, ExtendedResourceToleration and RuntimeClass plugins.
func (in *Input) admit(pod *corev1.Pod) error {
	kinds := sets.KeySet(pod.Spec.Overhead)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			defaultPorts(containers[i].Ports, pod.Spec.HostNetwork)
			in.defaultResources(&containers[i].Resources)
			for name := range containers[i].Resources.Requests {
				kinds.Insert(name)
			}
		}
	}
	if len(kinds) > maxResources { // before anything sums them, which takes quadratic time
		return fmt.Errorf("each member would request %d kinds of resource and the limit is %d", len(kinds), maxResources)
	}
	tolerateDevices(pod)
	if pod.Spec.RuntimeClassName == nil || in.RuntimeClass == nil {
		return nil
	}
	class := in.RuntimeClass(*pod.Spec.RuntimeClassName)
	if class != nil && class.Overhead != nil {
		pod.Spec.Overhead = class.Overhead.PodFixed
	}
	if class != nil && class.Scheduling != nil {
		addMissing(pod.Spec.NodeSelector, class.Scheduling.NodeSelector)
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, without(class.Scheduling.Tolerations, pod.Spec.Tolerations)...)
	}
	return nil
}

// DefaultRequests fills in the requests that the API server would, for a pod that it has not stored.
func (in *Input) DefaultRequests(pod *corev1.Pod) {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].Resources = slimContainer(&containers[i]).Resources
			in.defaultResources(&containers[i].Resources)
		}
	}
}

func defaultPorts(ports []corev1.ContainerPort, hostNetwork bool) {
	for i := range ports {
		if ports[i].Protocol == "" {
			ports[i].Protocol = corev1.ProtocolTCP
		}
		if hostNetwork && ports[i].HostPort == 0 {
			ports[i].HostPort = ports[i].ContainerPort
		}
	}
}

func (in *Input) defaultResources(r *corev1.ResourceRequirements) {
	addMissing(r.Requests, r.Limits)
	for _, limitRange := range in.LimitRanges {
		for _, item := range limitRange.Spec.Limits {
			if item.Type != corev1.LimitTypeContainer {
				continue
			}
			// The fallbacks are those of a stored LimitRange; one read from a file lacks them.
			for _, limits := range []corev1.ResourceList{item.Default, item.Max} {
				addMissing(r.Limits, limits)
			}
			for _, requests := range []corev1.ResourceList{item.DefaultRequest, item.Default, item.Max, item.Min} {
				addMissing(r.Requests, requests)
			}
		}
	}
}

// tolerateDevices assumes the ExtendedResourceToleration plugin. Where it is on, a forecast without it would fit no node.
func tolerateDevices(pod *corev1.Pod) {
	var devices []corev1.Toleration
	for _, name := range slices.Sorted(maps.Keys(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))) {
		if strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix) {
			devices = append(devices, corev1.Toleration{Key: string(name), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
		}
	}
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, without(devices, pod.Spec.Tolerations)...)
}

func isDefaultToleration(t corev1.Toleration) bool {
	return (t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable) &&
		t.Effect == corev1.TaintEffectNoExecute && t.TolerationSeconds != nil
}

// addDefaultTolerations does as the DefaultTolerationSeconds plugin does, with the times that it gave the lead.
func addDefaultTolerations(spec *corev1.PodSpec, leads []corev1.Toleration) {
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		covers := func(t corev1.Toleration) bool {
			return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}
		i := slices.IndexFunc(leads, covers)
		if i < 0 || slices.ContainsFunc(spec.Tolerations, covers) {
			continue
		}
		seconds := new(defaultTolerationSeconds)
		if isDefaultToleration(leads[i]) {
			seconds = leads[i].TolerationSeconds
		}
		spec.Tolerations = append(spec.Tolerations,
			corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: seconds})
	}
}

// without returns a new list of the tolerations that are in none of the others.
func without(list []corev1.Toleration, others ...[]corev1.Toleration) (rest []corev1.Toleration) {
	if len(list) == 0 {
		return nil
	}
	have := sets.New[corev1.Toleration]()
	for _, t := range slices.Concat(others...) {
		t.TolerationSeconds = nil
		have.Insert(t)
	}
	for _, t := range list {
		if !have.Has(corev1.Toleration{Key: t.Key, Operator: t.Operator, Value: t.Value, Effect: t.Effect}) {
			rest = append(rest, t)
		}
	}
	return rest
}
