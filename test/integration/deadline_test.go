package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

func TestDeadlines(t *testing.T) {
	st := newStage(t)
	st.start()
	defer st.wait()
	fail, start := pairs("muster.dev/deadline", "2s"), pairs("muster.dev/deadline", "2s", "muster.dev/on-deadline", "start")

	st.tell("a gang that waits too long fails, saying why", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "late", Executors: 5, Annotations: pairs("muster.dev/deadline", "6s")})
		s.await("late", DriversLost.Is(1), Says(`deadline of 6s.*room for \d of 5 executors`))
		if got := s.pod("late-driver"); got.Status.Phase != corev1.PodFailed || got.Status.Reason != "GangDeadlineExceeded" || got.Spec.NodeName != "" {
			s.t.Errorf("the driver is %s (%s) on %q", got.Status.Phase, got.Status.Reason, got.Spec.NodeName)
		}
	})
	st.tell("a wait for quota, a queue or a ConfigMap counts too", func(s *story) {
		s.queues(`queues: [{name: a, resources: {max: {cpu: 2}}}]`)
		s.cores(8)
		s.submit(App{Name: "quota", Queue: "a", Executors: 3, Annotations: fail}, App{Name: "queue", Queue: "absent", Executors: 1, Annotations: fail},
			App{Name: "conf", Queue: "a", Executors: 1, Annotations: fail, NoConfigMaps: true})
		s.await("*", DriversLost.Is(3))
	})
	st.tell("a gang that started in time is left alone", func(s *story) {
		s.cores(6)
		s.run(App{Name: "prompt", Executors: 1, Annotations: pairs("muster.dev/deadline", "10s")})
		s.admit(App{Name: "pulling", Executors: 1, PodStartup: never, Annotations: pairs("muster.dev/deadline", "10s")})
		s.submit(App{Name: "clock", Executors: 9, Annotations: pairs("muster.dev/deadline", "10s")})
		s.await("clock", DriversLost.Is(1))
		s.await("p*", DriversLost.Is(0), Drivers.Is(2))
	})
	st.tell("it starts with what fits, and the rest follows", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "late", Executors: 5, Annotations: start})
		s.await("late", Executors.Is(3), Pending.Is(2), Says("starting with what fits"))
		s.addNodes(Nodes{Name: "more", CPU: "2"})
		s.starts("late")
	})
	st.tell("what fits is within the queue's max", func(s *story) {
		s.queues(`resources: {max: {cpu: 3}}`)
		s.cores(16)
		s.submit(App{Name: "late", Executors: 5, Annotations: start})
		s.await("late", Executors.Is(2), Pending.Is(3), WaitsFor(reason.QueueFull, ""))
	})
	st.tell("a driver does not start with no room for one executor", func(s *story) {
		s.cores(1)
		s.submit(App{Name: "late", Executors: 5, Annotations: start}, App{Name: "clock", Executors: 9, Annotations: fail})
		s.await("clock", DriversLost.Is(1))
		s.keeps("late", Bound.Is(0))
		s.addNodes(Nodes{Name: "more", CPU: "2"})
		s.await("late", Executors.Is(2))
	})
	st.tell("in client mode", func(s *story) {
		s.cores(2)
		s.submit(App{Name: "shell", Client: true, Executors: 4, Annotations: start})
		s.await("shell", Executors.Is(2))
		s.submit(App{Name: "batch", Client: true, Executors: 4, Annotations: fail})
		s.await("batch", ExecutorsLost.AtLeast(4), Says("deadline of 2s"))
	})
	st.tell("YuniKorn's timeout and styles", func(s *story) {
		style := func(name string) map[string]string {
			return pairs("yunikorn.apache.org/schedulingPolicyParameters", "placeholderTimeoutInSeconds=2 gangSchedulingStyle="+name)
		}
		s.cores(4)
		s.submit(App{Name: "hard", Executors: 5, Annotations: style("Hard")}, App{Name: "soft", Executors: 5, Annotations: style("Soft")})
		s.await("hard", DriversLost.Is(1))
		s.await("soft", Executors.Is(3))
	})
	st.wait()

	st.restart("--slot-timeout=2s", "--broken-plan-timeout=2s", "--replacement-timeout=1s")
	st.tell("slots that nobody claims lapse, and late executors still run", func(s *story) {
		s.cores(4)
		s.admit(App{Name: "slow", Executors: 3})
		s.run(App{Name: "next", Executors: 1})
		s.await("slow", Says("gave up 3 slots"))
		s.create(s.executor("slow", "slow-exec-1", s.pod("slow-driver")))
		s.await("slow", Executors.Is(1))
	})
	st.tell("a replacement that comes after its slot lapsed still goes first", func(s *story) {
		s.cores(3)
		s.run(App{Name: "etl", Executors: 2})
		s.addPod(Pod{Name: "first"})
		s.scale("etl", 1)
		s.await("first", Bound.Is(1))
		s.addPod(Pod{Name: "second"})
		s.waits("second", "", "room for")
		s.scale("etl", 2)
		s.await("etl", WaitsFor("", "room for"))
		s.finish("first")
		s.await("etl", Running.Is(2))
	})
	st.tell("slots outlast a slow image pull", func(s *story) {
		s.cores(4)
		s.admit(App{Name: "pulling", Executors: 3, PodStartup: never})
		s.submit(App{Name: "next", Executors: 1})
		s.Hold(s.name("next"), 3*quiet, Bound.Is(0))
	})
	st.tell("a bound driver whose gang cannot fit starts with what does, and says so", func(s *story) {
		s.cores(5)
		s.submit(App{Name: "low", Executors: 3, InCode: pairs("spark.executor.cores", "2")})
		s.await("low", Executors.Is(2), Says("starting with what fits"))
	})
	st.tell("members that gather in vain are let go", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "mpi", Executors: 3, Annotations: pairs("muster.dev/joint-start", "true"), InCode: pairs("spark.executor.instances", "2")})
		s.await("mpi", Executors.Is(2))
	})
}
