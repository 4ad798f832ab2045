// Package admission is the one owner of scheduling state: applications, the waiting line, slots, claims and reclaim.
//
// It is told what happened (pods.go, nodes.go, seats.go), decides in Step, and returns what must happen outside.
// It makes no API call, starts no goroutine, and is not safe for concurrent use. The life of an application is
// review, in life.go.
package admission

import (
	"iter"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"muster.dev/muster/internal/ranked"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// Timers are the waits that an operator can change.
type Timers struct {
	// ClaimAfter is how long a gang is overtaken before it gets a claim. Zero turns claims off.
	ClaimAfter time.Duration
	// ClaimPatience is how long a first claim may gain nothing.
	ClaimPatience time.Duration
	// Slots, DriverStart and Replacement are how long slots stay unclaimed: after the last progress, while the driver
	// has not started, and in the place of a lost member.
	Slots, DriverStart, Replacement time.Duration
	// BrokenPlan is how long a bound driver waits for its whole gang before it starts with what fits.
	BrokenPlan time.Duration
	// Terminating is how long past its grace period a pod counts against its queue.
	Terminating time.Duration
	// Demand is how long autoscalers are asked for one gang.
	Demand time.Duration
	// NodeBackoff is how long a node that fails its pods is first avoided.
	NodeBackoff time.Duration
}

// DefaultTimers are the values that the scheduler's flags start from.
var DefaultTimers = Timers{
	ClaimAfter: 15 * time.Second, ClaimPatience: 5 * time.Minute,
	Slots: 5 * time.Minute, DriverStart: 15 * time.Minute, Replacement: time.Minute,
	BrokenPlan: 10 * time.Minute, Terminating: 2 * time.Minute, Demand: 15 * time.Minute, NodeBackoff: time.Minute,
}

// Options are what admission needs from outside. Only Clock and Timers are required.
type Options struct {
	Clock  clock.PassiveClock
	Timers Timers
	// TrustUserInfo takes identities from YuniKorn's annotation.
	TrustUserInfo bool
	Filters       placement.Filters
	// Namespace returns a namespace, or nil if it is gone.
	Namespace func(name string) *corev1.Namespace
	// Quota returns the ResourceQuota that would keep asked from being created beside promised, or nil.
	Quota func(namespace string, promised iter.Seq[gang.Group], asked []gang.Group) *reason.Limit
}

// readyAhead is how many pods may wait for a binding before Step stops admitting. Deciding late keeps decisions fresh.
const readyAhead = 512

// triesPerStep lets bindings and events through while a long line is judged.
const triesPerStep = 2048

// Admission is the state of the scheduler.
type Admission struct {
	opts   Options
	now    time.Time
	serial uint64
	// version grows with every change, so that observers and timed retries can tell when there has been none.
	version uint64

	cluster *placement.Cluster
	nodes   map[*placement.Node]*nodeState
	foreign map[types.UID]foreignPod

	ledger *queues.Ledger
	file   queueFile

	apps    set[*app]
	pods    map[types.UID]*pod
	byID    map[appID]*app
	byOwner map[types.UID]set[*app] // applications with no driver, by the pod that owns their executors
	holds   map[holdKey][]*app
	past    past

	// unsettled may have places that the scheduler's cache does not show. entangled is those of them that constrain others.
	unsettled, entangled set[*app]

	// absent pods are lifted, and not in the way of the plan that is being tried.
	absent set[*pod]

	line    line
	claims  claims
	reclaim reclaims
	restore restoration

	// demand is set while demand pods stand for gangs, but for those whose leads are uncovered.
	demand    bool
	uncovered set[types.UID]

	dirty, untold []*app
	shaken        set[*placement.Node]
	alarms        ranked.Heap[*alarm]
	ready         []*pod
	effects       Effects

	counters status.Counters
	meter    meter
}

type set[T comparable] map[T]struct{}

func (s set[T]) add(v T) { s[v] = struct{}{} }

func (s set[T]) has(v T) bool {
	_, ok := s[v]
	return ok
}

// New starts with no nodes, no pods and no queue file: nothing is admitted until SetQueues.
func New(opts Options) *Admission {
	if opts.Namespace == nil {
		plain := &corev1.Namespace{}
		opts.Namespace = func(string) *corev1.Namespace { return plain }
	}
	a := &Admission{
		opts: opts, now: opts.Clock.Now(),
		cluster: placement.NewCluster(), nodes: map[*placement.Node]*nodeState{}, foreign: map[types.UID]foreignPod{},
		ledger: queues.NewLedger(queues.Default(), resources.Amount{}), file: queueFile{missing: true},
		apps: set[*app]{}, pods: map[types.UID]*pod{}, byID: map[appID]*app{}, byOwner: map[types.UID]set[*app]{},
		holds: map[holdKey][]*app{}, past: newPast(), unsettled: set[*app]{}, entangled: set[*app]{}, absent: set[*pod]{},
		line: newLine(), claims: claims{contenders: set[*ask]{}}, reclaim: reclaims{underWay: map[uint64]*eviction{}},
		shaken: set[*placement.Node]{}, meter: meter{byPath: map[string]*usage{}},
	}
	a.claims.alarm.ring = func() { a.claims.stale = true }
	return a
}

// Step makes every decision that is due, and returns what must now happen outside.
func (a *Admission) Step() Effects {
	a.now = a.opts.Clock.Now()
	a.ledger.SetCapacity(a.cluster.Capacity)
	a.ringAlarms()
	a.checkSlots()
	for tries := 0; ; tries++ {
		for len(a.dirty) > 0 { // a review can add to the list
			ap := a.dirty[0]
			ap.dirty, a.dirty[0], a.dirty = false, nil, a.dirty[1:]
			a.review(ap)
		}
		a.electClaims()
		a.wake()
		k := a.nextAsk()
		if k == nil || tries == triesPerStep {
			break
		}
		a.try(k)
	}
	a.tellReasons()
	effects := a.effects
	a.effects = Effects{}
	return effects
}

// Due is when Step must be called if nothing else happens. It is the zero time when there is nothing to wait for.
func (a *Admission) Due() time.Time {
	switch {
	case len(a.dirty) > 0 || len(a.ready) < readyAhead/2 && a.nextAsk() != nil:
		return a.now
	case a.alarms.Len() > 0:
		return a.alarms.Top().at
	}
	return time.Time{}
}

// Version differs from an earlier one if anything may have changed since.
func (a *Admission) Version() uint64 { return a.version }

// begin starts the handling of one event.
func (a *Admission) begin() {
	a.now = a.opts.Clock.Now()
	a.version++
}

// touch has an application reviewed in this Step or the next.
func (a *Admission) touch(ap *app) {
	if ap.tally = nil; !ap.dirty {
		ap.dirty = true
		a.dirty = append(a.dirty, ap)
	}
}

// alarm runs a function at a time.
type alarm struct {
	ranked.Spot
	at   time.Time
	ring func()
}

// Before orders alarms.
func (m *alarm) Before(other *alarm) bool { return m.at.Before(other.at) }

// setAlarm moves an alarm, or stops it when at is zero.
func (a *Admission) setAlarm(m *alarm, at time.Time) {
	if at.IsZero() {
		a.alarms.Remove(m)
	} else if !m.Queued() || !m.at.Equal(at) {
		m.at = at
		a.alarms.Put(m)
	}
}

func (a *Admission) ringAlarms() {
	for a.alarms.Len() > 0 && a.reached(a.alarms.Top().at) {
		m := a.alarms.Top()
		a.alarms.Remove(m)
		m.ring()
	}
}

// reached reports whether a time is set and has come.
func (a *Admission) reached(t time.Time) bool { return !t.IsZero() && !t.After(a.now) }

// sooner returns the earlier of two times, of which the zero time is never.
func sooner(t, u time.Time) time.Time {
	if t.IsZero() || !u.IsZero() && u.Before(t) {
		return u
	}
	return t
}

func later(t, u time.Time) time.Time {
	if u.After(t) {
		return u
	}
	return t
}

// doubled is first, doubled n times but no more than most.
func doubled(first time.Duration, n int, most time.Duration) time.Duration {
	for ; n > 0 && first < most; n-- {
		first *= 2
	}
	return min(first, most)
}
