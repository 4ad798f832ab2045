package admission

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	helpers "k8s.io/component-helpers/scheduling/corev1"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

var driverGone = reason.Say(reason.DriverGone, "its driver has ended, so this executor will not be scheduled; delete it")

// SetPod adds or updates a pod that names Muster. A driver must be set before its members.
func (a *Admission) SetPod(in gang.Pod) {
	a.begin()
	p, isBound := a.pods[in.Object.UID], in.Object.Spec.NodeName != ""
	if !isBound && in.Object.DeletionTimestamp != nil {
		a.RemovePod(in.Object.UID)
		return
	}
	trusted := p != nil || a.restore.loading // whoever bound it had the right to, or nothing can tell any more
	resized := p != nil && p.place != nil && gang.MayBeResized(p.Object, in.Object)
	switch {
	case p == nil:
		p = a.addPod(in)
	case !isBound && p.state == pending && edited(p.Object, in.Object):
		p = a.editPod(p, in)
	default:
		p.Object, p.Exited, p.Options.Spare = in.Object, in.Exited, in.Options.Spare
	}
	if resized {
		a.resize(p.place, gang.Requests(p.Object))
	}
	if isBound {
		a.bound(p, trusted)
	}
}

func (a *Admission) resize(pl *place, requests resources.Amount) {
	if !requests.Equal(pl.requests) {
		a.book(pl, requests.Sub(pl.requests))
		pl.requests = requests
		a.freeAccounts(pl.group.app.seat)
		a.freeNode(pl.node)
		a.shaken.add(pl.node)
		a.touch(pl.group.app)
	}
}

func edited(old, pod *corev1.Pod) bool {
	return !maps.Equal(old.Labels, pod.Labels) || !maps.Equal(old.Annotations, pod.Annotations) ||
		len(old.Spec.Tolerations) != len(pod.Spec.Tolerations) || old.Generation != pod.Generation
}

func (a *Admission) addPod(in gang.Pod) *pod {
	a.serial++
	p := &pod{Pod: in, serial: a.serial}
	a.pods[p.uid()] = p
	isBound := in.Object.Spec.NodeName != ""
	if !isBound {
		p.shape = gang.ShapeOf(in.Object)
	}
	ap, orphan := a.appOf(&in)
	switch {
	case orphan && !isBound:
		a.tell(p, driverGone, false)
		return p
	case ap == nil:
		ap = a.addApp(p, orphan)
	}
	p.app = ap
	ap.pods.add(p)
	if !isBound && p != ap.driver {
		ap.arrivals = append(ap.arrivals, p)
	}
	a.touch(ap)
	return p
}

// appOf returns the application that a pod joins, if there is one, and whether the pod has outlived it.
func (a *Admission) appOf(in *gang.Pod) (ap *app, orphan bool) {
	id := appID{in.Object.Namespace, in.AppID}
	switch {
	case in.Role != gang.Member:
		return nil, false
	case in.Driver != "":
		driver := a.pods[in.Driver]
		if driver == nil || driver.Object.Namespace != id.namespace || driver.app == nil {
			return a.restore.ended[id], true
		}
		return driver.app, driver.app.phase > admitted
	case in.Orphan:
		return a.restore.ended[id], true
	}
	ap = a.byID[id]
	return ap, ap == nil && in.Executor && a.past.drivers.has(id)
}

func (a *Admission) addApp(lead *pod, orphan bool) *app {
	object := lead.Object
	ap := &app{id: appID{object.Namespace, lead.AppID}, serial: lead.serial, submitted: object.CreationTimestamp.Time,
		lead: lead, priority: helpers.PodPriority(object), pods: set[*pod]{}}
	ap.alarm.ring = func() { a.touch(ap) }
	if a.restore.loading { // were it to wait for its reclaim again, its victims' room would go to their replacements
		ap.asked = sooner(ap.submitted, a.now)
	}
	a.apps.add(ap)
	if orphan {
		ap.phase = ended
		a.restore.lingers(ap)
		return ap
	}
	if lead.Role != gang.Member {
		g := ap.addGroup("")
		g.leads, g.own, g.seen, g.count, g.shape = true, true, true, 1, lead.shape
		ap.driver = lead
		a.join(lead, g)
	}
	if lead.Role != gang.Single {
		a.byID[ap.id] = ap
	}
	if i := slices.IndexFunc(object.OwnerReferences, isPod); lead.Executor && i >= 0 {
		ap.owner = object.OwnerReferences[i].UID
		addTo(a.byOwner, ap.owner, ap)
	}
	a.requestForecast(ap)
	return ap
}

// editPod takes in a change to the labels, annotations or spec of a pod that has no place.
func (a *Admission) editPod(p *pod, in gang.Pod) *pod {
	ap := p.app
	if ap == nil || ap.lead != p || ap.phase != waiting || in.Role != p.Role || in.AppID != p.AppID {
		a.RemovePod(p.uid())
		return a.addPod(in)
	}
	a.withdraw(ap)
	p.Pod, p.shape = in, gang.ShapeOf(in.Object)
	if p.group != nil {
		p.group.shape = p.shape
	}
	a.unseat(ap)
	a.requestForecast(ap)
	a.touch(ap)
	return p
}

// join puts a pod in a group, at the back of its line if it waits.
func (a *Admission) join(p *pod, g *group) {
	p.group = g
	g.pods++
	if p.Object.Spec.NodeName == "" {
		p.inLine = g.pending.PushBack(p)
	}
}

func (p *pod) leaveLine() {
	if p.inLine != nil {
		p.group.pending.Remove(p.inLine)
		p.inLine = nil
	}
}

func (p *pod) leaveGroup() {
	if p.leaveLine(); p.group != nil {
		p.group.pods--
		p.group = nil
	}
}

// give makes a place a pod's.
func (a *Admission) give(p *pod, pl *place) {
	g := p.group
	p.leaveLine()
	p.place, pl.pod, p.placedAt = pl, p, a.now
	g.live++
	g.want = max(g.want, g.live+len(g.slots))
	a.tell(p, nil, false)
}

// unplace takes back the place of a pod that is not bound. The pod waits again.
func (a *Admission) unplace(p *pod) {
	a.leaveFramework(p)
	a.vacate(p.place)
	p.place, p.state, p.inLine = nil, pending, p.group.pending.PushFront(p)
	p.group.live--
}

// bound takes in a pod that is on a node, whoever put it there.
func (a *Admission) bound(p *pod, trusted bool) {
	if p.app == nil { // it was bound although its driver had gone
		p.app = a.addApp(p, true)
		p.app.pods.add(p)
	}
	ap := p.app
	if p.place != nil && p.place.node.Name != p.Object.Spec.NodeName {
		a.unplace(p)
	}
	if p.place == nil {
		a.adopt(p, trusted)
	}
	if p.state != bound {
		a.leaveFramework(p)
		a.tell(p, nil, false)
		p.state = bound
		a.touch(ap)
	}
	if p == ap.driver {
		a.touch(ap) // its start is progress
	}
	if p.Object.DeletionTimestamp != nil && !ap.terminating.has(p) {
		a.retire(p)
		if ap.terminating == nil {
			ap.terminating = set[*pod]{}
		}
		ap.terminating.add(p)
	}
	if p == ap.driver && (p.Exited || p.leaving) {
		a.end(ap)
	}
}

// retire stops counting a pod as a live member. It keeps its place until it is gone.
func (a *Admission) retire(p *pod) {
	g := p.group
	if a.touch(p.app); p.leaving {
		return
	}
	p.leaving = true
	g.live--
	g.want--
	if p.evicted { // its replacement is surplus
		a.reduce(g)
	}
}

// shrinkTo lowers the size of the gang for good.
func (g *group) shrinkTo(n int) {
	g.count, g.floor, g.app.record = min(g.count, n), min(g.floor, n), ""
}

// RemovePod takes in that a pod, of any scheduler, was deleted or has finished.
func (a *Admission) RemovePod(uid types.UID) {
	a.begin()
	a.removeForeign(uid)
	for ap := range a.byOwner[uid] {
		a.end(ap)
	}
	p := a.pods[uid]
	if p == nil {
		return
	}
	delete(a.pods, uid)
	a.tell(p, nil, false)
	ap := p.app
	if ap == nil {
		return
	}
	a.leaveFramework(p)
	delete(ap.pods, p)
	delete(ap.terminating, p)
	delete(ap.turnedAway, p)
	if p.place != nil {
		a.retire(p)
	}
	if p == ap.driver || len(ap.pods) == 0 {
		a.end(ap)
	}
	if p.place != nil {
		a.depart(p)
	}
	p.leaveGroup()
	p.place, p.state = nil, bound // so that nothing which still lists it acts on it
	a.victimGone(p)
	a.touch(ap)
}

// depart frees a pod's place, or keeps it as a slot: a lost member is replaced ahead of any new application.
func (a *Admission) depart(p *pod) {
	ap, g, pl := p.app, p.group, p.place
	a.past.departed(p)
	if !a.leavesSlot(p) {
		a.vacate(pl)
		return
	}
	if ap.phase == admitted && ap.members(wantOf) == ap.members(liveOf) {
		ap.lapse = a.now.Add(max(a.opts.Timers.Replacement, ap.holdFor()))
	}
	if g.want < g.keeps() {
		g.want++
	}
	a.shaken.add(pl.node)
	a.addSlot(pl)
}

func (a *Admission) leavesSlot(p *pod) bool {
	ap, g, pl := p.app, p.group, p.place
	if p.evicted || len(p.takers) > 0 || pl.excused || g.live+len(g.slots) >= g.keeps() {
		return false
	}
	if ap.phase == admitted && (g.shape == nil || !pl.requests.Equal(g.shape.Requests)) { // it was resized, or adopted
		return false
	}
	if ap.phase != holding && (ap.phase != admitted || g.leads) {
		return false
	}
	for _, account := range ap.seat.Accounts { // a lowered limit takes effect as pods go
		if _, over := account.Max.Passed(account.Used.Sub(pl.requests), pl.requests); over {
			return false
		}
	}
	return true
}

func addTo[K, V comparable](index map[K]set[V], key K, value V) {
	if index[key] == nil {
		index[key] = set[V]{}
	}
	index[key].add(value)
}

func removeFrom[K, V comparable](index map[K]set[V], key K, value V) {
	if delete(index[key], value); len(index[key]) == 0 {
		delete(index, key)
	}
}
