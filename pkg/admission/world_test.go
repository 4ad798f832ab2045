package admission

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktest "k8s.io/utils/clock/testing"

	"muster.dev/muster/internal/ranked"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// tester is what testing.T, testing.B and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world is a cluster with Spark on it, under a fake clock, around the real admission. It keeps its own count of what is
// bound, and fails the test as soon as a binding overfills a node or a queue, or starts a gang in part.
type world struct {
	t      tester
	clock  *clocktest.FakePassiveClock
	timers Timers
	a      *Admission

	config  *queues.Config
	applied time.Time
	saved   []byte

	nodes  map[string]*corev1.Node
	pods   map[types.UID]*simPod
	jobs   map[string]*job
	onNode map[string]resources.Amount
	inTree map[string]resources.Amount
	agenda ranked.Heap[*appointment]
	serial int

	// audited recounts the books after every step, which large runs cannot afford.
	audited bool
	// failBinding, if set, says whether a binding fails, and whether it then succeeded all the same.
	failBinding func() (fails, succeeds bool)
	// protected jobs are covered by a disruption budget that allows nothing.
	protected func(*job) bool
	// tick, if set, is told of each stretch of time before it passes.
	tick func(time.Duration)

	binds, evictions int
}

type simPod struct {
	object   *corev1.Pod
	job      *job // nil for another scheduler's
	role     gang.Role
	requests resources.Amount
	queue    string
	why      *reason.Reason
	held     *Turn
}

type appointment struct {
	ranked.Spot
	at     time.Time
	serial int
	do     func()
}

func (x *appointment) Before(y *appointment) bool {
	return cmp.Or(x.at.Compare(y.at), cmp.Compare(x.serial, y.serial)) < 0
}

func newWorld(t tester, file string, change ...func(*Timers)) *world {
	w := &world{t: t, clock: clocktest.NewFakePassiveClock(time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)), timers: DefaultTimers, audited: true,
		nodes: map[string]*corev1.Node{}, pods: map[types.UID]*simPod{}, jobs: map[string]*job{},
		onNode: map[string]resources.Amount{}, inTree: map[string]resources.Amount{}}
	for _, c := range change {
		c(&w.timers)
	}
	w.a = New(Options{Clock: w.clock, Timers: w.timers})
	w.edit(file)
	return w
}

func (w *world) now() time.Time { return w.clock.Now() }

func (w *world) edit(file string) {
	config, findings := queues.Parse([]byte(file))
	if config == nil {
		w.t.Fatalf("queue file: %v", findings.Errors())
	}
	w.config, w.applied = config, w.now()
	w.a.SetQueues(config, status.QueueFile{Applied: w.applied})
}

func room(cores, gib, gpus int64) corev1.ResourceList {
	list := corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(cores, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(gib<<30, resource.BinarySI)}
	if gpus > 0 {
		list["nvidia.com/gpu"] = *resource.NewQuantity(gpus, resource.DecimalSI)
	}
	return list
}

// addNodes adds nodes named PREFIX-N, with 4 GiB a core. Labels are pairs of key and value.
func (w *world) addNodes(prefix string, count int, cores int64, labels ...string) {
	for i := range count {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d", prefix, i), Labels: map[string]string{}}}
		for pair := range slices.Chunk(labels, 2) {
			node.Labels[pair[0]] = pair[1]
		}
		node.Status.Allocatable = room(cores, 4*cores, 0)
		node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
		w.nodes[node.Name] = node
		w.a.SetNode(node.Name, node)
	}
}

func (w *world) changeNode(name string, change func(*corev1.Node)) {
	w.nodes[name] = w.nodes[name].DeepCopy()
	change(w.nodes[name])
	w.a.SetNode(name, w.nodes[name])
}

func (w *world) removeNode(name string) {
	delete(w.nodes, name)
	w.a.SetNode(name, nil)
	for _, p := range w.sortedPods() {
		if p.object.Spec.NodeName == name {
			w.remove(p)
		}
	}
}

func (w *world) sortedPods() []*simPod {
	return slices.SortedFunc(maps.Values(w.pods), func(x, y *simPod) int { return cmp.Compare(x.object.UID, y.object.UID) })
}

func (w *world) newPod(name string, requests corev1.ResourceList) *simPod {
	w.serial++
	p := &simPod{object: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "spark", UID: types.UID(fmt.Sprintf("%08d", w.serial)), CreationTimestamp: metav1.NewTime(w.now())},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}},
	}}
	p.requests = resources.FromList(requests)
	p.requests.Pods = 1
	return p
}

func (w *world) addForeign(node string, cores int64) *simPod {
	p := w.newPod("web", room(cores, 1, 0))
	p.object.Spec.NodeName, w.pods[p.object.UID] = node, p
	w.onNode[node] = w.onNode[node].Add(p.requests)
	w.report(p)
	return p
}

// report tells admission of a pod as it now is.
func (w *world) report(p *simPod) {
	j := p.job
	if j == nil {
		w.a.SetForeign(p.object)
		return
	}
	described := gang.Pod{Object: p.object, Role: p.role, AppID: j.id, AppName: cmp.Or(j.appName, j.id), Options: j.options}
	described.Options.Queue, described.Options.StrictQueue = j.queue, j.queue != ""
	if p.role == gang.Member {
		described.Group, described.Executor = gang.ExecutorGroup, true
		if j.driver != nil {
			described.Options = gang.Options{}
			if described.Orphan = w.pods[j.driver.object.UID] == nil; !described.Orphan {
				described.Driver = j.driver.object.UID
			}
		}
	}
	w.a.SetPod(described)
}

func (w *world) update(p *simPod, change func(*corev1.Pod)) {
	if w.pods[p.object.UID] != nil {
		p.object = new(*p.object)
		change(p.object)
		w.report(p)
	}
}

func (w *world) account(p *simPod, sign int) {
	amount := p.requests.Times(sign)
	w.onNode[p.object.Spec.NodeName] = w.onNode[p.object.Spec.NodeName].Add(amount)
	for path := p.queue; path != ""; path = path[:max(strings.LastIndexByte(path, '.'), 0)] {
		w.inTree[path] = w.inTree[path].Add(amount)
	}
}

// terminate deletes a pod with a grace period, or at once if it is not bound.
func (w *world) terminate(p *simPod, grace time.Duration) {
	if p.object.Spec.NodeName == "" || grace == 0 {
		w.remove(p)
	} else if p.object.DeletionTimestamp == nil {
		w.update(p, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(w.now().Add(grace))) })
		w.after(grace, func() { w.remove(p) })
	}
}

func (w *world) remove(p *simPod) {
	if w.pods[p.object.UID] == nil {
		return
	}
	delete(w.pods, p.object.UID)
	if p.object.Spec.NodeName != "" {
		w.account(p, -1)
	}
	w.a.RemovePod(p.object.UID)
	if p.job != nil {
		w.lost(p)
	}
}

func (w *world) after(d time.Duration, do func()) {
	w.serial++
	w.agenda.Put(&appointment{at: w.now().Add(d), serial: w.serial, do: do})
}

// pass lets time go by.
func (w *world) pass(d time.Duration) {
	end := w.now().Add(d)
	for spins := 0; ; spins++ {
		w.settle()
		next := w.a.Due()
		if w.agenda.Len() > 0 {
			next = sooner(next, w.agenda.Top().at)
		}
		done := next.IsZero() || next.After(end)
		if next = later(sooner(next, end), w.now()); next.After(w.now()) {
			if spins = 0; w.tick != nil {
				w.tick(next.Sub(w.now()))
			}
		} else if spins > 10_000 {
			w.t.Fatalf("admission never comes to rest")
		}
		if w.clock.SetTime(next); done {
			return
		}
		for w.agenda.Len() > 0 && !w.agenda.Top().at.After(next) {
			due := w.agenda.Top()
			w.agenda.Remove(due)
			due.do()
		}
	}
}

// settle plays the scheduling loop until there is nothing more to do at this moment.
func (w *world) settle() {
	for busy := true; busy; {
		effects := w.a.Step()
		if w.audited {
			if drift := w.a.Audit(); len(drift) > 0 {
				w.t.Fatalf("the books drifted: %v", drift)
			}
		}
		busy = w.act(effects)
		for turn, ok := w.a.Next(); ok; turn, ok = w.a.Next() {
			busy = true
			w.schedule(turn)
		}
	}
}

func (w *world) act(effects Effects) (busy bool) {
	for _, request := range effects.Forecasts {
		if p := w.pods[request.Lead.Object.UID]; p != nil && !request.Cancel {
			busy = true
			w.a.SetForecast(p.object.UID, p.job.forecast(), nil)
		}
	}
	for _, wait := range effects.Waits {
		if p := w.pods[wait.Pod.UID]; p != nil {
			p.why = wait.Reason
		}
	}
	for _, n := range effects.Notices {
		if p := w.pods[n.Pod.UID]; p != nil {
			p.job.notices = append(p.job.notices, n.Reason)
		}
	}
	for _, uid := range slices.Concat(effects.Reject, effects.Allow) {
		if p := w.pods[uid]; p != nil && p.held != nil {
			turn := *p.held
			if p.held, busy = nil, true; slices.Contains(effects.Allow, uid) {
				w.bind(p, turn)
			}
		}
	}
	for _, n := range effects.Failures {
		if p := w.pods[n.Pod.UID]; p != nil {
			busy, p.job.failed = true, true
			w.finish(p.job)
		}
	}
	for _, e := range effects.Evictions {
		busy = true
		w.evict(e)
	}
	if effects.Save {
		w.saved, _ = json.Marshal(w.a.Saved())
	}
	return busy
}

func (w *world) evict(e Eviction) {
	var evicted, refused []types.UID
	for _, victim := range e.Victims {
		if p := w.pods[victim.UID]; p != nil && w.protected != nil && w.protected(p.job) {
			refused = append(refused, victim.UID)
		}
	}
	for _, victim := range e.Victims {
		if len(refused) > 0 {
			break
		}
		evicted = append(evicted, victim.UID)
		if p := w.pods[victim.UID]; p != nil {
			if spec := w.config.Find(p.queue); p.role != gang.Member && (spec == nil || !spec.Policy.ReclaimDrivers) {
				w.t.Fatalf("driver %s was evicted", victim.Name)
			}
			p.job.evicted++
			w.evictions++
			w.terminate(p, 5*time.Second)
		}
	}
	w.a.Evicted(e.ID, evicted, refused)
}

// schedule is one cycle of the framework.
func (w *world) schedule(turn Turn) {
	p := w.pods[turn.Pod.UID]
	if p == nil || p.object.Spec.NodeName != "" {
		w.t.Fatalf("pod %s got a turn although it is bound or gone", turn.Pod.Name)
	}
	if !w.fits(p, turn.Node) {
		if p.job.refusable {
			w.a.Refused(p.object.UID, true, "it does not fit")
			return
		}
		w.t.Fatalf("pod %s does not fit node %s", p.object.Name, turn.Node)
	}
	switch w.a.Permit(p.object.UID) {
	case Pass:
		w.bind(p, turn)
	case Hold:
		p.held, p.job.refusable = &turn, true
	case Deny:
		w.a.Refused(p.object.UID, false, "denied")
	}
}

func (w *world) fits(p *simPod, name string) bool {
	node := w.nodes[name]
	if node == nil || node.Spec.Unschedulable || p.job.pool != "" && node.Labels["pool"] != p.job.pool {
		return false
	}
	free := w.a.cluster.Find(name).Allocatable.Sub(w.onNode[name])
	return free.Lacks(&p.requests) == ""
}

func (w *world) bind(p *simPod, turn Turn) {
	j := p.job
	if w.failBinding != nil {
		if fails, succeeds := w.failBinding(); fails {
			// It keeps its place while the cluster changes, so the filters may refuse its next try.
			j.refusable = true
			if w.a.Refused(p.object.UID, false, "the server is sick"); !succeeds {
				return
			}
		}
	}
	if !w.fits(p, turn.Node) { // as the kubelet would, for a pod that waited at Permit
		w.remove(p)
		return
	}
	ap := w.a.pods[p.object.UID].app
	if p.role == gang.Member && j.started.IsZero() && !j.refusable && !slices.Contains(j.notices, NoticePartialStart) && !slices.Contains(j.notices, NoticeReclaimed) {
		if places := ap.members(liveOf) + ap.members(slotsOf); places < j.floor() {
			w.t.Fatalf("%s starts with %d places for a gang of %d", j.id, places, j.floor())
		}
	}
	p.queue = ap.queuePath()
	w.update(p, func(pod *corev1.Pod) {
		pod.Spec.NodeName, pod.Annotations = turn.Node, map[string]string{gang.AnnotationRecord: turn.Record}
	})
	w.account(p, 1)
	w.binds++
	for spec := w.config.Find(p.queue); spec != nil && ap.admittedAt.After(w.applied); spec = spec.Parent {
		if e, over := spec.Max.Passed(w.inTree[spec.Path].Sub(p.requests), p.requests); over {
			w.t.Fatalf("queue %s is over its max of %s after %s", spec.Path, e.Name, p.object.Name)
		}
	}
	w.boundNow(p)
}

// restart replaces admission with one that knows only what a new leader would.
func (w *world) restart() {
	var saved Saved
	if err := json.Unmarshal(w.saved, &saved); err != nil {
		w.t.Fatalf("saved state: %v", err)
	}
	w.a = New(Options{Clock: w.clock, Timers: w.timers})
	w.a.SetQueues(w.config, status.QueueFile{Applied: w.applied})
	w.a.Restore(saved, func() {
		for _, name := range slices.Sorted(maps.Keys(w.nodes)) {
			w.a.SetNode(name, w.nodes[name])
		}
		pods := w.sortedPods()
		for _, members := range []bool{false, true} {
			for _, p := range pods {
				if p.held = nil; members == (p.role == gang.Member) {
					w.report(p)
				}
			}
		}
	})
}
