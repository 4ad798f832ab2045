package conditions

import (
	"context"
	"encoding/json"
	"hash/maphash"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The limits of the events API, in bytes. Conditions keep to them too, so that both say the same.
const (
	maxName    = 128
	maxMessage = 1024
)

// note is a reason and a message.
type note struct {
	reason, message string
	// gist is the same for notes that differ only in their numbers.
	gist uint64
}

var (
	// number is a figure with its unit, but not the digits within a name.
	number   = regexp.MustCompile(`(^|[\s(])\d[\d.,]*(\s?[KMGTPE]iB?\b|[\w.]*)`)
	gistSeed = maphash.MakeSeed()
)

func newNote(reason, message string) note {
	n := note{reason: truncate(reason, maxName), message: truncate(message, maxMessage)}
	n.gist = maphash.String(gistSeed, n.reason+"\x00"+number.ReplaceAllLiteralString(n.message, "#"))
	return n
}

func truncate(text string, limit int) string {
	const mark = "..."
	if text = strings.ToValidUTF8(text, "?"); len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}

// view is what matters here of one version of a pod.
type view struct {
	version string
	// over is set when the pod has finished, is being deleted, or has given its name to another.
	bound, over bool
	// gist and since are those of the condition PodScheduled=False, if the pod has it.
	gist  uint64
	since metav1.Time
}

func viewOf(pod *corev1.Pod) view {
	v := view{
		version: pod.ResourceVersion,
		bound:   pod.Spec.NodeName != "",
		over:    pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded,
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			v.gist, v.since = newNote(c.Reason, c.Message).gist, c.LastTransitionTime
		}
	}
	return v
}

// lacks reports whether the pod still waits, and does not say so in these words.
func (v view) lacks(n note) bool {
	return !v.bound && !v.over && v.gist != n.gist
}

func (v view) unscheduled(n note) []corev1.PodCondition {
	if v.since.IsZero() {
		v.since = metav1.Now()
	}
	return []corev1.PodCondition{{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: n.reason, Message: n.message, LastTransitionTime: v.since,
	}}
}

// patchStatus merges what change returns, unless that is nil, into the very version of the pod that change was shown.
// If the pod has moved on, it reads it and asks once more. It returns the last version that it saw.
func (w *Writer) patchStatus(ctx context.Context, pod *corev1.Pod, seen view, change func(view) *corev1.PodStatus) (last view, wrote bool, err error) {
	pods := w.client.CoreV1().Pods(pod.Namespace)
	// With no version, the patch would have no precondition.
	for reread := seen.version == ""; ; reread = true {
		if reread {
			current, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
			if err != nil {
				return seen, false, err
			}
			seen = viewOf(current)
			seen.over = seen.over || current.UID != pod.UID
		}
		status := change(seen)
		if status == nil {
			return seen, false, nil
		}
		patch, err := json.Marshal(map[string]any{"metadata": map[string]string{"resourceVersion": seen.version}, "status": status})
		if err != nil {
			return seen, false, err
		}
		patched, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		if err == nil {
			return viewOf(patched), true, nil
		}
		if reread || !apierrors.IsConflict(err) {
			return seen, false, err
		}
	}
}
