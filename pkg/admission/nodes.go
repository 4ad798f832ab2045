package admission

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/resources"
)

const (
	shunAfterRefusal = 10 * time.Second
	// A node is barred after its kubelet has turned away this many pods, and shunned by an application after this many
	// of its own have failed there early.
	strikesToBar  = 3
	strikesToShun = 2
	earlyFailure  = 2 * time.Minute
	longestBar    = 30 * time.Minute
)

type nodeState struct {
	places  []*place
	strikes strikes
	unbar   alarm
}

// strikes are recent failures on one node.
type strikes struct {
	count, backoffs int
	last, until     time.Time
}

// add counts failures, and reports whether they are now enough to back off.
func (s *strikes) add(n, enough int, first time.Duration, now time.Time) bool {
	if now.Sub(later(s.last, s.until)) > 5*first {
		*s = strikes{}
	}
	if s.count, s.last = s.count+n, now; s.count < enough || s.until.After(now) {
		return false
	}
	s.until = now.Add(doubled(first, s.backoffs, longestBar))
	s.backoffs++
	return true
}

type foreignPod struct {
	object   *corev1.Pod
	node     *placement.Node
	requests resources.Amount
}

func (a *Admission) nodeState(n *placement.Node) *nodeState {
	if a.nodes[n] == nil {
		a.nodes[n] = &nodeState{}
	}
	return a.nodes[n]
}

func (a *Admission) placesOn(n *placement.Node) []*place {
	if state := a.nodes[n]; state != nil {
		return state.places
	}
	return nil
}

func (a *Admission) prune(n *placement.Node) {
	if n.Object == nil && n.Free.IsZero() && len(a.placesOn(n)) == 0 {
		if state := a.nodes[n]; state != nil {
			a.alarms.Remove(&state.unbar)
		}
		delete(a.nodes, n)
		a.cluster.Bar(n, false)
		a.cluster.Prune(n)
	}
}

// SetNode adds or updates a node, or removes it when object is nil.
func (a *Admission) SetNode(name string, object *corev1.Node) {
	if n, changed := a.cluster.SetNode(name, object); changed {
		a.begin()
		a.nodeChanged(n)
		a.prune(n)
	}
}

func (a *Admission) nodeChanged(n *placement.Node) {
	a.shaken.add(n)
	a.freeNode(n)
	a.line.reshaped, a.claims.stale = true, true
}

// SetForeign adds or updates a pod that is bound and names another scheduler.
func (a *Admission) SetForeign(object *corev1.Pod) {
	old, known := a.foreign[object.UID]
	now := foreignPod{object, a.cluster.Node(object.Spec.NodeName), old.requests}
	if !known || gang.MayBeResized(old.object, object) {
		now.requests = gang.Requests(object)
	}
	if known && old.node == now.node && old.requests.Equal(now.requests) {
		a.foreign[object.UID] = now
		return
	}
	a.begin()
	a.cluster.Take(now.node, now.requests)
	now.node.Lasting = now.node.Lasting.Add(now.requests)
	a.removeForeign(object.UID)
	a.foreign[object.UID] = now
	a.shaken.add(now.node)
}

func (a *Admission) removeForeign(uid types.UID) {
	if f, known := a.foreign[uid]; known {
		delete(a.foreign, uid)
		a.cluster.Give(f.node, f.requests)
		f.node.Lasting = f.node.Lasting.Sub(f.requests)
		a.freeNode(f.node)
		a.prune(f.node)
	}
}

// checkSlots takes back the promises that their nodes no longer honour, those to the youngest gangs first.
func (a *Admission) checkSlots() {
	for n := range a.shaken {
		promises := slices.DeleteFunc(slices.Clone(a.placesOn(n)), func(pl *place) bool {
			return pl.pod != nil && pl.pod.state != queued && pl.pod.state != gathering
		})
		slices.SortFunc(promises, func(x, y *place) int { return longestAdmitted(y.group.app, x.group.app) })
		for _, honoured := range []func(*place) bool{a.allowed, a.hasRoom} {
			for _, pl := range promises {
				if !pl.lifted && !honoured(pl) {
					a.lift(pl)
				}
			}
		}
		broken := slices.DeleteFunc(promises, func(pl *place) bool { return !pl.lifted })
		for _, pl := range broken {
			ap := pl.group.app
			if pl.pod != nil {
				a.unplace(pl.pod)
				a.touch(ap)
			} else if pl.lifted {
				a.dropSlots(ap, isLifted)
			}
			if ap.phase == admitted && !ap.started && ap.broken.IsZero() {
				ap.broken = a.now
				a.counters.BrokenPlans++
				a.note(ap, "lost slots on node %s", n.Name)
			}
		}
	}
	clear(a.shaken)
}

// hasRoom reports whether a place still fits its node. A gang may have been given room ahead of its victims' going.
func (a *Admission) hasRoom(pl *place) bool {
	room := pl.node.Free.Add(pl.requests)
	if room.Lacks(&pl.requests) == "" {
		return true
	}
	for _, other := range a.placesOn(pl.node) {
		if other.pod != nil && len(other.pod.takers) > 0 {
			room = room.Add(other.requests)
		}
	}
	return room.Lacks(&pl.requests) == ""
}

// Honoured reports whether the node of a pod that has been on its way to binding for long still has room for it.
func (a *Admission) Honoured(uid types.UID) bool {
	p := a.pods[uid]
	return p != nil && p.place != nil && a.allowed(p.place) && a.hasRoom(p.place)
}

func longestAdmitted(x, y *app) int { return cmp.Or(x.admittedAt.Compare(y.admittedAt), older(x, y)) }

func (a *Admission) allowed(pl *place) bool {
	g, n := pl.group, pl.node
	if n.Object == nil || n.Barred || a.shuns(g.app, n) {
		return false
	}
	return g.shape == nil || g.stale || a.cluster.Pool(g.shape).Has(n)
}

func (a *Admission) shuns(ap *app, n *placement.Node) bool {
	s := ap.avoid[n]
	return s != nil && s.until.After(a.now)
}

func (ap *app) strikesOn(n *placement.Node) *strikes {
	if ap.avoid[n] == nil {
		if ap.avoid == nil {
			ap.avoid = map[*placement.Node]*strikes{}
		}
		ap.avoid[n], ap.apart = &strikes{}, true
	}
	return ap.avoid[n]
}

// shun keeps one application's new pods off a node for a while.
func (a *Admission) shun(ap *app, n *placement.Node, d time.Duration) {
	s := ap.strikesOn(n)
	s.until = later(s.until, a.now.Add(d))
}

// PodFailed takes in the last state of a pod that Muster bound and that has failed, before or after RemovePod.
// A broken node fails every pod and so always looks free: Muster backs off from it.
func (a *Admission) PodFailed(object *corev1.Pod) {
	a.begin()
	d, known := a.past.pods.values[object.UID]
	if p := a.pods[object.UID]; p != nil && p.place != nil && p.shape != nil {
		d, known = departure{p.app.id, p.place.node.Name, p.placedAt}, true
	}
	n, ap := a.cluster.Find(d.node), a.byID[d.app]
	if !known || n == nil || object.DeletionTimestamp != nil {
		return
	}
	ran, outOfMemory := false, false
	for _, c := range slices.Concat(object.Status.InitContainerStatuses, object.Status.ContainerStatuses) {
		if t := c.State.Terminated; t != nil && t.Reason != "ContainerStatusUnknown" {
			ran, outOfMemory = true, outOfMemory || t.Reason == "OOMKilled"
		}
	}
	message := strings.ToLower(object.Status.Message)
	outOfStorage := object.Status.Reason == "Evicted" && (strings.Contains(message, "ephemeral") || strings.Contains(message, "emptydir"))
	switch {
	case outOfMemory && ap != nil:
		ap.evidence.OOMKilled++
	case outOfStorage && ap != nil:
		ap.evidence.StorageEvictions++
	}
	if outOfMemory || outOfStorage || object.Status.Reason == "DeadlineExceeded" || a.now.Sub(d.placedAt) > earlyFailure {
		return
	}
	// A pod's author can have it refused at will, for a forbidden sysctl for one, so only some verdicts count against
	// the node for everybody. OutOfcpu and its like are mostly a race with another scheduler.
	why := object.Status.Reason
	raced := strings.HasPrefix(why, "OutOf")
	weight, backoff := 1, a.opts.Timers.NodeBackoff
	if !ran && !raced {
		weight = strikesToShun
	}
	if raced || why == "UnexpectedAdmissionError" || !ran && slices.Contains([]string{"", "Evicted", "NodeShutdown", "Terminated"}, why) {
		if state := a.nodeState(n); state.strikes.add(1, strikesToBar, backoff, a.now) {
			a.bar(n, true)
			state.unbar.ring = func() { a.bar(n, false) }
			a.setAlarm(&state.unbar, state.strikes.until)
		}
	}
	if ap != nil && ap.strikesOn(n).add(weight, strikesToShun, backoff, a.now) {
		a.shaken.add(n)
		a.note(ap, "avoiding node %s, where its pods fail", n.Name)
	}
}

func (a *Admission) bar(n *placement.Node, barred bool) {
	a.version++
	a.cluster.Bar(n, barred)
	a.nodeChanged(n)
}
