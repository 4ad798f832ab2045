package evict

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"muster.dev/muster/internal/sandbox/sandboxtest"
)

const role = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: evict}
rules:
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: evict}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: evict}
subjects: [{kind: ServiceAccount, namespace: muster-system, name: muster}]
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type tripper func(*http.Request) (*http.Response, error)

func (f tripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// story is a namespace of victims.
type story struct {
	*testing.T
	admin     kubernetes.Interface
	config    *rest.Config
	namespace string
	// before sees every eviction request, and may answer it with a status code.
	before func(*http.Request) int
}

func (s *story) pod(name string, phase corev1.PodPhase, ready corev1.ConditionStatus) *corev1.Pod {
	pods := s.admin.CoreV1().Pods(s.namespace)
	pod := must(pods.Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name[:1]}},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "c", Image: "spark"}}},
	}, metav1.CreateOptions{}))
	pod.Status.Phase, pod.Status.Conditions = phase, []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	return must(pods.UpdateStatus(s.Context(), pod, metav1.UpdateOptions{}))
}

func (s *story) running(names ...string) (pods []*corev1.Pod) {
	for _, name := range names {
		pods = append(pods, s.pod(name, corev1.PodRunning, corev1.ConditionTrue))
	}
	return pods
}

// budget covers the pods whose names start with "a". With a negative allowance, its controller has not seen it yet.
func (s *story) budget(allowed int32) {
	budgets := s.admin.PolicyV1().PodDisruptionBudgets(s.namespace)
	b := must(budgets.Create(s.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "a"}}},
	}, metav1.CreateOptions{}))
	if allowed >= 0 {
		b.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: b.Generation, DisruptionsAllowed: allowed, DesiredHealthy: 1, CurrentHealthy: 1 + allowed}
		must(budgets.UpdateStatus(s.Context(), b, metav1.UpdateOptions{}))
	}
}

// expect evicts the victims, and compares the results and the pods that are then terminating.
func (s *story) expect(victims []*corev1.Pod, want string) {
	s.Helper()
	config := rest.CopyConfig(s.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return tripper(func(r *http.Request) (*http.Response, error) {
			if s.before != nil && strings.HasSuffix(r.URL.Path, "/eviction") {
				if code := s.before(r); code != 0 {
					return &http.Response{StatusCode: code, Body: http.NoBody, Header: http.Header{}}, nil
				}
			}
			return next.RoundTrip(r)
		})
	})
	evicted, refused := All(s.Context(), kubernetes.NewForConfigOrDie(config), victims)
	names := func(uids []types.UID) (names []string) {
		for _, pod := range victims {
			if slices.Contains(uids, pod.UID) {
				names = append(names, pod.Name)
			}
		}
		return names
	}
	var terminating []string
	for _, pod := range must(s.admin.CoreV1().Pods(s.namespace).List(s.Context(), metav1.ListOptions{})).Items {
		if pod.DeletionTimestamp != nil {
			terminating = append(terminating, pod.Name)
		}
	}
	if got := fmt.Sprint("evicted ", names(evicted), " refused ", names(refused), " terminating ", terminating); got != want {
		s.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAll(t *testing.T) {
	cluster := sandboxtest.Start(t)
	cluster.Apply(role)
	config := cluster.As("muster-system", "muster")
	must(0, wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, forbidden := listBudgets(ctx, kubernetes.NewForConfigOrDie(config), "default")
		return forbidden == nil, nil // the role takes a moment to count
	}))
	for name, tell := range map[string]func(*story){
		"within-the-budget": func(s *story) {
			s.budget(3)
			s.expect(s.running("a1", "a2", "a3", "b1"), "evicted [a1 a2 a3 b1] refused [] terminating [a1 a2 a3 b1]")
		},
		"one-refusal-spares-all": func(s *story) {
			s.budget(0)
			s.expect(s.running("b1", "a1"), "evicted [] refused [a1] terminating []")
		},
		"the-excess-is-refused-from-the-back": func(s *story) {
			s.budget(2)
			s.expect(s.running("a4", "a3", "b1", "a2", "a1"), "evicted [] refused [a2 a1] terminating []")
		},
		"pending-and-unready-pods-are-free": func(s *story) {
			s.budget(1)
			victims := append(s.running("a1"), s.pod("a2", corev1.PodPending, corev1.ConditionFalse), s.pod("a3", corev1.PodRunning, corev1.ConditionFalse))
			s.expect(victims, "evicted [a1 a2 a3] refused [] terminating [a1 a2 a3]")
		},
		"gone-and-replaced-pods-count-as-evicted": func(s *story) {
			s.budget(1)
			victims := s.running("a1", "a2", "a3")
			for _, name := range []string{"a1", "a2"} {
				must(0, s.admin.CoreV1().Pods(s.namespace).Delete(s.Context(), name, *metav1.NewDeleteOptions(0)))
			}
			s.running("a2")
			s.expect(victims, "evicted [a1 a2 a3] refused [] terminating [a3]")
		},
		"a-budgets-retry-after-is-not-sat-out": func(s *story) {
			s.budget(-1)
			var requests atomic.Int32
			s.before = func(*http.Request) int { requests.Add(1); return 0 }
			if s.expect(s.running("a1"), "evicted [] refused [a1] terminating []"); requests.Load() != 1 {
				s.Errorf("made %d requests, want 1", requests.Load())
			}
		},
		"a-busy-server-is-asked-again": func(s *story) {
			var requests atomic.Int32
			s.before = func(*http.Request) int { return []int{http.StatusTooManyRequests, 0}[(requests.Add(1)-1)%2] }
			s.expect(s.running("b1"), "evicted [b1] refused [] terminating [b1]")
		},
		"a-late-refusal-calls-off-the-rest": func(s *story) {
			s.budget(3)
			var requests atomic.Int32
			s.before = func(*http.Request) int { return map[int32]int{5: http.StatusForbidden}[requests.Add(1)] }
			s.expect(s.running("a1", "a2", "a3"), "evicted [a1] refused [a2] terminating [a1]")
		},
	} {
		t.Run(name, func(t *testing.T) {
			tell(&story{T: t, admin: cluster.Client, config: config, namespace: cluster.Namespace(name)})
		})
	}
}
