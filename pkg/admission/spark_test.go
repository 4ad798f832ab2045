package admission

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

// job is a Spark application in a world. Its driver creates executors once it runs, and replaces those that it loses.
type job struct {
	id, appName, queue, pool, account string
	priority                          int32
	executors                         int // the gang
	least, most                       int // under dynamic allocation, when most is set
	cores, gpus                       int64
	forecastCores                     int64 // where the forecast is wrong
	staysPending,                     // as with a sidecar whose image never pulls
	client, single, neverStarts bool
	startup, run time.Duration // a run of zero lasts until finish
	failureLimit int
	options      gang.Options

	driver                    *simPod
	members                   []*simPod
	target, created, evicted  int
	submitted, started, whole time.Time
	over, failed, creating    bool
	// refusable is set once one of its pods has kept a place for a while, which the cluster may have broken.
	refusable bool
	notices   []string
}

func (j *job) floor() int {
	if j.most > 0 {
		return max(j.least, 1)
	}
	return j.executors
}

func (j *job) dress(pod *corev1.Pod) {
	pod.Spec.ServiceAccountName, pod.Spec.Priority = j.account, &j.priority
	if j.pool != "" {
		pod.Spec.NodeSelector = map[string]string{"pool": j.pool}
	}
}

func (j *job) forecast() *gang.Forecast {
	g := gang.Group{Name: gang.ExecutorGroup, Count: j.executors, Min: j.executors}
	if j.most > 0 {
		g.Min = j.least
	}
	if cores := cmp.Or(j.forecastCores, j.cores); !j.client {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: room(cores, 2*cores, j.gpus)}}}}}
		j.dress(pod)
		g.Shape = gang.ShapeOf(pod)
	}
	return &gang.Forecast{Groups: []gang.Group{g}, FailureLimit: j.failureLimit, Declared: j.client}
}

func (w *world) submit(spec job) *job {
	j := &spec
	j.cores, j.target, j.submitted = cmp.Or(j.cores, 1), j.executors, w.now()
	w.jobs[j.id] = j
	switch {
	case j.client:
		w.createExecutors(j)
	case j.single:
		j.driver = w.create(j, gang.Single, j.id, room(j.cores, 2*j.cores, 0))
	default:
		j.driver = w.create(j, gang.Driver, j.id+"-driver", room(1, 2, 0))
	}
	return j
}

func (w *world) create(j *job, role gang.Role, name string, requests corev1.ResourceList) *simPod {
	p := w.newPod(name, requests)
	p.job, p.role, w.pods[p.object.UID] = j, role, p
	j.dress(p.object)
	w.report(p)
	return p
}

func (w *world) createExecutors(j *job) {
	requests := room(j.cores, 2*j.cores, j.gpus)
	for j.creating = true; len(j.members) < j.target && !j.over; {
		j.created++
		j.members = append(j.members, w.create(j, gang.Member, fmt.Sprintf("%s-exec-%d", j.id, j.created), requests))
	}
}

func (w *world) scale(j *job, target int) {
	j.target = target
	for _, p := range slices.Clone(j.members[min(target, len(j.members)):]) {
		w.terminate(p, time.Second)
	}
	if j.creating {
		w.createExecutors(j)
	}
}

func (w *world) boundNow(p *simPod) {
	j := p.job
	if j.neverStarts {
		return
	}
	if !j.staysPending {
		w.update(p, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodRunning })
	}
	switch {
	case p.role == gang.Driver:
		w.after(j.startup, func() { w.createExecutors(j) })
		return
	case j.started.IsZero():
		if j.started = w.now(); j.run > 0 {
			w.after(j.run, func() { w.finish(j) })
		}
	}
	if j.whole.IsZero() && (j.single || len(j.members) >= j.floor() && p == j.members[len(j.members)-1] || w.audited && j.bound() >= j.floor()) {
		j.whole = w.now()
	}
}

func (w *world) lost(p *simPod) {
	j := p.job
	if p == j.driver {
		w.finish(j)
	} else if !j.over {
		j.members = slices.DeleteFunc(j.members, func(other *simPod) bool { return other == p })
		w.after(time.Second, func() { w.createExecutors(j) })
	}
}

// finish ends a job as Spark does: the executors go, and then the driver.
func (w *world) finish(j *job) {
	if j.over {
		return
	}
	j.over = true
	for _, p := range j.members {
		w.terminate(p, 0)
	}
	if j.members = nil; j.driver != nil {
		w.remove(j.driver)
	}
	delete(w.jobs, j.id)
}

func (j *job) bound() (n int) {
	for _, p := range j.members {
		if p.object.Spec.NodeName != "" && p.object.DeletionTimestamp == nil {
			n++
		}
	}
	return n
}

func (j *job) admitted() bool {
	return j.driver != nil && j.driver.object.Spec.NodeName != "" || j.bound() > 0
}

// waits returns the kind of reason on the first pod of a job that has one.
func (j *job) waits() reason.Kind {
	for _, p := range append([]*simPod{j.driver}, j.members...) {
		if p != nil && p.why != nil {
			return p.why.Kind
		}
	}
	return ""
}

// expectNothingHeld checks that admission has let go of everything but nodes, foreign pods and its short memory.
func (w *world) expectNothingHeld() {
	w.t.Helper()
	a, l := w.a, &w.a.line
	sizes := map[string]int{"applications": len(a.apps), "pods": len(a.pods), "ids": len(a.byID), "owners": len(a.byOwner), "holds": len(a.holds),
		"unsettled": len(a.unsettled) + len(a.entangled), "classes": len(l.classes), "urgent": l.urgent.Len(),
		"parked": len(l.byPool) + len(l.byAccount) + len(l.byNamespace) + len(l.filtered) + len(l.behind) + len(l.successors),
		"claims": len(a.claims.contenders) + len(a.claims.active), "evictions": len(a.reclaim.underWay), "alarms": a.alarms.Len()}
	for what, size := range sizes {
		if size > 0 {
			w.t.Fatalf("%d %s are left", size, what)
		}
	}
	for q := range a.ledger.All() {
		if !q.Used.IsZero() || q.Applications != 0 || q.Draining || q.Spec.Dynamic {
			w.t.Fatalf("queue %s is left with %v in %d applications", q.Spec.Path, q.Used.List(), q.Applications)
		}
	}
	for n := range a.cluster.Nodes() {
		if !n.Allocatable.Sub(n.Free).Equal(w.onNode[n.Name]) || n.Object == nil {
			w.t.Fatalf("node %s is left with %v free", n.Name, n.Free.List())
		}
	}
	if a.ledger.Next() != nil {
		w.t.Fatalf("a ticket is left in line")
	}
}
