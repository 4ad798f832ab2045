package nsquota

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"muster.dev/muster/pkg/gang"
)

func list(text string) corev1.ResourceList {
	l := corev1.ResourceList{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		l[corev1.ResourceName(name)] = resource.MustParse(value)
	}
	return l
}

func newQuota(name, hard, used string) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "ads", Name: name},
		Status: corev1.ResourceQuotaStatus{Hard: list(hard), Used: list(used)}}
}

func forClass(class string, rq *corev1.ResourceQuota) *corev1.ResourceQuota {
	rq.Spec.ScopeSelector = &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
		{ScopeName: "PriorityClass", Operator: "In", Values: []string{class}}}}
	return rq
}

// executors have the shape of a pod that has ended, which must not make them free.
func executors(count int) []gang.Group {
	return []gang.Group{{Count: count, Shape: gang.ShapeOf(&corev1.Pod{
		Spec: corev1.PodSpec{PriorityClassName: "batch", Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{
			Requests: list("cpu=500m memory=1Gi nvidia.com/gpu=1"), Limits: list("memory=2Gi nvidia.com/gpu=1")}}}},
		Status: corev1.PodStatus{Phase: corev1.PodFailed},
	})}}
}

func quotasOf(t testing.TB, quotas ...*corev1.ResourceQuota) *Quotas {
	t.Helper()
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	for _, rq := range quotas {
		if err := store.Add(rq); err != nil {
			t.Fatal(err)
		}
	}
	return New(corelisters.NewResourceQuotaLister(store))
}

func TestCheck(t *testing.T) {
	type quotas = []*corev1.ResourceQuota
	for name, c := range map[string]struct {
		quotas          quotas
		promised, asked int
		want            string
	}{
		"no quota":           {nil, 0, 1000, ""},
		"an exact fit":       {quotas{newQuota("q", "cpu=5", "cpu=1")}, 3, 5, ""},
		"promises count":     {quotas{newQuota("q", "cpu=5", "cpu=1")}, 4, 5, "q cpu: 2 of 5 free, 2500m needed"},
		"limits":             {quotas{newQuota("q", "limits.memory=9Gi requests.memory=9Gi", "")}, 0, 5, "q limits.memory: 9Gi of 9Gi free, 10Gi needed"},
		"pods":               {quotas{newQuota("q", "pods=4", "pods=1")}, 0, 4, "q pods: 3 of 4 free, 4 needed"},
		"object count":       {quotas{newQuota("q", "count/pods=4", "count/pods=9")}, 0, 1, "q count/pods: 0 of 4 free, 1 needed"},
		"devices":            {quotas{newQuota("q", "requests.nvidia.com/gpu=0", "")}, 0, 1, "q requests.nvidia.com/gpu: 0 of 0 free, 1 needed"},
		"what is not needed": {quotas{newQuota("q", "requests.ephemeral-storage=1 services=0", "requests.ephemeral-storage=2")}, 0, 1, ""},
		"out of scope":       {quotas{forClass("urgent", newQuota("q", "pods=1", ""))}, 0, 2, ""},
		"in scope":           {quotas{forClass("batch", newQuota("q", "pods=1", ""))}, 0, 2, "q pods: 1 of 1 free, 2 needed"},
		"not yet enforced":   {quotas{newQuota("q", "", "")}, 0, 2, ""},
		"the incurable one":  {quotas{newQuota("a", "pods=9", "pods=9"), newQuota("b", "pods=1", "")}, 0, 2, "b pods: 1 of 1 free, 2 needed"},
	} {
		t.Run(name, func(t *testing.T) {
			q, promised, asked := quotasOf(t, c.quotas...), executors(c.promised), append(executors(c.asked), gang.Group{Count: 1})
			for range 2 { // the second check finds its shapes remembered
				got := ""
				if s := q.Check("ads", promised, asked); s != nil {
					got = fmt.Sprintf("%s %s: %s of %s free, %s needed", s.Quota, s.Resource, &s.Free, &s.Hard, &s.Need)
				}
				if got != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
			}
			if q.Has("ads") != (c.quotas != nil) || q.Has("other") || q.Check("other", promised, asked) != nil {
				t.Error("a quota must count in its own namespace, and only there")
			}
		})
	}
}

func TestPodsCountBeforeTheStatusShowsThem(t *testing.T) {
	rq := newQuota("q", "cpu=2", "cpu=500m")
	q := quotasOf(t, rq)
	pod := func(name, cpu string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ads", UID: types.UID(name)},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: list("cpu=" + cpu)}}}}}
	}
	expect := func(story string, freed, wantFreed bool, free string) {
		t.Helper()
		if s := q.Check("ads", nil, executors(5)); freed != wantFreed || s.Free.String() != free {
			t.Errorf("%s: freed is %v and %s are free, want %v and %s", story, freed, &s.Free, wantFreed, free)
		}
	}
	expect("the status shows more", q.SetPod(pod("a", "100m")), false, "1500m")
	expect("the pods show more", q.SetPod(pod("b", "1")), false, "900m")
	expect("an update", q.SetPod(pod("b", "1")), false, "900m")
	expect("a resize", q.SetPod(pod("b", "800m")), true, "1100m")
	stranger := pod("c", "1")
	stranger.Namespace = "other"
	expect("another namespace", q.SetPod(stranger), false, "1100m")

	q.lister = quotasOf(t, forClass("batch", rq.DeepCopy())).lister
	expect("a narrower scope", false, false, "1500m")
	q.lister = quotasOf(t, rq).lister
	expect("the old scope", false, false, "1100m")

	leaving := pod("b", "800m")
	leaving.DeletionTimestamp = new(metav1.Now())
	expect("a deletion", q.SetPod(leaving), true, "1500m")
	expect("its end", q.RemovePod(leaving), false, "1500m")
	expect("the last pod", q.RemovePod(pod("a", "100m")), true, "1500m")
	if q.RemovePod(stranger); len(q.namespaces) > 0 {
		t.Errorf("%d namespaces are remembered with no pod left", len(q.namespaces))
	}
}

func TestOnChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		factory := informers.NewSharedInformerFactory(client, 0)
		informer := factory.Core().V1().ResourceQuotas()
		q := New(informer.Lister())
		var fits []bool
		step := func(_ any, err error) {
			if synctest.Wait(); err != nil {
				t.Fatal(err)
			}
		}
		err := OnChange(informer, func(namespace string) { fits = append(fits, q.Check(namespace, nil, executors(1)) == nil) })
		factory.Start(t.Context().Done())
		step(nil, err)
		api := client.CoreV1().ResourceQuotas("ads")
		step(api.Create(t.Context(), newQuota("q", "pods=1", "pods=0"), metav1.CreateOptions{}))
		step(api.Update(t.Context(), newQuota("q", "pods=1", "pods=1"), metav1.UpdateOptions{}))
		step(nil, api.Delete(t.Context(), "q", metav1.DeleteOptions{}))
		if want := []bool{true, false, true}; !slices.Equal(fits, want) {
			t.Errorf("got %v, want %v", fits, want)
		}
	})
}

func BenchmarkCheck(b *testing.B) {
	q, asked := quotasOf(b, newQuota("q", "cpu=100k memory=100Ti pods=100k", "")), executors(10)
	var promised []gang.Group
	for range 1000 {
		promised = append(promised, executors(10)...)
	}
	for _, namespace := range []string{"ads", "no-quota"} {
		b.Run(namespace, func(b *testing.B) {
			for b.Loop() {
				q.Check(namespace, promised, asked)
			}
		})
	}
}
