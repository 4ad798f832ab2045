package autoscaler

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

var twoCores = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}

func unschedulable() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "pod"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: twoCores}}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}},
	}
}

func TestWhichPodsGetANode(t *testing.T) {
	for name, story := range map[string]struct {
		edit  func(*corev1.Pod)
		nodes int
	}{
		"unschedulable":    {func(*corev1.Pod) {}, 1},
		"another reason":   {func(p *corev1.Pod) { p.Status.Conditions[0].Reason = "QueueFull" }, 0},
		"nominated":        {func(p *corev1.Pod) { p.Status.NominatedNodeName = "n" }, 0},
		"expendable":       {func(p *corev1.Pod) { p.Spec.Priority = new(int32(-11)) }, 0},
		"of a DaemonSet":   {func(p *corev1.Pod) { p.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}} }, 0},
		"for another pool": {func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{LabelPool: "other"} }, 0},
	} {
		pod := unschedulable()
		story.edit(pod)
		a := &Autoscaler{Client: fake.NewClientset(pod), Pools: []Pool{{Name: "pool", Max: 3, Room: twoCores}}}
		if added, err := a.Step(t.Context()); err != nil || len(added) != story.nodes {
			t.Errorf("%s: added %v (%v), want %d", name, added, err, story.nodes)
		}
	}
}

func TestANodeStaysWhileAPodWouldUseIt(t *testing.T) {
	client := fake.NewClientset(unschedulable())
	a := &Autoscaler{Client: client, Pools: []Pool{{Name: "pool", Max: 3, Room: twoCores}}, Unneeded: time.Nanosecond}
	expect := func(want int) {
		t.Helper()
		for range 3 {
			if _, err := a.Step(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if nodes, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); err != nil || len(nodes.Items) != want {
			t.Fatalf("got %d nodes (%v), want %d", len(nodes.Items), err, want)
		}
	}
	expect(1)
	if err := client.CoreV1().Pods("team").Delete(t.Context(), "pod", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	expect(0)
}
