package integration

import (
	"fmt"
	"testing"
	"time"

	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

const soon = "preemption.delay: 300ms"

// asker needs three cores.
var asker = App{Name: "asker", Queue: "owner", Executors: 2}

// lend sets up a queue "owner" and a queue "borrower", with their guarantees in cores and the borrower's properties.
func (s *story) lend(owner, borrower int, properties string) {
	s.t.Helper()
	s.queues(fmt.Sprintf(`properties: {%s}, queues: [{name: owner, resources: {guaranteed: {cpu: %d}}},
		{name: borrower, resources: {guaranteed: {cpu: %d}}, properties: {%s}}]`, soon, owner, borrower, properties))
}

// grow runs an application of one executor that then takes surplus, up to that many in all.
func (s *story) grow(app App, executors int) {
	s.t.Helper()
	app.Executors, app.MaxExecutors = max(app.Executors, 1), 50
	s.run(app)
	s.scale(app.Name, executors)
	s.await(app.Name, Running.Is(executors))
}

func TestReclaim(t *testing.T) {
	st := newStage(t)
	st.start("--claim-after=500ms")
	defer st.wait()

	st.tell("the fewest, newest surplus executors go, and both sides are told", func(s *story) {
		s.lend(4, 2, "")
		s.cores(10)
		s.run(App{Name: "static", Queue: "borrower", Executors: 2})
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.run(asker)
		s.await("elastic", ExecutorsLost.Is(2), Executors.Is(3), Pending.Is(2), Says("make room for queue "+s.path("owner")))
		s.await("asker", Says("evicted 2 pods of queue "+s.path("borrower")))
		s.await("static", ExecutorsLost.Is(0))
		s.pod("elastic-exec-1")
		s.keeps("*", ExecutorsLost.Is(2), DriversLost.Is(0))
	})
	st.tell("one large victim makes room for a whole small gang", func(s *story) {
		s.lend(4, 1, "")
		s.cores(9)
		s.grow(App{Name: "elastic", Queue: "borrower", Cores: 4}, 2)
		s.run(asker)
		s.await("elastic", ExecutorsLost.Is(1))
	})
	st.tell("small victims make room for large executors, on as few nodes as will do", func(s *story) {
		s.lend(9, 1, "")
		s.addNodes(Nodes{Count: 4, CPU: "4"})
		s.grow(App{Name: "elastic", Queue: "borrower"}, 15)
		s.run(App{Name: "asker", Queue: "owner", Executors: 2, Cores: 4})
		s.await("elastic", ExecutorsLost.Is(9))
	})
	st.tell("like gangs each take their room, as far as the guarantee goes", func(s *story) {
		s.lend(6, 1, "")
		s.cores(12)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 11)
		s.submit(App{Name: "asker", Queue: "owner", Count: 4, Executors: 2})
		s.await("asker-*", Completed.Is(2))
		s.keeps("elastic", ExecutorsLost.Is(6))
	})
	st.tell("a larger streaming successor takes the difference", func(s *story) {
		s.lend(5, 1, "")
		s.cores(8)
		old, larger := s.stream("old", 2, "5m"), s.stream("new", 4, "")
		old.Queue, larger.Queue = "owner", "owner"
		s.run(old)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 4)
		s.stop("old")
		s.run(larger)
		s.await("elastic", ExecutorsLost.Is(2))
	})
	st.tell("a gang that was forecast too small takes the difference", func(s *story) {
		s.lend(5, 1, "")
		s.cores(8)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 4)
		s.run(App{Name: "asker", Queue: "owner", Executors: 2, InCode: pairs("spark.executor.cores", "2")})
		s.await("elastic", ExecutorsLost.Is(2))
	})
	st.tell("a gang with on-demand claims takes its room", func(s *story) {
		s.lend(4, 1, "")
		s.cores(6)
		s.AddStorageClass(s.id)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.run(App{Name: "asker", Queue: "owner", Executors: 2, Volume: s.id})
		s.await("elastic", ExecutorsLost.Is(3))
	})
	st.tell("a guarantee of GPUs alone", func(s *story) {
		s.queues(`properties: {` + soon + `}, queues: [{name: owner, resources: {guaranteed: {nvidia.com/gpu: 2}}},
			{name: borrower, resources: {guaranteed: {cpu: 100}}}]`)
		s.addNodes(Nodes{CPU: "16", GPU: 4})
		s.grow(App{Name: "elastic", Queue: "borrower", GPU: 1}, 4)
		s.run(App{Name: "asker", Queue: "owner", Executors: 2, GPU: 1})
		s.await("elastic", ExecutorsLost.Is(2))
	})
	st.tell("a required zone is cleared, and no other", func(s *story) {
		s.lend(4, 1, "")
		s.addNodes(zone("a", "3", 1), zone("b", "4", 1))
		s.grow(App{Name: "elastic", Queue: "borrower"}, 6)
		s.run(App{Name: "asker", Queue: "owner", Executors: 2, Annotations: pairs("muster.dev/topology", "required")})
		s.await("asker", Zones.Is(1))
		s.await("elastic", ExecutorsLost.Is(3))
	})
	st.tell("client mode takes and gives", func(s *story) {
		s.lend(4, 1, "")
		s.cores(5)
		s.run(App{Name: "shell", Queue: "borrower", Client: true, Executors: 5}, App{Name: "asker", Queue: "owner", Client: true, Executors: 3})
		s.await("shell", ExecutorsLost.Is(3))
	})
	st.tell("a lost member takes its room back", func(s *story) {
		s.lend(4, 1, "")
		s.addNodes(Nodes{Name: "steady", CPU: "1", Labels: pairs("kind", "steady")}, Nodes{Name: "spot", CPU: "2"})
		s.run(App{Name: "asker", Queue: "owner", Executors: 2, Conf: pairs("spark.kubernetes.driver.node.selector.kind", "steady")})
		s.cores(5)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 4)
		s.RemoveNodes(s.name("spot-0"))
		s.await("asker", ExecutorsLost.Is(2), Running.Is(2))
	})
	st.tell("an asker that is deleted leaves the freed room to others", func(s *story) {
		s.lend(4, 1, "")
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower", PodShutdown: 6 * time.Second}, 5)
		s.submit(asker)
		s.waits("asker", reason.Reclaiming, "")
		s.cancel("asker")
		s.await("elastic", ExecutorsLost.Is(3), Running.Is(5))
	})
	st.tell("a leaf with no guarantee of its own lives on its parent's", func(s *story) {
		s.queues(`properties: {` + soon + `}, queues: [{name: borrower}, {name: team, resources: {guaranteed: {cpu: 4}}, queues: [{name: leaf}]}]`)
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.run(App{Name: "asker", Queue: "team.leaf", Executors: 2})
	})
	st.tell("a leaf within its guarantee is not taken from for its sibling's excess", func(s *story) {
		s.queues(`properties: {` + soon + `}, queues: [{name: owner, resources: {guaranteed: {cpu: 4}}}, {name: team, resources: {guaranteed: {cpu: 6}},
			queues: [{name: modest, resources: {guaranteed: {cpu: 5}}}, {name: greedy, resources: {guaranteed: {cpu: 1}}}]}]`)
		s.cores(11)
		s.grow(App{Name: "greedy", Queue: "team.greedy"}, 5)
		s.grow(App{Name: "modest", Queue: "team.modest"}, 4)
		s.run(asker)
		s.await("modest", ExecutorsLost.Is(0))
	})
	st.tell("a borrower's anti-affinity does not defeat a guarantee", func(s *story) {
		s.lend(4, 1, "")
		s.addNodes(Nodes{Count: 2, CPU: "8"})
		s.grow(App{Name: "shy", Queue: "borrower", Template: avoiding(pairs("spark-role", "executor"))}, 2)
		s.run(asker)
		s.await("shy", ExecutorsLost.Is(1))
	})
	st.tell("a removed queue's surplus can still be taken", func(s *story) {
		s.lend(4, 6, "")
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.queues(`properties: {` + soon + `}, queues: [{name: owner, resources: {guaranteed: {cpu: 4}}}]`)
		s.run(asker)
	})
	st.tell("freed room is the asker's while victims take their time", func(s *story) {
		s.lend(4, 1, "")
		s.cores(6)
		s.grow(App{Name: "elastic", Queue: "borrower", PodShutdown: never}, 5)
		s.submit(asker)
		s.waits("asker", reason.Reclaiming, "")
		var victims []string
		s.Eventually("three victims", func() bool {
			victims = nil
			for _, pod := range s.Pods(s.name("elastic")) {
				if pod.DeletionTimestamp != nil {
					victims = append(victims, pod.Name)
				}
			}
			return len(victims) == 3
		})
		s.addPod(Pod{Name: "urgent", Queue: "owner"})
		s.ForceDeletePods(victims[0])
		s.ForceDeletePods(victims[1])
		s.keeps("asker", Bound.Is(0))
		s.ForceDeletePods(victims[2])
		s.starts("asker")
	})
	st.tell("static executors go next, leaving each application one", func(s *story) {
		s.lend(6, 1, "")
		s.cores(6)
		s.run(App{Name: "static", Queue: "borrower", Executors: 5, Conf: pairs("spark.executor.maxNumFailures", "20")})
		s.submit(App{Name: "greedy", Queue: "owner", Executors: 4})
		s.spared("greedy")
		s.cancel("greedy")
		s.run(App{Name: "asker", Queue: "owner", Executors: 3})
		s.await("static", Executors.Is(1), Drivers.Is(1), Pending.Is(4))
		s.finish("asker")
		s.await("static", Running.Is(5))
	})
	st.tell("streaming jobs go last", func(s *story) {
		s.lend(4, 1, "")
		s.cores(10)
		s.run(App{Name: "batch", Queue: "borrower", Executors: 4},
			App{Name: "streaming", Queue: "borrower", Executors: 4, Annotations: pairs("muster.dev/hold-for", "1s")}, asker)
		s.await("streaming", ExecutorsLost.Is(0))
	})
	st.tell("victims come only from nodes that the gang can use", func(s *story) {
		s.lend(4, 1, "")
		a, b := pairs("pool", "a"), pairs("pool", "b")
		s.addNodes(Nodes{Name: "a", CPU: "5", Labels: a}, Nodes{Name: "b", CPU: "5", Labels: b})
		s.grow(App{Name: "a", Queue: "borrower", NodeSelector: a}, 4)
		s.grow(App{Name: "b", Queue: "borrower", NodeSelector: b}, 4)
		s.run(App{Name: "asker", Queue: "owner", Executors: 2, NodeSelector: a})
		s.await("a", ExecutorsLost.Is(3))
		s.await("b", ExecutorsLost.Is(0))
	})
	st.tell("a parent's max is taken back too", func(s *story) {
		s.queues(`properties: {` + soon + `}, resources: {max: {cpu: 6}}, queues: [{name: owner, resources: {guaranteed: {cpu: 3}}}, {name: borrower}]`)
		s.cores(32)
		s.grow(App{Name: "elastic", Queue: "borrower"}, 5)
		s.run(asker)
		s.await("elastic", ExecutorsLost.Is(3), Executors.Is(2))
	})
	st.tell("no annotation or priority defeats a guarantee", func(s *story) {
		s.lend(4, 1, "")
		s.cores(6)
		s.run(App{Name: "stubborn", Queue: "borrower", Executors: 5, Priority: 1000, Annotations: pairs("muster.dev/allow-reclaim", "false",
			"yunikorn.apache.org/allow-preemption", "false", "muster.dev/min-executors", "5", "muster.dev/hold-for", "1s")}, asker)
		s.await("stubborn", ExecutorsLost.Is(3), DriversLost.Is(0))
	})
	st.tell("a borrower's claim does not defeat a guarantee", func(s *story) {
		s.lend(4, 1, "")
		s.cores(8)
		s.run(App{Name: "busy", Queue: "borrower", Executors: 1})
		s.submit(App{Name: "large", Queue: "borrower", Executors: 7, Priority: 1000})
		s.passOver("large", App{Queue: "borrower", Executors: 1})
		s.run(asker)
		s.await("busy", ExecutorsLost.Is(0))
	})
	st.tell("a hold does not defeat a guarantee", func(s *story) {
		s.lend(4, 1, "")
		s.cores(4)
		s.run(App{Name: "streaming", Queue: "borrower", Executors: 3, Annotations: pairs("muster.dev/hold-for", "10m")})
		s.stop("streaming")
		s.run(asker)
		s.queues(`properties: {muster.dev/max-hold: 0}, queues: [{name: owner}, {name: borrower}]`)
	})
	st.tell("unclaimed slots do not defeat a guarantee", func(s *story) {
		s.lend(4, 1, "")
		s.cores(6)
		s.admit(App{Name: "idle", Queue: "borrower", Executors: 5})
		s.run(asker)
		s.await("idle", DriversLost.Is(0))
	})
	st.tell("two hungry queues settle at their guarantees", func(s *story) {
		s.lend(5, 5, "")
		s.cores(10)
		s.grow(App{Name: "first", Queue: "borrower"}, 9)
		s.run(App{Name: "second", Queue: "owner", Executors: 1, MaxExecutors: 50})
		s.scale("second", 9)
		s.await("second", Executors.Is(4))
		s.await("first", Executors.Is(4))
		s.Hold(s.name("*"), 3*time.Second, ExecutorsLost.Is(5))
	})
	st.tell("a gang that needs a host port takes it from a borrower", func(s *story) {
		s.lend(4, 1, "")
		s.addNodes(Nodes{Count: 3, CPU: "2"})
		s.grow(App{Name: "elastic", Queue: "borrower", Template: hostPort}, 3)
		s.run(App{Name: "asker", Queue: "owner", Executors: 1, Template: hostPort})
		s.await("elastic", ExecutorsLost.Is(1))
	})
}
