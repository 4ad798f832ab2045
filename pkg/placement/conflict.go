package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"muster.dev/muster/pkg/gang"
)

// Entangled reports whether other pods decide where any of these may go.
func Entangled(wants []Want) bool {
	return slices.ContainsFunc(wants, func(w Want) bool { return w.Shape.Entangled })
}

// MaySelect reports whether a selector could match a pod. It is quick, and errs towards yes.
func MaySelect(selector *metav1.LabelSelector, pod *corev1.Pod) bool {
	return selector != nil && labels.ValidatedSetSelector(selector.MatchLabels).Matches(labels.Set(pod.Labels))
}

// Conflict reports whether a pod keeps a shape off its node, by a host port or by the anti-affinity of either.
// It tells which pods to evict; whether a node will do is for the filters to say.
func Conflict(shape *gang.Shape, pod *corev1.Pod) bool {
	if repels(pod, shape.Pod) {
		return true
	}
	return shape.Entangled && (repels(shape.Pod, pod) || slices.ContainsFunc(gang.HostPorts(shape.Pod), func(mine corev1.ContainerPort) bool {
		return slices.ContainsFunc(gang.HostPorts(pod), func(theirs corev1.ContainerPort) bool { return mine.HostPort == theirs.HostPort })
	}))
}

func repels(pod, other *corev1.Pod) bool {
	a := pod.Spec.Affinity
	return a != nil && a.PodAntiAffinity != nil &&
		slices.ContainsFunc(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
			reaches := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) ||
				len(term.Namespaces) == 0 && pod.Namespace == other.Namespace
			if !reaches || !MaySelect(term.LabelSelector, other) {
				return false
			}
			selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
			return err == nil && selector.Matches(labels.Set(other.Labels))
		})
}

// ownAffinities lists the labels over which pods of a gang require affinity to pods that may be of the same gang.
func ownAffinities(wants []Want) (keys []string) {
	for _, w := range wants {
		if a := w.Shape.Pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
			for _, term := range a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
				if slices.ContainsFunc(wants, func(other Want) bool { return MaySelect(term.LabelSelector, other.Shape.Pod) }) {
					keys = append(keys, term.TopologyKey)
				}
			}
		}
	}
	return slices.Compact(keys)
}
