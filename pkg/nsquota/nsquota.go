// Package nsquota says whether a namespace's ResourceQuotas would let a gang's members be created.
// A driver whose executors are refused holds its slots for nothing, so this is asked before admission.
//
// It reads a cache and makes no API call. It needs list and watch on resourcequotas.
package nsquota

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	quota "k8s.io/apiserver/pkg/quota/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"muster.dev/muster/pkg/gang"
)

// rememberedShapes is well above the number of gangs that start at once.
const rememberedShapes = 8192

// Shortage is a quota that would refuse some of the members.
type Shortage struct {
	Quota    string
	Resource corev1.ResourceName
	// Free is what is neither used nor promised, and never below zero.
	Hard, Free, Need resource.Quantity
}

// Quotas answers for every namespace. It is not safe for concurrent use.
type Quotas struct {
	lister    corelisters.ResourceQuotaLister
	evaluator quota.Evaluator
	usage     *lru.Cache // by *gang.Shape, since each check goes over every promised group

	namespaces map[string]*podsOf
}

// New reads quotas from a lister.
func New(lister corelisters.ResourceQuotaLister) *Quotas {
	return &Quotas{lister: lister, evaluator: core.NewPodEvaluator(nil, clock.RealClock{}), usage: lru.New(rememberedShapes),
		namespaces: map[string]*podsOf{}}
}

// OnChange reports the namespace whenever one of its quotas is created, deleted, edited or differently used.
// The informer's lister shows the change by then.
func OnChange(informer coreinformers.ResourceQuotaInformer, changed func(namespace string)) error {
	report := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			changed(name.Namespace)
		}
	}
	_, err := informer.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: report, UpdateFunc: func(_, object any) { report(object) }, DeleteFunc: report,
	})
	if err != nil {
		return fmt.Errorf("watching ResourceQuotas: %w", err)
	}
	return nil
}

// Has reports whether the namespace has a quota.
func (q *Quotas) Has(namespace string) bool { return len(q.list(namespace)) > 0 }

func (q *Quotas) list(namespace string) []*corev1.ResourceQuota {
	quotas, _ := q.lister.ResourceQuotas(namespace).List(labels.Everything()) // a cache, which cannot fail
	return quotas
}

// Check returns nil if the asked pods could be created on top of what is used and the promised pods. In both lists
// Count is the number of pods that do not exist yet. Of several shortages, it returns one that waiting cannot cure.
func (q *Quotas) Check(namespace string, promised, asked []gang.Group) (first *Shortage) {
	quotas := q.list(namespace)
	slices.SortFunc(quotas, func(a, b *corev1.ResourceQuota) int { return cmp.Compare(a.Name, b.Name) })
	q.keepTallies(namespace, quotas)
	for _, rq := range quotas {
		// The API server enforces the status, not the spec.
		names := q.evaluator.MatchingResources(slices.Sorted(maps.Keys(rq.Status.Hard)))
		slices.Sort(names)
		needs, held := q.total(rq, names, asked), q.total(rq, names, promised)
		for i, name := range names {
			hard := rq.Status.Hard[name].DeepCopy()
			free := hard.DeepCopy()
			free.Sub(q.used(rq, name))
			free.Sub(held[i])
			if needs[i].IsZero() || needs[i].Cmp(free) <= 0 {
				continue
			}
			if free.Sign() < 0 {
				free = resource.Quantity{}
			}
			shortage := &Shortage{Quota: rq.Name, Resource: name, Hard: hard, Free: free, Need: needs[i]}
			if needs[i].Cmp(hard) > 0 {
				return shortage
			}
			first = cmp.Or(first, shortage)
		}
	}
	return first
}

// total sums each named resource over the groups that are in the quota's scope.
func (q *Quotas) total(rq *corev1.ResourceQuota, names []corev1.ResourceName, groups []gang.Group) []resource.Quantity {
	sums := make([]resource.Quantity, len(names))
	for _, g := range groups {
		if len(names) == 0 || g.Shape == nil || g.Count <= 0 || !q.covers(rq, g.Shape.Pod) {
			continue
		}
		usage := q.usageOf(g.Shape)
		for i, name := range names {
			if each, ok := usage[name]; ok {
				each = each.DeepCopy()
				each.Mul(int64(g.Count)) // moves to arbitrary precision instead of overflowing
				sums[i].Add(each)
			}
		}
	}
	return sums
}

// covers reports whether a pod is in a quota's scope.
func (q *Quotas) covers(rq *corev1.ResourceQuota, pod *corev1.Pod) bool {
	if len(rq.Spec.Scopes) == 0 && rq.Spec.ScopeSelector == nil {
		return true
	}
	// Matches also asks whether the quota limits anything of pods, which an edit can change under the same scope.
	scoped := &corev1.ResourceQuota{Spec: rq.Spec, Status: corev1.ResourceQuotaStatus{Hard: limitsPods}}
	matches, err := q.evaluator.Matches(scoped, pod)
	return err == nil && matches
}

var limitsPods = corev1.ResourceList{corev1.ResourcePods: {}}

func (q *Quotas) usageOf(shape *gang.Shape) corev1.ResourceList {
	known, _ := q.usage.Get(shape)
	usage, ok := known.(corev1.ResourceList)
	if !ok {
		// The spec alone: the pod that gave the shape may have ended, which would make it free.
		usage, _ = q.evaluator.Usage(&corev1.Pod{Spec: shape.Pod.Spec}) // fails only on an object that is no pod
		q.usage.Add(shape, usage)
	}
	return usage
}
