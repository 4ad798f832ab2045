package integration

import (
	"fmt"
	"time"

	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

func TestGang(t *testing.T) {
	st := newStage(t)
	st.start()
	defer st.wait()

	st.tell("a gang waits whole, blocks nobody and starts when nodes come", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "big", Executors: 5})
		s.waits("big", unschedulable, `room for [34] of 5 executors \(1 core, 1408Mi of memory each\).*would not fit even on empty nodes`)
		s.run(App{Name: "small", Executors: 3})
		s.addNodes(Nodes{Name: "more", CPU: "5"})
		s.keeps("big", Bound.Is(0))
		s.finish("small")
		s.starts("big")
	})
	st.tell("a wait for quota gives the numbers of the ancestor that is full", func(s *story) {
		s.queues(`resources: {max: {cpu: 10}}, queues: [{name: a}, {name: b}]`)
		s.cores(32)
		s.run(App{Name: "first", Queue: "a", Executors: 3})
		s.submit(App{Name: "second", Queue: "b", Executors: 3, Cores: 2}, App{Name: "huge", Queue: "b", Executors: 5, Cores: 2})
		s.waits("second", reason.QueueFull, `queue root.`+s.id+` has 6 of 10 cores free and the gang needs 7 \(1 driver of 1 \+ 3 executors of 2\); it waits`)
		s.waits("huge", reason.QueueFull, `needs 11 .*can never start`)
		s.await("second", Says("has 6 of 10 cores free"))
		s.finish("first")
		s.starts("second")
	})
	st.tell("slots are kept from other pods, and pass to the executors", func(s *story) {
		s.cores(4)
		s.admit(App{Name: "slow", Executors: 3})
		s.addPod(Pod{Name: "plain"})
		s.waits("plain", "", "room for 0 of 1 pod")
		for i := range 3 {
			s.create(s.executor("slow", fmt.Sprint("slow-exec-", i), s.pod("slow-driver")))
		}
		s.await("slow", Executors.Is(3))
		s.finish("slow")
		s.await("plain", Bound.Is(1))
	})
	st.tell("another scheduler's pods count", func(s *story) {
		s.cores(4)
		s.addPod(Pod{Name: "foreign", Node: "node-0", CPU: "2"})
		s.submit(App{Name: "etl", Executors: 2})
		s.waits("etl", unschedulable, "it waits for room")
		s.DeletePods(s.name("foreign"))
		s.starts("etl")
	})
	st.tell("a node's limit on pods counts slots", func(s *story) {
		s.addNodes(Nodes{CPU: "32", Pods: 4})
		s.admit(App{Name: "first", Executors: 2})
		s.submit(App{Name: "second", Executors: 1})
		s.waits("second", "", "pods")
	})
	st.tell("client mode with no driver pod", func(s *story) {
		s.cores(4)
		s.run(App{Name: "other", Executors: 1})
		s.submit(App{Name: "shell", Client: true, Executors: 4, Batch: 1})
		s.await("shell", Pending.Is(4), WaitsFor("", "room for 2 of 4"), Bound.Is(0))
		s.finish("other")
		s.starts("shell")
	})
	st.tell("client mode that declares nothing is placed pod by pod", func(s *story) {
		s.cores(2)
		s.submit(App{Name: "shell", Client: true, Executors: 3, EditExecutor: func(p *corev1.Pod) { delete(p.Annotations, "muster.dev/min-executors") }})
		s.await("shell", Executors.Is(2), Pending.Is(1), WaitsFor("", "room for 0 of 1"))
	})
	st.tell("client mode from a notebook pod", func(s *story) {
		s.queues(`queues: [{name: adhoc, resources: {max: {cpu: 3}}}]`)
		s.cores(16)
		s.addPod(Pod{Name: "notebook", Node: "node-0", Edit: func(p *corev1.Pod) { p.Labels["muster.dev/queue"] = s.path("adhoc") }})
		notebook := s.pod("notebook")
		owned := func(p *corev1.Pod) { p.OwnerReferences = ownedBy(notebook) }
		s.run(App{Name: "first", Client: true, Executors: 3, EditExecutor: owned})
		s.scale("first", 4)
		s.await("first", Executors.Is(3), WaitsFor(reason.QueueFull, s.path("adhoc")))
		s.FailPods(notebook.Name, "Error")
		s.await("first", WaitsFor(reason.DriverGone, ""))
		s.ForceDeletePods(s.name("first-exec-1"))
		s.keeps("first", Executors.AtMost(2))
	})
	st.tell("a second session of one notebook is a gang of its own", func(s *story) {
		s.cores(5)
		s.addPod(Pod{Name: "notebook"})
		s.await("notebook", Bound.Is(1))
		notebook := s.pod("notebook")
		owned := func(p *corev1.Pod) { p.OwnerReferences = ownedBy(notebook) }
		s.run(App{Name: "first", Client: true, Executors: 2, EditExecutor: owned})
		s.finish("first")
		s.submit(App{Name: "second", Client: true, Executors: 6, EditExecutor: owned})
		s.await("second", Pending.Is(6), WaitsFor("", "of 6"), Bound.Is(0))
		s.addNodes(Nodes{Name: "more", CPU: "2"})
		s.starts("second")
	})
	st.tell("dynamic allocation is cut down only if it could never fit", func(s *story) {
		s.cores(6)
		s.run(App{Name: "other", Executors: 1})
		initial := func(n string) map[string]string { return pairs("spark.dynamicAllocation.initialExecutors", n) }
		s.submit(App{Name: "fits", Executors: 1, MaxExecutors: 20, Conf: initial("5")})
		s.waits("fits", "", "of 5 executors")
		s.cancel("fits")
		s.finish("other")
		s.submit(App{Name: "cut", Executors: 2, MaxExecutors: 20, Conf: initial("10")})
		s.await("cut", Executors.Is(5), Pending.Is(5), Says("10 initial executors could never fit"))
	})
	st.tell("dynamic allocation is cut down to a queue's max, but not below its minimum", func(s *story) {
		s.queues(`resources: {max: {cpu: 4}}`)
		s.cores(32)
		initial := pairs("spark.dynamicAllocation.initialExecutors", "10")
		s.submit(App{Name: "floor", Executors: 4, MaxExecutors: 20, Conf: initial})
		s.waits("floor", reason.QueueFull, "can never start")
		s.submit(App{Name: "cut", Executors: 2, MaxExecutors: 20, Conf: initial})
		s.await("cut", Executors.Is(3), WaitsFor(reason.QueueFull, ""))
	})
	st.tell("dynamic allocation from zero keeps room for one executor", func(s *story) {
		s.cores(3)
		s.submit(App{Name: "idle", MaxExecutors: 8})
		s.await("idle", Drivers.Is(1))
		s.submit(App{Name: "next", MaxExecutors: 8})
		s.waits("next", "", "room for")
		s.scale("idle", 8)
		s.await("idle", Executors.Is(2), Pending.Is(6))
		s.finish("idle")
		s.await("next", Drivers.Is(1))
	})
	st.tell("executors that dynamic allocation gives back are free at once", func(s *story) {
		s.cores(6)
		s.run(App{Name: "elastic", Executors: 1, MaxExecutors: 8, Conf: pairs("spark.dynamicAllocation.initialExecutors", "5")})
		s.submit(App{Name: "next", Executors: 3})
		s.waits("next", "", "room for")
		s.scale("elastic", 1)
		s.AwaitWithin(s.name("next"), 20*time.Second, Completed.Is(1))
	})
	st.tell("maxPendingPods below the gang's size", func(s *story) {
		s.cores(7)
		s.submit(App{Name: "paced", Executors: 6, Conf: pairs("spark.kubernetes.allocation.maxPendingPods", "2")})
		s.await("paced", Drivers.Is(1))
		s.submit(App{Name: "next", Executors: 1})
		s.starts("paced")
		s.waits("next", "", "room for")
	})
	st.tell("a StatefulSet's executors join their driver, and its leftovers never run", func(s *story) {
		s.cores(3)
		s.admit(App{Name: "set", Executors: 2, Conf: pairs("spark.kubernetes.allocation.pods.allocator", "statefulset")})
		replica := func(i int) {
			pod := s.executor("set", fmt.Sprint("set-exec-", i), nil)
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "set", UID: "set", Controller: new(true)}}
			s.create(pod)
		}
		replica(0)
		replica(1)
		s.await("set", Executors.Is(2))
		s.FailPods(s.name("set-driver"), "OOMKilled")
		s.ForceDeletePods(s.name("set-exec-*"))
		s.await("set", Bound.Is(0))
		s.awaitNothingHeld(s.id, s.name(""))
		replica(0)
		s.waits("set", reason.DriverGone, "")
		s.run(App{Name: "next", Executors: 2})
	})
	st.tell("executors with on-demand claims bind together", func(s *story) {
		s.addNodes(Nodes{Count: 2, CPU: "3"})
		s.AddStorageClass(s.id)
		s.submit(App{Name: "disks", Executors: 5, Volume: s.id, Startup: never})
		s.await("disks", Drivers.Is(1))
		s.cancel("disks")
		s.submit(App{Name: "paced", Executors: 5, Volume: s.id, Batch: 1})
		s.await("paced", Pending.AtLeast(2), Drivers.Is(1), Executors.Is(0))
		s.starts("paced")
	})
	st.tell("on-demand claims with maxPendingPods do not deadlock", func(s *story) {
		s.cores(5)
		s.AddStorageClass(s.id)
		s.run(App{Name: "disks", Executors: 4, Volume: s.id, Conf: pairs("spark.kubernetes.allocation.maxPendingPods", "2")})
	})
	st.tell("a joint start binds nobody until all are there", func(s *story) {
		s.cores(4)
		s.admit(App{Name: "mpi", Executors: 3, Annotations: pairs("muster.dev/joint-start", "true")})
		for i := range 2 {
			s.create(s.executor("mpi", fmt.Sprint("mpi-exec-", i), s.pod("mpi-driver")))
		}
		s.await("mpi", WaitsFor(reason.Gathering, ""))
		s.ForceDeletePods(s.name("mpi-exec-0"))
		s.create(s.executor("mpi", "mpi-exec-2", s.pod("mpi-driver")))
		s.keeps("mpi", Executors.Is(0))
		s.create(s.executor("mpi", "mpi-exec-3", s.pod("mpi-driver")))
		s.await("mpi", Executors.Is(3))
		s.ForceDeletePods(s.name("mpi-exec-1"))
		s.create(s.executor("mpi", "mpi-exec-4", s.pod("mpi-driver")))
		s.await("mpi", Executors.Is(3), Pending.Is(0))
	})
	st.tell("GPUs", func(s *story) {
		s.addNodes(Nodes{CPU: "16", GPU: 3})
		s.admit(App{Name: "first", Executors: 2, GPU: 1})
		s.submit(App{Name: "second", Executors: 2, GPU: 1})
		s.waits("second", unschedulable, `room for 1 of 2 executors.*nvidia.com/gpu`)
		s.cancel("first")
		s.starts("second")
	})
	st.tell("sidecars and init containers", func(s *story) {
		s.cores(6)
		s.submit(App{Name: "sidecar", Executors: 3, Template: Sidecar("1", "128Mi")},
			App{Name: "init", Executors: 2, Template: func(p *corev1.Pod) {
				p.Spec.InitContainers = []corev1.Container{{Name: "fetch", Image: "fetch", Resources: corev1.ResourceRequirements{Requests: Resources("cpu", "4")}}}
			}})
		s.waits("sidecar", "", `of 3 executors \(2 cores, 1536Mi`)
		s.waits("init", "", `of 2 executors \(4 cores`)
		s.cancel("init")
		s.addNodes(Nodes{Name: "more", CPU: "1"})
		s.starts("sidecar")
	})
	st.tell("a pod that is not Spark's is a gang of one, under its queue", func(s *story) {
		s.queues(`resources: {max: {cpu: 2}}`)
		s.cores(8)
		s.addPod(Pod{Name: "web", Count: 3})
		s.await("web-*", Bound.Is(2), WaitsFor(reason.QueueFull, "0 of 2 cores free and the pod needs 1"))
		s.addPod(Pod{Name: "free", CPU: "0"})
		s.await("free", Bound.Is(1))
	})
	st.tell("pods that share an app-id are one gang", func(s *story) {
		s.cores(3)
		s.addPod(Pod{Name: "shard", Count: 4, Edit: func(p *corev1.Pod) {
			p.Labels["muster.dev/app-id"], p.Annotations["muster.dev/min-executors"] = "shards", "4"
		}})
		s.waits("shard-*", "", "3 of 4")
		s.addNodes(Nodes{Name: "more", CPU: "1"})
		s.await("shard-*", Bound.Is(4))
	})
	st.tell("a gated driver holds nothing until its gate is lifted", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "gated", Executors: 3, EditDriver: gate})
		s.run(App{Name: "other", Executors: 3})
		s.finish("other")
		s.keeps("gated", Bound.Is(0), WaitsFor(corev1.PodReasonSchedulingGated, ""))
		s.ungate("gated-driver")
		s.starts("gated")
	})
	st.tell("a gated executor keeps its slot", func(s *story) {
		s.cores(2)
		s.submit(App{Name: "gated", Executors: 1, EditExecutor: gate})
		s.await("gated", Drivers.Is(1), Pending.Is(1))
		s.addPod(Pod{Name: "plain"})
		s.waits("plain", "", "room for")
		s.ungate("gated-exec-1")
		s.starts("gated")
	})

	for name, stage := range map[string]struct {
		app     App
		reached []Condition
	}{
		"before its ConfigMap":    {App{NoConfigMaps: true}, []Condition{Pending.Is(1)}},
		"while its image pulls":   {App{PodStartup: never}, []Condition{Drivers.Is(1)}},
		"before any executor":     {App{Startup: never}, []Condition{Drivers.Is(1)}},
		"with some executors":     {App{Batch: 1}, []Condition{Executors.AtLeast(1)}},
		"while members gather":    {App{Annotations: pairs("muster.dev/joint-start", "true"), InCode: pairs("spark.executor.instances", "2")}, []Condition{Pending.Is(2), Drivers.Is(1)}},
		"in client mode, halfway": {App{Client: true, Conf: pairs("spark.executor.instances", "2"), Annotations: pairs("muster.dev/min-executors", "5")}, []Condition{Executors.Is(2)}},
		"once it runs":            {App{}, []Condition{Completed.Is(1)}},
	} {
		st.tell("an application deleted "+name+" leaves nothing held", func(s *story) {
			s.queues(`maxapplications: 1, resources: {max: {cpu: 5}}`)
			s.cores(5)
			stage.app.Name, stage.app.Executors = "gone", 4
			s.submit(stage.app)
			s.await("gone", stage.reached...)
			s.cancel("gone")
			s.run(App{Name: "next", Executors: 4})
		})
	}
	st.tell("a driver that fails before its executors leaves nothing held", func(s *story) {
		s.cores(4)
		s.admit(App{Name: "crash", Executors: 3})
		s.FailPods(s.name("crash-driver"), "Error")
		s.run(App{Name: "next", Executors: 3})
	})
	st.tell("an operator's retry reuses the driver's name", func(s *story) {
		s.cores(4)
		s.admit(App{Name: "retry", Executors: 3})
		s.DeletePods(s.name("retry-driver"))
		s.submit(App{Name: "retry", Executors: 3})
		s.await("retry", Completed.Is(1))
	})
	st.tell("a terminating driver gives up its slots", func(s *story) {
		s.cores(4)
		s.admit(App{Name: "stuck", Executors: 3, PodShutdown: never})
		s.cancel("stuck")
		s.run(App{Name: "next", Executors: 2})
	})
}

func gate(pod *corev1.Pod) {
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "test.muster.dev/gate"}}
}

func (s *story) ungate(pod string) {
	s.t.Helper()
	s.patch(pod, `{"spec": {"schedulingGates": null}}`)
}

func (s *story) patch(pod, change string) {
	s.t.Helper()
	_, err := s.Client.CoreV1().Pods(s.id).Patch(s.t.Context(), s.name(pod), types.MergePatchType, []byte(change), metav1.PatchOptions{})
	s.must(err)
}
