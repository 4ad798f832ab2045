package conditions

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubewait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"muster.dev/muster/internal/sandbox/sandboxtest"
)

const role = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: conditions}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: conditions}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: conditions}
subjects: [{kind: ServiceAccount, namespace: muster-system, name: muster}]
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// story is one pod in a namespace of its own.
type story struct {
	*testing.T
	*Writer
	admin kubernetes.Interface
	pod   *corev1.Pod
}

func (s *story) create(namespace, name string) *corev1.Pod {
	return must(s.admin.CoreV1().Pods(namespace).Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "spark"}}},
	}, metav1.CreateOptions{}))
}

func (s *story) current() *corev1.Pod {
	return must(s.admin.CoreV1().Pods(s.pod.Namespace).Get(s.Context(), s.pod.Name, metav1.GetOptions{}))
}

func (s *story) bind() {
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: s.pod.Name}, Target: corev1.ObjectReference{Name: "node"}}
	must(0, s.admin.CoreV1().Pods(s.pod.Namespace).Bind(s.Context(), binding, metav1.CreateOptions{}))
}

func (s *story) recreate() {
	must(0, s.admin.CoreV1().Pods(s.pod.Namespace).Delete(s.Context(), s.pod.Name, metav1.DeleteOptions{}))
	s.create(s.pod.Namespace, s.pod.Name)
}

// outcome runs the Writer until it has nothing left to do, and describes the pod and its events.
func (s *story) outcome() string {
	ctx, stop := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Writer.Run(ctx) })
	must(0, kubewait.PollUntilContextTimeout(ctx, 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.waiting)+len(s.failing)+len(s.events) == 0, nil
	}))
	stop()
	running.Wait()

	pod := s.current()
	words := fmt.Sprint(pod.Status.Phase, " ", pod.Status.Reason, " ", pod.Status.Message)
	if pod.DeletionTimestamp != nil {
		words += " terminating"
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled {
			words += fmt.Sprint(" scheduled ", c.Status, " ", c.Reason, " ", c.Message)
		}
	}
	for _, e := range must(s.admin.CoreV1().Events(pod.Namespace).List(s.Context(), metav1.ListOptions{})).Items {
		words += fmt.Sprint(" event ", e.Type, " ", e.Reason, " ", e.Message)
	}
	return strings.Join(strings.Fields(words), " ")
}

func (s *story) expect(want string) {
	s.Helper()
	if got := s.outcome(); got != want {
		s.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOnARealServer(t *testing.T) {
	cluster := sandboxtest.Start(t)
	cluster.Apply(role)
	client := kubernetes.NewForConfigOrDie(cluster.As("muster-system", "muster"))
	newWriter := func() *Writer { return New(client, Options{Settle: time.Millisecond}) }
	const waits = "Pending scheduled False QueueFull 3 cores free event Warning QueueFull 3 cores free"

	for name, tell := range map[string]func(*story){
		"a-restart-writes-nothing-again": func(s *story) {
			s.Waiting(s.pod, "QueueFull", "3 cores free")
			s.expect(waits)
			for _, pod := range []*corev1.Pod{s.pod, s.current()} {
				s.Writer = newWriter()
				s.Waiting(pod, "QueueFull", "2 cores free")
				s.expect(waits)
			}
		},
		"an-edited-pod-still-gets-its-reason": func(s *story) {
			edited := s.current()
			edited.Labels = map[string]string{"new": "label"}
			must(s.admin.CoreV1().Pods(edited.Namespace).Update(s.Context(), edited, metav1.UpdateOptions{}))
			s.Waiting(s.pod, "QueueFull", "3 cores free")
			s.expect(waits)
		},
		"a-pod-bound-meanwhile-is-left-alone": func(s *story) {
			s.Waiting(s.pod, "QueueFull", "3 cores free")
			s.bind()
			s.expect("Pending scheduled True")
		},
		"a-namesake-is-left-alone": func(s *story) {
			s.recreate()
			s.Waiting(s.pod, "QueueFull", "3 cores free")
			s.expect("Pending")
			s.bind()
			s.Fail(s.pod, "Deadline", "too late")
			s.expect("Pending scheduled True")
		},
		"an-unbound-pod-fails": func(s *story) {
			s.Waiting(s.pod, "QueueFull", "3 cores free")
			s.Fail(s.pod, "Deadline", "too late")
			s.Forget(s.pod.UID)
			s.expect("Failed Deadline too late scheduled False Deadline too late event Warning Deadline too late")
		},
		"a-bound-pod-is-evicted": func(s *story) {
			s.bind()
			s.Fail(s.pod, "Deadline", "too late")
			s.expect("Pending terminating scheduled True event Warning Deadline too late")
		},
		"long-words-are-cut-to-fit": func(s *story) {
			s.pod = s.create(s.pod.Namespace, strings.Repeat("n", 253))
			s.Waiting(s.pod, strings.Repeat("R", 300), "\xff"+strings.Repeat("€", 2000))
			if got := s.outcome(); !strings.Contains(got, "event Warning") || !strings.HasSuffix(got, "€...") || !utf8.ValidString(got) {
				s.Errorf("got %s", got)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := &story{T: t, Writer: newWriter(), admin: cluster.Client}
			s.pod = s.create(cluster.Namespace(name), "driver")
			tell(s)
		})
	}
}
