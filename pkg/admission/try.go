package admission

import (
	"slices"
	"sort"

	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

// attempt is one try at giving an ask its room.
type attempt struct {
	ask *ask
	app *app
	// asked is what the ask needs, and groups whom each part is for. wants is what is planned: less, if partial.
	asked, wants []placement.Want
	groups       []*group
	partial      bool
	// own is the slots that the plan replaces: the application's, or those of the hold that it succeeds.
	own  []*place
	hold *app
	// claims are those that rank above it.
	claims []*claim
	// shuns is set while the application avoids some node.
	shuns bool
	// dry leaves out the filters, which only the scheduling loop may run.
	dry bool
	// borrowed is set while others' places are lifted, so that the free room is not what it seems.
	borrowed bool
	// request says where it should be.
	request placement.Request
}

// block is why an attempt failed, and what could change that.
type block struct {
	why     *reason.Reason
	account *queues.Account
	// onNodes is set when room on the nodes could help, and filtered when it was refused for something other than room.
	onNodes, filtered bool
}

func (a *Admission) attemptOf(k *ask) *attempt {
	ap := k.head()
	t := &attempt{ask: k, app: ap, partial: ap.partial && k.kind == forGang || ap.started && k.kind == forMissing}
	for n := range ap.avoid {
		t.shuns = t.shuns || a.shuns(ap, n)
	}
	t.request = placement.Request{Topology: ap.topology(), Domain: ap.domain}
	for _, g := range ap.groups {
		n := g.missing()
		switch {
		case k.kind == forGang:
			n = g.count - g.live
		case k.kind == forSurplus && g == k.group:
			n = 1
		case k.kind == forSurplus:
			n = 0
		case !ap.started:
			n = g.want - g.live
		}
		if n > 0 && g.shape != nil {
			t.asked, t.groups = append(t.asked, placement.Want{Shape: g.shape, Count: n, Own: g.own, Driver: g.leads}), append(t.groups, g)
		}
	}
	t.wants = t.asked
	if k.kind == forMissing && !ap.started {
		t.own = ap.slots()
	} else if k.kind == forGang && k.urgent {
		if t.hold = a.holdOf(ap); t.hold != nil {
			t.own = t.hold.slots()
		}
	}
	return t
}

func (t *attempt) need() resources.Amount { return total(t.wants) }

func total(wants []placement.Want) (sum resources.Amount) {
	for _, w := range wants {
		sum = sum.Add(w.Shape.Requests.Times(w.Count))
	}
	return sum
}

// try gives an ask its room, or parks it.
func (a *Admission) try(k *ask) {
	if a.hopeless(k) {
		a.ledger.Dequeue(&k.ticket)
		return
	}
	a.dequeue(k)
	t := a.attemptOf(k)
	t.claims = a.claimsAbove(k)
	a.lift(t.own...)
	plan, b := a.fit(t)
	if b != nil && k.kind == forMissing && !t.app.started {
		plan, b = a.takeFromYounger(t, b)
	}
	if b != nil && a.reclaimFor(t, b) {
		return
	}
	if b == nil {
		a.commit(t, plan)
		return
	}
	a.putBack(t.own...)
	switch ap := t.app; {
	case k.kind == forGang && a.cutDown(t, b.why):
	case len(k.apps) > 1 && (b.filtered || b.why.Kind == reason.NamespaceQuota):
		a.withdraw(ap) // what stops this gang need not stop those like it
		ap.apart = true
		a.touch(ap)
	default:
		a.park(k, t, b)
	}
}

// takeFromYounger mends a bound driver's plan with the slots of younger gangs that have not started, youngest first.
// Without this, two broken plans could each hold what the other lacks.
func (a *Admission) takeFromYounger(t *attempt, b *block) (placement.Plan, *block) {
	var younger []*app
	for ap := range a.unsettled {
		if ap.phase == admitted && !ap.started && !ap.reclaimed && ap.members(slotsOf) > 0 && longestAdmitted(t.app, ap) < 0 {
			younger = append(younger, ap)
		}
	}
	slices.SortFunc(younger, func(x, y *app) int { return longestAdmitted(y, x) })
	var taken []*place
	for _, ap := range younger {
		taken = append(taken, ap.slots()...)
	}
	if len(taken) == 0 {
		return placement.Plan{}, b
	}
	fitsWithout := func(n int) (plan placement.Plan, ok bool) {
		a.putBack(taken[n:]...)
		a.lift(taken[:n]...)
		t.borrowed = true
		plan, still := a.fit(t)
		return plan, still == nil
	}
	if _, ok := fitsWithout(len(taken)); !ok {
		a.putBack(taken...)
		return placement.Plan{}, b
	}
	n := sort.Search(len(taken), func(n int) bool {
		_, ok := fitsWithout(n)
		return ok
	})
	plan, _ := fitsWithout(n)
	for _, pl := range a.neededOf(t, plan, taken[:n]) {
		if ap := pl.group.app; a.dropSlots(ap, isLifted) > 0 {
			a.counters.BrokenPlans++
			a.note(ap, "lost slots to an older gang whose plan broke")
		}
	}
	return plan, nil
}

// commit turns a plan into slots.
func (a *Admission) commit(t *attempt, plan placement.Plan) {
	k, ap := t.ask, t.app
	a.overtake(t, plan)
	a.dropSlots(ap, isLifted)
	if t.hold != nil {
		a.succeed(t.hold, ap)
	}
	for i, nodes := range plan.Nodes {
		g := t.groups[i]
		for _, n := range nodes {
			a.addSlot(a.occupy(g, n, g.shape.Requests))
		}
		if len(nodes) > 0 && !g.leads && (ap.domain == "" || !ap.started) {
			ap.domain = nodes[0].Label(t.request.Topology.Key)
		}
	}
	clear(a.line.holds)
	ap.seat.Served()
	if k.kind == forGang {
		a.admit(ap)
	}
	if ap.partial && k.kind != forSurplus { // the rest of its gang takes its turn like anybody's
		for _, g := range ap.groups {
			g.want = g.live + len(g.slots)
			a.reduce(g)
		}
		ap.started, ap.partial = true, false
	}
	if k.kind != forSurplus {
		ap.nodesOnly.set(false, a.now)
	}
	if k.kind != forGang && a.reached(ap.lapse) {
		ap.lapse = a.now.Add(a.opts.Timers.Replacement)
	}
	if k.retries, k.reclaimsIn = 0, 0; k.kind != forGang { // those behind it in a shared ask still have that reason
		k.why = nil
	}
	a.version++
	a.touch(ap)
}
