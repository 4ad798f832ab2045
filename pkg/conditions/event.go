package conditions

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	recordutil "k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/tools/reference"
)

const (
	reporter      = "muster.dev/scheduler"
	eventAttempts = 10
	// maxEvents bounds the unwritten events of one namespace. Further ones are dropped.
	maxEvents = 1000
)

// Event records an event, of type Normal or Warning, on a built-in object or an ObjectReference.
func (w *Writer) Event(object runtime.Object, eventType, reason, message string) {
	regarding, err := reference.GetReference(scheme.Scheme, object)
	if err != nil {
		utilruntime.HandleError(fmt.Errorf("recording event %s: %w", reason, err))
		return
	}
	namespace := cmp.Or(regarding.Namespace, metav1.NamespaceDefault)
	event := &eventsv1.Event{
		// The suffix is random, since two events may share a time, and fixed, so that a retry makes no duplicate.
		ObjectMeta:          metav1.ObjectMeta{Namespace: namespace, Name: recordutil.GenerateEventName(regarding.Name, rand.Int64())},
		EventTime:           metav1.NowMicro(),
		ReportingController: reporter,
		ReportingInstance:   truncate(w.options.Instance, maxName),
		Action:              "Scheduling",
		Regarding:           *regarding,
		Type:                eventType,
		Reason:              truncate(reason, maxName),
		Note:                truncate(message, maxMessage),
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.events[namespace] >= maxEvents {
		return
	}
	w.events[namespace]++
	w.enqueue(&job{
		line:     lineKey{namespace: namespace},
		name:     regarding.Name,
		attempts: eventAttempts,
		write: func(ctx context.Context) error {
			_, err := w.client.EventsV1().Events(namespace).Create(ctx, event, metav1.CreateOptions{})
			if apierrors.IsAlreadyExists(err) {
				return nil
			}
			return err
		},
		done: func() {
			if w.events[namespace]--; w.events[namespace] == 0 {
				delete(w.events, namespace)
			}
		},
	})
}
