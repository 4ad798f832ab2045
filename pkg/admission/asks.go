package admission

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"muster.dev/muster/internal/ranked"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

type askKind uint8

const (
	forGang    askKind = iota // an application that waits to be admitted
	forMissing                // the members that an admitted one is due and has no place for
	forSurplus                // one member more
)

// ask is a request for room. It is in line, or parked on what blocked it. Gangs that are alike in everything that
// admission looks at share one ask, so that a backlog of thousands costs one try.
type ask struct {
	ranked.Spot // among the urgent ones
	kind        askKind
	// urgent asks go ahead of the line: missing members, and successors of a hold.
	urgent bool
	class  classKey // zero for an ask that is not shared
	apps   []*app   // oldest first; the first is the one that is tried
	group  *group   // of surplus
	ticket queues.Ticket

	parking
	// why is the outcome of the last try, and wants and need what was tried.
	why   *reason.Reason
	wants []placement.Want
	need  resources.Amount

	// toldAll is the cause that the applications behind the first were given, and toldAllAt when.
	toldAll   reason.Cause
	toldAllAt time.Time

	alarm      alarm
	triedAt    time.Time
	retries    int
	reclaimAt  time.Time
	reclaimsIn int // failed in a row
}

// classKey is all that tells one waiting gang from another.
type classKey struct {
	queue                *queues.Queue
	namespace, who, gang string
	priority             int32
	floor                int
	topology             gang.Topology
}

func (k *ask) head() *app { return k.apps[0] }

// Before orders urgent asks: bound drivers by age, then successors.
func (k *ask) Before(other *ask) bool {
	if k.kind != other.kind {
		return k.kind == forMissing
	}
	return longestAdmitted(k.head(), other.head()) < 0
}

func (a *Admission) newAsk(kind askKind, ap *app, urgent bool) *ask {
	k := &ask{kind: kind, urgent: urgent, apps: []*app{ap}}
	k.ticket.Ask = k
	k.alarm.ring = func() { a.enqueue(k) }
	return k
}

func (a *Admission) classOf(ap *app) classKey {
	wants := a.attemptOf(&ask{apps: []*app{ap}}).wants
	who := ap.identity.User + "\x00" + strings.Join(ap.identity.Groups, "\x00")
	return classKey{ap.seat.Queue, ap.id.namespace, who, shapesOf(wants), ap.priority, ap.members(floorOf), ap.topology()}
}

func shapesOf(wants []placement.Want) string {
	var text []byte
	for _, w := range wants {
		text = binary.AppendUvarint(append(text, w.Shape.Key[:]...), uint64(w.Count))
	}
	return string(text)
}

// askForGang puts a waiting application in line.
func (a *Admission) askForGang(ap *app) {
	successor := a.holdOf(ap) != nil
	if ap.ask != nil && ap.ask.urgent == successor {
		return
	}
	a.withdraw(ap)
	if ap.asked.IsZero() {
		ap.asked = a.now
	}
	var class classKey
	if !successor && !ap.apart && !ap.partial && ap.lead.Options.Deadline.After == 0 {
		class = a.classOf(ap)
	}
	k := a.line.classes[class]
	if k == nil {
		k = a.newAsk(forGang, ap, successor)
		if ap.ask, k.class = k, class; class != (classKey{}) {
			a.line.classes[class] = k
		}
		a.enqueue(k)
		return
	}
	i, _ := slices.BinarySearchFunc(k.apps, ap, older)
	ap.ask, k.apps = k, slices.Insert(k.apps, i, ap)
	if i == 0 {
		a.dropContender(k)
		a.enqueue(k)
	}
}

// askForMembers keeps an admitted application's asks in step with what it misses, and with the pods that wait.
func (a *Admission) askForMembers(ap *app) {
	a.settle(ap)
	if len(ap.awaits) > 0 {
		a.withdraw(ap)
		return
	}
	missing := ap.missing() > 0
	switch {
	case !missing:
		a.dropAsk(ap.ask)
		ap.ask, ap.standing = nil, standing{}
	case ap.ask == nil:
		ap.ask, ap.asked = a.newAsk(forMissing, ap, true), a.now
		a.enqueue(ap.ask)
	case !ap.ask.parked || !slices.Equal(ap.ask.wants, a.attemptOf(ap.ask).wants):
		a.enqueue(ap.ask)
	}
	for _, g := range ap.groups {
		switch {
		case g.pending.Len() == 0 || g.leads || g.missing() > 0 || len(g.slots) > 0 || missing && !ap.started || !ap.takesMembers():
			a.dropAsk(g.surplus)
			g.surplus = nil
		case g.surplus == nil:
			g.surplus = a.newAsk(forSurplus, ap, false)
			g.surplus.group, g.surplus.reclaimAt = g, a.now.Add(ap.seat.Queue.Spec.Policy.ReclaimDelay)
			a.enqueue(g.surplus)
		case !g.surplus.parked:
			a.enqueue(g.surplus)
		}
	}
}

// withdraw takes all of an application's asks out of line.
func (a *Admission) withdraw(ap *app) {
	for _, g := range ap.groups {
		a.dropAsk(g.surplus)
		g.surplus = nil
	}
	k := ap.ask
	if ap.ask = nil; k == nil {
		return
	}
	if len(k.apps) == 1 {
		a.dropAsk(k)
		return
	}
	if i, _ := slices.BinarySearchFunc(k.apps, ap, older); i > 0 {
		k.apps = slices.Delete(k.apps, i, i+1)
		return
	}
	a.dropContender(k)
	a.ledger.Dequeue(&k.ticket)
	k.apps[0], k.apps = nil, k.apps[1:]
	a.enqueue(k)
}

func (a *Admission) dropAsk(k *ask) {
	if k != nil {
		a.dequeue(k)
		a.dropContender(k)
		delete(a.line.classes, k.class)
	}
}
