// Package placement finds where a gang fits. It owns the room of every node, with slots counted like pods, and an
// index of that room. It makes no API call, starts no goroutine, and knows nothing of queues or applications.
package placement

import (
	"iter"
	"maps"

	"github.com/bits-and-blooms/bitset"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"muster.dev/muster/pkg/resources"
)

// Nodes are indexed by how used they are, in this many steps. One more level holds those that can take no pod.
const (
	levels    = 32
	fullLevel = levels
)

// Node is one node's room.
type Node struct {
	Name string
	// Object is nil while pods name a node that does not exist.
	Object            *corev1.Node
	Allocatable, Free resources.Amount
	// Lasting is the part of what is taken that waiting will not free.
	Lasting resources.Amount
	// Barred nodes keep failing their pods, and take no new ones for now.
	Barred bool
	// Index is a small number that no other node has.
	Index uint

	level   int
	changed uint64 // the generation at which anything but its room last changed
	planned resources.Amount
	plan    uint64 // the fill that planned belongs to
}

// Cluster is all the nodes.
type Cluster struct {
	// Capacity sums the allocatable room of all nodes.
	Capacity resources.Amount
	// Generation grows whenever a node comes, goes or changes in anything but its free room.
	Generation uint64

	nodes   []*Node
	unused  []uint
	byName  map[string]*Node
	levels  [levels + 1]bitset.BitSet
	counts  [levels + 1]int
	spread  bool
	weights []weight

	pools   map[PoolKey]*Pool
	domains map[string]*domains
	fills   uint64
}

type weight struct {
	name  resources.Name
	value float64
}

// NewCluster has no nodes, and packs them once it has.
func NewCluster() *Cluster {
	c := &Cluster{byName: map[string]*Node{}, pools: map[PoolKey]*Pool{}}
	c.SetOrder(false, nil)
	return c
}

// SetOrder makes plans try the least used node first, or the most used. Usage is the weighted mean over resources.
func (c *Cluster) SetOrder(spread bool, weights map[resources.Name]float64) {
	if len(weights) == 0 {
		weights = map[resources.Name]float64{resources.CPU: 1, resources.Memory: 1}
	}
	c.spread, c.weights = spread, nil
	for name, value := range weights {
		c.weights = append(c.weights, weight{name, value})
	}
	for n := range c.Nodes() {
		c.reindex(n)
	}
}

// Nodes yields every node, those that only pods name included.
func (c *Cluster) Nodes() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for _, n := range c.nodes {
			if c.byName[n.Name] == n && !yield(n) {
				return
			}
		}
	}
}

// Find returns the node of a name, or nil.
func (c *Cluster) Find(name string) *Node { return c.byName[name] }

// Node returns the node of a name, and makes an entry for it if it has not been seen: its pods may come first.
func (c *Cluster) Node(name string) *Node {
	if n := c.byName[name]; n != nil {
		return n
	}
	n := &Node{Name: name, Index: uint(len(c.nodes)), level: fullLevel}
	if last := len(c.unused) - 1; last >= 0 {
		n.Index, c.unused = c.unused[last], c.unused[:last]
		n.changed = c.nodes[n.Index].changed
		c.nodes[n.Index] = n
	} else {
		c.nodes = append(c.nodes, n)
		c.levels[fullLevel].Set(n.Index)
		c.counts[fullLevel]++
	}
	c.byName[name] = n
	return n
}

// SetNode adds or updates a node, or removes it when object is nil. It reports whether that matters to any plan.
func (c *Cluster) SetNode(name string, object *corev1.Node) (*Node, bool) {
	n := c.Node(name)
	var allocatable resources.Amount
	if object != nil {
		allocatable = resources.FromList(object.Status.Allocatable)
	}
	old := n.Object
	n.Object = object
	if old != nil && object != nil && allocatable.Equal(n.Allocatable) && maps.Equal(old.Labels, object.Labels) &&
		old.Spec.Unschedulable == object.Spec.Unschedulable && equality.Semantic.DeepEqual(old.Spec.Taints, object.Spec.Taints) {
		return n, false
	}
	growth := allocatable.Sub(n.Allocatable)
	n.Allocatable, c.Capacity = allocatable, c.Capacity.Add(growth)
	c.touch(n)
	c.Give(n, growth)
	return n, true
}

// Bar keeps new pods off a node, or lets them on again.
func (c *Cluster) Bar(n *Node, barred bool) {
	n.Barred = barred
	c.touch(n)
}

func (c *Cluster) touch(n *Node) {
	c.Generation++
	n.changed, c.domains = c.Generation, nil
}

// Take uses room on a node, even more than it has.
func (c *Cluster) Take(n *Node, amount resources.Amount) {
	n.Free = n.Free.Sub(amount)
	c.reindex(n)
}

// Give frees room on a node.
func (c *Cluster) Give(n *Node, amount resources.Amount) {
	n.Free = n.Free.Add(amount)
	c.reindex(n)
}

// Prune forgets a node that is gone, once nothing is on it.
func (c *Cluster) Prune(n *Node) {
	if n.Object == nil && n.Free.IsZero() && c.byName[n.Name] == n {
		delete(c.byName, n.Name)
		c.unused = append(c.unused, n.Index)
	}
}

func (c *Cluster) reindex(n *Node) {
	level := fullLevel
	if n.Free.Pods > 0 {
		var used, total float64
		for _, w := range c.weights {
			if all := n.Allocatable.Get(w.name); all > 0 {
				used, total = used+w.value*float64(all-n.Free.Get(w.name))/float64(all), total+w.value
			}
		}
		// Level 0 is for empty nodes alone, so that a small pod is enough to tell one from the others.
		if level = 0; used > 0 {
			level = min(1+int(used/total*(levels-1)), levels-1)
		}
	}
	if level != n.level {
		c.levels[n.level].Clear(n.Index)
		c.levels[level].Set(n.Index)
		c.counts[n.level]--
		c.counts[level]++
		n.level = level
	}
}
