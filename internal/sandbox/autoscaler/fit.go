package autoscaler

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

var podsPerNode = resource.MustParse("110")

// node holds the pods that are bound to it, and those that this step has packed onto it.
type node struct {
	*corev1.Node
	free resources.Amount
	pods []*corev1.Pod
}

func newNode(n *corev1.Node) *node {
	return &node{Node: n, free: resources.FromList(n.Status.Allocatable)}
}

func (n *node) add(pod *corev1.Pod) {
	n.free, n.pods = n.free.Sub(gang.Requests(pod)), append(n.pods, pod)
}

type cluster []*node

// newCluster also returns the pods that ask for a node, largest first.
func newCluster(nodes []corev1.Node, pods []corev1.Pod) (c cluster, asking []*corev1.Pod) {
	byName := map[string]*node{}
	for i := range nodes {
		byName[nodes[i].Name] = newNode(&nodes[i])
		c = append(c, byName[nodes[i].Name])
	}
	for i := range pods {
		if pod := &pods[i]; byName[pod.Spec.NodeName] != nil {
			byName[pod.Spec.NodeName].add(pod)
		} else if pod.Spec.NodeName == "" && asks(pod) {
			asking = append(asking, pod)
		}
	}
	slices.SortStableFunc(asking, func(a, b *corev1.Pod) int {
		return int(gang.Requests(b).Get(resources.CPU) - gang.Requests(a).Get(resources.CPU))
	})
	return c, asking
}

func (c cluster) pack(pod *corev1.Pod) bool {
	i := slices.IndexFunc(c, func(n *node) bool { return c.fits(pod, n) })
	if i >= 0 {
		c[i].add(pod)
	}
	return i >= 0
}

func (c cluster) fits(pod *corev1.Pod, n *node) bool {
	requests := gang.Requests(pod)
	_, tainted := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), n.Spec.Taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	return !n.Spec.Unschedulable && !tainted && n.free.Lacks(&requests) == "" && selects(pod, n) &&
		c.nearEnough(pod, n) && c.farEnough(pod, n) && c.spread(pod, n)
}

func selects(pod *corev1.Pod, n *node) bool {
	ok, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(n.Node) // the server has validated it
	return ok
}

// nearEnough wants, in the domain of each term, a pod that matches all the terms. The first of its kind is exempt.
func (c cluster) nearEnough(pod *corev1.Pod, n *node) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAffinity == nil {
		return true
	}
	terms := pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	wanted := func(other *corev1.Pod) bool {
		return !slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return !means(t, pod, other) })
	}
	hosts := slices.DeleteFunc(slices.Clone(c), func(m *node) bool { return !slices.ContainsFunc(m.pods, wanted) })
	for _, term := range terms {
		first := len(hosts) == 0 && wanted(pod) && n.Labels[term.TopologyKey] != ""
		if !first && !slices.ContainsFunc(hosts, func(m *node) bool { return share(n, m, term.TopologyKey) }) {
			return false
		}
	}
	return true
}

func (c cluster) farEnough(pod *corev1.Pod, n *node) bool {
	for _, m := range c {
		shuns := func(a, b *corev1.Pod) bool {
			return a.Spec.Affinity != nil && a.Spec.Affinity.PodAntiAffinity != nil &&
				slices.ContainsFunc(a.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
					func(t corev1.PodAffinityTerm) bool { return share(n, m, t.TopologyKey) && means(t, a, b) })
		}
		if slices.ContainsFunc(m.pods, func(other *corev1.Pod) bool { return shuns(pod, other) || shuns(other, pod) }) {
			return false
		}
	}
	return true
}

func (c cluster) spread(pod *corev1.Pod, n *node) bool {
	for _, rule := range pod.Spec.TopologySpreadConstraints {
		if rule.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		term := corev1.PodAffinityTerm{LabelSelector: rule.LabelSelector}
		counts := map[string]int32{}
		for _, m := range c {
			if domain, ok := m.Labels[rule.TopologyKey]; ok && selects(pod, m) {
				matching := slices.DeleteFunc(slices.Clone(m.pods), func(other *corev1.Pod) bool { return !means(term, pod, other) })
				counts[domain] += int32(len(matching))
			}
		}
		domain, ok := n.Labels[rule.TopologyKey]
		if !ok {
			return false
		}
		least := slices.Min(slices.Collect(maps.Values(counts)))
		if rule.MinDomains != nil && len(counts) < int(*rule.MinDomains) {
			least = 0
		}
		if means(term, pod, pod) {
			counts[domain]++
		}
		if counts[domain]-least > rule.MaxSkew {
			return false
		}
	}
	return true
}

func share(a, b *node, key string) bool { return a.Labels[key] != "" && a.Labels[key] == b.Labels[key] }

// means reports whether a term of one pod matches another. Namespaces are known by their name label only.
func means(term corev1.PodAffinityTerm, of, other *corev1.Pod) bool {
	inScope := slices.Contains(term.Namespaces, other.Namespace) ||
		matches(term.NamespaceSelector, labels.Set{corev1.LabelMetadataName: other.Namespace}) ||
		len(term.Namespaces) == 0 && term.NamespaceSelector == nil && of.Namespace == other.Namespace
	return inScope && matches(term.LabelSelector, other.Labels)
}

func matches(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}
