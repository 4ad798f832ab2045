package admission

import (
	"cmp"
	"slices"
	"time"

	"muster.dev/muster/internal/ranked"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

// claims keeps freed room for the gangs that smaller work keeps overtaking.
type claims struct {
	// contenders have been overtaken, or are urgent. Of those that overlap, the best-ranked has the claim.
	contenders set[*ask]
	active     []*claim
	stale      bool
	alarm      alarm
}

// standing is an application's history with claims.
type standing struct {
	from     time.Time // when it may have a claim
	lapses   int
	gained   time.Time // when its claim last gained anything
	best     float64
	judged   time.Time
	judgedOn uint64 // the cluster's generation
	feasible bool
	above    queues.Precedence
}

// claim is the room that is kept for one ask.
type claim struct {
	ranked.Spot
	a     *Admission
	ask   *ask
	wants []placement.Want
	need  resources.Amount
	// pools is empty while only quota is lacking.
	pools    []*placement.Pool
	accounts []*queues.Account
}

// Before orders candidates for a claim.
func (c *claim) Before(other *claim) bool { return c.a.compareAsks(c.ask, other.ask) < 0 }

// keeps is the part of a node that the gang would take if it had the node to itself. Others may use what is left.
func (c *claim) keeps(n *placement.Node) (kept resources.Amount) {
	for i := len(c.pools) - 1; i >= 0; i-- { // the driver comes first in the list, and last here
		if w := c.wants[i]; c.pools[i].Has(n) {
			room := besideForeign(n).Sub(kept)
			kept = kept.Add(w.Shape.Requests.Times(min(w.Count, room.Holds(&w.Shape.Requests))))
		}
	}
	return kept
}

// crowdedOut reports whether need would take quota that the claim lacks.
func (c *claim) crowdedOut(account *queues.Account, need resources.Amount) bool {
	return slices.ContainsFunc(account.Max, func(e resources.Entry) bool {
		kept, asked := c.need.Get(e.Name), need.Get(e.Name)
		return kept > 0 && asked > 0 && kept+asked > e.Value-account.Used.Get(e.Name)
	})
}

func (c *claim) overlaps(other *claim) bool {
	if len(c.pools) == 0 && len(other.pools) == 0 {
		return c.ask.account == other.ask.account
	}
	return slices.ContainsFunc(c.pools, func(p *placement.Pool) bool { return slices.ContainsFunc(other.pools, p.Overlaps) })
}

// claimsAbove lists the claims that hold off an ask. They yield to what is urgent, unless they are urgent and older.
func (a *Admission) claimsAbove(k *ask) (above []*claim) {
	for _, c := range a.claims.active {
		if c.ask != k && c.ask.head() != k.head() && a.holdsOff(c.ask, k) {
			above = append(above, c)
		}
	}
	return above
}

func (a *Admission) holdsOff(claimant, k *ask) bool {
	if claimant.urgent || k.urgent {
		return !k.urgent
	}
	return a.ledger.HoldsOff(&claimant.head().standing.above, &claimant.ticket, &k.ticket)
}

// overtake notes who is passed over by a plan that is about to be committed.
func (a *Admission) overtake(t *attempt, plan placement.Plan) {
	if t.ask.urgent || a.opts.Timers.ClaimAfter == 0 {
		return
	}
	check := func(l *lot) {
		const many = 64 // a large lot is looked at once a second, which is often enough on a scale of many seconds
		if len(l.asks) > many && a.now.Sub(l.checked) < time.Second {
			return
		}
		l.checked = a.now
		for k := range l.asks {
			if k.kind == forGang && !k.why.Never && !a.claims.contenders.has(k) && a.ledger.Compare(&k.ticket, &t.ask.ticket) < 0 {
				a.contend(k, a.now.Add(a.opts.Timers.ClaimAfter))
			}
		}
	}
	for _, account := range t.app.seat.Accounts {
		if l := a.line.byAccount[account]; l != nil {
			check(l)
		}
	}
	for _, l := range a.line.byPool {
		if slices.ContainsFunc(plan.Nodes, func(nodes []*placement.Node) bool { return slices.ContainsFunc(nodes, l.pool.Has) }) {
			check(l)
		}
	}
}

// contend lets an ask have a claim from a time on. One that was withdrawn and made again keeps its standing.
func (a *Admission) contend(k *ask, from time.Time) {
	if a.claims.contenders.has(k) || a.opts.Timers.ClaimAfter == 0 {
		return
	}
	s := &k.head().standing
	s.from = cmp.Or(s.from, from)
	a.claims.contenders.add(k)
	if alarm := &a.claims.alarm; a.reached(s.from) {
		a.claims.stale = true
	} else if !alarm.Queued() || s.from.Before(alarm.at) {
		a.setAlarm(alarm, s.from)
	}
}

func (a *Admission) dropContender(k *ask) {
	if cs := &a.claims; cs.contenders.has(k) {
		delete(cs.contenders, k)
		cs.stale = cs.stale || len(cs.contenders) == 0 || cs.heldBy(k)
	}
}

func (cs *claims) heldBy(k *ask) bool {
	return slices.ContainsFunc(cs.active, func(c *claim) bool { return c.ask == k })
}

// electClaims gives a claim to the best-ranked contender for each overlapping set of nodes.
func (a *Admission) electClaims() {
	cs := &a.claims
	if !cs.stale {
		return
	}
	cs.stale = false
	var candidates ranked.Heap[*claim]
	var elected []*claim
	var due time.Time
	for k := range cs.contenders {
		if from := k.head().standing.from; !a.reached(from) {
			due = sooner(due, from)
		} else if c := a.claimOf(k); c != nil {
			candidates.Put(c)
		}
	}
	for candidates.Len() > 0 {
		c := candidates.Top()
		candidates.Remove(c)
		if a.feasible(c) {
			goesOn := a.patient(c)
			if goesOn {
				elected = append(elected, c)
			}
			for _, other := range c.displace(&candidates) {
				if s := &other.ask.head().standing; !goesOn {
					// Half of its rest is for the work that it held off, or two claims could keep the room idle in turns.
					s.from = a.now.Add(c.ask.head().standing.from.Sub(a.now) / 2)
					due = sooner(due, s.from)
				}
			}
		}
		due = sooner(due, later(c.ask.head().standing.from, a.now.Add(a.opts.Timers.ClaimPatience/10)))
	}
	a.setAlarm(&cs.alarm, due)
	if slices.EqualFunc(elected, cs.active, (*claim).same) {
		return
	}
	cs.active = elected
	for k := range a.line.behind {
		a.enqueue(k)
	}
	clear(a.line.misses)
}

// displace takes the candidates that overlap a claim out of the election, and returns them.
func (c *claim) displace(candidates *ranked.Heap[*claim]) (displaced []*claim) {
	rest := candidates.Items()
	*candidates = ranked.Heap[*claim]{}
	for _, other := range rest {
		if other.Spot = (ranked.Spot{}); c.overlaps(other) {
			other.ask.head().standing.gained, displaced = time.Time{}, append(displaced, other)
		} else {
			candidates.Put(other)
		}
	}
	return displaced
}

func (c *claim) same(other *claim) bool {
	return c.ask == other.ask && slices.Equal(c.wants, other.wants) && slices.Equal(c.pools, other.pools) && slices.Equal(c.accounts, other.accounts)
}

// compareAsks orders asks as they would be tried.
func (a *Admission) compareAsks(x, y *ask) int {
	switch {
	case !x.urgent && !y.urgent:
		return a.ledger.Compare(&x.ticket, &y.ticket)
	case x.urgent && (!y.urgent || x.Before(y)):
		return -1
	}
	return 1
}

// claimOf is the claim that an ask would have, or nil if keeping room would not help it. A gang that lacks quota
// claims its queues up to the one that is full; one that lacks nodes claims all its queues, and the nodes.
func (a *Admission) claimOf(k *ask) *claim {
	// One that is behind another claim has none, or two claims could hold each other off for ever.
	if k.why == nil || k.why.Never || k.why.Kind == reason.BehindClaim || k.why.Limit != nil && k.why.Limit.Resource == "" || k.account == nil && len(k.pools) == 0 {
		return nil
	}
	c := &claim{a: a, ask: k, wants: k.wants, need: total(k.wants), pools: k.pools, accounts: k.head().seat.Accounts}
	if k.kind == forMissing && !k.head().started {
		for _, pl := range k.head().slots() {
			c.need = c.need.Sub(pl.requests)
		}
	}
	if i := slices.Index(c.accounts, k.account); i >= 0 {
		c.accounts = c.accounts[:i+1]
	}
	return c
}

// feasible reports whether a gang would fit once all that ends by itself has ended: not other schedulers' pods,
// streaming jobs or its own. A gang that the filters refuse, although there is room, is not waiting for room.
func (a *Admission) feasible(c *claim) bool {
	ap := c.ask.head()
	s := &ap.standing
	if s.judgedOn == a.cluster.Generation && a.now.Sub(s.judged) < a.opts.Timers.ClaimPatience/10 {
		return s.feasible
	}
	t, wants := a.attemptOf(c.ask), c.wants
	if t.partial {
		wants = []placement.Want{{Shape: wants[len(wants)-1].Shape, Count: 1}}
	}
	room := func(n *placement.Node) resources.Amount {
		room := besideForeign(n)
		for _, pl := range a.placesOn(n) {
			if pl.pod != nil && !pl.pod.leaving && pl.group.app.outlasts(ap) {
				room = room.Sub(pl.requests)
			}
		}
		return room
	}
	s.judged, s.judgedOn, s.feasible = a.now, a.cluster.Generation, a.couldFit(t, wants, room) && a.quotaComesBack(c.ask, total(wants))
	if s.feasible && a.opts.Filters != nil && len(c.pools) > 0 {
		r := t.request
		r.Wants, r.Room, r.Filters = wants, room, a.opts.Filters
		s.feasible = a.cluster.Plan(r).Miss == nil
	}
	return s.feasible
}

// quotaComesBack reports whether the account that an ask is parked on, if any, holds need beside what stays in it.
func (a *Admission) quotaComesBack(k *ask, need resources.Amount) bool {
	if k.account == nil {
		return true
	}
	var staying resources.Amount
	for ap := range a.apps {
		if ap.phase != admitted || !ap.outlasts(k.head()) || !slices.Contains(ap.seat.Accounts, k.account) {
			continue
		}
		for p := range ap.pods {
			if p.place != nil && !p.leaving {
				staying = staying.Add(p.place.requests)
			}
		}
	}
	_, passed := k.account.Max.Passed(staying, need)
	return !passed
}

// outlasts reports whether an application's pods will be there for as long as another waits.
func (ap *app) outlasts(waiter *app) bool { return ap == waiter || ap.streaming() }

// patient reports whether a claim may go on. One that gains nothing lapses, since what holds the room may never end.
// It then rests for as long as it lasted, and comes back with twice the patience, since batch jobs take hours.
func (a *Admission) patient(c *claim) bool {
	ap := c.ask.head()
	s := &ap.standing
	patience, gain := doubled(a.opts.Timers.ClaimPatience, s.lapses, 24*time.Hour), c.gain()
	if s.gained.IsZero() {
		a.counters.Claims++
		a.note(ap, "claims the room that frees up")
	}
	if s.gained.IsZero() || gain > s.best {
		s.gained, s.best = a.now, gain
	}
	if !a.reached(s.gained.Add(patience)) {
		return true
	}
	*s = standing{from: a.now.Add(patience), lapses: s.lapses + 1}
	a.note(ap, "its claim gained nothing for %s, and lapsed", patience)
	return false
}

// gain grows as room frees up for a claim.
func (c *claim) gain() (gain float64) {
	for name, need := range c.need.All() {
		if need <= 0 {
			continue
		}
		for _, pool := range c.pools {
			for n := range pool.Nodes() {
				gain += float64(max(n.Free.Get(name), 0)) / float64(need)
			}
		}
		if len(c.pools) == 0 {
			gain -= float64(c.ask.account.Used.Get(name)) / float64(need)
		}
	}
	return gain
}
