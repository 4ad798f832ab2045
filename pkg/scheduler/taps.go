package scheduler

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"

	"muster.dev/muster/pkg/admission"
)

// cacheTap passes on to the feed each node and bound pod, once the scheduler's cache has it.
type cacheTap struct {
	cache.Cache
	feed *feed
}

func (c cacheTap) AddPod(logger klog.Logger, pod *corev1.Pod) error {
	defer c.feed.setPod(pod)
	return c.Cache.AddPod(logger, pod)
}

// UpdatePod also sees a pod that was made again under the same name while the watch was down. The stock cache would
// take that for corruption, and exit.
func (c cacheTap) UpdatePod(logger klog.Logger, old, pod *corev1.Pod) error {
	if old.UID == pod.UID {
		defer c.feed.setPod(pod)
		return c.Cache.UpdatePod(logger, old, pod)
	}
	if err := c.RemovePod(logger, old); err != nil || pod.Spec.NodeName == "" {
		c.feed.setPod(pod)
		return err
	}
	return c.AddPod(logger, pod)
}

func (c cacheTap) RemovePod(logger klog.Logger, pod *corev1.Pod) error {
	defer c.feed.removePod(pod.UID, false)
	return c.Cache.RemovePod(logger, pod)
}

func (c cacheTap) AddNode(logger klog.Logger, node *corev1.Node) {
	c.Cache.AddNode(logger, node)
	c.feed.setNode(node.Name, node)
}

func (c cacheTap) UpdateNode(logger klog.Logger, old, node *corev1.Node) {
	c.Cache.UpdateNode(logger, old, node)
	c.feed.setNode(node.Name, node)
}

func (c cacheTap) RemoveNode(logger klog.Logger, node *corev1.Node) error {
	defer c.feed.setNode(node.Name, nil)
	return c.Cache.RemoveNode(logger, node)
}

// queueTap sends pending pods to admission instead of the scheduler's queue, which stays empty. A waiting pod thus costs
// no scheduling cycle, and no cluster event has to look at it.
type queueTap struct {
	queue.SchedulingQueue
	e *engine
}

func (q queueTap) Add(_ context.Context, pod *corev1.Pod) { q.e.feed.setPod(pod) }

func (q queueTap) Update(ctx context.Context, old, pod *corev1.Pod) {
	if old.UID != pod.UID {
		q.Delete(klog.FromContext(ctx), old)
	}
	q.e.feed.setPod(pod)
}

// Delete also clears the pod out of the cache if it was assumed, which the scheduler omits for a pod that was replaced.
func (q queueTap) Delete(logger klog.Logger, pod *corev1.Pod) {
	c := q.e.sched.Cache
	if assumed, _ := c.IsAssumedPod(pod); assumed && q.e.sched.Profiles[pod.Spec.SchedulerName].GetWaitingPod(pod.UID) == nil {
		if cached, err := c.GetPod(pod); err == nil {
			_ = c.RemoveAssumedPod(logger, cached) // a failed binding may have removed it meanwhile
		}
	}
	q.e.feed.removePod(pod.UID, true)
}

func (q queueTap) MoveAllToActiveOrBackoffQueue(_ klog.Logger, event fwk.ClusterEvent, _, _ any, _ queue.PreEnqueueCheck) {
	switch event.Resource {
	case fwk.PersistentVolume, fwk.PersistentVolumeClaim, fwk.StorageClass, fwk.CSINode, fwk.CSIDriver, fwk.CSIStorageCapacity,
		fwk.VolumeAttachment, fwk.ResourceClaim, fwk.ResourceSlice, fwk.DeviceClass:
		q.e.feed.post((*admission.Admission).StorageChanged)
	}
}

func (queueTap) Done(types.UID) {}

// Run is called once this replica has the lease.
func (q queueTap) Run(klog.Logger) { q.e.takeOver() }
