package integration

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/autoscaler"
	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

// demands wants that many demand pods for the nodes of the story.
func (s *story) demands(want int) Condition {
	return func(*World, string) string {
		pods, err := s.Client.CoreV1().Pods(sandbox.SystemNamespace).List(s.t.Context(), metav1.ListOptions{LabelSelector: "muster.dev/demand"})
		s.must(err)
		var got []string
		for _, pod := range pods.Items {
			if pod.Spec.NodeSelector[storyLabel] == s.id {
				got = append(got, pod.Annotations["muster.dev/demand-for"])
			}
		}
		if len(got) != want {
			return fmt.Sprintf("%d demand pods, want %d: %s", len(got), want, strings.Join(got, " "))
		}
		return ""
	}
}

// autoscale steps an autoscaler over a pool of four-core nodes until it adds some, and returns how many.
func (s *story) autoscale() int {
	s.t.Helper()
	scaler := &autoscaler.Autoscaler{Client: s.Client,
		Pools: []autoscaler.Pool{{Name: s.name("pool"), Max: 10, Room: Resources("cpu", "4", "memory", "64Gi"), Labels: s.own(nil)}}}
	var added []string
	s.Eventually("the autoscaler to add nodes", func() bool {
		var err error
		added, err = scaler.Step(s.t.Context())
		s.must(err)
		return len(added) > 0
	})
	return len(added)
}

// awaitMarked returns once the autoscaler would act on that many of the story's demand pods.
func (s *story) awaitMarked(want int) {
	s.t.Helper()
	s.Eventually(fmt.Sprint(want, " demand pods to be Unschedulable"), func() bool {
		pods, err := s.Client.CoreV1().Pods(sandbox.SystemNamespace).List(s.t.Context(), metav1.ListOptions{})
		s.must(err)
		n := 0
		for _, pod := range pods.Items {
			if pod.Spec.NodeSelector[storyLabel] == s.id && len(pod.Status.Conditions) > 0 && pod.Status.Conditions[0].Reason == string(unschedulable) {
				n++
			}
		}
		return n == want
	})
}

func TestDemand(t *testing.T) {
	st := newStage(t)
	st.must((&autoscaler.Autoscaler{Client: st.Client}).Announce(t.Context()))
	st.start()
	defer st.wait()

	st.tell("a pool grows from zero for the whole gang at once", func(s *story) {
		s.submit(App{Name: "etl", Executors: 11})
		s.awaitMarked(12)
		s.waits("etl", reason.NodesFull, "")
		if added := s.autoscale(); added != 3 {
			s.t.Errorf("the autoscaler added %d nodes, want 3", added)
		}
		s.await("etl", Completed.Is(1), s.demands(0))
	})
	st.tell("demand stays until the executors take their places", func(s *story) {
		s.submit(App{Name: "slow", Executors: 3, Startup: never})
		s.awaitMarked(4)
		s.autoscale()
		s.await("slow", Drivers.Is(1), s.demands(3))
		s.create(s.executor("slow", "slow-exec-1", s.pod("slow-driver")))
		s.await("slow", Executors.Is(1), s.demands(2))
		s.cancel("slow")
		s.await("slow", s.demands(0))
	})
	st.tell("another gang's unclaimed slots are not mistaken for free room", func(s *story) {
		s.cores(8)
		s.admit(App{Name: "slow", Executors: 7})
		s.submit(App{Name: "etl", Executors: 3})
		s.awaitMarked(11)
		if added := s.autoscale(); added != 1 {
			s.t.Errorf("the autoscaler added %d nodes, want 1", added)
		}
		s.starts("etl")
	})
	st.tell("one executor to a node", func(s *story) {
		s.submit(App{Name: "apart", Executors: 3, OnePerNode: true})
		s.awaitMarked(4)
		if added := s.autoscale(); added != 3 {
			s.t.Errorf("the autoscaler added %d nodes, want 3", added)
		}
		s.starts("apart")
	})
	st.tell("a gang that waits for quota asks for nothing", func(s *story) {
		s.queues(`resources: {max: {cpu: 6}}`)
		s.cores(4)
		s.run(App{Name: "first", Executors: 3})
		s.submit(App{Name: "second", Executors: 5})
		s.waits("second", reason.QueueFull, "")
		s.keeps("second", s.demands(0))
		s.finish("first")
		s.await("second", s.demands(6))
		s.cancel("second")
		s.await("second", s.demands(0))
	})
	for name, limit := range map[string]string{"max": `resources: {max: {cpu: 9}}`, "maxapplications": `maxapplications: 2`,
		"user limit": `limits: [{users: ["*"], maxresources: {cpu: 9}}]`} {
		st.tell("gangs are charged against a "+name+" cumulatively", func(s *story) {
			s.queues(limit)
			s.line(App{Name: "etl", Count: 4, Executors: 3})
			s.await("etl-*", s.demands(8))
			s.keeps("etl-*", s.demands(8))
			for _, pod := range s.Pods(s.name("etl-*")) {
				if why, _ := s.Reason(strings.TrimSuffix(pod.Name, "-driver")); why == string(unschedulable) {
					s.t.Errorf("%s is Unschedulable, which asks for a node", pod.Name)
				}
			}
		})
	}
	st.tell("a queue opts out, and back in", func(s *story) {
		s.queues(`properties: {muster.dev/demand: false}`)
		s.submit(App{Name: "etl", Executors: 3})
		s.waits("etl", "", "room for")
		s.keeps("etl", s.demands(0))
		s.queues(`properties: {muster.dev/demand: true}`)
		s.await("etl", s.demands(4))
		s.queues(`properties: {muster.dev/paused: true}`)
		s.await("etl", s.demands(0))
	})
	st.tell("surplus asks for nodes only within its quota", func(s *story) {
		s.queues(`resources: {max: {cpu: 6}}`)
		s.cores(2)
		s.run(App{Name: "elastic", Executors: 1, MaxExecutors: 20})
		s.scale("elastic", 10)
		s.await("elastic", Pending.Is(9), WaitsFor("", ""))
		s.Pause(quiet)
		if added := s.autoscale(); added != 1 {
			s.t.Errorf("the autoscaler added %d nodes, want 1", added)
		}
		s.await("elastic", Executors.Is(5), WaitsFor(reason.QueueFull, ""))
	})
	st.tell("dynamic allocation asks for its initial executors, not a cut-down gang", func(s *story) {
		s.submit(App{Name: "elastic", Executors: 1, MaxExecutors: 20, Conf: pairs("spark.dynamicAllocation.initialExecutors", "7")})
		s.await("elastic", s.demands(8))
	})
	st.wait()

	st.restart("--demand-timeout=6s")
	st.tell("demand that nobody answers expires", func(s *story) {
		s.submit(App{Name: "etl", Executors: 3})
		s.await("etl", s.demands(4))
		s.await("etl", s.demands(0))
		s.cores(4)
		s.starts("etl")
	})
	st.wait()

	st.restart("--demand-image= no image")
	st.tell("a gang whose demand pods are refused asks with its own", func(s *story) {
		s.submit(App{Name: "etl", Executors: 3})
		s.waits("etl", unschedulable, "room for")
		s.keeps("etl", s.demands(0), WaitsFor(unschedulable, ""))
	})
}
