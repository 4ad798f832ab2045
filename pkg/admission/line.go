package admission

import (
	"slices"
	"time"

	"muster.dev/muster/internal/ranked"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

// line is where the asks are. One that does not fit is parked on what it lacks, and only room freed there wakes it.
// Those whose turn may come are in the ledger's fair order, or in urgent.
type line struct {
	classes map[classKey]*ask
	urgent  ranked.Heap[*ask]

	byPool      map[placement.PoolKey]*lot
	byAccount   map[*queues.Account]*lot
	byNamespace map[string]set[*ask]
	// filtered asks were refused by rules whose inputs are not tracked here, so they are also tried again by the clock.
	filtered set[*ask]
	behind   set[*ask] // a claim
	// successors wait for the pods of the application before them to go, which frees nothing: it adds to the hold.
	successors set[*ask]

	freedNodes    set[*placement.Node]
	freedAccounts set[*queues.Account]
	reshaped      bool // one of freedNodes changed in more than its free room

	// misses holds the gangs that do not fit, until room is freed. holds counts how many of a shape do, until any changes hands.
	misses map[missKey]*placement.Miss
	holds  map[gang.Key]int
	// nevers caches whether gangs fit the empty cluster, for one generation of it.
	nevers   map[classKey]bool
	neversOf uint64
}

// lot is the asks that are parked on one pool or account.
type lot struct {
	asks    set[*ask]
	pool    *placement.Pool
	size    uint      // of the pool, when it was last looked at
	checked time.Time // for being overtaken
}

// parking is what an ask is parked on.
type parking struct {
	parked  bool
	pools   []*placement.Pool
	account *queues.Account
	// roomOnly is set when free room on the nodes is all that it lacks, and is then its key among the misses.
	roomOnly missKey
}

func newLine() line {
	return line{classes: map[classKey]*ask{}, byPool: map[placement.PoolKey]*lot{}, byAccount: map[*queues.Account]*lot{},
		byNamespace: map[string]set[*ask]{}, filtered: set[*ask]{}, behind: set[*ask]{}, successors: set[*ask]{},
		freedNodes: set[*placement.Node]{}, freedAccounts: set[*queues.Account]{},
		misses: map[missKey]*placement.Miss{}, holds: map[gang.Key]int{}, nevers: map[classKey]bool{}}
}

// enqueue puts an ask in line.
func (a *Admission) enqueue(k *ask) {
	a.dequeue(k)
	ap, t := k.head(), &k.ticket
	t.Seat, t.Priority, t.Since, t.Serial = ap.seat, ap.priority, ap.submitted, ap.serial
	t.Surplus, t.Holding = k.kind == forSurplus, ap.held
	// A gang whose claim an edit has swept away is tried first, which puts the claim back before others take its room.
	if k.urgent || k.why == nil && !ap.standing.gained.IsZero() && k.kind == forGang {
		a.line.urgent.Put(k)
	} else {
		a.ledger.Enqueue(t)
	}
}

// dequeue takes an ask out of the line, and off whatever it is parked on.
func (a *Admission) dequeue(k *ask) {
	l := &a.line
	l.urgent.Remove(k)
	a.ledger.Dequeue(&k.ticket)
	if !k.parked {
		return
	}
	a.alarms.Remove(&k.alarm)
	for _, pool := range k.pools {
		leaveLot(l.byPool, pool.Key, k)
	}
	leaveLot(l.byAccount, k.account, k)
	removeFrom(l.byNamespace, k.head().id.namespace, k)
	delete(l.filtered, k)
	delete(l.behind, k)
	delete(l.successors, k)
	k.parked = false
}

func enterLot[K comparable](lots map[K]*lot, key K, k *ask, pool *placement.Pool) {
	if lots[key] == nil {
		lots[key] = &lot{asks: set[*ask]{}, pool: pool}
		if pool != nil {
			lots[key].size = pool.Size()
		}
	}
	lots[key].asks.add(k)
}

func leaveLot[K comparable](lots map[K]*lot, key K, k *ask) {
	if l := lots[key]; l != nil {
		if delete(l.asks, k); len(l.asks) == 0 {
			delete(lots, key)
		}
	}
}

func (a *Admission) nextAsk() *ask {
	switch {
	case a.restore.loading || len(a.restore.awaited) > 0:
	case a.line.urgent.Len() > 0:
		return a.line.urgent.Top()
	case len(a.ready) < readyAhead:
		if t := a.ledger.Next(); t != nil {
			return t.Ask.(*ask)
		}
	}
	return nil
}

// park sets aside an ask that did not fit.
func (a *Admission) park(k *ask, t *attempt, b *block) {
	l, changed := &a.line, k.why.Cause() != b.why.Cause()
	if ap := t.app; k.kind != forSurplus && ap.waitedFor != b.why.Kind {
		ap.waitedFor = b.why.Kind
		a.note(ap, "waiting: %s", b.why.Kind)
	}
	k.why, k.wants, k.need = b.why, t.asked, t.need()
	k.parking = parking{parked: true, account: b.account}
	if t.partial {
		k.need = resources.Amount{} // any room may let one more in
	}
	if b.account != nil {
		enterLot(l.byAccount, b.account, k, nil)
	}
	if b.why.Kind == reason.NodesFull && !b.filtered {
		k.roomOnly = missKey{shapes: t.missKey().shapes}
	}
	if b.onNodes {
		for _, w := range t.asked {
			pool := a.cluster.Pool(w.Shape)
			k.pools = append(k.pools, pool)
			enterLot(l.byPool, pool.Key, k, pool)
		}
	}
	switch b.why.Kind {
	case reason.NamespaceQuota:
		addTo(l.byNamespace, t.app.id.namespace, k)
	case reason.BehindClaim:
		l.behind.add(k)
	}
	due := sooner(a.retellAsk(k), a.nextReclaim(k))
	if at := a.cutAt(t, b.why); at.After(a.now) {
		due = sooner(due, at)
	}
	if b.filtered {
		l.filtered.add(k)
		due = sooner(due, a.now.Add(doubled(time.Second, k.retries, 30*time.Second)))
		k.retries, k.triedAt = k.retries+1, a.now
	}
	if t.hold != nil {
		l.successors.add(k)
	}
	if k.urgent || k.kind == forGang && !t.app.standing.from.IsZero() {
		a.contend(k, a.now)
	}
	a.claims.stale = a.claims.stale || changed && a.claims.contenders.has(k) && (len(a.claims.active) == 0 || a.claims.heldBy(k))
	a.setAlarm(&k.alarm, due)
}

func (a *Admission) freeNode(n *placement.Node) {
	a.line.freedNodes.add(n)
	clear(a.line.misses)
	clear(a.line.holds)
}

// hopeless reports whether a parked ask is sure not to fit the nodes. Thousands can be asked for the price of one plan.
func (a *Admission) hopeless(k *ask) bool {
	if !k.parked || k.roomOnly == (missKey{}) {
		return false
	}
	for _, w := range k.wants {
		n, known := a.line.holds[w.Shape.Key]
		if !known {
			n = a.cluster.Holds(w.Shape, gang.MaxMembers)
			a.line.holds[w.Shape.Key] = n
		}
		if n < w.Count {
			return true
		}
	}
	return a.line.misses[k.roomOnly] != nil
}

func (a *Admission) freeAccounts(seat *queues.Seat) {
	if seat == nil || len(a.line.byAccount) == 0 {
		return
	}
	for _, account := range seat.Accounts {
		if a.line.byAccount[account] != nil {
			a.line.freedAccounts.add(account)
		}
	}
}

func (a *Admission) freeNamespace(namespace string) {
	for k := range a.line.byNamespace[namespace] {
		a.enqueue(k)
	}
}

// QuotaChanged takes in a change to a namespace's ResourceQuota.
func (a *Admission) QuotaChanged(namespace string) {
	a.begin()
	a.freeNamespace(namespace)
}

// wake puts back in line the asks that the room freed since the last call could help. Urgent ones always go back:
// they are few, and their own slots count towards what they need.
func (a *Admission) wake() {
	l := &a.line
	for account := range l.freedAccounts {
		if lot := l.byAccount[account]; lot != nil {
			for k := range lot.asks {
				if k.urgent || !k.why.Never && account.Short(k.need, k.applications()) == nil {
					a.enqueue(k)
				}
			}
		}
	}
	clear(l.freedAccounts)
	if len(l.freedNodes) == 0 {
		return
	}
	for _, lot := range l.byPool {
		var most resources.Amount
		touched := false
		for n := range l.freedNodes {
			if lot.pool.Has(n) {
				most, touched = most.Max(n.Free), true
			}
		}
		if l.reshaped { // a gang may never fit what is left, and must then be cut down or told so
			size := lot.pool.Size()
			lot.size, touched = size, touched || size < lot.size
		}
		if !touched {
			continue
		}
		helps := func(w placement.Want) bool { return most.Lacks(&w.Shape.Requests) == "" }
		for k := range lot.asks {
			switch {
			case l.filtered.has(k) && !l.reshaped:
				a.retryFiltered(k)
			case l.reshaped || k.urgent:
				a.enqueue(k)
			case k.why.Never || !slices.ContainsFunc(k.wants, helps) || a.hopeless(k):
			default: // it stays parked too, so that going back costs little if the room goes to another
				a.ledger.Enqueue(&k.ticket)
			}
		}
	}
	l.freedNodes, l.reshaped = set[*placement.Node]{}, false // clearing costs as much as the set's largest size ever
}

// retryFiltered brings forward the next try of an ask that the filters refused. Such a try can run them on every node,
// so after its first few, all such asks together get about ten a second.
func (a *Admission) retryFiltered(k *ask) {
	const eager, pace = 3, 100 * time.Millisecond
	if at := k.triedAt.Add(time.Duration(len(a.line.filtered)) * pace); k.retries > eager && !a.reached(at) {
		a.setAlarm(&k.alarm, sooner(k.alarm.at, at))
	} else {
		a.enqueue(k)
	}
}

// applications is how many of its queue's maxapplications an ask needs.
func (k *ask) applications() int {
	if k.kind == forGang && !k.urgent {
		return 1
	}
	return 0
}
