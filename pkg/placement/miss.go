package placement

import (
	"github.com/bits-and-blooms/bitset"
	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/resources"
)

// explained returns the plan, with every node counted in its Miss. It must be the last fill that was made.
// The index counts the nodes that are plainly full, so that this visits no more of them than the fill did.
func (f *fill) explained() Plan {
	if f.Miss == nil || f.Miss.Refusal != "" {
		return f.Plan
	}
	c, shape := f.cluster, f.Wants[f.Miss.Want].Shape
	pool, lacking := c.Pool(shape), map[resources.Name]int{}
	counts, left := pool.outside(), pool.members.Clone()
	keep := func(sets ...*bitset.BitSet) (dropped int) {
		before := left.Count()
		for _, set := range sets {
			left.InPlaceIntersection(set)
		}
		return int(before - left.Count()) //nolint:gosec // a count of nodes
	}
	if f.scope.domain != nil {
		if outside := keep(f.scope.domain); outside > 0 {
			counts["are outside the one "+f.Topology.Key+" that the gang requires"] = outside
		}
	}
	if f.Room == nil {
		lacking[corev1.ResourceCPU] = keep(c.cpu.narrow(nil, shape.Requests.CPU)...)
		lacking[corev1.ResourceMemory] = keep(c.memory.narrow(nil, shape.Requests.Memory)...)
	}
	for i := range left.EachSet() {
		room := f.room(c.nodes[i])
		lacking[room.Lacks(&shape.Requests)]++
	}
	for name, n := range lacking {
		if name != "" && n > 0 {
			counts["have too little free "+string(name)] = n
		}
	}
	for refusal, n := range f.Miss.Nodes {
		counts[refusal] += n
	}
	f.Miss.Nodes = counts
	return f.Plan
}
