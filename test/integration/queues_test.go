package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox"
	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

func TestQueues(t *testing.T) {
	st := newStage(t)
	st.start()
	defer st.wait()

	st.tell("a max counts slots, and any resource", func(s *story) {
		s.queues(`resources: {max: {memory: 5.5Gi, nvidia.com/gpu: 0}}`)
		s.addNodes(Nodes{CPU: "16", GPU: 4})
		s.admit(App{Name: "first", Executors: 2})
		s.submit(App{Name: "second", Executors: 1}, App{Name: "gpu", Executors: 1, GPU: 1, MemoryMiB: 512})
		s.waits("second", reason.QueueFull, "memory")
		s.waits("gpu", reason.QueueFull, "nvidia.com/gpu.*can never start")
	})
	st.tell("a raised max starts what waits, and a lowered one kills nothing", func(s *story) {
		s.queues(`resources: {max: {cpu: 2}}`)
		s.cores(16)
		s.submit(App{Name: "etl", Executors: 3})
		s.waits("etl", reason.QueueFull, "can never start")
		s.queues(`resources: {max: {cpu: 4}}`)
		s.starts("etl")
		s.queues(`resources: {max: {cpu: 2}}`)
		s.submit(App{Name: "next", Executors: 1})
		s.waits("next", reason.QueueFull, "0 of 2 cores free")
		s.keeps("etl", Bound.Is(4), ExecutorsLost.Is(0))
		s.finish("etl")
		s.starts("next")
	})
	st.tell("an admitted gang still starts after its max is lowered", func(s *story) {
		s.cores(16)
		s.admit(App{Name: "etl", Executors: 1})
		s.queues(`resources: {max: {cpu: 1}}`)
		s.create(s.executor("etl", "etl-exec-1", s.pod("etl-driver")))
		s.starts("etl")
	})
	st.tell("surplus takes the quota that a sibling frees", func(s *story) {
		s.queues(`resources: {max: {cpu: 6}}, queues: [{name: a}, {name: b}]`)
		s.cores(16)
		s.run(App{Name: "static", Queue: "a", Executors: 2}, App{Name: "elastic", Queue: "b", Executors: 1, MaxExecutors: 9})
		s.scale("elastic", 9)
		s.await("elastic", Executors.Is(2), WaitsFor(reason.QueueFull, ""))
		s.finish("static")
		s.await("elastic", Executors.Is(5))
	})
	st.tell("a lost member's quota is kept for its replacement", func(s *story) {
		s.cores(16)
		s.run(App{Name: "etl", Executors: 3})
		s.queues(`resources: {max: {cpu: 4}}`)
		s.line(App{Name: "next", Executors: 0, Conf: pairs("spark.kubernetes.driver.master", "local")})
		s.FailPods(s.name("etl-exec-1"), "OOMKilled")
		s.await("etl", ExecutorsLost.Is(1), Running.Is(3))
	})
	st.tell("maxapplications, at a leaf and at its parent", func(s *story) {
		s.queues(`maxapplications: 3, queues: [{name: a, maxapplications: 2}, {name: b, maxapplications: 2}]`)
		s.cores(32)
		s.run(App{Name: "a", Queue: "a", Count: 2, Executors: 1})
		s.submit(App{Name: "third", Queue: "a", Executors: 1})
		s.waits("third", reason.QueueFull, s.path("a")+" runs 2 of at most 2 applications")
		s.run(App{Name: "b", Queue: "b", Executors: 1, MaxExecutors: 4})
		s.submit(App{Name: "fourth", Queue: "b", Executors: 1})
		s.waits("fourth", reason.QueueFull, s.id+" runs 3 of at most 3 applications")
		s.scale("b", 3)
		s.await("b", Executors.Is(3))
		s.finish("b")
		s.starts("fourth")
		s.waits("third", reason.QueueFull, "")
	})
	st.tell("each user has a limit, and one user's does not hold up another", func(s *story) {
		s.queues(`limits: [{users: ["system:serviceaccount:` + s.id + `:nightly"], maxresources: {cpu: 6}},
			{users: ["*"], maxresources: {cpu: 3}, maxapplications: 1}]`)
		s.cores(32)
		s.run(App{Name: "ann", ServiceAccount: "ann", Executors: 1, MaxExecutors: 8})
		s.submit(App{Name: "again", ServiceAccount: "ann", Executors: 0, Conf: pairs("spark.kubernetes.driver.master", "local")},
			App{Name: "large", ServiceAccount: "bob", Executors: 3})
		s.waits("again", reason.LimitReached, "ann.*1 of at most 1 applications")
		s.waits("large", reason.LimitReached, "bob.*needs 4.*can never start")
		s.run(App{Name: "bob", ServiceAccount: "bob", Executors: 2}, App{Name: "nightly", ServiceAccount: "nightly", Count: 2, Executors: 2})
		s.scale("ann", 5)
		s.await("ann", Executors.Is(2), Pending.Is(3), WaitsFor(reason.LimitReached, ""))
		s.finish("ann")
		s.await("again", Drivers.Is(1))
	})
	st.tell("a group shares one limit, and a new limit counts what already runs", func(s *story) {
		s.cores(32)
		s.run(App{Name: "ann", ServiceAccount: "ann", Executors: 2})
		s.queues(`limits: [{groups: ["system:serviceaccounts:` + s.id + `"], maxresources: {cpu: 5}}]`)
		s.submit(App{Name: "bob", ServiceAccount: "bob", Executors: 2})
		s.waits("bob", reason.LimitReached, "group system:serviceaccounts:"+s.id+".* 2 of 5 cores free")
		s.finish("ann")
		s.starts("bob")
	})
	st.tell("a queue that does not exist is never swapped for another", func(s *story) {
		s.queues(`queues: [{name: batch}]`)
		s.cores(8)
		s.submit(App{Name: "typo", Queue: "bacth", Executors: 1}, App{Name: "nowhere", Executors: 1})
		s.waits("typo", reason.NoQueue, s.path("batch"))
		s.waits("nowhere", reason.NoQueue, "")
		s.queues(`queues: [{name: batch}, {name: bacth}]`)
		s.starts("typo")
		s.patch("nowhere-driver", `{"metadata": {"labels": {"muster.dev/queue": "`+s.path("batch")+`"}}}`)
		s.starts("nowhere")
	})
	st.tell("YuniKorn's label falls through, with an event", func(s *story) {
		s.cores(8)
		s.run(App{Name: "old", Executors: 1, Labels: pairs("queue", "root.absent")})
		s.await("old", Says("root.absent"))
	})
	st.tell("a paused queue admits nothing, and still replaces members", func(s *story) {
		s.queues(`queues: [{name: a}]`)
		s.cores(8)
		s.run(App{Name: "running", Queue: "a", Executors: 2})
		s.queues(`properties: {muster.dev/paused: true}, queues: [{name: a}]`)
		s.submit(App{Name: "new", Queue: "a", Executors: 1})
		s.waits("new", reason.QueuePaused, "root."+s.id+" is paused")
		s.FailPods(s.name("running-exec-1"), "OOMKilled")
		s.await("running", ExecutorsLost.Is(1), Running.Is(2))
		s.queues(`queues: [{name: a}]`)
		s.starts("new")
	})
	st.tell("a leaf becomes a parent under a running application", func(s *story) {
		s.queues(`queues: [{name: a, resources: {max: {cpu: 5}}}]`)
		s.cores(16)
		s.run(App{Name: "old", Queue: "a", Executors: 2, MaxExecutors: 4})
		s.queues(`queues: [{name: a, resources: {max: {cpu: 5}}, queues: [{name: child}]}]`)
		s.submit(App{Name: "new", Queue: "a.child", Executors: 3})
		s.waits("new", reason.QueueFull, "2 of 5 cores free")
		s.FailPods(s.name("old-exec-1"), "OOMKilled")
		s.await("old", ExecutorsLost.Is(1), Running.Is(2))
		s.finish("old")
		s.starts("new")
	})
	st.tell("a ResourceQuota that would refuse the executors", func(s *story) {
		s.cores(16)
		s.SetQuota(s.id, Resources("requests.cpu", "3"))
		s.submit(App{Name: "etl", Executors: 3})
		s.waits("etl", reason.NamespaceQuota, "ResourceQuota quota")
		s.SetQuota(s.id, Resources("requests.cpu", "4"))
		s.starts("etl")
	})
}

func (c *cluster) awaitEditEvent(why, pattern string) {
	c.t.Helper()
	c.Eventually("an event "+why+" that matches "+pattern, func() bool {
		return slices.ContainsFunc(c.events(sandbox.SystemNamespace, why), func(e corev1.Event) bool {
			return e.InvolvedObject.Name == "muster-queues" && regexp.MustCompile(pattern).MatchString(e.Message)
		})
	})
}

// TestQueueFileLife follows one cluster from no file, through good and broken edits and restarts.
func TestQueueFileLife(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.AddNodes(Nodes{CPU: "64", Memory: "1Ti"})
	c.start()

	t.Log("With no ConfigMap everything runs, in a queue for each namespace.")
	c.Submit(App{Name: "early", Namespace: "ads", Queue: "root.absent", Executors: 1})
	c.Await("early", Completed.Is(1))
	c.Eventually("root.ads to count it", func() bool { return c.queue("root.ads").RunningApplications == 1 })

	t.Log("A first file that is broken admits nothing new, and each pod says why.")
	const broken = "queues:\n  - name: etl\n    maxApplications: 3\n"
	c.SetQueues(broken)
	c.awaitEditEvent("QueuesRefused", `line 3.*maxapplications`)
	c.restart()
	c.Submit(App{Name: "etl", Queue: "root.etl", Executors: 3})
	c.Await("etl", WaitsFor(reason.NoQueueFile, "line 3"), Bound.Is(0))

	const good = "queues:\n  - name: etl\n    resources: {max: {cpu: 4}}\n  - name: old\n"
	written := time.Now()
	c.SetQueues(good)
	c.Await("etl", Drivers.Is(1))
	t.Log("From the edit to the waiting driver's binding:", time.Since(written))
	c.awaitEditEvent("QueuesApplied", "")
	c.Await("etl", Completed.Is(1))
	c.Submit(App{Name: "old", Queue: "root.old", Executors: 2}, App{Name: "second", Queue: "root.etl", Executors: 1})
	c.Await("old", Completed.Is(1))

	t.Log("A removed queue drains.")
	const fewer = "queues:\n  - name: etl\n    resources: {max: {cpu: 4}}\n"
	c.applyQueues(fewer)
	c.Submit(App{Name: "late", Queue: "root.old", Executors: 1})
	c.Await("late", WaitsFor(reason.NoQueue, "root.old"), Bound.Is(0))

	t.Log("The last good file outlives a broken edit, the ConfigMap and the scheduler.")
	c.SetQueues("queues:\n  - name: etl\n    resources: {max: {cpu: 40}}\n  - name: old\n\tparent: true\n")
	c.awaitEditEvent("QueuesRefused", `line 5`)
	c.Eventually("the refusal to be counted", func() bool { return metric(c.scheduler, `muster_queue_file_edits_total{result="refused"}`) >= 1 })
	c.must(c.Client.CoreV1().ConfigMaps(sandbox.SystemNamespace).Delete(t.Context(), "muster-queues", metav1.DeleteOptions{}))
	c.Hold("second", quiet, Bound.Is(0))
	c.restart()
	c.Eventually("root.old to drain still", func() bool {
		old := c.queue("root.old")
		return old.State == "Draining" && old.Used.Get(corev1.ResourceCPU) == 3000
	})
	c.FailPods("old-exec-1", "OOMKilled")
	c.Await("old", ExecutorsLost.Is(1), Running.Is(2))
	c.Await("second", WaitsFor(reason.QueueFull, "0 of 4 cores"), Bound.Is(0))
	c.Await("late", Bound.Is(0))
	c.Finish("old")
	c.Eventually("root.old to go", func() bool { return c.queue("root.old").Path == "" && c.queue("root.etl").Path != "" })
	c.Await("early", Bound.Is(2))
	c.Cancel("*")
	c.awaitNothingHeld(DefaultNamespace, "")
}

// TestSchedulerNames gives kube-scheduler's --config two profiles, and the flag a third name.
func TestSchedulerNames(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	config := filepath.Join(t.TempDir(), "config.yaml")
	c.must(os.WriteFile(config, []byte(`
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: anywhere
- schedulerName: batch
  pluginConfig:
  - name: NodeAffinity
    args:
      addedAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [batch]}]}]
`), 0o600))
	c.AddNodes(Nodes{Name: "other", CPU: "8"}, Nodes{Name: "batch", CPU: "3", Labels: pairs("pool", "batch")})
	c.SetQueues("queues: [{name: default, resources: {max: {cpu: 8}}}]")
	c.start("--config="+config, "--scheduler-name=muster", "--scheduler-name=yunikorn")
	by := func(name string) map[string]string { return pairs("spark.kubernetes.scheduler.name", name) }

	c.Submit(App{Name: "wide", Executors: 3, Conf: by("batch")}, App{Name: "foreign", Executors: 1, Conf: by("default-scheduler")})
	c.Await("wide", WaitsFor("", "room for"), Bound.Is(0))
	c.Cancel("wide")
	c.Submit(App{Name: "batch", Executors: 2, Conf: by("batch")})
	c.Await("batch", Completed.Is(1), NodesUsed.Is(1))
	if node := c.Pod("batch-driver").Spec.NodeName; node != "batch-0" {
		t.Errorf("the profile's added affinity put the driver on %s", node)
	}

	c.Submit(App{Name: "mixed", Executors: 3, Conf: pairs("spark.kubernetes.executor.scheduler.name", "yunikorn")})
	c.Await("mixed", Completed.Is(1))
	c.Submit(App{Name: "over", Executors: 1, Conf: by("anywhere")})
	c.Await("over", WaitsFor(reason.QueueFull, "1 of 8 cores free"))
	c.Finish("mixed")
	c.Await("over", Completed.Is(1))
	c.Await("foreign", Bound.Is(0))
}
