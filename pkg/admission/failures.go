package admission

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/placement"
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
