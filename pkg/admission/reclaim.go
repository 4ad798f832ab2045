package admission

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

const (
	// spareAfterRefusal keeps a pod from being chosen again straight after its disruption budget said no.
	spareAfterRefusal = 30 * time.Second
	// fruitlessPerSecond bounds the searches for victims that find none, since each looks at every borrower.
	fruitlessPerSecond = 20
)

var reclaiming = reason.Say(reason.Reclaiming, "its queue is taking room back; it starts as soon as the evicted pods have stopped")

type reclaims struct {
	underWay  map[uint64]*eviction
	second    time.Time
	fruitless int
}

type eviction struct {
	asker   *app
	queue   string
	victims []*pod
}

// mayReclaim reports whether evicting anything could cure what blocks an ask.
func (a *Admission) mayReclaim(k *ask, why *reason.Reason) bool {
	ap := k.head()
	if policy := ap.lead.Object.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
		return false
	}
	curable := why.Kind == reason.NodesFull || why.Kind == reason.QueueFull && why.Limit.Resource != "" ||
		why.Kind == reason.BehindClaim && why.Queue != ap.queuePath()
	return curable && !why.Never && a.ledger.MayReclaim(ap.seat.Queue)
}

func (k *ask) reclaimFrom() time.Time {
	ap := k.head()
	if k.kind == forSurplus {
		return k.reclaimAt
	}
	return later(ap.asked.Add(ap.seat.Queue.Spec.Policy.ReclaimDelay), k.reclaimAt)
}

// nextReclaim is when a parked ask should look for victims.
func (a *Admission) nextReclaim(k *ask) time.Time {
	if !a.mayReclaim(k, k.why) {
		return time.Time{}
	}
	return k.reclaimFrom()
}

// reclaimFor gives a blocked attempt its room at the cost of others, if it has the right and a plan that works.
func (a *Admission) reclaimFor(t *attempt, b *block) bool {
	k, r := t.ask, &a.reclaim
	if !a.mayReclaim(k, b.why) || !a.reached(k.reclaimFrom()) {
		return false
	}
	if a.now.Sub(r.second) >= time.Second {
		r.second, r.fruitless = a.now, 0
	}
	if r.fruitless >= fruitlessPerSecond {
		k.reclaimAt = r.second.Add(time.Second)
		return false
	}
	trial := *t
	trial.borrowed, trial.partial = true, false
	searched := false
	for wants := range t.batches() {
		trial.asked, trial.wants = wants, wants
		s := a.newSearch(&trial)
		if s == nil {
			continue
		}
		searched, trial.claims = true, t.claims
		if s.guaranteed() {
			trial.claims = nil
		}
		if best := s.cheapest(); best != nil {
			a.lift(best.victims...)
			a.take(&trial, best.plan, best.victims)
			return true
		}
	}
	if searched {
		r.fruitless++
	}
	k.reclaimAt = a.now.Add(doubled(500*time.Millisecond, k.reclaimsIn, max(t.app.seat.Queue.Spec.Policy.ReclaimDelay/2, 2*time.Second)))
	k.reclaimsIn++
	return false
}

// batches yields what to reclaim for, the most first. A gang is one batch. Members that come one by one are taken
// together where they can be, because each round of evictions lasts a grace period.
func (t *attempt) batches() func(func([]placement.Want) bool) {
	return func(yield func([]placement.Want) bool) {
		wants := slices.Clone(t.asked)
		if t.ask.kind == forSurplus {
			wants[0].Count = t.ask.group.pending.Len()
		}
		for yield(wants) && (t.partial || t.ask.kind == forSurplus) && slices.ContainsFunc(wants, func(w placement.Want) bool { return w.Count > 1 }) {
			wants = slices.Clone(wants)
			for i := range wants {
				wants[i].Count = (wants[i].Count + 1) / 2
			}
		}
	}
}

// take carries out a plan whose victims are lifted. Slots go at once. Pods stay on the books until they are gone, and
// the asker's slots lie on top of them, so that nobody else sees the room free.
func (a *Admission) take(t *attempt, plan placement.Plan, victims []*place) {
	ap, e := t.app, &eviction{asker: t.app, queue: t.app.queuePath()}
	ap.awaits = set[*pod]{}
	var losers []*app
	for _, pl := range victims {
		p := pl.pod
		if p == nil {
			losers = append(losers, pl.group.app)
			continue
		}
		a.putBack(pl)
		p.takers = append(p.takers, ap)
		ap.awaits.add(p)
		if !p.evicted && !p.leaving {
			p.evicted, p.victimOf, e.victims = true, p.app.queuePath(), append(e.victims, p)
			p.app.evictions++ // now, since the next search may come before the outcome
			a.reduced(p.app)
		}
	}
	for _, loser := range losers {
		a.yieldSlots(loser, e.queue)
	}
	a.commit(t, plan)
	ap.reclaimed = true
	if len(e.victims) > 0 {
		a.serial++
		out := Eviction{ID: a.serial}
		for _, p := range e.victims {
			out.Victims = append(out.Victims, p.Object)
		}
		a.reclaim.underWay[out.ID], a.effects.Evictions = e, append(a.effects.Evictions, out)
	}
}

// yieldSlots takes from an application the slots that are lifted. What it needs to start stays due to it.
func (a *Admission) yieldSlots(ap *app, to string) {
	for _, g := range ap.groups {
		before := g.want
		for _, pl := range g.slots {
			if pl.lifted && (ap.started || g.want > max(g.floor, 1)) {
				g.want--
			}
		}
		if g.want < before {
			a.reduce(g)
		}
	}
	if n := a.dropSlots(ap, isLifted); n > 0 {
		a.announce(ap, true, NoticeReclaimed, "%d unclaimed slots were taken back for queue %s", n, to)
	}
}

// Evicted takes in the outcome of an Eviction. If any victim was not evicted, the asker is planned again.
func (a *Admission) Evicted(id uint64, evicted, refused []types.UID) {
	a.begin()
	e := a.reclaim.underWay[id]
	if delete(a.reclaim.underWay, id); e == nil {
		return
	}
	done, from := set[types.UID]{}, set[string]{}
	for _, uid := range evicted {
		done.add(uid)
	}
	for _, p := range e.victims {
		switch {
		case done.has(p.uid()):
			from.add(p.victimOf)
			a.effects.Notices = append(a.effects.Notices, Notice{p.Object, true, NoticeReclaimed, "evicted to make room for queue " + e.queue})
		case !p.leaving:
			p.app.evictions--
			a.reduced(p.app)
			if p.evicted = false; slices.Contains(refused, p.uid()) {
				p.sparedUntil = a.now.Add(spareAfterRefusal)
			}
			a.abandonVictim(p)
		}
	}
	losers := map[*app]int{}
	for _, p := range e.victims {
		if done.has(p.uid()) {
			losers[p.app]++
		}
	}
	for ap, n := range losers {
		a.announce(ap, true, NoticeReclaimed, "%d of its pods were evicted to make room for queue %s", n, e.queue)
	}
	if len(done) > 0 {
		a.counters.Reclaims++
		a.counters.Victims += uint64(len(done))
		a.announce(e.asker, false, NoticeReclaiming, "evicted %d pods of queue %s", len(done), strings.Join(slices.Sorted(maps.Keys(from)), ", "))
	}
}

func (a *Admission) victimGone(p *pod) {
	for _, ap := range p.takers {
		if delete(ap.awaits, p); len(ap.awaits) == 0 {
			ap.lapse = later(ap.lapse, a.now.Add(a.opts.Timers.Slots))
			a.touch(ap)
		}
	}
	p.takers = nil
}

// abandonVictim takes back the slots of those who wait for a pod that will not go.
func (a *Admission) abandonVictim(p *pod) {
	for len(p.takers) > 0 {
		ap := p.takers[0]
		a.stopAwaiting(ap)
		a.note(ap, "a pod that it was to replace is not going, so it is planned again")
		if ap.started {
			a.releaseSlots(ap)
		} else {
			a.dropSlots(ap, func(*place) bool { return true })
		}
		ap.asked = a.now.Add(-ap.seat.Queue.Spec.Policy.ReclaimDelay)
		a.touch(ap)
	}
}

func (a *Admission) stopAwaiting(ap *app) {
	for p := range ap.awaits {
		p.takers = slices.DeleteFunc(p.takers, func(taker *app) bool { return taker == ap })
		a.shaken.add(p.place.node)
	}
	ap.awaits = nil
}

// neededOf puts back the lifted places that a plan can do without, the last first, and returns the others.
func (a *Admission) neededOf(t *attempt, plan placement.Plan, places []*place) []*place {
	units := make([][]*place, len(places))
	for i := range places {
		units[i] = places[i : i+1]
	}
	return a.neededUnits(t, plan, units)
}

// neededUnits is neededOf for places that can only be taken together.
func (a *Admission) neededUnits(t *attempt, plan placement.Plan, units [][]*place) (needed []*place) {
	planned := map[*placement.Node]resources.Amount{}
	for i, nodes := range plan.Nodes {
		for _, n := range nodes {
			planned[n] = planned[n].Add(t.wants[i].Shape.Requests)
		}
	}
	need := t.need()
	var short *queues.Shortage
	for _, unit := range slices.Backward(units) {
		a.putBack(unit...)
		if !t.renews(need) {
			short = t.app.seat.Short(need, 0)
		}
		if short != nil || slices.ContainsFunc(unit, func(pl *place) bool {
			use := planned[pl.node]
			return pl.node.Free.Lacks(&use) != "" || !use.IsZero() && slices.ContainsFunc(t.wants, func(w placement.Want) bool { return pl.inTheWay(w.Shape) })
		}) {
			a.lift(unit...)
			needed = append(needed, unit...)
		}
	}
	slices.Reverse(needed)
	return needed
}
