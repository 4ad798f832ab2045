// Package placement finds where a gang fits. It owns the room of every node, with slots counted like pods, and an
// index of that room. It makes no API call, starts no goroutine, and knows nothing of queues or applications.
package placement

import (
	"iter"
	"maps"
	"math/bits"

	"github.com/bits-and-blooms/bitset"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"muster.dev/muster/pkg/resources"
)

// levels is the number of steps in which nodes are indexed by how used they are.
const levels = 32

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

	level, cpuRung, memoryRung int
	changed                    uint64 // the generation at which anything but its room last changed
	planned                    resources.Amount
	plan                       uint64 // the fill that planned belongs to
}

// Cluster is all the nodes.
type Cluster struct {
	// Capacity sums the allocatable room of all nodes.
	Capacity resources.Amount
	// Generation grows whenever a node comes, goes or changes in anything but its free room.
	Generation uint64
	// Barred counts the nodes that are.
	Barred int

	nodes       []*Node
	unused      []uint
	byName      map[string]*Node
	levels      [levels]bitset.BitSet
	counts      [levels]int
	cpu, memory ladder
	spread      bool
	weights     []weight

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
	c := &Cluster{byName: map[string]*Node{}, pools: map[PoolKey]*Pool{}, cpu: ladder{first: 125}, memory: ladder{first: 128 << 20}}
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
	n := &Node{Name: name, Index: uint(len(c.nodes))}
	if last := len(c.unused) - 1; last >= 0 {
		n.Index, c.unused = c.unused[last], c.unused[:last]
		n.changed = c.nodes[n.Index].changed
		c.nodes[n.Index] = n
	} else {
		c.nodes = append(c.nodes, n)
		c.levels[0].Set(n.Index)
		c.counts[0]++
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
	if n.Barred == barred {
		return
	}
	if n.Barred = barred; barred {
		c.Barred++
	} else {
		c.Barred--
	}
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
	n.cpuRung, n.memoryRung = c.cpu.move(n, n.cpuRung, n.Free.CPU), c.memory.move(n, n.memoryRung, n.Free.Memory)
	var used, total float64
	for _, w := range c.weights {
		if all := n.Allocatable.Get(w.name); all > 0 {
			used, total = used+w.value*float64(all-n.Free.Get(w.name))/float64(all), total+w.value
		}
	}
	level := 0 // is for empty nodes alone, so that a small pod is enough to tell one from the others
	if used > 0 {
		level = min(1+int(used/total*(levels-1)), levels-1)
	}
	if level != n.level {
		c.levels[n.level].Clear(n.Index)
		c.levels[level].Set(n.Index)
		c.counts[n.level]--
		c.counts[level]++
		n.level = level
	}
}

// ladder indexes nodes by how much of one resource they have free, so that a plan never looks at the full ones.
// Rung i has the nodes with at least first<<(i-1).
type ladder struct {
	first int64
	rungs [16]bitset.BitSet
}

func (l *ladder) rung(amount int64) int {
	return min(bits.Len64(uint64(max(amount/l.first, 0))), len(l.rungs)-1)
}

// move takes a node from one rung to that of its free amount, which it returns.
func (l *ladder) move(n *Node, from int, free int64) int {
	to := l.rung(free)
	for i := min(from, to) + 1; i <= max(from, to); i++ {
		l.rungs[i].SetTo(n.Index, to > from)
	}
	return to
}

// narrow adds to some sets the one of the nodes that may have room for an amount, if that leaves any out.
func (l *ladder) narrow(sets []*bitset.BitSet, amount int64) []*bitset.BitSet {
	if i := l.rung(amount); i > 0 {
		return append(sets, &l.rungs[i])
	}
	return sets
}
