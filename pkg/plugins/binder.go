package plugins

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"muster.dev/muster/pkg/admission"
	"muster.dev/muster/pkg/gang"
)

const (
	// inFlight stays below the streams of one HTTP/2 connection. Past that, the client opens connections until their
	// handshakes time out. A binding that is told to retry later keeps its place, which is how Muster backs off.
	inFlight    = 64
	bindTimeout = 30 * time.Second
)

// Binder writes bindings, a bounded number at a time.
type Binder struct {
	pods    corev1client.PodsGetter
	places  chan struct{}
	pending atomic.Int64
	bound   atomic.Uint64
	eased   func()
}

// NewBinder returns a Binder that calls eased whenever it is no longer Busy.
func NewBinder(pods corev1client.PodsGetter, eased func()) *Binder {
	return &Binder{pods: pods, places: make(chan struct{}, inFlight), eased: eased}
}

// Bind puts the admission record on the Binding, from which the API server copies it to the pod at no extra write.
func (b *Binder) Bind(ctx context.Context, turn admission.Turn) error {
	b.pending.Add(1)
	b.places <- struct{}{}
	defer func() {
		<-b.places
		if b.pending.Add(-1) == 2*inFlight-1 {
			b.eased()
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, bindTimeout)
	defer cancel()
	err := b.pods.Pods(turn.Pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: turn.Pod.Name, UID: turn.Pod.UID, Annotations: map[string]string{gang.AnnotationRecord: turn.Record}},
		Target:     corev1.ObjectReference{Kind: "Node", Name: turn.Node},
	}, metav1.CreateOptions{})
	if err == nil {
		b.bound.Add(1)
	}
	return err
}

// Busy reports whether enough bindings wait for the API server that no more pods should be started.
func (b *Binder) Busy() bool { return b.pending.Load() >= 2*inFlight }

// Idle reports whether no binding is under way.
func (b *Binder) Idle() bool { return b.pending.Load() == 0 }

// Bound counts the bindings that succeeded.
func (b *Binder) Bound() uint64 { return b.bound.Load() }
