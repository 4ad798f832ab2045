package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"

	"muster.dev/muster/pkg/admission"
	"muster.dev/muster/pkg/nsquota"
	"muster.dev/muster/pkg/spark"
)

// event is something that admission is to be told.
type event func(*admission.Admission)

// feed carries what happens to the scheduling loop, in order, and never makes the sender wait for a plan. It hears of a
// pod or a node only after the scheduler's cache has, so a plan never counts on room that the filters cannot see yet.
// A standby only keeps the latest of each object.
type feed struct {
	ours   func(schedulerName string) bool
	lister corelisters.PodLister
	// noDevices is set when the API server has no device claims that the framework could honour.
	noDevices bool
	fail      func(pod *corev1.Pod, reason, message string)
	wakeUp    chan struct{}
	// quotas is told of each pod in the same event as admission, so a member is always either promised or counted.
	quotas *nsquota.Quotas

	mu      sync.Mutex
	leading bool
	pods    map[types.UID]*corev1.Pod
	nodes   map[string]*corev1.Node // until it leads
	events  []event
}

// post queues an event, if this replica leads.
func (f *feed) post(e event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.postLocked(e)
}

func (f *feed) postLocked(e event) {
	if f.leading {
		f.events = append(f.events, e)
		f.wake()
	}
}

func (f *feed) wake() {
	select {
	case f.wakeUp <- struct{}{}:
	default:
	}
}

func (f *feed) take() (events []event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	events, f.events = f.events, nil
	return events
}

// matters reports whether admission should know of a pod. A pod with a scheduling gate does not exist for it yet.
func (f *feed) matters(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" || f.ours(pod.Spec.SchedulerName) && len(pod.Spec.SchedulingGates) == 0 && pod.DeletionTimestamp == nil
}

func (f *feed) setPod(pod *corev1.Pod) {
	if !f.matters(pod) {
		f.removePod(pod.UID, true)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setPodLocked(pod)
}

func (f *feed) setPodLocked(pod *corev1.Pod) {
	if old := f.pods[pod.UID]; old != nil && old.Spec.NodeName != "" && pod.Spec.NodeName == "" {
		return // a pod is never unbound, so this is old news
	}
	if f.pods[pod.UID] = pod; !f.leading {
		return
	}
	owner := f.ownerLocked(pod)
	if owner != nil && f.pods[owner.UID] == nil && f.matters(owner) { // a relist brings pods in any order
		f.setPodLocked(owner)
	}
	f.postLocked(func(a *admission.Admission) { f.apply(a, pod, owner) })
}

// placeholderMark is on the pods with which YuniKorn holds room. Once it is gone, nothing else would remove them.
const placeholderMark = "internal.yunikorn.apache.org/placeholder"

func (f *feed) isPlaceholder(pod *corev1.Pod) bool {
	return f.ours(pod.Spec.SchedulerName) && pod.Annotations[placeholderMark] == "true"
}

func (f *feed) apply(a *admission.Admission, pod, owner *corev1.Pod) {
	if f.quotas.SetPod(pod) {
		a.QuotaChanged(pod.Namespace)
	}
	if f.isPlaceholder(pod) {
		if pod.DeletionTimestamp == nil {
			f.fail(pod, "PlaceholderRemoved", "Muster holds room without placeholder pods")
		}
		if pod.Spec.NodeName != "" {
			a.SetForeign(pod)
		}
		return
	}
	if !f.ours(pod.Spec.SchedulerName) {
		a.SetForeign(pod)
		if _, driver, owned := spark.OwnerPod(pod); owned && spark.IsExecutor(pod) {
			a.MembersElsewhere(pod.Namespace, driver)
		}
		return
	}
	described := spark.Describe(pod, owner, f.ours)
	if f.noDevices && len(pod.Spec.ResourceClaims) > 0 {
		described.Problem = "it has device claims, which Muster can honour only where the API server serves resource.k8s.io/v1 (Kubernetes 1.34 or later)"
	}
	a.SetPod(described)
}

// owner returns the pod that owns one of ours, unless it has finished or is gone.
func (f *feed) owner(pod *corev1.Pod) *corev1.Pod {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ownerLocked(pod)
}

func (f *feed) ownerLocked(pod *corev1.Pod) *corev1.Pod {
	name, uid, ok := spark.OwnerPod(pod)
	if !ok || !f.ours(pod.Spec.SchedulerName) {
		return nil
	}
	owner := f.pods[uid]
	if owner == nil {
		owner, _ = f.lister.Pods(pod.Namespace).Get(name)
	}
	if owner == nil || owner.UID != uid || owner.Namespace != pod.Namespace {
		return nil
	}
	return owner
}

// removePod forgets a pod. The scheduler also takes a pod out of its queue when it is bound, hence onlyIfUnbound.
func (f *feed) removePod(uid types.UID, onlyIfUnbound bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if pod := f.pods[uid]; pod != nil && (!onlyIfUnbound || pod.Spec.NodeName == "") {
		f.removePodLocked(uid)
	}
}

func (f *feed) removePodLocked(uid types.UID) {
	pod := f.pods[uid]
	delete(f.pods, uid)
	f.postLocked(func(a *admission.Admission) {
		if a.RemovePod(uid); pod != nil && f.quotas.RemovePod(pod) {
			a.QuotaChanged(pod.Namespace)
		}
	})
}

// refresh catches up on a pod that the framework had, since the scheduler passes on no updates to such a pod.
func (f *feed) refresh(pod *corev1.Pod) {
	latest, err := f.lister.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || latest.UID != pod.UID || latest.Spec.NodeName != "" {
		return
	}
	if !f.matters(latest) {
		f.removePod(pod.UID, true)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if known := f.pods[pod.UID]; known != nil && known != latest {
		f.setPodLocked(latest)
	}
}

// setNode adds or updates a node, or removes it when node is nil.
func (f *feed) setNode(name string, node *corev1.Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.leading:
		f.postLocked(func(a *admission.Admission) { a.SetNode(name, node) })
	case node == nil:
		delete(f.nodes, name)
	default:
		f.nodes[name] = node
	}
}

// lead starts the events, and returns one that sets all that there is so far: executors last, and otherwise the oldest first.
func (f *feed) lead() event {
	f.mu.Lock()
	defer f.mu.Unlock()
	type entry struct {
		pod, owner *corev1.Pod
		member     int
	}
	pods := make([]entry, 0, len(f.pods))
	for _, pod := range f.pods {
		e := entry{pod: pod, owner: f.ownerLocked(pod)}
		if spark.IsExecutor(pod) {
			e.member = 1
		}
		pods = append(pods, e)
	}
	nodes := f.nodes
	f.leading, f.nodes = true, nil
	return func(a *admission.Admission) {
		for _, name := range slices.Sorted(maps.Keys(nodes)) {
			a.SetNode(name, nodes[name])
		}
		slices.SortFunc(pods, func(x, y entry) int {
			// Timestamps are whole seconds. Within one, the version is the best guide left to the order of submission.
			return cmp.Or(cmp.Compare(x.member, y.member), x.pod.CreationTimestamp.Compare(y.pod.CreationTimestamp.Time),
				cmp.Compare(len(x.pod.ResourceVersion), len(y.pod.ResourceVersion)), cmp.Compare(x.pod.ResourceVersion, y.pod.ResourceVersion))
		})
		for _, e := range pods {
			f.apply(a, e.pod, e.owner)
		}
	}
}

// repair tells admission of a pod again, or that it is gone when pod is nil, whatever it has been told before.
func (f *feed) repair(uid types.UID, pod *corev1.Pod) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if pod == nil {
		f.removePodLocked(uid)
		return
	}
	delete(f.pods, uid)
	f.setPodLocked(pod)
}
