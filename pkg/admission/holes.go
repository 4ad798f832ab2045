package admission

import (
	"cmp"
	"slices"

	"muster.dev/muster/internal/ranked"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/resources"
)

// clearNodes makes room for the members that do not fit as things are.
func (s *search) clearNodes() bool {
	some := *s.t
	some.partial = true
	plan := s.planNodes(&some)
	if plan.Miss == nil {
		return true
	}
	if plan.Miss.Refusal != "" {
		return false
	}
	taken := map[*placement.Node]resources.Amount{}
	for i, nodes := range plan.Nodes {
		for _, n := range nodes {
			taken[n] = taken[n].Add(s.t.wants[i].Shape.Requests)
		}
	}
	for i, w := range slices.Backward(s.t.wants) {
		if !s.makeHoles(w.Shape, w.Count-len(plan.Nodes[i]), taken) {
			return false
		}
	}
	return true
}

// hole is the cost of making room for one more member on a node.
type hole struct {
	ranked.Spot
	node    *placement.Node
	harm    harm
	victims int
	members int // that the victims make room for
	first   *place
}

// Before puts the cheapest hole on top.
func (h *hole) Before(other *hole) bool {
	order := cmp.Or(cmp.Compare(h.harm, other.harm), cmp.Compare(h.victims*other.members, other.victims*h.members))
	if order == 0 && h.victims > 0 {
		order = cheapestFirst(h.first, other.first)
	}
	return cmp.Or(order, cmp.Compare(h.node.Index, other.node.Index)) < 0
}

func (s *search) makeHoles(shape *gang.Shape, count int, taken map[*placement.Node]resources.Amount) bool {
	if count == 0 {
		return true
	}
	var holes ranked.Heap[*hole]
	asked := count
	pool, r := s.cluster.Pool(shape), s.t.request
	for n := range s.byNode {
		outside := r.Topology.Mode == gang.Required && n.Label(r.Topology.Key) != r.Domain
		if !pool.Has(n) || outside || s.shuns(s.t.app, n) || shape.Entangled && s.holed.has(n) {
			continue
		}
		mark, h := len(s.units), &hole{node: n}
		// A node with room that the plan did not use, and that has not just been cleared, is one that the filters refuse.
		if s.dig(h, shape, count, taken[n]) && (h.victims > 0 || s.holed.has(n)) {
			holes.Put(h)
		}
		s.popTo(mark)
	}
	for count > 0 && holes.Len() > 0 {
		h, mark := holes.Top(), len(s.units)
		holes.Remove(h)
		if !s.dig(h, shape, count, taken[h.node]) {
			s.popTo(mark)
			continue
		}
		if holes.Len() > 0 && holes.Top().Before(h) { // it has become dearer since it was priced
			s.popTo(mark)
			holes.Put(h)
			continue
		}
		taken[h.node] = taken[h.node].Add(shape.Requests)
		s.holed.add(h.node)
		if count--; !shape.Entangled {
			holes.Put(h)
		}
	}
	if count > 0 && count < asked && shape.Entangled {
		clear(s.holed) // spread, unlike anti-affinity, allows several members on a node: the next round tries that
		return true
	}
	return count == 0
}

// dig lifts victims until one more pod of a shape fits on a node, and prices the hole. Since count such pods
// need room, one large victim is better than several small ones.
func (s *search) dig(h *hole, shape *gang.Shape, count int, taken resources.Amount) bool {
	if shape.Entangled {
		count = 1
	}
	mark := len(s.units)
	h.harm, h.victims = 0, 0
	chose := func(worst harm) bool {
		if worst != harmNever {
			h.harm, h.victims, h.first = max(h.harm, worst), h.victims+len(s.units[len(s.units)-1]), s.units[mark][0]
		}
		return worst != harmNever
	}
	for _, pl := range s.placesOn(h.node) {
		if !pl.lifted && pl.inTheWay(shape) && (!slices.Contains(s.byNode[h.node], pl) || !chose(s.chooseFor([]*place{pl}, resources.Pods, 1, harmSurplus))) {
			return false
		}
	}
	for {
		room := h.node.Free.Sub(taken)
		wanted := room.Lacks(&shape.Requests)
		for _, e := range shape.Requests.Extended() { // devices first: their holders free the rest too
			if e.Value > room.Get(e.Name) {
				wanted = e.Name
			}
		}
		if wanted == "" {
			h.members = min(room.Holds(&shape.Requests), count)
			return true
		}
		if !chose(s.chooseFor(s.byNode[h.node], wanted, int64(count)*shape.Requests.Get(wanted)-room.Get(wanted), harmSurplus)) {
			return false
		}
	}
}
