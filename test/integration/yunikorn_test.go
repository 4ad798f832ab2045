package integration

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

const asYuniKorn = "--scheduler-name=yunikorn"

func newYuniKornTrials(t *testing.T) *trials {
	t.Helper()
	s := newTrials(t)
	s.options.Dialect = world.YuniKorn
	return s
}

// setYuniKornQueues writes one of YuniKorn's two ConfigMaps, with a queue root.batch of so many cores.
func (c *trial) setYuniKornQueues(name string, cores int) {
	c.t.Helper()
	text := fmt.Sprintf(`partitions:
- name: default
  placementrules: [{name: provided}]
  queues:
  - name: root
    submitacl: "*"
    queues: [{name: batch, resources: {max: {vcore: %d}}}]`, cores)
	_, err := c.Client.CoreV1().ConfigMaps(sandbox.SystemNamespace).Create(c.t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: pairs("queues.yaml", text, "service.clusterId", "prod")}, metav1.CreateOptions{})
	c.must(err)
}

// leavePlaceholders makes YuniKorn's pause pods for one task group, each on its node or, for "", pending.
func (c *trial) leavePlaceholders(app, group string, nodes ...string) {
	c.t.Helper()
	driver := c.Pod(app + "-driver")
	for i, node := range nodes {
		pod := handmadePod(driver.Namespace, fmt.Sprintf("tg-%s-%s-%d", app, group, i), "yunikorn")
		pod.Labels = pairs("yunikorn.apache.org/app-id", driver.Labels["spark-app-selector"], "yunikorn.apache.org/queue", "root.batch")
		pod.Annotations = pairs("internal.yunikorn.apache.org/placeholder", "true", "yunikorn.apache.org/task-group-name", group)
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: driver.Name, UID: driver.UID, Controller: new(false)}}
		pod.Spec.NodeName = node
		c.create(pod)
	}
}

func TestYuniKornIsReplaced(t *testing.T) {
	s := newYuniKornTrials(t)
	setUp := func(c *trial, cores string) {
		c.AddNodes(world.Nodes{CPU: cores})
		c.LimitCores("root.batch", 6)
		c.setYuniKornQueues("yunikorn-defaults", 100)
		c.setYuniKornQueues("yunikorn-configs", 6)
	}
	s.run("running jobs are adopted, and waiting ones keep to the quota", func(c *trial) {
		setUp(c, "16")
		c.Submit(world.App{Name: "running", Queue: "root.batch", Executors: 3, EditDriver: boundTo("node-0"), EditExecutor: boundTo("node-0")})
		c.Await("running", world.Completed.Is(1))
		c.Submit(world.App{Name: "waiting", Queue: "root.batch", Executors: 3})
		c.start(asYuniKorn)
		c.Await("waiting", world.WaitsFor(reason.QueueFull, "root.batch has 2 of 6 cores"), world.Bound.Is(0))
		c.awaitCores("root.batch", 4, 0)
		c.Await("running", world.Running.Is(3), world.DriversLost.Is(0), world.ExecutorsLost.Is(0))
		c.Finish("running")
		c.Await("waiting", world.Completed.Is(1))
	})

	s.run("placeholders that were left behind stand in no job's way", func(c *trial) {
		setUp(c, "6")
		// One job is half way through swapping its placeholders for executors, and the next has half of its own placed.
		driver := c.stopAfter(1)
		c.Submit(world.App{Name: "starting", Queue: "root.batch", Executors: 3, EditDriver: boundTo("node-0"), EditExecutor: func(pod *corev1.Pod) {
			if driver.edit(pod); strings.HasSuffix(pod.Name, "-exec-1") {
				pod.Spec.NodeName = "node-0"
			}
		}}, world.App{Name: "waiting", Queue: "root.batch", Executors: 4})
		c.Await("starting", world.Running.Is(1))
		c.leavePlaceholders("starting", "spark-executor", "node-0", "node-0")
		c.leavePlaceholders("waiting", "spark-driver", "node-0")
		c.leavePlaceholders("waiting", "spark-executor", "node-0", "", "", "")

		proxy, through := c.Proxy()
		c.start(asYuniKorn, through)
		driver.resume()
		c.Await("starting", world.Completed.Is(1))
		c.awaitWaiting("waiting")
		c.Finish("starting")
		c.Await("waiting", world.Completed.Is(1))
		c.Await("*", world.DriversLost.Is(0), world.ExecutorsLost.Is(0))
		c.awaitCores("root.batch", 5, 0)
		for _, write := range proxy.Writes() {
			if strings.Contains(write.Path, "/tg-") && strings.HasSuffix(write.Path, "/binding") {
				c.t.Errorf("a placeholder was bound: %s", write.Path)
			}
		}
	})
}

func TestYuniKornGangs(t *testing.T) {
	s := newYuniKornTrials(t)
	for name, keys := range map[string]struct{ id, groups, group string }{
		"task groups give any workload a gang": {"applicationId", "yunikorn.apache.org/task-groups", "yunikorn.apache.org/task-group-name"},
		"so do Muster's own keys":              {"muster.dev/app-id", "muster.dev/groups", "muster.dev/group"},
	} {
		s.run(name, func(c *trial) {
			in := func(group string) func(*corev1.Pod) {
				return func(pod *corev1.Pod) {
					pod.Labels[keys.id], pod.Annotations[keys.group] = "ray", group
					pod.Annotations[keys.groups] = `[{"name": "head", "minMember": 1, "minResource": {"cpu": 1}},
						{"name": "worker", "minMember": 2, "minResource": {"cpu": "2"}}]`
				}
			}
			c.AddNodes(world.Nodes{})
			c.start(asYuniKorn)
			c.AddPods(world.Pod{Name: "ray-head", Edit: in("head")})
			c.awaitWaiting("ray-head")
			c.AddNodes(world.Nodes{Name: "spare", CPU: "1"})
			c.Await("ray-head", world.Bound.Is(1))
			c.restart()
			c.AddPods(world.Pod{Name: "rival"})
			c.awaitWaiting("rival")
			c.AddPods(world.Pod{Name: "ray-worker", Count: 2, CPU: "2", Edit: in("worker")})
			c.Await("ray-*", world.Bound.Is(3))
		})
	}

	styled := func(name, style string) world.App {
		return world.App{Name: name, Queue: "root.batch", Executors: 3,
			Annotations: pairs("yunikorn.apache.org/schedulingPolicyParameters", "placeholderTimeoutInSeconds=1 gangSchedulingStyle="+style)}
	}
	s.run("short of nodes, Hard fails, Soft starts with what fits, and a job that sets neither waits", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.AddPods(world.Pod{Name: "blocker", Node: "node-0", CPU: "2"})
		c.start(asYuniKorn)
		c.Submit(world.App{Name: "patient", Executors: 3}, styled("hard", "Hard"))
		c.Await("hard", world.DriversLost.Is(1), world.Bound.Is(0), world.Says("deadline"))
		c.Submit(styled("soft", "Soft"))
		c.Await("soft", world.Drivers.Is(1), world.Executors.Is(1), world.Says("starting with what fits"))
		c.awaitWaiting("patient")
		c.DeletePods("blocker")
		c.Await("soft", world.Completed.Is(1))
	})

	s.run("time spent waiting for quota does not count", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.setYuniKornQueues("yunikorn-configs", 4)
		c.start(asYuniKorn)
		c.Submit(world.App{Name: "first", Queue: "root.batch", Executors: 2})
		c.Await("first", world.Completed.Is(1))
		c.Submit(styled("timed-hard", "Hard"), styled("timed-soft", "Soft"))
		c.Await("timed-soft", world.WaitsFor(reason.QueueFull, "root.batch"))
		c.Hold("timed-*", 2*quiet, world.Bound.Is(0), world.DriversLost.Is(0))
		c.Finish("first")
		c.Await("timed-hard", world.Completed.Is(1))
		c.Finish("timed-hard")
		c.Await("timed-soft", world.Completed.Is(1))
	})
}
