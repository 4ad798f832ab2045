package plugins

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	kube "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
)

// rig is the stock scheduler, and a placement.Cluster of the same nodes, in three zones.
type rig struct {
	testing.TB
	sched    *kube.Scheduler
	snapshot *cache.Snapshot
	cluster  *placement.Cluster
	probe    *Probe
}

func newRig(t testing.TB, nodes int) *rig {
	r, client := &rig{TB: t, snapshot: cache.NewEmptySnapshot(), cluster: placement.NewCluster()}, fake.NewClientset()
	var err error
	if r.sched, err = kube.New(t.Context(), client, kube.NewInformerFactory(client, 0, nil), nil,
		func(string) events.EventRecorderLogger { return nil }, kube.WithNodeInfoSnapshot(r.snapshot)); err != nil {
		t.Fatal(err)
	}
	for i := range nodes {
		name := fmt.Sprint("node-", i)
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelTopologyZone: fmt.Sprint("zone-", i%3)}},
			Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("16"), corev1.ResourcePods: resource.MustParse("110")}},
		}
		r.sched.Cache.AddNode(klog.Background(), node)
		r.cluster.SetNode(name, node)
	}
	r.probe = &Probe{Context: t.Context(), Cache: r.sched.Cache, Snapshot: r.snapshot,
		Framework: func(string) framework.Framework { return r.sched.Profiles[corev1.DefaultSchedulerName] },
		Absent:    func() iter.Seq[*corev1.Pod] { return slices.Values([]*corev1.Pod{}) },
		Promised: func(bool, func(*gang.Shape) bool) iter.Seq2[*gang.Shape, *placement.Node] {
			return maps.All(map[*gang.Shape]*placement.Node{})
		}}
	return r
}

var selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "job"}}

func spreadOver(keys ...string) (constraints []corev1.TopologySpreadConstraint) {
	for _, key := range keys {
		constraints = append(constraints, corev1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selector})
	}
	return constraints
}

func onePer(key string) *corev1.Affinity {
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: selector}}}}
}

var constraints = map[string]corev1.PodSpec{
	"none":                {},
	"one-per-node":        {Affinity: onePer(corev1.LabelHostname)},
	"one-per-zone":        {Affinity: onePer(corev1.LabelTopologyZone)},
	"zone-spread":         {TopologySpreadConstraints: spreadOver(corev1.LabelTopologyZone)},
	"node-spread":         {TopologySpreadConstraints: spreadOver(corev1.LabelHostname)},
	"both-spreads":        {TopologySpreadConstraints: spreadOver(corev1.LabelTopologyZone, corev1.LabelHostname)},
	"spread-one-per-node": {TopologySpreadConstraints: spreadOver(corev1.LabelTopologyZone), Affinity: onePer(corev1.LabelHostname)},
}

func member(constraint string, i int) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "spark", Name: fmt.Sprint("exec-", i), UID: types.UID(fmt.Sprint(i)), Labels: selector.MatchLabels},
		Spec: constraints[constraint]}
	pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}}}}
	return pod
}

func (r *rig) plan(constraint string, count int) placement.Plan {
	return r.cluster.Plan(placement.Request{Wants: []placement.Want{{Shape: gang.ShapeOf(member(constraint, 0)), Count: count}},
		Topology: gang.Topology{Mode: gang.Preferred, Key: corev1.LabelTopologyZone}, Filters: r.probe})
}

// cycle is one cycle of the stock scheduler, up to the binding. It returns the node that the pod got.
func (r *rig) cycle(pod *corev1.Pod) string {
	logger := klog.Background()
	if err := r.sched.Cache.UpdateSnapshot(logger, r.snapshot); err != nil {
		r.Fatal(err)
	}
	info, _ := framework.NewPodInfo(pod)
	result, err := r.sched.SchedulePod(r.Context(), r.probe.Framework(""), framework.NewCycleState(), &framework.QueuedPodInfo{PodInfo: info})
	if err != nil {
		r.Fatal(err)
	}
	pod.Spec.NodeName = result.SuggestedHost
	if err := r.sched.Cache.AssumePod(logger, pod); err != nil {
		r.Fatal(err)
	}
	return result.SuggestedHost
}

func TestTheStockFiltersAcceptEachPodOfAPlanInTurn(t *testing.T) {
	for constraint, most := range map[string]int{"none": 72, "one-per-node": 9, "one-per-zone": 3, "zone-spread": 72, "node-spread": 72,
		"both-spreads": 72, "spread-one-per-node": 9} {
		t.Run(constraint, func(t *testing.T) {
			r := newRig(t, 9)
			if miss := r.plan(constraint, most+1).Miss; miss == nil || miss.Placed != most {
				t.Fatalf("one more than fits: got %+v, want %d placed", miss, most)
			}
			plan := r.plan(constraint, most)
			if plan.Miss != nil {
				t.Fatalf("got %+v", plan.Miss)
			}
			for i, n := range plan.Nodes[0] {
				pod := member(constraint, i)
				pod.Status.NominatedNodeName = n.Name // the stock scheduler takes it if the filters pass
				if got := r.cycle(pod); got != n.Name {
					t.Fatalf("pod %d was planned for %s, which the filters refuse", i, n.Name)
				}
			}
		})
	}
}

// BenchmarkGang places 1,000 pods on 5,000 nodes: by one plan, and by the stock scheduler's cycles.
func BenchmarkGang(b *testing.B) {
	for _, constraint := range []string{"none", "one-per-node", "zone-spread", "node-spread", "spread-one-per-node"} {
		b.Run(constraint+"/plan", func(b *testing.B) {
			r := newRig(b, 5000)
			for b.Loop() {
				if miss := r.plan(constraint, 1000).Miss; miss != nil {
					b.Fatal(miss)
				}
			}
		})
		b.Run(constraint+"/stock", func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				r := newRig(b, 5000)
				b.StartTimer()
				for i := range 1000 {
					r.cycle(member(constraint, i))
				}
			}
		})
	}
}
