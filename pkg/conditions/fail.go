package conditions

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/evict"
)

// Fail ends a pod and says why in a Warning event.
//
// A pod with no node gets the phase Failed, with the reason and the message. One that has a node is evicted instead,
// since its kubelet owns the phase, and setting activeDeadlineSeconds would take the right to edit every pod.
func (w *Writer) Fail(pod *corev1.Pod, reason, message string) {
	why := newNote(reason, message)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failing[pod.UID] {
		return
	}
	w.failing[pod.UID] = true
	seen := w.latest(pod)
	w.forget(pod.UID)
	w.enqueue(&job{
		line:  lineKey{namespace: pod.Namespace},
		name:  pod.Name,
		write: func(ctx context.Context) error { return w.end(ctx, pod, seen, why) },
		done:  func() { delete(w.failing, pod.UID) },
	})
}

func (w *Writer) end(ctx context.Context, pod *corev1.Pod, seen view, why note) error {
	seen, ended, err := w.patchStatus(ctx, pod, seen, func(v view) *corev1.PodStatus {
		if v.bound || v.over {
			return nil
		}
		return &corev1.PodStatus{Phase: corev1.PodFailed, Reason: why.reason, Message: why.message, Conditions: v.unscheduled(why)}
	})
	if err == nil && seen.bound && !seen.over {
		ended, err = true, evict.One(ctx, w.client, pod)
	}
	if err == nil && ended {
		w.Event(pod, corev1.EventTypeWarning, why.reason, why.message)
	}
	return err
}
