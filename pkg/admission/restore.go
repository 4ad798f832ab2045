package admission

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/queues"
)

// A new leader admits nothing until it has the forecasts of the bound drivers, whose room comes first, and of those
// that wait, whose order would otherwise be that of the answers. These bound how long it waits for each.
const (
	boundPatience   = 30 * time.Second
	waitingPatience = 10 * time.Second
)

type restoration struct {
	loading  bool
	draining map[string]*queues.Spec
	ended    map[appID]*app
	tenants  map[string][]string // of each draining queue
	// awaited are the applications whose forecasts have not come.
	awaited set[*app]
	alarm   alarm
}

// Restore rebuilds the books of an earlier leader. It follows SetQueues, and load sets every node and pod there is.
func (a *Admission) Restore(saved Saved, load func()) {
	a.begin()
	r := &a.restore
	*r = restoration{loading: true, draining: map[string]*queues.Spec{}, tenants: map[string][]string{}, ended: map[appID]*app{}, awaited: set[*app]{}}
	for _, q := range saved.Draining { // parents come first
		parentPath := strings.TrimSuffix(q.Path, path.Ext(q.Path))
		parent := cmp.Or(a.ledger.Config.Find(parentPath), r.draining[parentPath])
		if parent != nil && parentPath != q.Path && a.ledger.Config.Find(q.Path) == nil {
			r.tenants[q.Path] = q.Namespaces
			policy := parent.Policy
			policy.PriorityOffset, policy.PriorityFence, policy.ReclaimFence = 0, false, false
			r.draining[q.Path] = &queues.Spec{Name: q.Path[len(parentPath)+1:], Path: q.Path, Parent: parent, Leaf: true,
				Max: q.Max, MaxApplications: q.MaxApplications, Policy: policy}
		}
	}
	load()
	for _, hold := range saved.Holds {
		a.restoreHold(hold)
	}
	for _, left := range saved.Reduced {
		a.restoreReduced(left)
	}
	for ap := range a.apps {
		if ap.phase == admitted {
			a.resume(ap)
			if ap.forecast == nil && ap.members(liveOf) < max(ap.members(wantOf), 1) && ap.lapse.After(a.now) {
				r.awaited.add(ap)
			}
		} else if ap.phase == waiting && ap.forecast == nil && ap.lead.Problem == "" {
			r.awaited.add(ap)
		}
	}
	rank := func(request ForecastRequest) int {
		if p := a.pods[request.Lead.Object.UID]; p != nil && r.awaited.has(p.app) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(a.effects.Forecasts, func(x, y ForecastRequest) int { return rank(x) - rank(y) })
	*r = restoration{awaited: r.awaited}
	last := a.now.Add(boundPatience)
	r.alarm.ring = func() {
		maps.DeleteFunc(r.awaited, func(ap *app, _ struct{}) bool { return ap.phase == waiting || a.reached(last) })
		if len(r.awaited) > 0 {
			a.setAlarm(&r.alarm, last)
		}
	}
	if len(r.awaited) > 0 {
		a.setAlarm(&r.alarm, a.now.Add(waitingPatience))
	}
}

func (a *Admission) restored(ap *app) {
	if delete(a.restore.awaited, ap); len(a.restore.awaited) == 0 {
		a.alarms.Remove(&a.restore.alarm)
	}
}

func (a *Admission) restoreReduced(left SavedGang) {
	ap := a.byID[appID{left.Namespace, left.ID}]
	if ap == nil || ap.phase != admitted {
		return
	}
	ap.reduced, ap.evictions = true, left.Evictions
	for _, g := range ap.groups {
		if i := slices.IndexFunc(left.Groups, func(saved gang.RecordGroup) bool { return saved.Name == g.name }); i >= 0 && !g.leads {
			g.shrinkTo(left.Groups[i].Count)
			g.floor = min(g.floor, left.Groups[i].Min)
		} else if !g.leads {
			g.shrinkTo(0)
		}
	}
}

func (a *Admission) restoreHold(hold SavedHold) {
	taken := false // by a successor that was bound just before the last leader stopped
	key := holdKey{hold.Namespace, hold.User, hold.Name}
	for ap := range a.apps {
		taken = taken || ap.phase == admitted && ap.holdKey() == key && !ap.admittedAt.Before(hold.Ended.Truncate(time.Millisecond))
	}
	if taken || !hold.Until.After(a.now) {
		return
	}
	ap := a.restore.ended[appID{hold.Namespace, hold.ID}]
	if ap == nil {
		a.serial++
		ap = a.addApp(&pod{serial: a.serial, Pod: gang.Pod{AppID: hold.ID,
			Object: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: hold.Namespace, CreationTimestamp: metav1.NewTime(hold.Ended)}}}}, true)
	}
	delete(a.restore.ended, ap.id)
	a.unseat(ap)
	ap.lead.AppName, ap.lead.Options.HoldFor = hold.Name, hold.Until.Sub(hold.Ended)
	ap.identity, ap.endedAt, ap.evidence.ShufflePartitions = queues.Identity{User: hold.User, Groups: hold.Groups}, hold.Ended, hold.ShufflePartitions
	spec, _ := a.ledger.Config.Resume(hold.Queue, a.requestOf(ap))
	a.takeSeat(ap, cmp.Or(a.restore.draining[hold.Queue], spec, a.ledger.Config.Recovery()))
	a.count(ap, true)
	a.beginHold(ap, hold.Until)

	// A pod that is still stopping leaves its slot when it goes. The other slots are there now.
	for _, g := range ap.groups {
		g.count = 0
	}
	free, stopping := ap.addGroup(gang.ExecutorGroup), set[*place]{}
	for _, slot := range hold.Slots {
		n := a.cluster.Find(slot.Node)
		if n == nil {
			continue
		}
		places := a.placesOn(n)
		if i := slices.IndexFunc(places, func(pl *place) bool {
			return pl.pod != nil && pl.pod.app == ap && !stopping.has(pl) && pl.requests.Equal(slot.Requests)
		}); i >= 0 {
			stopping.add(places[i])
			places[i].group.count++
		} else if n.Free.Lacks(&slot.Requests) == "" {
			a.addSlot(a.occupy(free, n, slot.Requests))
		}
	}
	a.touch(ap)
}

// lingers notes, for restoreHold, an application that has ended and still has pods.
func (r *restoration) lingers(ap *app) {
	if r.loading {
		r.ended[ap.id] = ap
	}
}

// adopt takes in a bound pod that has no place here. If it is trusted, its application counts as admitted: an earlier
// leader, or YuniKorn, bound it. A pod that came with its node already set holds room and earns nothing by it.
func (a *Admission) adopt(p *pod, trusted bool) {
	ap := p.app
	if p.group == nil {
		g := ap.group(p.Group)
		if !g.seen && len(g.slots) == 0 {
			g.shape, g.seen = gang.ShapeOf(unbound(p.Object)), true
		}
		a.join(p, g)
	}
	g, n := p.group, a.cluster.Node(p.Object.Spec.NodeName)
	if g.missing() <= 0 && len(g.slots) > 0 { // the pod stands in for one of them
		a.lift(g.slots[len(g.slots)-1])
		a.dropSlots(ap, isLifted)
	}
	if ap.phase == waiting {
		a.withdraw(ap)
	}
	if ap.phase == waiting && trusted || ap.phase == ended && ap.seat == nil {
		a.readmit(ap, p)
	}
	a.give(p, a.occupy(g, n, gang.Requests(p.Object)))
	a.shaken.add(n)
	if ap.phase == admitted && (!g.leads || ap.topology().Mode == gang.Required) { // only then is a driver surely with its gang
		ap.started, ap.domain = ap.started || !g.leads, cmp.Or(ap.domain, n.Label(ap.topology().Key))
	}
}

func unbound(object *corev1.Pod) *corev1.Pod {
	pod := *object
	pod.Spec.NodeName = ""
	return &pod
}

// readmit seats an application by the record on one of its bound pods.
func (a *Admission) readmit(ap *app, p *pod) {
	created := p.Object.CreationTimestamp.Time
	record, err := gang.ParseRecord(p.Object.Annotations[gang.AnnotationRecord])
	if err != nil {
		record = &gang.Record{}
	}
	a.unseat(ap)
	a.takeSeat(ap, a.recordedQueue(ap, record.Queue, created))
	if ap.phase == ended {
		return
	}
	ap.phase, ap.admittedAt, ap.blocked = admitted, sooner(later(record.Admitted, ap.submitted), a.now), nil
	a.count(ap, true)
	for _, recorded := range record.Groups {
		g := ap.group(recorded.Name)
		g.count, g.floor = recorded.Count, recorded.Min
	}
	if !a.restore.loading {
		a.resume(ap)
	}
}

// recordedQueue checks what a record claims. The pod's author can edit it, so it counts only for a queue that the pod
// could have named, or that its identity may use and may have been given by an earlier file.
func (a *Admission) recordedQueue(ap *app, recorded string, created time.Time) *queues.Spec {
	if slices.Contains(a.restore.tenants[recorded], ap.id.namespace) {
		return a.restore.draining[recorded]
	}
	config, request := a.ledger.Config, a.requestOf(ap)
	placed, err := config.Place(request)
	if err == nil && (placed.Spec.Path == recorded || recorded == "") {
		return placed.Spec
	}
	named := request
	named.Queue, named.Strict = recorded, true
	if other, err := config.Place(named); err == nil && other.Spec.Path == recorded {
		return other.Spec
	}
	if spec, ok := config.Resume(recorded, request); ok && (!created.After(a.file.Applied) || a.file.missing) {
		return spec
	}
	if err == nil {
		return placed.Spec
	}
	return config.Recovery()
}

// resume works out what an application that was admitted elsewhere is still due, and until when.
func (a *Admission) resume(ap *app) {
	progress, patience := ap.admittedAt, a.opts.Timers.DriverStart
	ap.highWater = ap.members(liveOf)
	if ap.driver == nil || ap.driver.running() {
		ap.highWater, patience = ap.highWater+1, a.opts.Timers.Slots
	}
	for p := range ap.pods {
		if p.state == bound {
			progress = later(progress, p.Object.CreationTimestamp.Time)
			for _, c := range p.Object.Status.ContainerStatuses {
				if p == ap.driver && c.State.Running != nil {
					progress = later(progress, c.State.Running.StartedAt.Time)
				}
			}
		}
	}
	if ap.lapse = sooner(progress, a.now).Add(patience); !ap.lapse.After(a.now) {
		return
	}
	for _, g := range ap.groups {
		g.want = max(g.want, g.keeps())
	}
}
