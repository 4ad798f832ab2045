package integration

import (
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// trials are stories that take turns on one control plane, each with its own world and schedulers.
type trials struct {
	t       *testing.T
	plane   *sandboxtest.Cluster
	options world.Options
}

func newTrials(t *testing.T, apiServerFlags ...string) *trials {
	t.Helper()
	t.Parallel()
	return &trials{t: t, plane: sandboxtest.Start(t, apiServerFlags...)}
}

// run plays a story, and then checks that nothing stays held once its pods are gone.
func (s *trials) run(name string, story func(*trial)) {
	s.t.Run(name, func(t *testing.T) {
		c := &trial{cluster: &cluster{Story: s.plane.Reuse(t).Story(s.options), t: t}}
		story(c)
		if c.scheduler != nil && !c.scheduler.Exited() {
			c.clearOut()
		}
	})
}

// trial is a cluster whose schedulers end with the story.
type trial struct {
	*cluster
	flags []string
}

// launch runs a replica and does not wait for it.
func (c *trial) launch(flags ...string) *sandbox.Scheduler {
	c.t.Helper()
	replica := c.StartScheduler(append([]string{"--self-check-interval=200ms"}, flags...)...)
	c.t.Cleanup(func() {
		checkDrift(c.t, replica)
		replica.Kill()
	})
	return replica
}

// follow waits until a replica leads, and asks it from then on.
func (c *trial) follow(replica *sandbox.Scheduler) {
	c.t.Helper()
	c.scheduler = replica
	c.Eventually("the replica to lead", func() bool { return read[status.Overview](replica, "/api/v1/overview").Leader })
}

func (c *trial) start(flags ...string) {
	c.t.Helper()
	c.flags = flags
	c.follow(c.launch(flags...))
}

// restart kills the scheduler, unless it is dead already, and starts another with the same flags.
func (c *trial) restart() {
	c.t.Helper()
	c.scheduler.Kill()
	c.start(c.flags...)
}

func (c *trial) clearOut() {
	c.t.Helper()
	if len(c.Summaries()) > 0 {
		c.Cancel("*")
	}
	pods, err := c.Client.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	for _, pod := range pods.Items {
		_ = c.Client.CoreV1().Pods(pod.Namespace).Delete(c.t.Context(), pod.Name, *metav1.NewDeleteOptions(0)) // it may be gone by now
	}
	c.awaitCores("root", 0, 0)
	c.awaitNone(func() string {
		for _, node := range c.nodes() {
			if !node.Used.IsZero() || !node.Held.IsZero() {
				return fmt.Sprintf("with no pods left, node %s uses %s and holds %s", node.Name, node.Used, node.Held)
			}
		}
		if root := c.queue("root"); root.RunningApplications+root.WaitingApplications > 0 {
			return fmt.Sprintf("with no pods left, %d applications run and %d wait", root.RunningApplications, root.WaitingApplications)
		}
		return ""
	})
}

func coresOf(amount resources.Amount) float64 { return float64(amount.Get("cpu")) / 1000 }

// awaitCores waits until a queue's bound pods use so many cores, and its slots hold so many.
func (c *trial) awaitCores(path string, used, held float64) {
	c.t.Helper()
	c.awaitNone(func() string {
		if q := c.queue(path); q.Path == "" || coresOf(q.Used) != used || coresOf(q.Held) != held {
			return fmt.Sprintf("queue %q uses %v cores and holds %v, want %s to use %v and hold %v", q.Path, coresOf(q.Used), coresOf(q.Held), path, used, held)
		}
		return ""
	})
}

// awaitWaiting checks that an application says why it waits, and then that none of it is bound.
func (c *trial) awaitWaiting(apps string) {
	c.t.Helper()
	c.Await(apps, world.WaitsFor("", "."), world.Bound.Is(0))
}

// slowDriver is a driver that stops before it creates an executor.
type slowDriver struct {
	// resume lets it go on.
	resume func()
	// edit is for App.EditExecutor.
	edit func(*corev1.Pod)
}

// stopAfter makes a driver that creates so many executors, and then waits to be resumed.
func (c *trial) stopAfter(executors int) slowDriver {
	var created atomic.Int64
	resumed := make(chan struct{})
	return slowDriver{sync.OnceFunc(func() { close(resumed) }), func(*corev1.Pod) {
		if created.Add(1) > int64(executors) {
			select {
			case <-resumed:
			case <-c.t.Context().Done():
			}
		}
	}}
}

// addPools adds a node for drivers, and nodes of two cores for executors, named work-0 and so on.
func (c *trial) addPools(workers int) {
	c.t.Helper()
	c.AddNodes(world.Nodes{Name: "head", CPU: "8", Labels: pairs("pool", "head")})
	c.addWorkers("work", workers)
}

func (c *trial) addWorkers(name string, count int) {
	c.t.Helper()
	c.AddNodes(world.Nodes{Name: name, Count: count, CPU: "2", Labels: pairs("pool", "work")})
}

// pooled sends an application's pods to the nodes of addPools.
func pooled(app world.App) world.App {
	conf := pairs("spark.kubernetes.driver.node.selector.pool", "head", "spark.kubernetes.executor.node.selector.pool", "work")
	maps.Copy(conf, app.Conf)
	app.Conf = conf
	return app
}

// handmadePod is a pod of one core that no stand-in driver knows of.
func handmadePod(namespace, name, schedulerName string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.PodSpec{SchedulerName: schedulerName,
		Containers: []corev1.Container{{Name: "main", Image: "main", Resources: corev1.ResourceRequirements{Requests: world.Resources("cpu", "1")}}}}}
}

func (c *trial) create(pod *corev1.Pod) {
	c.t.Helper()
	_, err := c.Client.CoreV1().Pods(c.Namespace(pod.Namespace)).Create(c.t.Context(), pod, metav1.CreateOptions{})
	c.must(err)
}
