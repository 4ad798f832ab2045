package integration

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	. "muster.dev/muster/internal/sandbox/world"
)

// line submits applications in order, each once the last is waiting.
func (s *story) line(apps ...App) {
	s.t.Helper()
	for _, app := range apps {
		s.submit(app)
		if app.Count > 1 {
			app.Name += "-*"
		}
		s.allWait(app.Name, max(app.Count, 1))
	}
}

// startInOrder finishes each application in turn, on nodes that hold one at a time.
func (s *story) startInOrder(apps ...string) {
	s.t.Helper()
	for _, app := range apps {
		s.starts(app)
		s.finish(app)
	}
}

// finishOne ends the oldest running application that matches.
func (s *story) finishOne(apps string) {
	s.t.Helper()
	for _, pod := range s.Pods(s.name(apps)) {
		if name, ok := strings.CutSuffix(pod.Name, "-driver"); ok && pod.Status.Phase == corev1.PodRunning && s.Count(name, Finished) == 0 {
			s.Finish(name)
			return
		}
	}
	s.t.Fatalf("none of %s runs", apps)
}

func TestOrder(t *testing.T) {
	st := newStage(t)
	st.start("--claim-after=200ms") // so that a backlog is always old enough for claims
	defer st.wait()

	for name, scale := range map[string]int{"that match the cluster": 1, "far above the cluster": 100} {
		st.tell("guarantees "+name+" split a backlog 1:3 at two levels", func(s *story) {
			s.queues(fmt.Sprintf(`properties: {preemption.delay: 1h}, queues: [
				{name: a, resources: {guaranteed: {cpu: %d}}, queues: [{name: x, resources: {guaranteed: {cpu: %d}}}, {name: y, resources: {guaranteed: {cpu: %d}}}]},
				{name: b, resources: {guaranteed: {cpu: %d}}, queues: [{name: x, resources: {guaranteed: {cpu: %d}}}, {name: y, resources: {guaranteed: {cpu: %d}}}]}]`,
				8*scale, 2*scale, 6*scale, 24*scale, 6*scale, 18*scale))
			s.line(App{Name: "ax", Queue: "a.x", Count: 8, Executors: 1}, App{Name: "ay", Queue: "a.y", Count: 10, Executors: 1},
				App{Name: "bx", Queue: "b.x", Count: 10, Executors: 1}, App{Name: "by", Queue: "b.y", Count: 16, Executors: 1})
			s.cores(32)
			for _, ending := range []string{"by", "by", "ax", "ay", "by", "bx", "by", "ay", ""} {
				s.await("*", Bound.Is(32), Running.Is(16))
				for apps, share := range map[string]int{"a*": 4, "b*": 12, "ax-*": 1, "ay-*": 3, "bx-*": 3, "by-*": 9} {
					if got := s.count(apps, Drivers); got < share-1 || got > share+1 {
						s.t.Fatalf("%s runs %d gangs, want %d to within one", apps, got, share)
					}
				}
				if ending != "" {
					s.finishOne(ending + "-*")
				}
			}
		})
	}
	st.tell("an idle guarantee is lent out, up to the borrower's max", func(s *story) {
		s.queues(`queues: [{name: idle, resources: {guaranteed: {cpu: 10}}}, {name: busy, resources: {guaranteed: {cpu: 2}, max: {cpu: 8}}}]`)
		s.cores(12)
		s.submit(App{Name: "busy", Queue: "busy", Count: 5, Executors: 1})
		s.await("busy-*", Completed.Is(4))
		s.keeps("busy-*", Bound.Is(8))
	})
	st.tell("the dominant resource decides a share", func(s *story) {
		s.queues(`queues: [{name: a, resources: {guaranteed: {cpu: 10, memory: 20Gi}}}, {name: b, resources: {guaranteed: {cpu: 10, memory: 20Gi}}}]`)
		s.cores(8)
		s.run(App{Name: "memory", Queue: "a", Executors: 1, MemoryMiB: 14000}, App{Name: "cores", Queue: "b", Executors: 3}, App{Name: "gate", Queue: "b", Executors: 1})
		s.line(App{Name: "a", Queue: "a", Executors: 1}, App{Name: "b", Queue: "b", Executors: 1})
		s.startInOrder("gate", "b", "a")
	})
	st.tell("within a queue, priority and then submission", func(s *story) {
		s.line(App{Name: "z", Executors: 1}, App{Name: "a", Executors: 1}, App{Name: "urgent", Executors: 1, Priority: 100}, App{Name: "m", Executors: 1})
		s.cores(2)
		s.startInOrder("urgent", "z", "a", "m")
	})
	st.tell("a queue can ignore priority", func(s *story) {
		s.queues(`properties: {application.sort.priority: disabled}`)
		s.line(App{Name: "first", Executors: 1}, App{Name: "urgent", Executors: 1, Priority: 100})
		s.cores(2)
		s.startInOrder("first", "urgent")
	})
	st.tell("between queues, priority with offsets and fences", func(s *story) {
		s.queues(`queues: [{name: plain}, {name: raised, properties: {priority.offset: 150}}, {name: fenced, properties: {priority.policy: fence}}]`)
		s.line(App{Name: "fenced", Queue: "fenced", Executors: 1, Priority: 1000}, App{Name: "plain", Queue: "plain", Executors: 1, Priority: 100},
			App{Name: "raised", Queue: "raised", Executors: 1})
		s.cores(2)
		s.startInOrder("raised", "plain", "fenced")
	})
	st.tell("one user's many jobs do not bury another's one", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "ann", ServiceAccount: "ann", Count: 12, Executors: 1})
		s.await("ann-*", Completed.Is(2))
		s.line(App{Name: "bob", ServiceAccount: "bob", Executors: 1})
		s.finishOne("ann-*")
		s.starts("bob")
	})
	for policy, want := range map[string][2]int{"fifo": {7, 1}, "fair": {4, 4}} {
		st.tell("surplus under "+policy, func(s *story) {
			s.queues(`properties: {application.sort.policy: ` + policy + `}`)
			s.cores(4)
			s.run(App{Name: "first", Executors: 1, MaxExecutors: 10}, App{Name: "second", Executors: 1, MaxExecutors: 10})
			s.scale("*", 9)
			s.Eventually("the surplus to be in line", func() bool { return s.explain("first").Pending+s.explain("second").Pending == 16 })
			s.addNodes(Nodes{Name: "more", CPU: "6"})
			s.await("*", Executors.Is(8))
			s.await("first", Executors.Is(want[0]))
			s.await("second", Executors.Is(want[1]))
		})
	}
	st.tell("surplus takes its turn by the queues' shares", func(s *story) {
		s.queues(`properties: {preemption.delay: 1h}, queues: [{name: a, resources: {guaranteed: {cpu: 3}}}, {name: b, resources: {guaranteed: {cpu: 9}}}]`)
		s.cores(4)
		s.run(App{Name: "a", Queue: "a", Executors: 1, MaxExecutors: 10}, App{Name: "b", Queue: "b", Executors: 1, MaxExecutors: 10})
		s.scale("*", 10)
		s.Eventually("the surplus to be in line", func() bool { return s.explain("a").Pending+s.explain("b").Pending == 18 })
		s.addNodes(Nodes{Name: "more", CPU: "8"})
		s.await("a", Executors.Is(2))
		s.await("b", Executors.Is(8))
	})
	st.tell("a lost member is replaced ahead of new applications", func(s *story) {
		s.cores(4)
		s.run(App{Name: "running", Executors: 3})
		s.line(App{Name: "urgent", Executors: 1, Priority: 100})
		s.addPod(Pod{Name: "plain"})
		s.FailPods(s.name("running-exec-[12]"), "OOMKilled")
		s.await("running", ExecutorsLost.Is(2), Running.Is(3))
	})
	st.tell("members of a lost node take the next room, one by one", func(s *story) {
		s.addNodes(Nodes{Name: "steady", CPU: "1", Labels: pairs("kind", "steady")}, Nodes{Name: "spot", CPU: "2"})
		s.run(App{Name: "running", Executors: 2, Conf: pairs("spark.kubernetes.driver.node.selector.kind", "steady")})
		s.addPod(Pod{Name: "plain"})
		s.waits("plain", "", "room for")
		s.RemoveNodes(s.name("spot-0"))
		s.await("running", Pending.Is(2), WaitsFor(unschedulable, ""))
		s.addNodes(Nodes{Name: "new", CPU: "1"})
		s.await("running", Executors.Is(1))
		s.await("plain", Bound.Is(0))
	})
}
