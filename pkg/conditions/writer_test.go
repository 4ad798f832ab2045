package conditions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// rig is a running Writer over a server that only takes notes, on the fake clock of synctest.
type rig struct {
	*Writer
	mu    sync.Mutex
	calls []call
	// answer, if set, may fail a call.
	answer  func(call) error
	binding atomic.Bool
}

type call struct {
	verb, namespace, patch string
}

func withRig(t *testing.T, tell func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, client := &rig{}, &fake.Clientset{}
		client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			c := call{verb: action.GetVerb(), namespace: action.GetNamespace()}
			var reply runtime.Object
			if patch, ok := action.(clienttesting.PatchAction); ok {
				c.patch = string(patch.GetPatch())
				pod := &corev1.Pod{}
				must(0, json.Unmarshal(patch.GetPatch(), pod))
				pod.ResourceVersion += "0"
				reply = pod
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.calls = append(r.calls, c); r.answer != nil {
				return true, reply, r.answer(c)
			}
			return true, reply, nil
		})
		r.Writer = New(client, Options{Binding: r.binding.Load})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go r.Run(ctx)
		tell(t, r)
	})
}

// pass lets time go by and returns the calls made so far.
func (r *rig) pass(d time.Duration) []call {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

func (r *rig) setAnswer(answer func(call) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

func (r *rig) held() int {
	r.Writer.mu.Lock()
	defer r.Writer.mu.Unlock()
	return len(r.waiting) + len(r.failing) + len(r.events) + len(r.due.byKey) + r.written.Len()
}

func podIn(namespace string, i int) *corev1.Pod {
	name := fmt.Sprint("pod-", i)
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(namespace + name), ResourceVersion: "1"}}
}

func TestAPodThatStartsAtOnceCostsNothing(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		pod := podIn("a", 0)
		r.Waiting(pod, "NoForecast", "no ConfigMap yet")
		r.pass(900 * time.Millisecond)
		r.Forget(pod.UID)
		if calls := r.pass(time.Hour); len(calls) != 0 || r.held() != 0 {
			t.Errorf("made calls %v and holds %d entries", calls, r.held())
		}
	})
}

func TestOnlyANewReasonIsWritten(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		pod := podIn("a", 0) // never refreshed, as by a lagging informer
		r.Waiting(pod, "NoForecast", "no ConfigMap yet")
		for _, step := range []struct {
			reason, message string
			written         bool
		}{
			{"QueueFull", "queue root.team1 has 12 of 100 cores free (4915Mi)", true},
			{"QueueFull", "queue root.team1 has 0.5 of 100 cores free (2Gi)", false},
			{"QueueFull", "queue root.team2 has 12 of 100 cores free (4915Mi)", true},
			{"NodesFull", "queue root.team2 has 12 of 100 cores free (4915Mi)", true},
		} {
			before := len(r.pass(0))
			r.Waiting(pod, step.reason, step.message)
			calls := r.pass(time.Minute)[before:]
			if step.written && (len(calls) != 2 || !strings.Contains(calls[0].patch, step.message) || calls[1].verb != "create") || !step.written && len(calls) != 0 {
				t.Errorf("%v: got calls %v", step, calls)
			}
		}
	})
}

func TestACrowdedNamespaceDelaysNoOther(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for i := range 10_000 {
			r.Waiting(podIn("crowd", i), "QueueFull", "full")
		}
		r.pass(9 * time.Second)
		r.Waiting(podIn("quiet", 0), "QueueFull", "full")
		calls := r.pass(1500 * time.Millisecond)
		if len(calls) > 1000+500*10 {
			t.Errorf("made %d calls in 10 s, above the rate limit", len(calls))
		}
		if quiet := slices.DeleteFunc(calls, func(c call) bool { return c.namespace != "quiet" }); len(quiet) != 2 {
			t.Errorf("the quiet namespace got %v, want its condition and its event", quiet)
		}
		if calls := r.pass(time.Hour); len(calls) != 2*10_001 {
			t.Errorf("made %d calls in all, want two per pod", len(calls))
		}
		for i := range 10_000 {
			r.Forget(podIn("crowd", i).UID)
		}
		if r.held() != 1 {
			t.Errorf("holds %d entries for one pod", r.held())
		}
	})
}

func TestWritesGiveWayToBindings(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.binding.Store(true)
		for i := range 10_000 {
			r.Waiting(podIn("crowd", i), "QueueFull", "full")
		}
		if calls := len(r.pass(11 * time.Second)); calls > 100+50*10+2*inFlight {
			t.Errorf("made %d calls in 10 s beside bindings", calls)
		}
		r.binding.Store(false)
		if calls := len(r.pass(10 * time.Second)); calls < 450*10 {
			t.Errorf("made only %d calls in 10 s with no binding under way", calls)
		}
	})
}

func TestAnOverloadedServerIsLeftAlone(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setAnswer(func(call) error { return apierrors.NewTooManyRequests("busy", 8) })
		for i := range 100 {
			r.Waiting(podIn("a", i), "QueueFull", "full")
		}
		refused := len(r.pass(8 * time.Second))
		if refused > inFlight {
			t.Errorf("made %d calls within Retry-After", refused)
		}
		r.setAnswer(nil)
		if calls := r.pass(time.Minute); len(calls) != refused+200 {
			t.Errorf("made %d calls once the server was well, want 200", len(calls)-refused)
		}
	})
}

func TestFailuresAreRetriedUntilThePodIsForgotten(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setAnswer(func(call) error { return errors.New("connection refused") })
		pod := podIn("a", 0)
		r.Waiting(pod, "QueueFull", "full")
		r.Event(pod, corev1.EventTypeNormal, "Hello", "hello")
		tries := len(r.pass(10*time.Minute)) - eventAttempts
		r.Forget(pod.UID)
		if later := len(r.pass(time.Hour)) - eventAttempts - tries; tries < 10 || tries > 20 || later != 0 || r.held() != 0 {
			t.Errorf("tried %d times, and %d times after Forget; holds %d entries", tries, later, r.held())
		}
	})
}

func TestUnwrittenEventsAreBounded(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for i := range 10 * maxEvents {
			r.Event(podIn("a", i), corev1.EventTypeNormal, "Hello", "hello")
		}
		if calls := len(r.pass(time.Hour)); calls < maxEvents || calls > maxEvents+2*r.options.PerSecond {
			t.Errorf("wrote %d events, want %d and at most one burst", calls, maxEvents)
		}
	})
}
