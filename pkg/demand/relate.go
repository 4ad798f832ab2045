package demand

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"muster.dev/muster/pkg/gang"
)

// relate gives a demand pod the member's hard rules about other pods. It has neither the member's labels nor its
// namespace, so a selector that means the gang is rewritten to the gang's label, and any other names the namespace.
func relate(pod *corev1.Pod, g *Gang, member *corev1.Pod) {
	near, apart := &corev1.PodAffinity{}, &corev1.PodAntiAffinity{}
	var required, forbidden []corev1.PodAffinityTerm
	if a := member.Spec.Affinity; a != nil && a.PodAffinity != nil {
		required = a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if a := member.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		forbidden = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}

	// One pod must match all the affinity terms, and none is both a demand pod and a real one. So real ones win.
	var inside, outside []corev1.PodAffinityTerm
	for _, term := range required {
		if inner, outer := split(term, g, member); inner.LabelSelector != nil {
			inside = append(inside, inner)
		} else {
			outside = append(outside, outer)
		}
	}
	together := corev1.PodAffinityTerm{
		TopologyKey:   cmp.Or(g.Topology.Key, corev1.LabelTopologyZone),
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{LabelGang: ownerName(g.ID)}},
	}
	if g.Topology.Mode == gang.Required {
		inside = append(inside, together)
	}
	near.RequiredDuringSchedulingIgnoredDuringExecution = inside
	if len(outside) > 0 {
		near.RequiredDuringSchedulingIgnoredDuringExecution = outside
	}
	if g.Topology.Mode == gang.Preferred || g.Topology.Mode == gang.Required && len(outside) > 0 {
		near.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: together}}
	}

	var avoid []corev1.PodAffinityTerm
	for _, term := range forbidden {
		inner, outer := split(term, g, member)
		if avoid = append(avoid, outer); inner.LabelSelector != nil {
			avoid = append(avoid, inner)
		}
	}
	// The restricted profile forbids host ports, so demand pods that would clash on one avoid each other instead.
	for _, port := range gang.HostPorts(member) {
		label := fmt.Sprintf("%s%s-%d", labelPortPrefix, strings.ToLower(string(cmp.Or(port.Protocol, corev1.ProtocolTCP))), port.HostPort)
		pod.Labels[label] = "true"
		avoid = append(avoid, corev1.PodAffinityTerm{
			TopologyKey:   corev1.LabelHostname,
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{label: "true"}},
		})
	}
	apart.RequiredDuringSchedulingIgnoredDuringExecution = avoid

	if near.Size() > 0 {
		pod.Spec.Affinity.PodAffinity = near
	}
	if apart.Size() > 0 {
		pod.Spec.Affinity.PodAntiAffinity = apart
	}
	// Spread counts only within a namespace, so it can speak of the gang alone.
	for _, spread := range member.Spec.TopologySpreadConstraints {
		spread.LabelSelector = withinGang(withKeys(spread.LabelSelector, member, spread.MatchLabelKeys, metav1.LabelSelectorOpIn), g)
		spread.MatchLabelKeys = nil
		if spread.WhenUnsatisfiable == corev1.DoNotSchedule && spread.LabelSelector != nil {
			pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, spread)
		}
	}
}

// split restates a member's term twice: over the gang's demand pods, with no selector if it means none of them, and
// over real pods. A namespace selector is taken to include the gang's own namespace.
func split(term corev1.PodAffinityTerm, g *Gang, member *corev1.Pod) (inner, outer corev1.PodAffinityTerm) {
	selector := withKeys(term.LabelSelector, member, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
	selector = withKeys(selector, member, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
	inner = corev1.PodAffinityTerm{TopologyKey: term.TopologyKey}
	outer = corev1.PodAffinityTerm{TopologyKey: term.TopologyKey, LabelSelector: selector, Namespaces: term.Namespaces, NamespaceSelector: term.NamespaceSelector}
	if len(outer.Namespaces) == 0 && outer.NamespaceSelector == nil {
		outer.Namespaces = []string{g.Namespace}
	}
	if outer.NamespaceSelector != nil || slices.Contains(outer.Namespaces, g.Namespace) {
		inner.LabelSelector = withinGang(selector, g)
	}
	return inner, outer
}

// withKeys adds the member's own values of some labels to a selector, as the server does when it creates a pod.
func withKeys(selector *metav1.LabelSelector, member *corev1.Pod, keys []string, operator metav1.LabelSelectorOperator) *metav1.LabelSelector {
	selector = selector.DeepCopy()
	for _, key := range keys {
		if value, ok := member.Labels[key]; ok && selector != nil {
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
	return selector
}

// withinGang selects the demand pods of the groups that a selector matches. It is nil if there are none.
func withinGang(selector *metav1.LabelSelector, g *Gang) *metav1.LabelSelector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return nil
	}
	var groups []string
	for _, group := range g.Groups {
		if group.Count > 0 && parsed.Matches(labels.Set(group.Shape.Pod.Labels)) {
			groups = append(groups, groupLabel(group))
		}
	}
	if len(groups) == 0 {
		return nil
	}
	return &metav1.LabelSelector{
		MatchLabels:      map[string]string{LabelGang: ownerName(g.ID)},
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: labelGroup, Operator: metav1.LabelSelectorOpIn, Values: groups}},
	}
}
