// Package autoscaler is a stand-in node autoscaler. It keeps to the rules that the Cluster Autoscaler and Karpenter
// share, or else to the stricter of the two, and knows nothing of Muster:
//
//   - It acts on pods that are marked Unschedulable, and are not bound, nominated, being deleted, owned by a DaemonSet
//     or a node, or below priority -10.
//   - It packs them into existing room first, and adds nodes only for the rest.
//   - It honours requests, node selectors and affinity, taints, required pod affinity and anti-affinity, and spread.
//   - It removes a node of its own that has held no pod, bound or packed, for a while.
package autoscaler

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
)

// LabelPool is on every node that the autoscaler made.
const LabelPool = "autoscaler.sandbox.muster.dev/pool"

// Pool is a set of like nodes, named NAME-0, NAME-1 and so on. It starts empty.
type Pool struct {
	Name string
	Max  int
	// Room is what each node offers. It holds 110 pods unless it says otherwise.
	Room   corev1.ResourceList
	Labels map[string]string
	Taints []corev1.Taint
}

// Autoscaler grows the first of its pools that helps.
type Autoscaler struct {
	Client kubernetes.Interface
	Pools  []Pool
	// Unneeded is how long a node stays empty before it goes. Zero keeps it for good.
	Unneeded time.Duration

	emptySince map[string]time.Time
}

// Announce writes the status ConfigMap by which a Cluster Autoscaler is known. Call it before a scheduler starts,
// which otherwise takes minutes to look again.
func (a *Autoscaler) Announce(ctx context.Context) error {
	status := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name:        "cluster-autoscaler-status",
		Annotations: map[string]string{"cluster-autoscaler.kubernetes.io/last-updated": time.Now().UTC().String()},
	}}
	configMaps := a.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	_, err := configMaps.Create(ctx, status, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = configMaps.Update(ctx, status, metav1.UpdateOptions{})
	}
	return err
}

// Step looks at the cluster once, and returns the names of the nodes that it added. They are Ready at once.
func (a *Autoscaler) Step(ctx context.Context) (added []string, err error) {
	pods, err := a.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"})
	if err != nil {
		return nil, err
	}
	nodes, err := a.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	c, asking := newCluster(nodes.Items, pods.Items)
	existing := len(c)
	// A pod may wait on its affinity for one that comes later.
	for left := -1; left != len(asking); {
		left = len(asking)
		asking = slices.DeleteFunc(asking, func(pod *corev1.Pod) bool { return c.pack(pod) || a.grow(&c, pod) })
	}
	for _, n := range c[existing:] {
		if _, err := a.Client.CoreV1().Nodes().Create(ctx, n.Node, metav1.CreateOptions{}); err != nil {
			return added, err
		}
		added = append(added, n.Name)
	}
	return added, a.shrink(ctx, c)
}

func asks(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.NominatedNodeName == "" && corehelpers.PodPriority(pod) >= -10 &&
		!slices.ContainsFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "DaemonSet" || o.Kind == "Node" }) &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
		})
}

// grow puts the pod on a new node, if some pool has one to give that would take it.
func (a *Autoscaler) grow(c *cluster, pod *corev1.Pod) bool {
	for _, pool := range a.Pools {
		for i := range pool.Max {
			name := fmt.Sprintf("%s-%d", pool.Name, i)
			if slices.ContainsFunc(*c, func(n *node) bool { return n.Name == name }) {
				continue
			}
			fresh := newNode(pool.node(name))
			if grown := append(slices.Clone(*c), fresh); grown.fits(pod, fresh) {
				fresh.add(pod)
				*c = grown
				return true
			}
			break
		}
	}
	return false
}

func (p Pool) node(name string) *corev1.Node {
	room := corev1.ResourceList{corev1.ResourcePods: podsPerNode}
	maps.Copy(room, p.Room)
	labels := map[string]string{LabelPool: p.Name, corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}
	maps.Copy(labels, p.Labels)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec:       corev1.NodeSpec{Taints: p.Taints},
		Status: corev1.NodeStatus{Capacity: room, Allocatable: room,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

func (a *Autoscaler) shrink(ctx context.Context, c cluster) error {
	since := a.emptySince
	a.emptySince = map[string]time.Time{}
	for _, n := range c {
		if a.Unneeded == 0 || n.Labels[LabelPool] == "" || len(n.pods) > 0 {
			continue
		}
		a.emptySince[n.Name] = cmp.Or(since[n.Name], time.Now())
		if time.Since(a.emptySince[n.Name]) >= a.Unneeded {
			if err := a.Client.CoreV1().Nodes().Delete(ctx, n.Name, metav1.DeleteOptions{}); err != nil {
				return err
			}
		}
	}
	return nil
}
