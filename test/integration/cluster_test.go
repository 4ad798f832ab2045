package integration

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

func editWorker(edit func(*corev1.Node)) func(*trial) {
	return func(c *trial) { c.EditNodes("work-0", edit) }
}

// harms are the ways in which node work-0 stops honouring what was planned on it.
var harms = map[string]func(*trial){
	"a node vanishes":    func(c *trial) { c.RemoveNodes("work-0") },
	"a node is cordoned": editWorker(func(n *corev1.Node) { n.Spec.Unschedulable = true }),
	"a node is tainted": editWorker(func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "repair", Effect: corev1.TaintEffectNoSchedule}}
	}),
	"a node shrinks":                   editWorker(func(n *corev1.Node) { n.Status.Allocatable["cpu"] = resource.MustParse("500m") }),
	"another scheduler takes the room": func(c *trial) { c.AddPods(world.Pod{Name: "foreign", Node: "work-0", CPU: "2"}) },
}

func (c *trial) awaitBrokenPlan() {
	c.t.Helper()
	c.Eventually("the plan to break", func() bool { return metric(c.scheduler, "muster_broken_plans_total") > 0 })
}

func TestClusterChangesUnderSlots(t *testing.T) {
	s := newTrials(t)
	for name, harm := range harms {
		s.run(name, func(c *trial) {
			c.addPools(2)
			c.start()
			driver := c.stopAfter(0)
			c.Submit(pooled(world.App{Name: "etl", Executors: 4, EditExecutor: driver.edit}))
			c.Await("etl", world.Drivers.Is(1))
			c.Submit(pooled(world.App{Name: "rival", Namespace: "other", Executors: 1, Priority: 100}))
			c.awaitWaiting("rival")

			harm(c)
			c.awaitBrokenPlan()
			driver.resume()
			c.Await("etl", world.Pending.Is(4), world.Says("room for"))
			c.Await("*", world.Executors.Is(0), world.Drivers.Is(1))

			c.addWorkers("spare", 1)
			c.Await("etl", world.Completed.Is(1), world.ExecutorsLost.Is(0))
			c.awaitWaiting("rival")
		})
	}
}

func TestClusterChangesUnderWaitingMembers(t *testing.T) {
	s := newTrials(t)
	for name, harm := range harms {
		s.run(name, func(c *trial) {
			c.addPools(2)
			c.start()
			driver := c.stopAfter(3)
			c.Submit(pooled(world.App{Name: "etl", Executors: 4, EditExecutor: driver.edit, Annotations: pairs(gang.AnnotationJointStart, "true")}))
			c.Await("etl", world.Pending.Is(3), world.WaitsFor(reason.Gathering, "."))
			harm(c)
			c.awaitBrokenPlan()
			driver.resume()
			c.Await("etl", world.Pending.Is(4), world.Says("room for"))
			c.addWorkers("spare", 1)
			c.Await("etl", world.Completed.Is(1))
			c.wantNoneOn("work-0", "etl")
		})
	}
}

func TestClusterBreaksPlans(t *testing.T) {
	s := newTrials(t)
	s.run("of two, the older takes the younger's slots", func(c *trial) {
		c.addPools(4)
		c.start()
		driver := c.stopAfter(0)
		var doomed []string
		for _, name := range []string{"older", "younger"} {
			c.Submit(pooled(world.App{Name: name, Executors: 4, EditExecutor: driver.edit}))
			c.Await(name, world.Drivers.Is(1))
			for _, place := range read[status.Explanation](c.scheduler, "/api/v1/applications/spark/"+name).Places {
				if place.Slots == 2 {
					doomed = append(doomed, place.Node)
					break
				}
			}
		}
		for _, node := range doomed {
			c.RemoveNodes(node)
		}
		c.Eventually("two nodes to go", func() bool { return len(c.nodes()) == 3 })
		driver.resume()
		c.Await("older", world.Completed.Is(1))
		c.Await("younger", world.Pending.Is(4), world.Executors.Is(0), world.Says("room for"))
		c.Finish("older")
		c.Await("younger", world.Completed.Is(1))
	})

	s.run("past the time limit it starts with what fits, and says so", func(c *trial) {
		c.addPools(2)
		c.start("--broken-plan-timeout=1s")
		driver := c.stopAfter(0)
		c.Submit(pooled(world.App{Name: "etl", Executors: 4, EditExecutor: driver.edit}))
		c.Await("etl", world.Drivers.Is(1))
		c.RemoveNodes("work-0")
		c.awaitBrokenPlan()
		driver.resume()
		c.Await("etl", world.Executors.Is(2), world.Says("starting with what fits"))
		c.addWorkers("spare", 1)
		c.Await("etl", world.Completed.Is(1))
	})

	s.run("members lost with their node go ahead of new applications", func(c *trial) {
		c.addPools(2)
		c.start()
		c.Submit(pooled(world.App{Name: "etl", Executors: 4}))
		c.Await("etl", world.Completed.Is(1))
		c.Submit(pooled(world.App{Name: "rival", Namespace: "other", Executors: 1}))
		c.RemoveNodes("work-0")
		c.Await("etl", world.Pending.Is(2), world.Says("room for"))
		c.addWorkers("spare", 1)
		c.Await("etl", world.Running.Is(4))
		c.awaitWaiting("rival")
	})

	s.run("a node is lost between two tries at a binding", func(c *trial) {
		c.addPools(2)
		proxy, through := c.Proxy()
		c.start(through)
		driver := c.stopAfter(0)
		c.Submit(pooled(world.App{Name: "etl", Executors: 4, EditExecutor: driver.edit}))
		c.Await("etl", world.Drivers.Is(1))
		proxy.Set(faultproxy.Faults{Match: faultproxy.Bindings, Fail: 1})
		driver.resume()
		c.Await("etl", world.Pending.Is(4), world.WaitsFor(reason.PodRefused, "."))
		c.addWorkers("spare", 1)
		c.RemoveNodes("work-0")
		c.Eventually("the node to go", func() bool { return !c.offers("work-0") })
		proxy.Set(faultproxy.Faults{})
		c.Await("etl", world.Completed.Is(1))
		c.wantNoneOn("work-0", "etl")
	})

	s.run("a pod that grows in place takes the room of a slot", func(c *trial) {
		c.addPools(2)
		c.start()
		c.Submit(pooled(world.App{Name: "grower", Executors: 1}))
		c.Await("grower", world.Completed.Is(1))
		driver := c.stopAfter(0)
		c.Submit(pooled(world.App{Name: "etl", Executors: 3, EditExecutor: driver.edit}))
		c.Await("etl", world.Drivers.Is(1))
		c.resize("grower-exec-1", "2")
		c.awaitCores("root", 4, 2)
		driver.resume()
		c.Await("etl", world.Pending.Is(3), world.Says("room for"))
		c.resize("grower-exec-1", "1")
		c.Await("etl", world.Completed.Is(1))
	})

	s.run("a volume that never binds delays no other gang", func(c *trial) {
		c.AddNodes(world.Nodes{Count: 2})
		c.AddStuckStorageClass("stuck")
		c.AddStorageClass("good")
		c.start()
		c.Submit(world.App{Name: "stuck", Executors: 3, Volume: "stuck"})
		c.Await("stuck", world.Pending.Is(3))
		c.Submit(world.App{Name: "other", Executors: 3, Volume: "good"})
		c.Await("other", world.Completed.Is(1))
		c.Await("stuck", world.Executors.Is(0))
		c.Cancel("stuck")
		c.Submit(world.App{Name: "next", Executors: 3})
		c.Await("next", world.Completed.Is(1))
	})
}

// offers reports whether the scheduler still sees room on a node.
func (c *trial) offers(node string) bool {
	return slices.ContainsFunc(c.nodes(), func(n status.Node) bool { return n.Name == node && n.Closed == "" && !n.Allocatable.IsZero() })
}

// wantNoneOn checks what the API server does not: it takes a binding to any node, even one that is gone.
func (c *trial) wantNoneOn(node, apps string) {
	c.t.Helper()
	for _, pod := range c.Pods(apps) {
		if pod.Spec.NodeName == node {
			c.t.Errorf("%s was bound to %s", pod.Name, node)
		}
	}
}
