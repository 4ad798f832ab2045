package admission

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/resources"
)

// place is room on one node that an application holds: a slot, or a pod's. Every account treats the two alike.
type place struct {
	group    *group
	node     *placement.Node
	requests resources.Amount
	pod      *pod // nil for a slot
	index    int  // in its node's list
	// lifted places are off the books while a plan is tried without them.
	lifted bool
	// excused places belong to pods stuck Terminating, which hold node room but no quota.
	excused bool
}

// occupy takes room for a group.
func (a *Admission) occupy(g *group, n *placement.Node, requests resources.Amount) *place {
	state := a.nodeState(n)
	pl := &place{group: g, node: n, requests: requests, index: len(state.places)}
	state.places = append(state.places, pl)
	a.book(pl, requests)
	return pl
}

// book adds an amount, which may be negative, to what a place holds in every account.
func (a *Admission) book(pl *place, amount resources.Amount) {
	a.cluster.Take(pl.node, amount)
	if !pl.excused {
		a.charge(pl.group.app, amount)
	}
}

func (a *Admission) charge(ap *app, amount resources.Amount) {
	if ap.held = ap.held.Add(amount); ap.seat != nil {
		a.meter.advance(ap.seat.Queue, amount, a.now)
		ap.seat.Charge(amount, 0)
	}
}

// count gives an application one of its queue's maxapplications, or takes it back.
func (a *Admission) count(ap *app, counted bool) {
	if ap.counted == counted {
		return
	}
	if ap.counted = counted; counted {
		ap.seat.Charge(resources.Amount{}, 1)
	} else {
		ap.seat.Charge(resources.Amount{}, -1)
		a.freeAccounts(ap.seat)
	}
}

// lift takes places off the books, to try a plan without them. Each must be put back or vacated.
func (a *Admission) lift(places ...*place) {
	for _, pl := range places {
		a.setLifted(pl, true, -1)
	}
}

func (a *Admission) putBack(places ...*place) {
	for _, pl := range places {
		a.setLifted(pl, false, 1)
	}
}

func (a *Admission) setLifted(pl *place, lifted bool, sign int) {
	if pl.lifted == lifted {
		return
	}
	pl.lifted = lifted
	a.book(pl, pl.requests.Times(sign))
	if pl.pod == nil || !pl.pod.leaving {
		pl.group.lifted -= sign
	}
	if lifted && pl.pod != nil {
		a.absent.add(pl.pod)
	} else {
		delete(a.absent, pl.pod)
	}
}

// vacate frees a place for good. Its group or pod must forget it.
func (a *Admission) vacate(pl *place) {
	a.putBack(pl)
	a.book(pl, pl.requests.Times(-1))
	state := a.nodes[pl.node]
	last := state.places[len(state.places)-1]
	state.places[pl.index], last.index = last, pl.index
	state.places = slices.Delete(state.places, len(state.places)-1, len(state.places))
	a.freeAccounts(pl.group.app.seat)
	a.freeNode(pl.node)
	a.prune(pl.node)
	a.version++
}

// addSlot makes a place one of its group's slots.
func (a *Admission) addSlot(pl *place) {
	g := pl.group
	pl.pod, g.slots = nil, append(g.slots, pl)
	g.want = max(g.want, g.live+len(g.slots))
	a.unsettle(g)
	a.effects.Save = a.effects.Save || g.app.phase == holding
}

// dropSlots frees the slots of an application that match. What it is entitled to stays as it is.
func (a *Admission) dropSlots(ap *app, match func(*place) bool) (dropped int) {
	for _, g := range ap.groups {
		g.slots = slices.DeleteFunc(g.slots, func(pl *place) bool {
			if !match(pl) {
				return false
			}
			a.vacate(pl)
			dropped++
			return true
		})
		g.stale = g.stale && len(g.slots) > 0
	}
	if dropped > 0 {
		a.touch(ap)
		a.freeNamespace(ap.id.namespace)
		a.effects.Save = a.effects.Save || ap.phase == holding
	}
	return dropped
}

// releaseSlots frees all of an application's slots, and its right to them.
func (a *Admission) releaseSlots(ap *app) int {
	for _, g := range ap.groups {
		g.want = g.live
	}
	return a.dropSlots(ap, func(*place) bool { return true })
}

func isLifted(pl *place) bool { return pl.lifted }

func (a *Admission) unsettle(g *group) {
	a.unsettled.add(g.app)
	if g.shape != nil && g.shape.Entangled {
		a.entangled.add(g.app)
	}
}

// Promised yields the places that the scheduler's cache does not show, for the shapes that matter: slots, and pods
// that the framework does not have yet. With entangledOnly, it may leave out shapes that constrain nobody.
func (a *Admission) Promised(entangledOnly bool, matters func(*gang.Shape) bool) iter.Seq2[*gang.Shape, *placement.Node] {
	apps := a.unsettled
	if entangledOnly {
		apps = a.entangled
	}
	return func(yield func(*gang.Shape, *placement.Node) bool) {
		for ap := range apps {
			for _, g := range ap.groups {
				if g.shape == nil || ap.phase != admitted || !matters(g.shape) {
					continue
				}
				for _, pl := range g.promised() {
					if !pl.lifted && !yield(g.shape, pl.node) {
						return
					}
				}
			}
		}
	}
}

// Absent yields the pods that the plan in the making would evict.
func (a *Admission) Absent() iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for p := range a.absent {
			if !yield(p.Object) {
				return
			}
		}
	}
}

// inTheWay reports whether a place keeps a shape off its node by more than its room.
func (pl *place) inTheWay(shape *gang.Shape) bool {
	if pl.pod != nil {
		return placement.Conflict(shape, pl.pod.Object)
	}
	return pl.group.shape != nil && placement.Conflict(shape, pl.group.shape.Pod)
}

func (g *group) promised() []*place {
	places := slices.Clone(g.slots)
	for p := range g.app.pods {
		if p.group == g && (p.state == queued || p.state == stalled) {
			places = append(places, p.place)
		}
	}
	return places
}
