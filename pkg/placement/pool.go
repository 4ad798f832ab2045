package placement

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/bits-and-blooms/bitset"
	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// Why a node is not in a pool. Each completes "3 nodes ...".
const (
	refusedSelector = "do not match its node selector or affinity"
	refusedCordon   = "are cordoned"
	refusedBarred   = "keep failing their pods"
	refusedTaint    = "have the untolerated taint "
)

// Penalties outweigh any sum of preferred-affinity weights that people write.
const (
	acceleratorPenalty = 1 << 16
	softTaintPenalty   = 1 << 20
)

// maxPools bounds the cache. A pool that is dropped from it keeps working for those who hold it.
const maxPools = 1024

// PoolKey identifies a Pool.
type PoolKey struct {
	constraints gang.Key
	accelerated bool
}

// Pool is the nodes that a shape's selectors and tolerations allow, whatever is on them.
type Pool struct {
	Key PoolKey

	cluster     *Cluster
	required    nodeaffinity.RequiredNodeAffinity
	preferred   *nodeaffinity.PreferredSchedulingTerms
	tolerations []corev1.Toleration

	generation uint64
	members    bitset.BitSet
	tiers      []tier // the members, by how much the shape prefers them, best first
	refusals   map[string]int
}

type tier struct {
	score int64
	nodes *bitset.BitSet
}

// Pool returns the pool of a shape.
func (c *Cluster) Pool(shape *gang.Shape) *Pool {
	key := PoolKey{shape.PoolKey, hasAccelerator(shape.Requests)}
	p := c.pools[key]
	if p == nil {
		spec := &shape.Pod.Spec
		p = &Pool{Key: key, cluster: c, required: nodeaffinity.GetRequiredNodeAffinity(shape.Pod), tolerations: spec.Tolerations}
		if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
			// Terms that do not parse express no preference.
			p.preferred, _ = nodeaffinity.NewPreferredSchedulingTerms(spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if len(c.pools) >= maxPools {
			clear(c.pools)
		}
		c.pools[key] = p
	}
	p.sync()
	return p
}

// sync judges the nodes that have changed since the pool last looked.
func (p *Pool) sync() {
	if p.generation == p.cluster.Generation {
		return
	}
	for _, n := range p.cluster.nodes {
		if n.changed <= p.generation {
			continue
		}
		for _, t := range p.tiers {
			t.nodes.Clear(n.Index)
		}
		allowed := n.Object != nil && p.refusal(n) == ""
		if p.members.SetTo(n.Index, allowed); !allowed {
			continue
		}
		score := p.score(n)
		i, found := slices.BinarySearchFunc(p.tiers, score, func(t tier, score int64) int { return cmp.Compare(score, t.score) })
		if !found {
			p.tiers = slices.Insert(p.tiers, i, tier{score, &bitset.BitSet{}})
		}
		p.tiers[i].nodes.Set(n.Index)
	}
	p.tiers = slices.DeleteFunc(p.tiers, func(t tier) bool { return t.nodes.None() })
	p.generation, p.refusals = p.cluster.Generation, nil
}

func (p *Pool) refusal(n *Node) string {
	if match, _ := p.required.Match(n.Object); !match {
		return refusedSelector
	}
	cordon := []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}
	if n.Object.Spec.Unschedulable && p.untolerated(cordon, false) != "" {
		return refusedCordon
	}
	if key := p.untolerated(n.Object.Spec.Taints, false); key != "" {
		return refusedTaint + key
	}
	if n.Barred {
		return refusedBarred
	}
	return ""
}

// untolerated returns the key of a taint that the pool does not tolerate, among the soft or the hard ones.
// It is lenient about comparison operators: the stock filter, which knows the feature gate, has the last word.
func (p *Pool) untolerated(taints []corev1.Taint, soft bool) string {
	if len(taints) == 0 {
		return ""
	}
	taint, _ := helpers.FindMatchingUntoleratedTaint(klog.Background(), taints, p.tolerations, func(t *corev1.Taint) bool {
		return soft == (t.Effect == corev1.TaintEffectPreferNoSchedule)
	}, true)
	return taint.Key
}

func (p *Pool) score(n *Node) (score int64) {
	if p.preferred != nil {
		score = p.preferred.Score(n.Object)
	}
	if !p.Key.accelerated && hasAccelerator(n.Allocatable) {
		score -= acceleratorPenalty
	}
	if p.untolerated(n.Object.Spec.Taints, true) != "" {
		score -= softTaintPenalty
	}
	return score
}

// hasAccelerator goes by name, because ordinary nodes offer extended resources too: network interfaces, for one.
func hasAccelerator(amount resources.Amount) bool {
	return slices.ContainsFunc(amount.Extended(), func(e resources.Entry) bool {
		return slices.ContainsFunc([]string{"gpu", "nvidia.com/", "/tpu", "/neuron", "/gaudi", "fpga"}, func(word string) bool {
			return strings.Contains(string(e.Name), word)
		})
	})
}

// Has reports whether a node is in the pool.
func (p *Pool) Has(n *Node) bool {
	p.sync()
	return p.members.Test(n.Index) && p.cluster.nodes[n.Index] == n
}

// Size counts the pool's nodes.
func (p *Pool) Size() uint {
	p.sync()
	return p.members.Count()
}

// Overlaps reports whether two pools share a node.
func (p *Pool) Overlaps(other *Pool) bool {
	p.sync()
	other.sync()
	return p.members.IntersectionCardinality(&other.members) > 0
}

// Nodes yields the pool's nodes.
func (p *Pool) Nodes() iter.Seq[*Node] {
	p.sync()
	return func(yield func(*Node) bool) {
		for i := range p.members.EachSet() {
			if !yield(p.cluster.nodes[i]) {
				return
			}
		}
	}
}

// outside counts the other nodes, by why they are left out.
func (p *Pool) outside() map[string]int {
	if p.refusals == nil {
		p.refusals = map[string]int{}
		for n := range p.cluster.Nodes() {
			if n.Object != nil && !p.members.Test(n.Index) {
				p.refusals[p.refusal(n)]++
			}
		}
	}
	return maps.Clone(p.refusals)
}

// domains is the nodes of each value of one label.
type domains struct {
	names []string
	nodes map[string]*bitset.BitSet
}

func (c *Cluster) domainsOf(key string) *domains {
	if d := c.domains[key]; d != nil {
		return d
	}
	d := &domains{nodes: map[string]*bitset.BitSet{}}
	for n := range c.Nodes() {
		if value := n.Label(key); value != "" {
			if d.nodes[value] == nil {
				d.nodes[value] = &bitset.BitSet{}
			}
			d.nodes[value].Set(n.Index)
		}
	}
	d.names = slices.Sorted(maps.Keys(d.nodes))
	if c.domains == nil || len(c.domains) >= maxPools {
		c.domains = map[string]*domains{}
	}
	c.domains[key] = d
	return d
}

// Label returns the value of one of the node's labels.
func (n *Node) Label(key string) string {
	if n.Object == nil {
		return ""
	}
	return n.Object.Labels[key]
}
