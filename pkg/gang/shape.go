package gang

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"muster.dev/muster/pkg/resources"
)

// Key identifies a set of scheduling needs.
type Key [16]byte

// Shape is what a pod needs of a node. Pods of one Key can take each other's slots.
type Shape struct {
	// Pod is a real or forecast pod of this shape. Nobody may change it.
	Pod      *corev1.Pod
	Requests resources.Amount
	// PoolKey covers the needs that a node's labels and taints decide alone. Key covers all of them.
	PoolKey, Key Key
	// Entangled is set when other pods decide where this one may go: affinity, spread or host ports.
	Entangled bool
	// Claims is set when the pod has volume or device claims, which no plan can prove before they exist.
	Claims bool
}

// Requests is the room that a pod takes, as the kubelet and the stock scheduler count it.
func Requests(pod *corev1.Pod) resources.Amount {
	options := resourcehelper.PodResourcesOptions{UseStatusResources: len(pod.Status.ContainerStatuses)+len(pod.Status.InitContainerStatuses) > 0}
	amount := resources.FromList(resourcehelper.PodRequests(pod, options))
	amount.Pods = 1
	return amount
}

// MayBeResized reports whether the Requests of two versions of a pod could differ. It is far cheaper than they are.
func MayBeResized(old, pod *corev1.Pod) bool {
	same := func(x, y corev1.ResourceList) bool { return maps.EqualFunc(x, y, resource.Quantity.Equal) }
	sameSpec := func(x, y corev1.Container) bool { return same(x.Resources.Requests, y.Resources.Requests) }
	sameStatus := func(x, y corev1.ContainerStatus) bool {
		return same(x.AllocatedResources, y.AllocatedResources) && (x.Resources == nil) == (y.Resources == nil) &&
			(x.Resources == nil || same(x.Resources.Requests, y.Resources.Requests))
	}
	return pod.Spec.Resources != nil || resourcehelper.IsPodResizeInfeasible(old) != resourcehelper.IsPodResizeInfeasible(pod) ||
		!slices.EqualFunc(old.Spec.Containers, pod.Spec.Containers, sameSpec) ||
		!slices.EqualFunc(old.Spec.InitContainers, pod.Spec.InitContainers, sameSpec) ||
		!slices.EqualFunc(old.Status.ContainerStatuses, pod.Status.ContainerStatuses, sameStatus) ||
		!slices.EqualFunc(old.Status.InitContainerStatuses, pod.Status.InitContainerStatuses, sameStatus)
}

// ShapeOf works out a pod's shape.
func ShapeOf(pod *corev1.Pod) *Shape {
	s := &Shape{Pod: pod, Requests: Requests(pod)}
	s.Claims = len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil || v.Ephemeral != nil
	})

	ofNode := corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations}
	ofPods := corev1.PodSpec{TopologySpreadConstraints: pod.Spec.TopologySpreadConstraints}
	if a := pod.Spec.Affinity; a != nil {
		ofNode.Affinity = &corev1.Affinity{NodeAffinity: a.NodeAffinity}
		ofPods.Affinity = &corev1.Affinity{PodAffinity: a.PodAffinity, PodAntiAffinity: a.PodAntiAffinity}
		s.Entangled = a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAntiAffinity != nil && len(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
	}
	if ports := HostPorts(pod); len(ports) > 0 {
		ofPods.Containers, s.Entangled = []corev1.Container{{Ports: ports}}, true
	}
	s.Entangled = s.Entangled || slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule
	})

	text, _ := ofNode.Marshal() // generated code that cannot fail, and that sorts map keys
	s.PoolKey = digest(text)
	text = append(text[:0], s.PoolKey[:]...)
	for name, value := range s.Requests.All() {
		text = binary.AppendVarint(append(append(text, name...), 0), value)
	}
	if s.Entangled {
		more, _ := ofPods.Marshal()
		text = append(text, more...)
	}
	if s.Claims {
		text = append(text, 1)
	}
	s.Key = digest(text)
	return s
}

// HostPorts lists the ports that a pod takes on its node.
func HostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for _, port := range containers[i].Ports {
				if port.HostPort > 0 {
					ports = append(ports, corev1.ContainerPort{HostIP: port.HostIP, HostPort: port.HostPort, Protocol: port.Protocol})
				}
			}
		}
	}
	return ports
}

func digest(text []byte) Key {
	sum := sha256.Sum256(text)
	return Key(sum[:len(Key{})])
}
