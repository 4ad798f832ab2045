package integration

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

// resize changes a running pod's request, and then has its kubelet report the new size.
func (c *trial) resize(name, cpu string) {
	c.t.Helper()
	report := func(size corev1.ResourceRequirements) {
		c.EditPodStatus(name, func(s *corev1.PodStatus) { s.ContainerStatuses[0].Resources = &size })
	}
	pod := c.Pod(name)
	container := &pod.Spec.Containers[0]
	report(container.Resources) // the API server takes a kubelet that reports no size for one that cannot resize
	container.Resources.Requests["cpu"], pod.ResourceVersion = resource.MustParse(cpu), ""
	_, err := c.Client.CoreV1().Pods(pod.Namespace).UpdateResize(c.t.Context(), name, pod, metav1.UpdateOptions{})
	c.must(err)
	report(container.Resources)
}

func TestClusterPodsMisbehave(t *testing.T) {
	s := newTrials(t)
	s.run("stuck Terminating leaves the queue and keeps its node", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.SetQueues("queues: [{name: default, resources: {max: {cpu: 3}}}]")
		c.start("--terminating-timeout=1s")
		brief := func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(1)) }
		c.Submit(world.App{Name: "stuck", Executors: 2, PodShutdown: time.Hour, EditDriver: brief, EditExecutor: brief})
		c.Await("stuck", world.Completed.Is(1))
		c.Submit(world.App{Name: "next", Executors: 2})
		c.Await("next", world.WaitsFor(reason.QueueFull, "root.default"))
		c.Cancel("stuck")
		c.Await("next", world.WaitsFor("", "the nodes have room"), world.Bound.Is(0))
		c.AddNodes(world.Nodes{Name: "spare"})
		c.Await("next", world.Completed.Is(1))
		c.Await("stuck", world.Bound.Is(3))
	})

	s.run("a resize counts against the queue", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "16"})
		c.SetQueues("queues: [{name: default, resources: {max: {cpu: 4}}}]")
		c.start()
		c.Submit(world.App{Name: "etl", Executors: 1})
		c.Await("etl", world.Completed.Is(1))
		c.resize("etl-exec-1", "3")
		c.awaitCores("root.default", 4, 0)
		c.Submit(world.App{Name: "next", Executors: 1})
		c.Await("next", world.WaitsFor(reason.QueueFull, "0 of 4 cores"))
		c.resize("etl-exec-1", "1")
		c.Await("next", world.Completed.Is(1))
	})

	const oneAtATime = "queues: [{name: default, maxapplications: 1}]"
	s.run("a sidecar outlives the driver's Spark container", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "6"})
		c.SetQueues(oneAtATime)
		c.start()
		c.Submit(world.App{Name: "done", Executors: 4, Startup: time.Hour, EditDriver: world.Sidecar("1", "64Mi")})
		c.Eventually("the driver to run", func() bool { return c.Pod("done-driver").Status.Phase == corev1.PodRunning })
		c.Submit(world.App{Name: "next", Executors: 3})
		c.Await("next", world.WaitsFor(reason.QueueFull, "maxapplications"))
		c.EditPodStatus("done-driver", func(s *corev1.PodStatus) {
			s.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}
		})
		c.Await("next", world.Completed.Is(1))
		c.Finish("next")
		c.restart()
		c.Submit(world.App{Name: "last", Executors: 3})
		c.Await("last", world.Completed.Is(1))
		c.awaitCores("root", 6, 0)
	})

	s.run("the driver's image never pulls", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.SetQueues(oneAtATime)
		c.start("--driver-start-timeout=1s")
		c.Submit(world.App{Name: "typo", Executors: 3, PodStartup: time.Hour})
		c.Await("typo", world.Drivers.Is(1))
		c.Submit(world.App{Name: "next", Executors: 2})
		c.Await("next", world.Completed.Is(1))
		c.Await("typo", world.Says("gave up 3 slots"), world.DriversLost.Is(0))
	})

	s.run("a namespace is deleted", func(c *trial) {
		c.AddNodes(world.Nodes{Count: 2})
		c.start()
		c.Submit(world.App{Name: "doomed-running", Namespace: "doomed", Executors: 1},
			world.App{Name: "doomed-streaming", Namespace: "doomed", Executors: 1, Annotations: pairs(gang.AnnotationHoldFor, "10m")},
			world.App{Name: "doomed-starting", Namespace: "doomed", Executors: 3, Startup: time.Hour})
		c.Await("doomed-*", world.Bound.Is(5))
		c.Submit(world.App{Name: "doomed-waiting", Namespace: "doomed", Executors: 3}, world.App{Name: "next", Executors: 7})
		c.awaitWaiting("next")
		c.must(c.Client.CoreV1().Namespaces().Delete(c.t.Context(), "doomed", metav1.DeleteOptions{}))
		c.Await("next", world.Completed.Is(1))
	})
}

// reject fails a bound pod as a kubelet does that will not admit it: no container has run.
func (c *trial) reject(pod, why string) {
	c.t.Helper()
	c.EditPodStatus(pod, func(s *corev1.PodStatus) {
		*s = corev1.PodStatus{Phase: corev1.PodFailed, Reason: why, QOSClass: s.QOSClass}
	})
}

func TestClusterKubeletsFail(t *testing.T) {
	s := newTrials(t)
	s.run("a rejected executor is replaced ahead of a waiting gang", func(c *trial) {
		c.addPools(2)
		c.start("--node-backoff=10m") // one lost race with another scheduler says nothing of the node
		c.Submit(pooled(world.App{Name: "etl", Executors: 4}))
		c.Await("etl", world.Completed.Is(1))
		c.Submit(pooled(world.App{Name: "rival", Namespace: "other", Executors: 1}))
		c.awaitWaiting("rival")
		c.reject("etl-exec-1", "OutOfcpu")
		c.Await("etl", world.ExecutorsLost.Is(1), world.Running.Is(4))
		c.awaitWaiting("rival")
	})

	for _, executors := range []int{1, 8} {
		s.run(fmt.Sprintf("a gang of %d leaves a broken node before Spark gives up", executors), func(c *trial) {
			c.AddNodes(world.Nodes{Name: "head", Labels: pairs("pool", "head")}, world.Nodes{Name: "bad", CPU: "8", Labels: pairs("pool", "work")})
			c.BreakNodes("bad-*")
			c.start()
			driver := c.stopAfter(0)
			c.Submit(pooled(world.App{Name: "etl", Executors: executors, EditExecutor: driver.edit}))
			c.Await("etl", world.Drivers.Is(1))
			c.AddNodes(world.Nodes{Name: "good", CPU: "8", Labels: pairs("pool", "work")})
			driver.resume()
			c.Await("etl", world.Completed.Is(1), world.DriversLost.Is(0), world.ExecutorsLost.AtLeast(1))
		})
	}

	rejectDrivers := func(c *trial, why string) {
		c.Submit(world.App{Name: "rejected", Namespace: "other", Count: 3, PodStartup: time.Hour})
		c.Await("rejected-*", world.Drivers.Is(3))
		c.reject("rejected-*-driver", why)
	}
	s.run("a node that rejects drivers is avoided for a while", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.start("--node-backoff=6s")
		rejectDrivers(c, "UnexpectedAdmissionError")
		c.Eventually("the node to be closed", func() bool { nodes := c.nodes(); return len(nodes) == 1 && nodes[0].Closed != "" })
		c.Submit(world.App{Name: "later", Executors: 3})
		c.Await("later", world.Completed.Is(1))
	})

	s.run("a tenant's own forbidden pods do not close a node to others", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.start("--node-backoff=10m")
		rejectDrivers(c, "SysctlForbidden")
		c.awaitCores("root", 0, 0)
		c.Submit(world.App{Name: "etl", Executors: 3})
		c.Await("etl", world.Completed.Is(1))
	})
}

func TestClusterNamesAreReused(t *testing.T) {
	s := newTrials(t)
	gone := func(c *trial) {
		c.Cancel("etl")
		c.Eventually("its pods to go", func() bool { return len(c.Pods("etl")) == 0 })
	}
	for name, blind := range map[string]bool{"in plain sight": false, "while the watch is down": true} {
		s.run(name, func(c *trial) {
			c.AddNodes(world.Nodes{Count: 2})
			proxy, through := c.Proxy()
			c.start(through)
			unseen := func(change func()) {
				if blind {
					proxy.Cut()
					defer proxy.Mend()
				}
				change()
			}
			c.Submit(world.App{Name: "etl", Executors: 5, Startup: time.Hour})
			c.awaitCores("root", 1, 5)
			c.AddPods(world.Pod{Name: "single", CPU: "100"})
			c.awaitWaiting("single")
			c.Submit(world.App{Name: "huge", Executors: 100})
			c.awaitWaiting("huge")

			unseen(func() {
				gone(c) // a bound driver gives way to a pending one
				c.Submit(world.App{Name: "etl", Executors: 2})
				c.ForceDeletePods("single") // a pending pod to one that is bound
				c.AddPods(world.Pod{Name: "single", Node: "node-1", CPU: "3"})
				c.Cancel("huge") // and a pending driver to another
				c.Submit(world.App{Name: "huge", Executors: 1})
			})
			c.Await("etl", world.Completed.Is(1))
			c.Await("huge", world.Completed.Is(1))
			c.awaitCores("root", 5, 0)
			if root := c.queue("root"); root.WaitingApplications != 0 || root.RunningApplications != 2 {
				c.t.Errorf("%d applications wait and %d run, want 0 and 2", root.WaitingApplications, root.RunningApplications)
			}
			c.Submit(world.App{Name: "extra", Executors: 1})
			c.awaitWaiting("extra")
		})
	}
}
