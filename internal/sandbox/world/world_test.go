package world_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
)

// These tests bind pods themselves, so that they judge the stand-ins and no scheduler.
type stage struct {
	*sandboxtest.Story
	t *testing.T
}

func (s stage) bind(node string, pods ...string) {
	s.t.Helper()
	for _, name := range pods {
		pod := s.Pod(name)
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: node}}
		if err := s.Client.CoreV1().Pods(pod.Namespace).Bind(s.t.Context(), binding, metav1.CreateOptions{}); err != nil {
			s.t.Fatal(err)
		}
	}
}

const visitor = `
apiVersion: v1
kind: Pod
metadata: {name: visitor-driver, namespace: visitor, labels: {spark-role: driver, spark-app-name: visitor, spark-app-selector: spark-1}}
spec:
  containers: [{name: driver, image: spark}]
  volumes: [{name: spark-conf-volume-driver, configMap: {name: conf}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: conf, namespace: visitor}
data: {spark.properties: spark.executor.instances=3}
`

func TestStandIns(t *testing.T) {
	cluster := sandboxtest.Start(t)
	stories := map[string]func(stage){
		"a driver asks for executors once it runs, and replaces those that it loses": func(s stage) {
			s.Submit(world.App{Name: "etl", Executors: 2})
			s.Hold("etl", 300*time.Millisecond, world.Pending.AtMost(1))
			s.bind("node-0", "etl-driver", "etl-exec-1", "etl-exec-2")
			s.Await("etl", world.Completed.Is(1), world.Bound.Is(3), world.Zones.Is(1))
			s.FailPods("etl-exec-1", "OOMKilled")
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "etl-exec-2"}}
			if err := s.Client.CoreV1().Pods("spark").EvictV1(s.t.Context(), eviction); err != nil {
				s.t.Fatal(err)
			}
			s.bind("node-0", "etl-exec-3", "etl-exec-4")
			s.Await("etl", world.Running.Is(2), world.ExecutorsLost.Is(2))
			s.Scale("etl", 1)
			s.Await("etl", world.Executors.Is(1), world.ExecutorsLost.Is(2))
			s.Finish("etl")
			s.Await("etl", world.Finished.Is(1), world.Bound.Is(0))
		},
		"executors follow the settings, the template and the code": func(s stage) {
			s.Submit(world.App{Name: "shaped", Executors: 9, MemoryMiB: 4096, Template: world.Sidecar("100m", "128Mi"), Priority: 5, Volume: "fast",
				Conf:   map[string]string{"spark.executor.memoryOverheadFactor": "0.2", "spark.kubernetes.allocation.maxPendingPods": "2"},
				InCode: map[string]string{"spark.executor.cores": "3"}})
			s.bind("node-0", "shaped-driver")
			spec := s.Pod("shaped-exec-2").Spec
			if got := spec.Containers[1].Resources.Requests; got.Cpu().String() != "3" || got.Memory().String() != "4915Mi" || *spec.Priority != 5 {
				s.t.Errorf("got %v at priority %d, want 3 cores and 4915Mi at 5", got, *spec.Priority)
			}
			s.Hold("shaped", 1500*time.Millisecond, world.Pending.Is(2))
		},
		"a deleted driver takes what it owns with it": func(s stage) {
			s.Submit(world.App{Name: "doomed", Namespace: "doomed", Executors: 2, Eager: true, Volume: "fast"})
			s.Await("doomed", world.Pending.Is(3))
			s.DeletePods("doomed-driver")
			s.Await("doomed", world.DriversLost.Is(1), world.Pending.Is(0))
			s.Eventually("the ConfigMap to go", func() bool {
				list, err := s.Client.CoreV1().ConfigMaps("doomed").List(s.t.Context(), metav1.ListOptions{})
				return err == nil && len(list.Items) == 0
			})
			s.Submit(world.App{Name: "doomed", Namespace: "doomed", Executors: 1, Eager: true})
			s.Await("doomed", world.Pending.Is(2))
		},
		"a broken node fails executors until Spark gives up": func(s stage) {
			s.BreakNodes("node-1")
			s.Submit(world.App{Name: "unlucky", Executors: 1, Conf: map[string]string{"spark.executor.maxNumFailures": "1"}})
			s.bind("node-0", "unlucky-driver")
			s.bind("node-1", "unlucky-exec-1", "unlucky-exec-2")
			s.Await("unlucky", world.DriversLost.Is(1), world.Bound.Is(0))
		},
		"a quota holds executors back until room is freed": func(s stage) {
			s.SetQuota("tight", world.Resources("pods", "2"))
			s.AddPods(world.Pod{Name: "web", Namespace: "tight", Node: "node-0"})
			s.Submit(world.App{Name: "notebook", Namespace: "tight", Executors: 2, Client: true})
			s.Await("notebook", world.Pending.Is(1))
			s.DeletePods("web")
			s.Await("notebook", world.Pending.Is(2))
		},
		"a driver that somebody else created gets a stand-in, until its namespace is deleted": func(s stage) {
			s.Namespace("visitor")
			s.Apply(visitor)
			s.bind("node-0", "visitor-driver", "visitor-exec-1", "visitor-exec-2", "visitor-exec-3")
			s.Await("visitor", world.Completed.Is(1), world.Bound.Is(4))
			if err := s.Client.CoreV1().Namespaces().Delete(s.t.Context(), "visitor", metav1.DeleteOptions{}); err != nil {
				s.t.Fatal(err)
			}
			s.Await("visitor", world.DriversLost.Is(1), world.Bound.Is(0))
		},
		"a pod keeps its room while it terminates, and loses it with its node": func(s stage) {
			s.AddNodes(world.Nodes{Name: "spot"})
			s.Submit(world.App{Name: "slow", Executors: 1, Client: true, PodShutdown: time.Hour})
			s.bind("spot-0", "slow-exec-1")
			s.Await("slow", world.Completed.Is(1))
			s.Finish("slow")
			s.Hold("slow", 300*time.Millisecond, world.Bound.Is(1))
			s.RemoveNodes("spot-0")
			s.Await("slow", world.Bound.Is(0))
		},
		"the stand-ins outlive a restart of the API server": func(s stage) {
			s.Submit(world.App{Name: "patient", Executors: 1})
			s.RestartAPIServer()
			s.bind("node-0", "patient-driver", "patient-exec-1")
			s.Await("patient", world.Completed.Is(1))
		},
	}
	shared := cluster.Story(world.Options{NoKubelet: true})
	shared.AddNodes(world.Nodes{Count: 2, CPU: "64", Zones: []string{"a", "b"}}, world.Nodes{Name: "tiny", CPU: "1"})
	shared.Close()
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			defer removePods(t, cluster)
			w := world.New(t.Context(), t, cluster.ControlPlane, world.Options{Adopt: true})
			defer w.Close()
			story(stage{&sandboxtest.Story{Cluster: cluster, World: w}, t})
		})
	}

	for want, overfill := range map[string]func(stage){
		"node tiny-0 is out of cpu after greedy-1": func(s stage) {
			s.AddPods(world.Pod{Name: "greedy", Count: 2})
			s.bind("tiny-0", "greedy-0", "greedy-1")
		},
		"queue root.team holds 2000m cpu": func(s stage) {
			s.LimitCores("root.team", 1)
			s.AddPods(world.Pod{Name: "eager", Count: 2, Queue: "root.team.a"})
			s.bind("node-0", "eager-0", "eager-1")
		},
	} {
		err := world.Try(func(attempt world.T) {
			w := world.New(t.Context(), attempt, cluster.ControlPlane, world.Options{})
			defer w.Close()
			overfill(stage{&sandboxtest.Story{Cluster: cluster, World: w}, t})
			w.Pause(world.Patience)
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// removePods keeps one story's pods out of the next, since they share a control plane.
func removePods(t *testing.T, cluster *sandboxtest.Cluster) {
	for _, namespace := range []string{world.DefaultNamespace, "doomed", "tight"} {
		if err := cluster.Client.CoreV1().Pods(namespace).DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}); err != nil {
			t.Error(err)
		}
	}
}
