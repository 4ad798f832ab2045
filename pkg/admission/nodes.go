package admission

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/resources"
)

type nodeState struct {
	places  []*place
	strikes strikes
	unbar   alarm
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
