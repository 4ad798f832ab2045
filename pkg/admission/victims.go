package admission

import (
	"cmp"
	"math"
	"slices"

	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/resources"
)

// harm ranks victims, the least first. Within each rank, pods that asked to be spared go last.
type harm int

const (
	harmSurplus  harm = 2 * (iota + 1)
	harmMember        // an executor of the gang, or a slot that is held for a successor
	harmDeclared      // a member of a declared minimum or of a streaming job
	harmWhole         // a driver, and with it all of its application
	harmNever
)

// search looks for the victims of one attempt. It lifts them as it goes.
type search struct {
	*Admission
	t      *attempt
	rights map[*queues.Queue]queues.Right
	// candidates may be victims, in the order of choice where their harm is the same.
	candidates []*place
	byNode     map[*placement.Node][]*place
	// leaving is the room that is on its way.
	leaving []*place
	// units is what has been lifted, in the order of choice. A unit is taken whole or not at all.
	units [][]*place
	harms map[*place]harm // as each was last chosen
	// planned counts the evictions in units, by application.
	planned map[*app]int
	// holed nodes have been cleared once for a shape that the filters may refuse there.
	holed set[*placement.Node]
}

// newSearch lists the pods that are on their way out, and the candidates. It returns nil if there are neither.
func (a *Admission) newSearch(t *attempt) *search {
	need, entitled := t.need(), false
	if t.app.seat.Queue.Rightless(need) {
		return nil
	}
	s := &search{Admission: a, t: t, rights: map[*queues.Queue]queues.Right{}, byNode: map[*placement.Node][]*place{},
		harms: map[*place]harm{}, planned: map[*app]int{}, holed: set[*placement.Node]{}}
	var stopping []*app // that it has no right over
	for ap := range a.apps {
		if ap.seat == nil || ap.held.Pods == 0 {
			continue
		}
		q := ap.seat.Queue
		right, known := s.rights[q]
		if !known {
			right = a.ledger.RightOver(t.app.seat.Queue, q, need)
			s.rights[q] = right
		}
		if right.Ground == queues.NoGround || right.Ground == queues.ByPriority && ap.priority >= t.app.priority {
			if len(ap.terminating) > 0 {
				stopping = append(stopping, ap)
			}
			continue
		}
		entitled = true
		s.list(ap, right.Open())
	}
	guaranteed := s.guaranteed() // the lesser rights must not take what frees up in other queues out of turn
	for _, ap := range stopping {
		if guaranteed || ap.seat.Queue == t.app.seat.Queue {
			s.list(ap, false)
		}
	}
	if !entitled || len(s.candidates)+len(s.leaving) == 0 {
		return nil
	}
	slices.SortFunc(s.candidates, cheapestFirst)
	for _, pl := range s.candidates {
		s.byNode[pl.node] = append(s.byNode[pl.node], pl)
	}
	return s
}

func (s *search) list(ap *app, borrows bool) {
	for p := range ap.pods {
		switch {
		case p.state != bound || p.place.excused:
		case p.evicted || len(p.takers) > 0 || p.leaving && (ap == s.t.app || ap == s.t.hold || !s.leavesSlot(p)):
			s.leaving = append(s.leaving, p.place)
		case borrows && !p.sparedUntil.After(s.now):
			s.candidates = append(s.candidates, p.place)
		}
	}
	// Freed room belongs to the gang that asked for it, and the slots of a driver in flight are about to be relied on.
	if borrows && len(ap.awaits) == 0 && (ap.started || !ap.reclaimed && ap.takesMembers()) {
		s.candidates = append(s.candidates, ap.slots()...)
	}
}

// cheapestFirst puts what has not started ahead, then low priority, then the newest.
func cheapestFirst(x, y *place) int {
	progress := func(pl *place) (stage int, serial uint64) {
		switch p := pl.pod; {
		case p == nil:
			return 0, pl.group.app.serial
		case p.leaving || !p.running():
			return 1, p.serial
		default:
			return 2, p.serial
		}
	}
	stageX, serialX := progress(x)
	stageY, serialY := progress(y)
	return cmp.Or(cmp.Compare(stageX, stageY), cmp.Compare(x.group.app.priority, y.group.app.priority),
		cmp.Compare(serialY, serialX), cmp.Compare(x.node.Index, y.node.Index))
}

// harmOf ranks a candidate, given what has been lifted so far.
func (s *search) harmOf(pl *place) harm {
	g, p := pl.group, pl.pod
	ap := g.app
	ground := s.rights[ap.seat.Queue].Ground
	left := ap.members(func(g *group) int { return g.live + len(g.slots) - g.lifted })
	expendable := p == nil || p.leaving || p.Executor && !s.atFailureLimit(ap)
	h := harmNever
	switch {
	case pl.lifted:
		return harmNever
	case ap.phase == holding:
		h = harmMember
	case ap.phase != admitted && p.Executor: // it has outlived its driver
		h = harmSurplus
	case g.leads || !expendable || left <= 1 && (p == nil || !p.leaving):
		if ap.seat.Queue.Spec.Policy.ReclaimDrivers {
			h = harmWhole
		}
	case g.live+len(g.slots)-g.lifted > g.floor:
		h = harmSurplus
	case ap.streaming() || ap.forecast != nil && ap.forecast.Declared:
		h = harmDeclared
	default:
		h = harmMember
	}
	if ground == queues.ByFairShare && h != harmSurplus {
		return harmNever
	}
	if h != harmNever && (p != nil && p.Options.Spare || ap.lead.Options.Spare) {
		h++
	}
	return h
}

// atFailureLimit reports whether one more eviction could end an application, were Spark to count each as a failure.
func (s *search) atFailureLimit(ap *app) bool {
	return ap.forecast != nil && ap.forecast.FailureLimit > 0 && ap.evictions+s.planned[ap] >= ap.forecast.FailureLimit
}

// choose lifts a candidate, or all of its application, unless that takes its queue too low in the wanted resource.
func (s *search) choose(pl *place, h harm, wanted resources.Name) bool {
	ap, unit := pl.group.app, []*place{pl}
	if h >= harmWhole {
		unit = ap.slots()
		for p := range ap.pods {
			if p.place != nil && (p.state != bound || p.sparedUntil.After(s.now)) {
				return false
			} else if p.place != nil {
				unit = append(unit, p.place)
			}
		}
		unit = slices.DeleteFunc(unit, func(pl *place) bool { return pl.lifted || pl.excused })
	}
	s.harms[pl] = h
	s.push(unit)
	if !s.rights[ap.seat.Queue].Stands(wanted) {
		s.popTo(len(s.units) - 1)
		return false
	}
	return true
}

func (s *search) push(unit []*place) {
	s.lift(unit...)
	s.units = append(s.units, unit)
	s.tally(unit, 1)
}

func (s *search) popTo(n int) {
	for _, unit := range s.units[n:] {
		s.putBack(unit...)
		s.tally(unit, -1)
	}
	s.units = s.units[:n]
}

func (s *search) tally(unit []*place, sign int) {
	if pl := unit[0]; pl.pod != nil && !pl.pod.leaving {
		s.planned[pl.group.app] += sign
	}
}

// chooseFor lifts the least harmful of some candidates that frees a resource, and of those the one that frees most of
// what is lacking. None is less harmful than floor. It returns harmNever if there is none.
func (s *search) chooseFor(candidates []*place, wanted resources.Name, lacking int64, floor harm) harm {
	refused := set[*group]{} // what was too much for its queue is so for its like
	for {
		var best *place
		least, most := harmNever, int64(0)
		for _, pl := range candidates {
			frees := min(pl.requests.Get(wanted), lacking)
			if frees == 0 || refused.has(pl.group) {
				continue
			}
			if h := s.harmOf(pl); h < least || h == least && h < harmNever && frees > most {
				best, least, most = pl, h, frees
			}
			if least <= floor && most == lacking {
				break
			}
		}
		if best == nil || s.choose(best, least, wanted) {
			return least
		}
		refused.add(best.group)
	}
}

// guaranteed reports whether the asker is within its guarantee, which is what lets it use room that is claimed.
func (s *search) guaranteed() bool {
	for _, right := range s.rights {
		if right.Ground == queues.ByGuarantee {
			return true
		}
	}
	return false
}

func (s *search) clearQuota() bool {
	need := s.t.need()
	for !s.t.renews(need) {
		short := s.t.app.seat.Short(need, 0)
		if short == nil {
			break
		}
		within := slices.DeleteFunc(slices.Clone(s.candidates), func(pl *place) bool {
			return !slices.Contains(pl.group.app.seat.Accounts, short.Account)
		})
		// Each choice is the best that is left, so the next need not look past one that is as good.
		least, most, wanted := harmSurplus, int64(math.MaxInt64), short.Resource
		for account := short.Account; short != nil && short.Resource == wanted; short = account.Short(need, 0) {
			if least = s.chooseFor(within, wanted, min(most, short.Used+short.Need-short.Max), least); least == harmNever {
				return false
			}
			most = max(s.units[len(s.units)-1][0].requests.Get(wanted), 1)
			for len(within) > 0 && within[0].lifted {
				within = within[1:]
			}
		}
	}
	return true
}
