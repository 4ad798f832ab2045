package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

func (s *story) awaitMoment(app, words string) {
	s.t.Helper()
	s.awaitNone(func() string {
		if !slices.ContainsFunc(s.explain(app).Timeline, func(m status.Moment) bool { return strings.Contains(m.What, words) }) {
			return fmt.Sprintf("the timeline of %s never says %q", app, words)
		}
		return ""
	})
}

// passOver lets short jobs overtake a waiting gang until it has a claim.
func (s *story) passOver(gang string, small App) {
	s.t.Helper()
	s.allWait(gang, 1)
	small.Name = "passing"
	s.run(small)
	s.awaitMoment(gang, "claims the room")
	s.cancel("passing")
	s.await("passing", Bound.Is(0))
}

func TestClaims(t *testing.T) {
	st := newStage(t)
	st.start("--claim-after=500ms")
	defer st.wait()

	st.tell("a gang that is passed over gets the room that frees up", func(s *story) {
		s.cores(8)
		s.run(App{Name: "busy", Count: 3, Executors: 1})
		s.submit(App{Name: "large", Executors: 5})
		s.passOver("large", App{Executors: 1})
		s.submit(App{Name: "small", Executors: 1})
		s.waits("small", reason.BehindClaim, "root."+s.id)
		s.finish("busy-0")
		s.keeps("small", Bound.Is(0))
		s.finish("busy-1")
		s.starts("large")
		s.finish("busy-2")
		s.starts("small")
	})
	st.tell("a claim keeps quota too", func(s *story) {
		s.queues(`queues: [{name: a, resources: {max: {cpu: 6}}}, {name: b}]`)
		s.cores(32)
		s.run(App{Name: "busy", Queue: "a", Count: 2, Executors: 1})
		s.submit(App{Name: "large", Queue: "a", Executors: 4})
		s.passOver("large", App{Queue: "a", Executors: 1})
		s.submit(App{Name: "small", Queue: "a", Executors: 1})
		s.waits("small", reason.BehindClaim, "")
		s.run(App{Name: "elsewhere", Queue: "b", Executors: 3})
		s.finish("busy-*")
		s.starts("large")
	})
	st.tell("a claim on one pool delays nothing in another", func(s *story) {
		a, b := pairs("pool", "a"), pairs("pool", "b")
		s.addNodes(Nodes{Name: "a", CPU: "6", Labels: a}, Nodes{Name: "b", CPU: "4", Labels: b})
		s.run(App{Name: "busy", Executors: 3, NodeSelector: a})
		s.submit(App{Name: "large", Executors: 5, NodeSelector: a})
		s.passOver("large", App{Executors: 1, NodeSelector: a})
		s.run(App{Name: "other", Executors: 1, NodeSelector: b}, App{Name: "anywhere", Executors: 1})
		s.await("anywhere", s.on("", "b-0"))
	})
	st.tell("small work runs in room that the gang could not use", func(s *story) {
		s.addNodes(Nodes{Name: "big", CPU: "9", Labels: pairs("size", "big")})
		s.run(App{Name: "busy", Executors: 3})
		s.submit(App{Name: "large", Executors: 2, Cores: 4})
		s.passOver("large", App{Executors: 1})
		s.addNodes(Nodes{Name: "tiny", CPU: "3"})
		s.run(App{Name: "small", Executors: 1})
	})
	st.tell("a claim does not hold off what ranks above it, nor a lost member", func(s *story) {
		s.cores(8)
		s.run(App{Name: "busy", Executors: 3})
		s.submit(App{Name: "large", Executors: 7})
		s.passOver("large", App{Executors: 1})
		s.run(App{Name: "urgent", Executors: 1, Priority: 100})
		s.FailPods(s.name("busy-exec-1"), "OOMKilled")
		s.await("busy", ExecutorsLost.Is(1), Running.Is(3))
	})
	st.tell("a claim holds off surplus", func(s *story) {
		s.cores(8)
		s.run(App{Name: "elastic", Executors: 1, MaxExecutors: 8}, App{Name: "busy", Executors: 1})
		s.submit(App{Name: "large", Executors: 5})
		s.passOver("large", App{Executors: 1})
		s.scale("elastic", 5)
		s.await("elastic", Pending.Is(4), WaitsFor(reason.BehindClaim, ""))
		s.finish("busy")
		s.starts("large")
	})
	st.tell("a claim outlives an edit of the queue file", func(s *story) {
		s.cores(6)
		s.run(App{Name: "busy", Executors: 3})
		s.submit(App{Name: "large", Executors: 5})
		s.passOver("large", App{Executors: 1})
		s.submit(App{Name: "small", Executors: 1})
		s.waits("small", reason.BehindClaim, "")
		s.queues(`maxapplications: 100`)
		s.keeps("small", Bound.Is(0))
	})
	st.tell("a queue of large gangs gets its share against a backlog of small ones, and no more", func(s *story) {
		s.queues(`properties: {preemption.delay: 1h}, queues: [{name: large, resources: {guaranteed: {cpu: 6}}}, {name: small, resources: {guaranteed: {cpu: 6}}}]`)
		s.cores(12)
		s.submit(App{Name: "small", Queue: "small", Count: 24, Executors: 1})
		s.await("small-*", Running.Is(6))
		s.line(App{Name: "large", Queue: "large", Count: 3, Executors: 5})
		s.finishOne("small-*")
		s.await("small-*", Completed.Is(7))
		s.Pause(quiet)
		for range 3 {
			s.finishOne("small-*")
		}
		s.await("large-*", Completed.Is(1))
		for done := 8; done < 12; done++ {
			s.finishOne("small-*")
			s.await("small-*", Completed.Is(done), Running.Is(3))
		}
		s.await("large-*", Completed.Is(1))
	})
	st.tell("a claim goes with its gang", func(s *story) {
		s.cores(6)
		s.run(App{Name: "busy", Executors: 3})
		s.submit(App{Name: "large", Executors: 5})
		s.passOver("large", App{Executors: 1})
		s.submit(App{Name: "small", Executors: 1})
		s.waits("small", reason.BehindClaim, "")
		s.cancel("large")
		s.starts("small")
	})
	st.tell("a gang that could never fit claims nothing", func(s *story) {
		s.cores(6)
		s.line(App{Name: "huge", Executors: 6})
		s.run(App{Name: "first", Executors: 1})
		s.Pause(quiet)
		s.run(App{Name: "second", Executors: 3})
	})
	st.tell("a steady stream of small jobs does not starve a gang of the whole pool", func(s *story) {
		s.addNodes(Nodes{Count: 2, CPU: "4"})
		s.submit(App{Name: "small", Count: 30, Every: 250 * time.Millisecond, Executors: 1, Run: time.Second})
		s.await("small-*", Completed.AtLeast(3))
		s.run(App{Name: "large", Executors: 7})
		if s.count("small-*", Incomplete) == 0 {
			s.t.Error("the gang started only after the whole stream")
		}
		s.finish("large")
		s.await("small-*", Unfinished.Is(0))
	})
	st.wait()

	st.restart("--claim-after=500ms", "--claim-patience=2s")
	st.tell("a claim that gains nothing lapses", func(s *story) {
		s.cores(6)
		s.run(App{Name: "streaming", Executors: 3})
		s.submit(App{Name: "large", Executors: 5})
		s.passOver("large", App{Executors: 1})
		s.run(App{Name: "small", Executors: 1})
		s.awaitMoment("large", "lapsed")
	})
}
