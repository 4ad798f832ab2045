package nsquota

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	quota "k8s.io/apiserver/pkg/quota/v1"
)

// podsOf is the known pods of one namespace. A quota's status can leave some out: it comes on another watch, and the quota
// controller's recount misses those that are being created. So they are counted here too, and the larger figure holds.
type podsOf struct {
	pods map[types.UID]*corev1.Pod
	// tallies are made by the first check of each quota, so that pods cost nothing more in a namespace that has none.
	tallies map[string]*tally
}

// tally is what the known pods use of one quota.
type tally struct {
	quota *corev1.ResourceQuota
	used  corev1.ResourceList
	byPod map[types.UID]corev1.ResourceList
}

// SetPod counts a pod, or its latest version, and reports whether that left more of some quota free.
func (q *Quotas) SetPod(pod *corev1.Pod) (freed bool) {
	if pod.DeletionTimestamp != nil { // it stops counting when its grace period ends, of which no event tells
		return q.RemovePod(pod)
	}
	ns := q.namespaces[pod.Namespace]
	if ns == nil {
		ns = &podsOf{pods: map[types.UID]*corev1.Pod{}}
		q.namespaces[pod.Namespace] = ns
	}
	ns.pods[pod.UID] = pod
	for _, t := range ns.tallies {
		freed = t.set(pod.UID, q.usageIn(t.quota, pod)) || freed
	}
	return freed
}

// RemovePod stops counting a pod, and reports whether that left more of some quota free.
func (q *Quotas) RemovePod(pod *corev1.Pod) (freed bool) {
	ns := q.namespaces[pod.Namespace]
	if ns == nil {
		return false
	}
	if delete(ns.pods, pod.UID); len(ns.pods) == 0 {
		delete(q.namespaces, pod.Namespace)
	}
	for _, t := range ns.tallies {
		freed = t.set(pod.UID, nil) || freed
	}
	return freed
}

func (t *tally) set(uid types.UID, usage corev1.ResourceList) (freed bool) {
	old := t.byPod[uid]
	if quota.Equals(old, usage) {
		return false
	}
	t.used = quota.Add(quota.Subtract(t.used, old), usage)
	if t.byPod[uid] = usage; usage == nil {
		delete(t.byPod, uid)
	}
	return old != nil
}

func (q *Quotas) usageIn(rq *corev1.ResourceQuota, pod *corev1.Pod) corev1.ResourceList {
	if !q.covers(rq, pod) {
		return nil
	}
	usage, _ := q.evaluator.Usage(pod) // fails only on an object that is no pod
	return usage
}

// keepTallies leaves a namespace with one tally for each of its quotas.
func (q *Quotas) keepTallies(namespace string, quotas []*corev1.ResourceQuota) {
	ns := q.namespaces[namespace]
	if ns == nil {
		return
	}
	old := ns.tallies
	ns.tallies = make(map[string]*tally, len(quotas))
	for _, rq := range quotas {
		t := old[rq.Name]
		if t == nil || !sameScope(t.quota, rq) {
			t = &tally{quota: rq, byPod: map[types.UID]corev1.ResourceList{}}
			for uid, pod := range ns.pods {
				t.set(uid, q.usageIn(rq, pod))
			}
		}
		ns.tallies[rq.Name] = t
	}
}

// used is how much of one of a quota's resources is taken by pods that exist.
func (q *Quotas) used(rq *corev1.ResourceQuota, name corev1.ResourceName) resource.Quantity {
	reported, ns := rq.Status.Used[name], q.namespaces[rq.Namespace]
	if ns == nil {
		return reported
	}
	if counted := ns.tallies[rq.Name].used[name]; counted.Cmp(reported) > 0 {
		return counted
	}
	return reported
}

func sameScope(a, b *corev1.ResourceQuota) bool {
	return slices.Equal(a.Spec.Scopes, b.Spec.Scopes) && reflect.DeepEqual(a.Spec.ScopeSelector, b.Spec.ScopeSelector)
}
