package admission

import (
	"cmp"
	"container/list"
	"iter"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

type phase uint8

const (
	waiting  phase = iota
	admitted       // its gang has had places
	holding        // it has ended, and keeps its room for a successor
	ended          // some of its pods may still be there
	gone
)

type appID struct{ namespace, id string }

// app is one application: a driver with its members, a gang with no driver, or a single pod.
type app struct {
	id        appID
	serial    uint64
	submitted time.Time
	// lead is the pod whose options count. It stays set after that pod has gone. driver is lead, or nil.
	lead, driver *pod
	owner        types.UID
	identity     queues.Identity
	priority     int32

	phase phase
	pods  set[*pod]
	// arrivals are the pending members that have not been let into a group yet.
	arrivals   []*pod
	turnedAway set[*pod]
	groups     []*group

	forecast *gang.Forecast
	// unforecast is why there is no forecast, unplaced why there is no seat, and failed why it will never start.
	unforecast, unplaced, failed *reason.Reason
	// blocked is whichever of those, or of the other obstacles, keeps it out of line.
	blocked *reason.Reason

	seat *queues.Seat
	// held is what its seat is charged, and counted whether it takes one of its queue's maxapplications.
	held    resources.Amount
	counted bool

	ask *ask // for the whole gang, or for the members that it misses
	// apart keeps it out of the class of gangs like it, because something of its own blocks it.
	apart     bool
	asked     time.Time // when it got in line, or came to miss members
	notBefore time.Time
	nodesOnly stopwatch // the time that it has waited for nodes
	demanded  time.Time
	standing  standing
	avoid     map[*placement.Node]*strikes

	admittedAt, endedAt time.Time
	record              string
	domain              string
	// started is set when all or nothing no longer holds. partial is set when that is because time ran out.
	started, partial bool
	highWater        int       // the most members that it has had
	lapse            time.Time // of its slots, or of its hold
	broken           time.Time
	gathered         []*pod
	stalled          []*pod
	terminating      set[*pod]

	// awaits is the victims whose room it was given. reclaimed keeps that room from being taken again before it starts.
	awaits    set[*pod]
	reclaimed bool
	evictions int
	// reduced is set once it has lost pods to reclaim, or started in part: the records on its pods do not show that.
	reduced bool
	missed  bool // its forecast was wrong

	tally         *tally // nil after a change
	evidence      status.Evidence
	waitedFor     reason.Kind // as the timeline last had it
	timeline      []status.Moment
	alarm         alarm
	dirty, untold bool
}

// group is the pods of one application that can take each other's slots. A driver is a group of one.
type group struct {
	app   *app
	name  string
	shape *gang.Shape
	// seen is set once shape is a real pod's. own groups are for one pod alone.
	seen, own, leads bool

	// count must fit for the gang to start, and floor is replaced ahead of new applications once it has.
	count, floor int
	// want is the places that the group is entitled to now: at least live and slots together.
	want int
	// live counts the pods that have a place and are not on their way out, and pods counts all.
	live, pods int
	slots      []*place
	// stale slots were planned for a shape that has since been corrected. They hold room, but nobody may take them.
	stale   bool
	pending list.List

	surplus *ask
	told    telling // what all its waiting pods were last told
	// lifted counts the live places and slots that a plan in the making has taken off the books.
	lifted int
}

type podState uint8

const (
	pending   podState = iota // it has no place
	queued                    // it has a place, and is in Admission.ready
	inFlight                  // the framework has it
	gathering                 // it waits at Permit
	stalled                   // it was refused, and keeps its place until it is tried again
	bound
)

// pod is one pod that names Muster.
type pod struct {
	gang.Pod
	serial uint64
	app    *app // nil for an executor that outlived its driver
	group  *group
	shape  *gang.Shape // nil for a pod that was bound when first seen
	state  podState
	place  *place
	inLine *list.Element

	// refusal is why it is stalled.
	refusal *reason.Reason
	told    telling

	placedAt, retryAt time.Time
	refusals          int
	// leaving pods hold room but are no longer live. evicted ones were chosen as victims.
	leaving, evicted bool
	victimOf         string // the queue that it was evicted from
	takers           []*app
	sparedUntil      time.Time
}

func (p *pod) uid() types.UID { return p.Object.UID }

func (p *pod) running() bool { return p.Object.Status.Phase == corev1.PodRunning }

func (p *pod) serviceAccount() string { return cmp.Or(p.Object.Spec.ServiceAccountName, "default") }

func (g *group) missing() int {
	if g.shape == nil {
		return 0
	}
	if g.stale {
		return g.want - g.live
	}
	return g.want - g.live - len(g.slots)
}

// keeps is how many places stay with the group when its pods go.
func (g *group) keeps() int {
	if ap := g.app; !ap.started || ap.streaming() {
		return g.count
	}
	return g.floor
}

func (g *group) noun() string {
	switch {
	case g.leads && g.app.lead.Role == gang.Driver:
		return "driver"
	case g.name == gang.ExecutorGroup || strings.HasPrefix(g.name, "profile-"):
		return "executor"
	case g.leads || g.name == "":
		return "pod"
	}
	return g.name + " pod"
}

func (ap *app) addGroup(name string) *group {
	g := &group{app: ap, name: name}
	ap.groups = append(ap.groups, g)
	return g
}

// group returns the first group of members with a name, and makes it if there is none.
func (ap *app) group(name string) *group {
	for _, g := range ap.groups {
		if g.name == name && !g.leads && !g.own {
			return g
		}
	}
	return ap.addGroup(name)
}

// members sums a figure over the groups, the driver's aside.
func (ap *app) members(figure func(*group) int) (n int) {
	for _, g := range ap.groups {
		if !g.leads {
			n += figure(g)
		}
	}
	return n
}

func liveOf(g *group) int    { return g.live }
func countOf(g *group) int   { return g.count }
func floorOf(g *group) int   { return g.floor }
func wantOf(g *group) int    { return g.want }
func slotsOf(g *group) int   { return len(g.slots) }
func pendingOf(g *group) int { return g.pending.Len() }

func (ap *app) missing() (n int) {
	for _, g := range ap.groups {
		n += g.missing()
	}
	return n
}

func (ap *app) slots() (slots []*place) {
	for _, g := range ap.groups {
		slots = append(slots, g.slots...)
	}
	return slots
}

// places yields an application's slots, and the places of its pods.
func (ap *app) places() iter.Seq[*place] {
	return func(yield func(*place) bool) {
		for _, pl := range ap.slots() {
			if !yield(pl) {
				return
			}
		}
		for p := range ap.pods {
			if p.place != nil && !yield(p.place) {
				return
			}
		}
	}
}

func (ap *app) streaming() bool { return ap.holdFor() > 0 }

func (ap *app) holdFor() time.Duration {
	if ap.seat == nil {
		return 0
	}
	return min(ap.lead.Options.HoldFor, ap.seat.Queue.Spec.Policy.MaxHold)
}

func (ap *app) topology() gang.Topology {
	own, queue := ap.lead.Options.Topology, ap.seat.Queue.Spec.Policy.Topology
	return gang.Topology{Mode: cmp.Or(own.Mode, queue.Mode, gang.Preferred), Key: cmp.Or(own.Key, queue.Key, corev1.LabelTopologyZone)}
}

func (ap *app) queuePath() string {
	if ap.seat == nil {
		return ""
	}
	return ap.seat.Queue.Spec.Path
}

// older orders applications by submission.
func older(a, b *app) int {
	return cmp.Or(a.submitted.Compare(b.submitted), cmp.Compare(a.serial, b.serial))
}
