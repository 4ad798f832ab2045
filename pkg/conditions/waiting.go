package conditions

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// wait is a reason that its pod does not show yet.
type wait struct {
	job
	pod  *corev1.Pod
	want note
	// handled is the last reason that went to the server.
	handled note
}

// Waiting says why a pod is not scheduled, in its PodScheduled condition and a Warning event. Only the last call
// within the settling time counts. Nothing is written if the pod shows the same reason and, numbers aside, message.
func (w *Writer) Waiting(pod *corev1.Pod, reason, message string) {
	want := newNote(reason, message)
	w.mu.Lock()
	defer w.mu.Unlock()
	if pending := w.waiting[pod.UID]; pending != nil {
		pending.pod, pending.want = pod, want
		return
	}
	if w.failing[pod.UID] || !w.latest(pod).lacks(want) {
		return
	}
	pending := &wait{pod: pod, want: want}
	pending.job = job{
		line:  lineKey{namespace: pod.Namespace, waits: true},
		name:  pod.Name,
		write: func(ctx context.Context) error { return w.explain(ctx, pending) },
		done: func() {
			switch {
			case pending.cancelled:
			case pending.want.gist != pending.handled.gist:
				pending.failures = 0
				w.after(w.options.Settle, &pending.job)
			default:
				delete(w.waiting, pending.pod.UID)
			}
		},
	}
	w.waiting[pod.UID] = pending
	w.after(w.options.Settle, &pending.job)
}

// Forget drops what Waiting has pending and remembers for a pod that is about to be bound, or is gone.
// It does not take back a Fail.
func (w *Writer) Forget(uid types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forget(uid)
}

func (w *Writer) forget(uid types.UID) {
	if pending := w.waiting[uid]; pending != nil {
		w.cancel(&pending.job)
		delete(w.waiting, uid)
	}
	w.written.Remove(uid)
}

// latest is the newer of the caller's pod and what our last write left. The caller holds the lock.
func (w *Writer) latest(pod *corev1.Pod) view {
	if value, ok := w.written.Get(pod.UID); ok {
		ours := value.(view)
		if order, err := resourceversion.CompareResourceVersion(ours.version, pod.ResourceVersion); err != nil || order >= 0 {
			return ours
		}
	}
	return viewOf(pod)
}

func (w *Writer) explain(ctx context.Context, pending *wait) error {
	w.mu.Lock()
	pod, want, seen := pending.pod, pending.want, w.latest(pending.pod)
	pending.handled = want
	w.mu.Unlock()

	seen, wrote, err := w.patchStatus(ctx, pod, seen, func(v view) *corev1.PodStatus {
		if !v.lacks(want) {
			return nil
		}
		return &corev1.PodStatus{Conditions: v.unscheduled(want)}
	})
	if err != nil {
		return err
	}
	w.mu.Lock()
	wanted := !pending.cancelled
	if wanted {
		w.written.Add(pod.UID, seen)
	}
	w.mu.Unlock()
	if wrote && wanted {
		w.Event(pod, corev1.EventTypeWarning, want.reason, want.message)
	}
	return nil
}
