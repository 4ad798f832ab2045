package world

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
)

// GPU is the resource that Nodes.GPU offers and App.GPU asks for.
const GPU corev1.ResourceName = "nvidia.com/gpu"

// Nodes is a group of equal nodes, named NAME-0, NAME-1 and so on. The default is one "node" of 4 cores and 64Gi.
type Nodes struct {
	Name        string
	Count       int
	CPU, Memory string
	GPU, Pods   int
	// Zones are dealt to the nodes in turn.
	Zones  []string
	Labels map[string]string
	Taints []corev1.Taint
	Edit   func(*corev1.Node) `yaml:"-"`
}

// AddNodes creates nodes that are Ready.
func (w *World) AddNodes(groups ...Nodes) {
	w.t.Helper()
	for _, group := range groups {
		room, err := quantities(map[corev1.ResourceName]string{
			corev1.ResourceCPU: cmp.Or(group.CPU, "4"), corev1.ResourceMemory: cmp.Or(group.Memory, "64Gi"),
			corev1.ResourceEphemeralStorage: "500Gi", corev1.ResourcePods: strconv.Itoa(cmp.Or(group.Pods, 110)), GPU: strconv.Itoa(group.GPU),
		})
		w.must(err)
		w.must(w.parallel(16, max(group.Count, 1), func(i int) error {
			_, err := w.client.CoreV1().Nodes().Create(w.ctx, group.node(i, room), metav1.CreateOptions{})
			return err
		}))
	}
}

func (g Nodes) node(i int, room corev1.ResourceList) *corev1.Node {
	name := fmt.Sprintf("%s-%d", cmp.Or(g.Name, "node"), i)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Spec:       corev1.NodeSpec{Taints: slices.Clone(g.Taints)},
		Status: corev1.NodeStatus{Capacity: room.DeepCopy(), Allocatable: room.DeepCopy(),
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	if len(g.Zones) > 0 {
		node.Labels[corev1.LabelTopologyZone] = g.Zones[i%len(g.Zones)]
	}
	maps.Copy(node.Labels, g.Labels)
	edit(node, g.Edit)
	return node
}

// RemoveNodes deletes nodes, and then their pods.
func (w *World) RemoveNodes(glob string) {
	w.t.Helper()
	for _, name := range w.nodeNames(glob) {
		w.must(w.client.CoreV1().Nodes().Delete(w.ctx, name, metav1.DeleteOptions{}))
	}
	for _, p := range w.podsWhere(func(p *pod) bool { return p.Spec.NodeName != "" && matches(glob, p.Spec.NodeName) }) {
		w.must(w.deleteNow(p))
	}
}

// EditNodes changes nodes in place, status included: it can cordon, taint, relabel or shrink them.
func (w *World) EditNodes(glob string, change func(*corev1.Node)) {
	w.t.Helper()
	nodes := w.client.CoreV1().Nodes()
	for _, name := range w.nodeNames(glob) {
		node, err := nodes.Get(w.ctx, name, metav1.GetOptions{})
		w.must(err)
		change(node)
		node.ResourceVersion = ""
		_, err = nodes.Update(w.ctx, node, metav1.UpdateOptions{})
		w.must(err)
		_, err = nodes.UpdateStatus(w.ctx, node, metav1.UpdateOptions{})
		w.must(err)
	}
}

// BreakNodes makes kubelets fail every pod that is bound to them from now on, while their nodes look healthy.
func (w *World) BreakNodes(glob string) {
	w.t.Helper()
	for _, name := range w.nodeNames(glob) {
		w.locked(func() { w.broken[name] = true })
	}
}

func (w *World) nodeNames(glob string) (names []string) {
	w.t.Helper()
	list, err := w.client.CoreV1().Nodes().List(w.ctx, metav1.ListOptions{}) // the cache may lack nodes that were just added
	w.must(err)
	for _, node := range list.Items {
		if matches(glob, node.Name) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		w.t.Fatal("no node matches " + glob)
	}
	return names
}

// quantities leaves out what is empty or zero.
func quantities(texts map[corev1.ResourceName]string) (corev1.ResourceList, error) {
	list := corev1.ResourceList{}
	for name, text := range texts {
		quantity, err := resource.ParseQuantity(cmp.Or(text, "0"))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if !quantity.IsZero() {
			list[name] = quantity
		}
	}
	return list, nil
}

// parallel returns the first error of n calls.
func (w *World) parallel(workers, n int, call func(i int) error) error {
	errs := make([]error, n)
	workqueue.ParallelizeUntil(w.ctx, workers, n, func(i int) { errs[i] = call(i) })
	return errors.Join(cmp.Or(errs...), w.ctx.Err())
}

func edit[O any](object *O, change func(*O)) {
	if change != nil {
		change(object)
	}
}
