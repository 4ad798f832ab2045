package admission

import (
	"cmp"
	"slices"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
)

// domainsSearched bounds the topology domains in which victims are looked for.
const domainsSearched = 16

// way is a plan, with the victims that it needs and what they cost.
type way struct {
	plan      placement.Plan
	victims   []*place
	harm      harm // the worst
	evictions int
}

func (w *way) cheaper(other *way) bool {
	return other == nil || cmp.Or(cmp.Compare(w.harm, other.harm), cmp.Compare(w.evictions, other.evictions)) < 0
}

// cheapest returns the way to place the whole attempt that does least harm, or nil if there is none.
func (s *search) cheapest() (best *way) {
	orders := [][2]func() bool{{s.clearNodes, s.clearQuota}}
	if s.t.app.seat.Short(s.t.need(), 0) != nil { // the victims that free quota may free all the nodes that it needs
		orders = append(orders, [2]func() bool{s.clearQuota, s.clearNodes})
	}
	for _, domain := range s.domains() {
		s.t.request.Domain = domain
		for _, order := range orders {
			if w := s.run(order[0], order[1]); w != nil && w.cheaper(best) {
				best = w
			}
			if best != nil && best.harm == 0 {
				return best
			}
		}
	}
	return best
}

// domains lists where to look. A gang that may choose its one domain tries any that has room, and then those with
// the cheapest victims.
func (s *search) domains() []string {
	r := s.t.request
	names := []string{r.Domain}
	if r.Topology.Mode != gang.Required || r.Domain != "" {
		return names
	}
	pool := s.cluster.Pool(s.t.wants[len(s.t.wants)-1].Shape)
	for _, pl := range slices.Concat(s.leaving, s.candidates) {
		if name := pl.node.Label(r.Topology.Key); pool.Has(pl.node) && !slices.Contains(names, name) {
			if names = append(names, name); len(names) > domainsSearched {
				break
			}
		}
	}
	return names
}

// run finds victims with which the whole attempt fits, and keeps only those that its plan needs. It leaves nothing lifted.
func (s *search) run(first, second func() bool) *way {
	const rounds = 8 // the filters can refuse the nodes that a round clears
	clear(s.planned)
	clear(s.holed)
	s.units = slices.Collect(slices.Chunk(s.leaving, 1))
	s.lift(s.leaving...)
	defer s.popTo(0)
	for range rounds {
		if !first() || !second() {
			break
		}
		plan, b := s.fit(s.t)
		if b == nil {
			return s.wayOf(plan)
		}
		if b.why.Nodes == nil {
			break
		}
	}
	return nil
}

func (s *search) wayOf(plan placement.Plan) *way {
	w := &way{plan: plan, victims: s.neededUnits(s.t, plan, s.units)}
	if len(w.victims) == 0 && !s.guaranteed() {
		return nil
	}
	for _, pl := range w.victims {
		if w.harm = max(w.harm, s.harms[pl]); pl.pod != nil && !pl.pod.evicted && !pl.pod.leaving {
			w.evictions++
		}
	}
	return w
}
