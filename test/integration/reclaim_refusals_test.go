package integration

import (
	"fmt"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "muster.dev/muster/internal/sandbox/world"
)

// spared checks that an asker keeps waiting, and that nothing of the story has been evicted.
func (s *story) spared(asker string) {
	s.t.Helper()
	s.waits(asker, "", "")
	s.keeps("*", ExecutorsLost.Is(0), DriversLost.Is(0))
	s.await(asker, Bound.Is(0))
}

// budget covers an application's executors, and says what the disruption controller would.
func (s *story) budget(app string, allowed int32) {
	s.t.Helper()
	s.apply(fmt.Sprintf("apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: %[1]s}\n"+
		"spec: {minAvailable: 1, selector: {matchLabels: {spark-app-name: %[1]s}}}", s.name(app)))
	budgets := s.Client.PolicyV1().PodDisruptionBudgets(s.id)
	budget, err := budgets.Get(s.t.Context(), s.name(app), metav1.GetOptions{})
	s.must(err)
	budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, DisruptionsAllowed: allowed,
		CurrentHealthy: 1 + allowed, DesiredHealthy: 1, ExpectedPods: 1 + allowed}
	_, err = budgets.UpdateStatus(s.t.Context(), budget, metav1.UpdateOptions{})
	s.must(err)
}

func TestReclaimRefusals(t *testing.T) {
	st := newStage(t)
	st.start()
	defer st.wait()

	// First, because it is long: a pod that its budget has refused is spared for half a minute.
	st.tell("a disruption budget holds, for the whole plan", func(s *story) {
		s.lend(4, 1, "")
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.budget("elastic", 2)
		s.submit(asker)
		s.spared("asker")
		s.budget("elastic", 3)
		s.starts("asker")
	})
	st.tell("a budget's refusal turns to other victims", func(s *story) {
		s.lend(4, 1, "")
		s.cores(10)
		s.grow(App{Name: "open", Queue: "borrower"}, 4)
		s.grow(App{Name: "guarded", Queue: "borrower"}, 4)
		s.budget("guarded", 0)
		s.run(asker)
		s.await("guarded", ExecutorsLost.Is(0))
	})
	st.tell("nothing goes before the delay", func(s *story) {
		s.queues(`queues: [{name: owner, resources: {guaranteed: {cpu: 4}}, properties: {preemption.delay: 1h}}, {name: borrower}]`)
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.submit(asker)
		s.spared("asker")
		s.lend(4, 1, "")
		s.starts("asker")
	})
	st.tell("nothing is evicted when that would not help", func(s *story) {
		s.lend(8, 1, "")
		s.addNodes(Nodes{Count: 2, CPU: "4"})
		s.addPod(Pod{Name: "foreign", Count: 2, Node: "node-{i}"})
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.submit(App{Name: "asker", Queue: "owner", Executors: 1, Cores: 4})
		s.spared("asker")
	})
	st.tell("a gang beyond its guarantee takes nothing", func(s *story) {
		s.lend(2, 1, "")
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.submit(asker)
		s.spared("asker")
	})
	st.tell("no queue is taken below its guarantee", func(s *story) {
		s.lend(4, 4, "")
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.submit(asker)
		s.spared("asker")
	})
	st.tell("a fence keeps its queues from taking outside it", func(s *story) {
		s.queues(`properties: {` + soon + `}, queues: [{name: borrower},
			{name: fence, properties: {preemption.policy: fence}, queues: [{name: owner, resources: {guaranteed: {cpu: 4}}}]}]`)
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.submit(App{Name: "asker", Queue: "fence.owner", Executors: 2})
		s.spared("asker")
	})
	st.tell("nothing is taken from a disabled queue", func(s *story) {
		s.lend(4, 1, "preemption.policy: disabled")
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.submit(asker)
		s.spared("asker")
	})
	st.tell("an application is kept under its limit of executor failures", func(s *story) {
		s.lend(4, 1, "")
		s.cores(6)
		s.run(App{Name: "static", Queue: "borrower", Executors: 5, Conf: pairs("spark.executor.maxNumFailures", "2")})
		s.submit(asker)
		s.spared("asker")
	})
	st.tell("drivers go only where their queue opts in, and then whole", func(s *story) {
		s.lend(4, 1, "")
		s.cores(6)
		s.run(App{Name: "job", Queue: "borrower", Count: 3, Executors: 1})
		s.submit(App{Name: "asker", Queue: "owner", Executors: 1})
		s.spared("asker")
		s.lend(4, 1, "muster.dev/reclaim-drivers: true")
		s.starts("asker")
		s.await("job-*", DriversLost.Is(1), Drivers.Is(2), Executors.Is(2))
	})
	st.tell("priority takes within a queue only where that is turned on", func(s *story) {
		s.queues(`properties: {` + soon + `}`)
		s.cores(6)
		s.grow(App{Name: "low"}, 5)
		s.submit(App{Name: "equal", Executors: 1}, App{Name: "high", Executors: 1, Priority: 100})
		s.spared("high")
		s.queues(`properties: {` + soon + `, muster.dev/reclaim-priority: true}`)
		s.starts("high")
		s.keeps("low", ExecutorsLost.Is(2))
		s.await("equal", Bound.Is(0))
	})
	st.tell("fair share above the guarantees only where that is turned on, and never in turns", func(s *story) {
		const queues = `queues: [{name: a, resources: {guaranteed: {cpu: 2}}}, {name: b, resources: {guaranteed: {cpu: 2}}}]`
		s.queues(`properties: {` + soon + `}, ` + queues)
		s.cores(11)
		s.grow(App{Name: "second", Queue: "b"}, 1)
		s.grow(App{Name: "first", Queue: "a"}, 8)
		s.scale("second", 8)
		s.await("second", Pending.Is(7))
		s.keeps("*", ExecutorsLost.Is(0))
		s.queues(`properties: {` + soon + `, muster.dev/reclaim-fair-share: true}, ` + queues)
		s.await("second", Executors.Is(4))
		s.Hold(s.name("*"), 3*time.Second, ExecutorsLost.Is(3))
	})
	st.tell("pods that are already terminating are room on its way", func(s *story) {
		s.lend(4, 1, "")
		s.cores(7)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 3)
		s.run(App{Name: "ending", Queue: "borrower", Executors: 2, PodShutdown: never})
		s.cancel("ending")
		s.submit(asker)
		s.spared("asker")
		s.ForceDeletePods(s.name("ending-*"))
		s.starts("asker")
	})
	st.wait()

	st.fixedFile = true
	st.applyQueues(`{preemption: {enabled: false}, queues: [{name: borrower}, {name: owner, resources: {guaranteed: {cpu: 4}}, properties: {` + soon + `}}]}`)
	st.tell("nothing is taken when the file turns reclaim off", func(s *story) {
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.submit(asker)
		s.spared("asker")
	})
}
