package integration

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

func TestRestartRestoresSlots(t *testing.T) {
	s := newTrials(t)
	for name, bound := range map[string]int{"before the first executor": 0, "half way through the executors": 2} {
		s.run(name, func(c *trial) {
			c.AddNodes(world.Nodes{Count: 2})
			c.start()
			driver := c.stopAfter(bound)
			c.Submit(world.App{Name: "etl", Executors: 5, EditExecutor: driver.edit})
			c.Await("etl", world.Bound.Is(1+bound))

			c.scheduler.Kill()
			c.Submit(world.App{Name: "rival", Namespace: "other", Executors: 3, Priority: 100})
			c.restart()
			c.awaitWaiting("rival")
			c.awaitCores("root.spark", float64(1+bound), float64(5-bound))

			c.scheduler.Kill()
			driver.resume()
			c.Await("etl", world.Pending.Is(5-bound))
			c.restart()
			c.Await("etl", world.Completed.Is(1), world.ExecutorsLost.Is(0))
			c.awaitWaiting("rival")
			c.Finish("etl")
			c.Await("rival", world.Completed.Is(1))
		})
	}

	for name, faults := range map[string]faultproxy.Faults{
		"during a binding that is lost":       {Timeout: 1},
		"during a binding that has succeeded": {TimeoutAfter: 1},
	} {
		s.run(name, func(c *trial) {
			c.AddNodes(world.Nodes{Count: 2})
			proxy, through := c.Proxy()
			faults.Match, faults.Delay = faultproxy.Bindings, time.Hour
			proxy.Set(faults)
			c.start(through)
			c.Submit(world.App{Name: "etl", Executors: 5})
			c.Eventually("a binding", func() bool {
				return slices.ContainsFunc(proxy.Writes(), func(w faultproxy.Write) bool { return w.Fault != "" })
			})
			c.scheduler.Kill()
			proxy.Set(faultproxy.Faults{})
			c.Submit(world.App{Name: "rival", Executors: 3})
			c.restart()
			c.Await("etl", world.Completed.Is(1))
			c.awaitWaiting("rival")
		})
	}

	s.run("a driver that ended meanwhile holds nothing", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.start()
		driver := c.stopAfter(1)
		c.Submit(world.App{Name: "etl", Executors: 3, EditExecutor: driver.edit})
		c.Await("etl", world.Running.Is(1))
		c.scheduler.Kill()
		driver.resume()
		c.Await("etl", world.Pending.Is(2))
		c.FailPods("etl-driver", "OOMKilled")
		c.restart()
		c.Submit(world.App{Name: "next", Executors: 2})
		c.Await("next", world.Completed.Is(1))
		c.Await("etl", world.WaitsFor(reason.DriverGone, "."), world.Executors.Is(1))
		c.awaitCores("root.spark", 4, 0)
	})

	s.run("a job that has scaled down holds only its minimum", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "6"})
		c.start()
		c.Submit(world.App{Name: "elastic", Executors: 1, MaxExecutors: 8, Conf: pairs("spark.dynamicAllocation.initialExecutors", "5")})
		c.Await("elastic", world.Completed.Is(1))
		c.Scale("elastic", 1)
		c.awaitCores("root", 2, 0)
		c.restart()
		c.Submit(world.App{Name: "next", Executors: 3})
		c.Await("next", world.Completed.Is(1))
	})

	s.run("a gang with no driver keeps the rest of its room", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.start()
		driver := c.stopAfter(1)
		c.Submit(world.App{Name: "notebook", Client: true, Executors: 4, EditExecutor: driver.edit})
		c.Await("notebook", world.Running.Is(1))
		c.Submit(world.App{Name: "rival", Namespace: "other", Executors: 1})
		c.restart()
		c.awaitCores("root.spark", 1, 3)
		driver.resume()
		c.Await("notebook", world.Completed.Is(1))
		c.awaitWaiting("rival")
	})

	s.run("a driver whose ConfigMap cannot be read at first keeps its room", func(c *trial) {
		c.AddNodes(world.Nodes{})
		proxy, through := c.Proxy()
		c.start(through)
		driver := c.stopAfter(0)
		c.Submit(world.App{Name: "etl", Executors: 3, EditExecutor: driver.edit})
		c.Await("etl", world.Drivers.Is(1))
		c.scheduler.Kill()
		c.AddPods(world.Pod{Name: "rival", Namespace: "other"})
		var failed atomic.Int64
		proxy.Set(faultproxy.Faults{FailReads: func(r *http.Request) bool {
			return strings.Contains(r.URL.Path, "/configmaps/spark-drv-") && failed.Add(1) <= 2
		}})
		c.restart()
		c.awaitWaiting("rival")
		c.awaitCores("root.spark", 1, 3)
		driver.resume()
		c.Await("etl", world.Completed.Is(1))
	})

	s.run("a reclaim that is under way takes no more victims", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "8"})
		c.SetQueues("queues: [{name: owner, resources: {guaranteed: {cpu: 6}}, properties: {preemption.delay: 100ms}}, {name: borrower}]")
		c.start()
		c.Submit(world.App{Name: "borrower", Queue: "root.borrower", Executors: 1, MaxExecutors: 7, PodShutdown: time.Hour})
		c.Await("borrower", world.Completed.Is(1))
		c.Scale("borrower", 7)
		c.Await("borrower", world.Running.Is(7))
		victims := func() []*corev1.Pod {
			return slices.DeleteFunc(c.Pods("borrower"), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })
		}
		c.Submit(world.App{Name: "owner", Queue: "root.owner", Executors: 2})
		c.Eventually("three victims", func() bool { return len(victims()) == 3 })
		c.restart()
		c.Hold("owner", quiet, world.Bound.Is(0))
		for _, pod := range victims() {
			c.ForceDeletePods(pod.Name)
		}
		c.Await("owner", world.Completed.Is(1))
		c.Await("borrower", world.ExecutorsLost.Is(3), world.DriversLost.Is(0))
	})

	s.run("slots that have lapsed do not come back", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.start("--slot-timeout=1s")
		c.Submit(world.App{Name: "idle", Executors: 3, Startup: time.Hour})
		c.Await("idle", world.Says("gave up 3 slots"))
		c.restart()
		c.Submit(world.App{Name: "next", Executors: 2})
		c.Await("next", world.Completed.Is(1))
		if lapsed := metric(c.scheduler, "muster_lapsed_slots_total"); lapsed != 0 {
			c.t.Errorf("the new leader let %v slots lapse, so it had held them again", lapsed)
		}
	})
}

func TestRestartRestoresQueues(t *testing.T) {
	s := newTrials(t)
	s.run("a streaming hold", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.start()
		c.Submit(world.App{Name: "first", SparkName: "clicks", Executors: 3, Annotations: pairs(gang.AnnotationHoldFor, "5m")})
		c.Await("first", world.Completed.Is(1))
		c.Submit(world.App{Name: "rival", Executors: 1})
		c.Cancel("first")
		c.awaitCores("root.spark", 0, 4)
		c.awaitSaved("clicks")

		for range 2 { // the second leader must pass on what it restored
			c.restart()
			c.awaitCores("root.spark", 0, 4)
		}
		c.awaitWaiting("rival")
		c.Submit(world.App{Name: "second", SparkName: "clicks", Executors: 3})
		c.Await("second", world.Completed.Is(1))
		c.Finish("second")
		c.Await("rival", world.Completed.Is(1))
	})

	for name, goneBeforeTheKill := range map[string]string{
		"a hold whose pods took time to stop":       "first-*",
		"a hold whose executors are still stopping": "first-driver",
		"a hold whose driver is still stopping":     "first-exec-1",
	} {
		s.run(name, func(c *trial) {
			c.AddNodes(world.Nodes{})
			c.start()
			c.Submit(world.App{Name: "first", SparkName: "clicks", Executors: 3, PodShutdown: time.Hour, Annotations: pairs(gang.AnnotationHoldFor, "5m")})
			c.Await("first", world.Completed.Is(1))
			c.Submit(world.App{Name: "rival", Executors: 1})
			c.Cancel("first")
			c.awaitSaved("clicks")
			c.ForceDeletePods(goneBeforeTheKill)
			gone := 4 - c.Count("first", world.Bound)
			c.Eventually("their places to be saved", func() bool { return strings.Count(c.savedState(), "node-0") >= gone })
			c.restart()
			if gone < 4 {
				c.ForceDeletePods("first-*")
			}
			c.awaitCores("root.spark", 0, 4)
			c.Submit(world.App{Name: "second", SparkName: "clicks", Executors: 3})
			c.Await("second", world.Completed.Is(1))
			c.awaitWaiting("rival")
		})
	}

	s.run("the order of the line", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "2"})
		c.AddPods(world.Pod{Name: "blocker", Node: "node-0", CPU: "2"})
		proxy, through := c.Proxy()
		c.start(through)
		line := []string{"m", "z", "a"} // neither the order of a list nor its reverse
		for _, name := range line {
			c.Submit(world.App{Name: name, Executors: 1})
			c.awaitWaiting(name)
			created := c.Pod(name + "-driver").CreationTimestamp
			c.Eventually("the next timestamp", func() bool { return time.Since(created.Time) > time.Second })
		}
		c.annotate("m-driver", "edited", "last")
		c.scheduler.Kill()
		c.DeletePods("blocker")
		proxy.Set(faultproxy.Faults{Delay: 500 * time.Millisecond, SlowReads: func(r *http.Request) bool {
			return strings.HasSuffix(r.URL.Path, "/spark-drv-m-conf-map")
		}})
		c.restart()
		for _, name := range line {
			c.Await("*", world.Drivers.Is(1))
			c.Hold(name, 0, world.Drivers.Is(1))
			c.Await(name, world.Completed.Is(1))
			c.Finish(name)
		}
	})

	s.run("a draining queue and its max", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "16"})
		c.LimitCores("root.old", 4)
		c.SetQueues("queues: [{name: old, resources: {max: {cpu: 4}}}, {name: default}]")
		c.start()
		c.Submit(world.App{Name: "etl", Queue: "root.old", Executors: 1, MaxExecutors: 8})
		c.Await("etl", world.Completed.Is(1))
		c.applyQueues("queues: [{name: default}]")
		c.awaitSaved("root.old")

		c.restart()
		c.awaitCores("root.old", 2, 0)
		if state := c.queue("root.old").State; state != "Draining" {
			c.t.Errorf("root.old is %s, want Draining", state)
		}
		c.Scale("etl", 8)
		c.Submit(world.App{Name: "late", Queue: "root.old", Executors: 1})
		c.Await("etl", world.Executors.Is(3), world.WaitsFor(reason.QueueFull, "root.old"))
		c.Await("late", world.WaitsFor(reason.NoQueue, "old"))
		c.Finish("etl")
		c.Eventually("root.old to go", func() bool { return c.queue("root").Path != "" && c.queue("root.old").Path == "" })
	})

	s.run("the last good file, usage and maxapplications", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "16"})
		c.LimitCores("root.small", 4)
		c.SetQueues("queues: [{name: small, resources: {max: {cpu: 4}}}, {name: single, maxapplications: 1}]")
		c.start()
		c.Submit(world.App{Name: "first-small", Queue: "root.small", Executors: 2}, world.App{Name: "first-single", Queue: "root.single", Executors: 1})
		c.Await("first-*", world.Completed.Is(2))
		c.awaitSaved("single")
		c.scheduler.Kill()
		c.SetQueues("queues: [{nmae: small}]")
		c.Submit(world.App{Name: "second-small", Queue: "root.small", Executors: 2}, world.App{Name: "second-single", Queue: "root.single", Executors: 1})
		c.restart()
		c.Await("second-small", world.WaitsFor(reason.QueueFull, "1 of 4 cores"))
		c.Await("second-single", world.WaitsFor(reason.QueueFull, "maxapplications"))
		c.Finish("first-*")
		c.Await("second-*", world.Completed.Is(2))
	})

	s.run("an application stays in its queue although the rules have changed", func(c *trial) {
		const tree = "queues: [{name: a}, {name: b}]\n"
		c.AddNodes(world.Nodes{})
		c.SetQueues(tree + "placementrules: [{name: fixed, value: root.a}]")
		c.start()
		c.Submit(world.App{Name: "etl", Executors: 2})
		c.Await("etl", world.Completed.Is(1))
		c.scheduler.Kill()
		c.SetQueues(tree + "placementrules: [{name: fixed, value: root.b}]")
		c.restart()
		c.awaitCores("root.a", 3, 0)
	})
}

// awaitSaved waits until the state ConfigMap's archives mention something.
func (c *trial) awaitSaved(text string) {
	c.t.Helper()
	c.Eventually(text+" to be saved", func() bool { return strings.Contains(c.savedState(), text) })
}

func (c *trial) savedState() string {
	c.t.Helper()
	state, err := c.Client.CoreV1().ConfigMaps(sandbox.SystemNamespace).Get(c.t.Context(), "muster-queues-state", metav1.GetOptions{})
	if err != nil {
		return ""
	}
	var all strings.Builder
	for _, archive := range state.BinaryData {
		reader, err := gzip.NewReader(bytes.NewReader(archive))
		c.must(err)
		_, err = io.Copy(&all, reader)
		c.must(err)
	}
	return all.String()
}

// annotate edits a pod, as its author may.
func (c *trial) annotate(name, key, value string) {
	c.t.Helper()
	c.Eventually("an edit of "+name, func() bool {
		pod := c.Pod(name)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
		_, err := c.Client.CoreV1().Pods(pod.Namespace).Update(c.t.Context(), pod, metav1.UpdateOptions{})
		return err == nil
	})
}

// boundTo is an edit that leaves a pod as another scheduler would have.
func boundTo(node string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeName = node }
}
