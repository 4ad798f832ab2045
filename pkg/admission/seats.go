package admission

import (
	"maps"
	"slices"
	"strings"

	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

// queueFile is the file in force.
type queueFile struct {
	status.QueueFile
	// missing is set while there is no good file, so that nothing new may be admitted.
	missing bool
}

func (f *queueFile) reason() *reason.Reason {
	cause := "it has not been read yet"
	if len(f.Errors) > 0 {
		cause = f.Errors[0]
	}
	return reason.Say(reason.NoQueueFile, "the queue file is broken and no good one is saved, so nothing new starts until an operator mends it: %s",
		strings.TrimSpace(cause))
}

// SetQueues puts a queue file in force and judges every waiting application again. Nothing that runs is moved or
// stopped. With a nil config, nothing new is admitted.
func (a *Admission) SetQueues(config *queues.Config, file status.QueueFile) {
	a.begin()
	unchanged := config == a.ledger.Config && !a.file.missing
	a.file = queueFile{file, config == nil}
	if config == nil {
		config = a.ledger.Config
	}
	if !unchanged {
		a.reopen(config)
	}
}

// NamespacesChanged takes in a change to the annotations that placement reads.
func (a *Admission) NamespacesChanged() {
	a.begin()
	a.reopen(a.ledger.Config)
}

// reopen moves every application to the books of a config.
func (a *Admission) reopen(config *queues.Config) {
	apps := slices.SortedFunc(maps.Keys(a.apps), older)
	for _, ap := range apps {
		a.withdraw(ap)
	}
	a.ledger = queues.NewLedger(config, a.cluster.Capacity)
	a.cluster.SetOrder(config.NodeSort.Spread, config.NodeSort.Weights)
	clear(a.line.freedAccounts)
	a.meter.pause(a.now)
	for _, ap := range apps {
		old := ap.seat
		ap.seat, ap.unplaced = nil, nil
		if old != nil && ap.phase != waiting {
			a.takeSeat(ap, a.successorOf(old.Queue.Spec, ap))
		}
		ap.reconsider()
		a.touch(ap)
	}
	a.effects.Save = true
}

// successorOf returns what the file in force makes of the queue that a running application is in.
func (a *Admission) successorOf(old *queues.Spec, ap *app) *queues.Spec {
	if spec := a.ledger.Config.Find(old.Path); spec != nil {
		return spec
	}
	if old.Dynamic {
		if spec, ok := a.ledger.Config.Resume(old.Path, a.requestOf(ap)); ok {
			return spec
		}
	}
	return old
}

func (a *Admission) identityOf(p *pod) queues.Identity {
	if a.opts.TrustUserInfo {
		if id, ok := queues.ParseUserInfo(p.Options.UserInfo); ok {
			return id
		}
	}
	return queues.ServiceAccountIdentity(p.Object.Namespace, p.serviceAccount())
}

func (a *Admission) requestOf(ap *app) queues.Request {
	if ap.seat == nil && ap.phase == waiting || ap.identity.User == "" {
		ap.identity = a.identityOf(ap.lead)
	}
	r := queues.Request{Identity: ap.identity, Namespace: ap.id.namespace, Queue: ap.lead.Options.Queue, Strict: ap.lead.Options.StrictQueue}
	if namespace := a.opts.Namespace(r.Namespace); namespace != nil {
		r.NamespaceAnnotations = namespace.Annotations
	}
	return r
}

// findSeat places a waiting application, unless that has been tried under this file, and reports whether it has a seat.
func (a *Admission) findSeat(ap *app) bool {
	if ap.seat != nil || ap.unplaced != nil {
		return ap.seat != nil
	}
	placed, err := a.ledger.Config.Place(a.requestOf(ap))
	if err != nil {
		ap.unplaced = reason.Say(reason.NoQueue, "%v", err)
		return false
	}
	a.takeSeat(ap, placed.Spec)
	if placed.Note != "" && !slices.ContainsFunc(ap.timeline, func(m status.Moment) bool { return m.What == placed.Note }) {
		a.announce(ap, true, NoticeOtherQueue, "%s", placed.Note)
	}
	return true
}

func (a *Admission) takeSeat(ap *app, spec *queues.Spec) {
	ap.seat = a.ledger.Seat(spec, ap.identity)
	a.chargeSeat(ap, 1)
}

func (a *Admission) unseat(ap *app) {
	if ap.unplaced = nil; ap.seat == nil {
		return
	}
	a.chargeSeat(ap, -1)
	a.freeAccounts(ap.seat)
	q := ap.seat.Queue
	ap.seat.Leave()
	if ap.seat = nil; a.ledger.Find(q.Spec.Path) == nil {
		a.meter.close(q, a.now)
		a.effects.Save = a.effects.Save || q.Draining
	}
}

func (a *Admission) chargeSeat(ap *app, sign int) {
	applications := 0
	if ap.counted {
		applications = sign
	}
	a.meter.advance(ap.seat.Queue, ap.held.Times(sign), a.now)
	ap.seat.Charge(ap.held.Times(sign), applications)
}
