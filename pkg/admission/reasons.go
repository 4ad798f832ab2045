package admission

import (
	"slices"
	"time"

	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

// telling is what a pod has been told, less the numbers that come and go.
type telling struct {
	cause     reason.Cause
	moreNodes bool
}

// tell gives a pod its reason, or none, and reports whether that is news to it.
func (a *Admission) tell(p *pod, why *reason.Reason, moreNodes bool) bool {
	told := telling{why.Cause(), moreNodes}
	if told == p.told {
		return false
	}
	p.told = told
	a.effects.Waits = append(a.effects.Waits, Wait{p.Object, why, moreNodes})
	a.version++
	return true
}

// retell has an application's waiting pods told their reasons at the end of the Step, when those are final.
func (a *Admission) retell(ap *app) {
	if !ap.untold {
		ap.untold = true
		a.untold = append(a.untold, ap)
	}
}

// retellAsk is retell for an ask that has been parked. Those behind its first application hear of a new cause only now
// and then, since in a long line causes can change faster than they could be written. It returns when they next may.
func (a *Admission) retellAsk(k *ask) time.Time {
	const calm = 10 * time.Second
	ap := k.head()
	if a.retell(ap); k.kind != forSurplus && ap.lead.Options.Deadline.NodesOnly {
		ap.nodesOnly.set(len(k.pools) > 0, a.now)
		a.touch(ap)
	}
	cause, first := k.why.Cause(), k.toldAllAt.IsZero()
	if len(k.apps) == 1 || cause == k.toldAll || k.why.Kind == reason.BehindClaim && !first {
		return time.Time{}
	}
	if next := k.toldAllAt.Add(calm); !first && !a.reached(next) {
		return next
	}
	k.toldAll, k.toldAllAt = cause, a.now
	for _, behind := range k.apps[1:] {
		a.retell(behind)
	}
	return time.Time{}
}

func (a *Admission) tellReasons() {
	for _, ap := range a.untold {
		if ap.untold = false; ap.phase <= admitted {
			a.tellApp(ap)
		}
	}
	clear(a.untold)
	a.untold = a.untold[:0]
}

// tellApp gives a reason to each pod that waits for a place. A driver that is not bound speaks for all.
func (a *Admission) tellApp(ap *app) {
	for _, p := range slices.Backward(ap.arrivals) {
		if ap.takesMembers() && p.state == pending && !a.tell(p, ap.blocked, false) {
			break
		}
	}
	for _, g := range ap.groups {
		if g.pending.Len() > 0 && (g.leads || ap.takesMembers()) {
			a.tellGroup(g)
		}
	}
}

// tellGroup looks at all of a group's waiting pods only when their cause has changed. Otherwise the new ones are at the
// two ends of its line.
func (a *Admission) tellGroup(g *group) {
	why, k := g.reason()
	within := 0 // how many of the pods should tell autoscalers that more nodes would help
	if ap := g.app; k != nil && why.Kind == reason.NodesFull && !ap.seat.Queue.Spec.Policy.NoDemand {
		if k.kind == forSurplus {
			within = ap.seat.Holds(resources.Amount{}, g.shape.Requests)
		} else if !a.demand || a.uncovered.has(ap.lead.uid()) {
			within = g.pending.Len()
		}
	}
	if why == nil && g.app.phase == waiting { // it is about to be tried
		return
	}
	told := telling{why.Cause(), within > 0}
	for e, i := g.pending.Front(), 0; e != nil && (a.tell(e.Value.(*pod), why, i < within) || told != g.told); e = e.Next() {
		i++
	}
	for e, i := g.pending.Back(), g.pending.Len()-1; e != nil && a.tell(e.Value.(*pod), why, i < within); e = e.Prev() {
		i--
	}
	g.told = told
}

// reason is why a group's pods wait, and the ask that found so.
func (g *group) reason() (*reason.Reason, *ask) {
	switch ap := g.app; {
	case ap.failed != nil:
		return ap.failed, nil
	case ap.blocked != nil:
		return ap.blocked, nil
	case len(ap.awaits) > 0:
		return reclaiming, nil
	case g.surplus != nil && g.surplus.why != nil:
		return g.surplus.why, g.surplus
	case ap.ask != nil && ap.ask.why != nil:
		return ap.ask.why, ap.ask
	}
	return nil, nil
}

// reason is why an application, or some of it, waits.
func (ap *app) reason() *reason.Reason {
	if ap.phase > admitted && ap.members(pendingOf) > 0 {
		return driverGone
	}
	for _, g := range ap.groups {
		if why, _ := g.reason(); why != nil {
			return why
		}
	}
	switch {
	case len(ap.stalled) > 0:
		return ap.stalled[0].refusal
	case len(ap.gathered) > 0:
		return gatheringReason
	}
	return ap.blocked
}
