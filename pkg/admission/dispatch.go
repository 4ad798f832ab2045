package admission

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

var gatheringReason = reason.Say(reason.Gathering, "it has a node, and is bound as soon as the other members of its gang have theirs")

// Turn is a pod whose turn it is to be bound.
type Turn struct {
	Pod  *corev1.Pod
	Node string
	// Record is the value of gang.AnnotationRecord.
	Record string
}

// handOut gives slots to the pods that wait for them: the driver first, and members once it is bound.
func (a *Admission) handOut(ap *app) {
	if len(ap.awaits) > 0 || !ap.started && ap.missing() > 0 {
		return
	}
	for _, g := range ap.groups {
		if !g.leads && !ap.takesMembers() {
			return
		}
		for g.pending.Len() > 0 && len(g.slots) > 0 && !g.stale {
			p, pl := g.pending.Front().Value.(*pod), g.slots[0]
			g.slots[0], g.slots = nil, g.slots[1:]
			a.give(p, pl)
			a.dispatch(p)
		}
	}
}

func (ap *app) takesMembers() bool { return ap.driver == nil || ap.driver.state == bound }

func (a *Admission) dispatch(p *pod) {
	a.leaveFramework(p)
	p.state = queued
	a.ready = append(a.ready, p)
	a.unsettle(p.group)
}

// Next returns a pod to bind. It ends in SetPod, Refused or RemovePod.
func (a *Admission) Next() (Turn, bool) {
	for len(a.ready) > 0 {
		p := a.ready[0]
		a.ready[0], a.ready = nil, a.ready[1:]
		if p.state == queued {
			p.state = inFlight
			return Turn{p.Object, p.place.node.Name, p.app.recordText()}, true
		}
	}
	return Turn{}, false
}

func (ap *app) recordText() string {
	if ap.record == "" {
		record := gang.Record{Version: gang.RecordVersion, Queue: ap.queuePath(), Admitted: ap.admittedAt.UTC().Truncate(time.Millisecond),
			Groups: ap.recordGroups()}
		ap.record = record.String()
	}
	return ap.record
}

func (ap *app) recordGroups() (groups []gang.RecordGroup) {
	for _, g := range ap.gang() {
		groups = append(groups, gang.RecordGroup(g))
	}
	return groups
}

// Verdict is the answer of Permit.
type Verdict uint8

// The verdicts. A pod that waits is later named in Effects.Allow or Effects.Reject.
const (
	Pass Verdict = iota
	Hold
	Deny
)

// Permit is the last gate before a binding. A member passes at once where the plan proves that its gang fits.
func (a *Admission) Permit(uid types.UID) Verdict {
	p := a.pods[uid]
	if p == nil || p.state != inFlight || p.app.phase != admitted {
		return Deny
	}
	ap := p.app
	if p.group.leads || ap.started {
		return Pass
	}
	a.touch(ap)
	if ap.gatherTarget() <= 1 && ap.missing() == 0 {
		ap.started = true
		return Pass
	}
	p.state, ap.gathered = gathering, append(ap.gathered, p)
	a.tell(p, gatheringReason, false)
	return Hold
}

// gatherTarget is how many members must have a node before any is bound.
func (ap *app) gatherTarget() int {
	target := ap.members(func(g *group) int {
		switch {
		case ap.lead.Options.JointStart:
			return min(g.count, g.want)
		case g.shape != nil && g.shape.Claims:
			return min(g.floor, g.want) // Spark may never create more than the minimum
		}
		return 0
	})
	if most := ap.forecast.MaxPending; most > 0 {
		return min(target, most)
	}
	return target
}

func (a *Admission) checkGathering(ap *app) {
	if len(ap.gathered) == 0 || ap.failed != nil || !ap.started && (len(ap.gathered) < ap.gatherTarget() || ap.missing() > 0) {
		return
	}
	for _, p := range ap.gathered {
		p.state = inFlight
		a.tell(p, nil, false)
		a.effects.Allow = append(a.effects.Allow, p.uid())
	}
	ap.started, ap.gathered = true, nil
}

// leaveFramework takes a pod off the lists of those that wait at Permit or for another try.
func (a *Admission) leaveFramework(p *pod) {
	switch ap := p.app; p.state {
	case gathering:
		ap.gathered = slices.DeleteFunc(ap.gathered, func(q *pod) bool { return q == p })
		a.effects.Reject = append(a.effects.Reject, p.uid())
	case stalled:
		ap.stalled = slices.DeleteFunc(ap.stalled, func(q *pod) bool { return q == p })
		p.refusal = nil
	}
}

// Refused takes back a pod that the framework or the API server would not bind. ofNode says that the fault was found
// with the node, not with the pod. A failed binding may yet have succeeded, so the pod keeps its place for another try.
func (a *Admission) Refused(uid types.UID, ofNode bool, message string) {
	a.begin()
	p := a.pods[uid]
	if p == nil || p.state != inFlight && p.state != gathering {
		return
	}
	ap, why := p.app, reason.Say(reason.PodRefused, "%s", message)
	a.leaveFramework(p)
	a.touch(ap)
	p.state = inFlight
	p.refusals++
	switch {
	case ap.phase != admitted:
		a.unplace(p)
		a.tell(p, driverGone, false)
	case ofNode && p.refusals > 1: // the first refusal may be the scheduler's cache lagging behind
		a.shun(ap, p.place.node, shunAfterRefusal)
		a.relocate(p)
	case a.reached(p.placedAt.Add(a.opts.Timers.Slots)):
		if p.group.leads { // so that it does not take the room straight back
			ap.notBefore, ap.blocked = a.now.Add(a.opts.Timers.Slots), why
		}
		a.relocate(p)
	default:
		p.state, p.refusal, ap.stalled = stalled, why, append(ap.stalled, p)
		p.retryAt = a.now.Add(doubled(25*time.Millisecond, p.refusals-1, 10*time.Second))
		a.unsettle(p.group)
		a.tell(p, why, false)
	}
}

// relocate has a pod planned again as itself, volume claims and all.
func (a *Admission) relocate(p *pod) {
	a.unplace(p)
	p.refusals = 0
	if from := p.group; !from.own {
		own := p.app.addGroup(from.name)
		own.own, own.seen, own.shape = true, true, gang.ShapeOf(p.Object)
		wasMember := from.live+len(from.slots) < from.count
		p.leaveGroup()
		a.join(p, own)
		if wasMember {
			a.transfer(from, own, 1)
		} else {
			from.want--
		}
	}
}

func (a *Admission) retryStalled(ap *app) (due time.Time) {
	var retry []*pod
	ap.stalled = slices.DeleteFunc(ap.stalled, func(p *pod) bool {
		if !a.reached(p.retryAt) {
			due = sooner(due, p.retryAt)
			return false
		}
		retry = append(retry, p)
		return true
	})
	for _, p := range retry {
		p.state, p.refusal = inFlight, nil
		a.dispatch(p)
	}
	return due
}

// StorageChanged takes in that a volume, a device or a claim on one has changed: what the filters refused may now fit.
func (a *Admission) StorageChanged() {
	a.begin()
	for k := range a.line.filtered {
		a.retryFiltered(k)
	}
	for ap := range a.unsettled {
		for _, p := range ap.stalled {
			p.retryAt = sooner(p.retryAt, a.now.Add(100*time.Millisecond))
			a.touch(ap)
		}
	}
}

// settle drops an application from the unsettled ones once the scheduler's cache shows all its places.
func (a *Admission) settle(ap *app) {
	if len(a.ready) == 0 && len(ap.stalled) == 0 && !slices.ContainsFunc(ap.groups, func(g *group) bool { return len(g.slots) > 0 }) {
		delete(a.unsettled, ap)
		delete(a.entangled, ap)
	}
}
