package integration

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

// stream is one run of the streaming job "clicks". It asks for no hold if that is empty.
func (s *story) stream(name string, executors int, hold string) App {
	app := App{Name: name, SparkName: "clicks", Executors: executors}
	if hold != "" {
		app.Conf = pairs("spark.kubernetes.driver.annotation.muster.dev/hold-for", hold)
	}
	return app
}

// stop deletes a streaming job, and returns once its room is held.
func (s *story) stop(app string) {
	s.t.Helper()
	s.cancel(app)
	s.awaitHold()
}

// awaitLapse returns once a job's timeline shows that it had a hold, and that the hold ran out.
func (s *story) awaitLapse(app string) {
	s.t.Helper()
	s.Eventually("the hold of "+app+" to lapse", func() bool {
		timeline := read[status.Explanation](s.scheduler, "/api/v1/applications/"+s.id+"/spark-"+s.name(app)).Timeline
		return slices.ContainsFunc(timeline, func(m status.Moment) bool { return m.What == "its hold lapsed" })
	})
}

func (s *story) awaitHold() {
	s.t.Helper()
	s.awaitNone(func() string {
		for _, a := range s.applications() {
			if a.Namespace == s.id && a.State == status.Holding && a.Used.IsZero() {
				return ""
			}
		}
		return "no application is Holding"
	})
}

func TestHolds(t *testing.T) {
	st := newStage(t)
	st.start("--replacement-timeout=1s")
	defer st.wait()

	st.tell("a smaller successor takes its room and frees the rest", func(s *story) {
		s.cores(6)
		s.run(s.stream("old", 5, "5m"))
		s.line(App{Name: "batch", Executors: 1, Priority: 100})
		s.stop("old")
		s.holdsCores(6)
		s.keeps("batch", Bound.Is(0))
		s.run(s.stream("new", 3, ""))
		s.starts("batch")
	})
	st.tell("a larger successor goes first for the difference", func(s *story) {
		s.cores(6)
		s.run(s.stream("old", 3, "5m"), App{Name: "busy", Executors: 1})
		s.line(App{Name: "batch", Executors: 1})
		s.stop("old")
		s.submit(s.stream("new", 5, ""))
		s.waits("new", "", "room for")
		s.keeps("batch", Bound.Is(0))
		s.finish("busy")
		s.starts("new")
	})
	st.tell("a larger successor waits for quota", func(s *story) {
		s.queues(`resources: {max: {cpu: 6}}`)
		s.cores(16)
		s.run(s.stream("old", 3, "5m"), App{Name: "busy", Executors: 1})
		s.stop("old")
		s.submit(s.stream("new", 5, ""))
		s.waits("new", reason.QueueFull, "")
		s.finish("busy")
		s.starts("new")
	})
	st.tell("a wider successor adds freed room to what is held", func(s *story) {
		s.cores(5)
		s.addPod(Pod{Name: "foreign", Node: "node-0"})
		s.run(s.stream("old", 3, "5m"))
		s.stop("old")
		wider := s.stream("new", 1, "")
		wider.Cores, wider.Conf = 3, pairs("spark.driver.cores", "2")
		s.submit(wider)
		s.waits("new", "", "room for")
		s.DeletePods(s.name("foreign"))
		s.starts("new")
	})
	st.tell("a successor may have executors of another size", func(s *story) {
		s.addNodes(Nodes{Count: 2, CPU: "3"})
		s.run(s.stream("old", 5, "5m"))
		s.line(App{Name: "batch", Executors: 1})
		s.stop("old")
		wider := s.stream("new", 2, "")
		wider.Cores = 2
		s.run(wider)
	})
	st.tell("a successor that comes while the old pods terminate", func(s *story) {
		s.cores(4)
		old := s.stream("old", 3, "5m")
		old.PodShutdown = never
		s.run(old)
		s.line(App{Name: "batch", Executors: 1})
		s.cancel("old")
		s.submit(s.stream("new", 3, ""))
		s.waits("new", "", "")
		s.ForceDeletePods(s.name("old-*"))
		s.starts("new")
	})
	st.tell("a successor that comes while the old pods fill its queue", func(s *story) {
		s.queues(`maxapplications: 1, resources: {max: {cpu: 4}}`)
		s.cores(16)
		old := s.stream("old", 3, "5m")
		old.PodShutdown = never
		s.run(old)
		s.cancel("old")
		s.submit(s.stream("new", 3, ""))
		s.waits("new", reason.QueueFull, "")
		s.ForceDeletePods(s.name("old-*"))
		s.starts("new")
	})
	st.tell("a crashed driver whose executors linger", func(s *story) {
		s.cores(4)
		s.run(s.stream("old", 3, "5m"))
		s.line(App{Name: "batch", Executors: 1})
		s.FailPods(s.name("old-driver"), "OOMKilled")
		s.submit(s.stream("new", 3, ""))
		s.waits("new", "", "")
		s.FailPods(s.name("old-exec-*"), "Error")
		s.starts("new")
	})
	st.tell("a successor that is submitted before the old one stops", func(s *story) {
		s.cores(4)
		s.run(s.stream("old", 3, "5m"))
		s.line(App{Name: "batch", Executors: 1})
		s.submit(s.stream("new", 3, ""))
		s.waits("new", "", "room for")
		s.cancel("old")
		s.starts("new")
	})
	st.tell("a query that stops its executors first, and its driver later", func(s *story) {
		s.cores(4)
		s.run(s.stream("old", 3, "5m"))
		s.line(App{Name: "batch", Executors: 1})
		s.scale("old", 0)
		s.await("old", Executors.Is(0))
		s.Pause(quiet)
		s.keeps("batch", Bound.Is(0))
		s.finish("old")
		s.run(s.stream("new", 3, ""))
	})
	st.tell("the hold is charged to the queue, and counts as the successor's application", func(s *story) {
		s.queues(`maxapplications: 2, resources: {max: {cpu: 5}}`)
		s.cores(32)
		s.run(s.stream("old", 3, "5m"))
		s.stop("old")
		s.submit(App{Name: "batch", Executors: 1})
		s.waits("batch", reason.QueueFull, "1 of 5 cores free")
		s.addPod(Pod{Name: "plain"})
		s.await("plain", Bound.Is(1))
		s.run(s.stream("new", 3, ""))
	})
	st.tell("another namespace, identity or name cannot take it", func(s *story) {
		s.cores(4)
		s.run(s.stream("old", 3, "5m"))
		s.stop("old")
		namespace, identity := s.stream("guest-namespace", 3, ""), s.stream("guest-identity", 3, "")
		namespace.Namespace, namespace.Queue, identity.ServiceAccount = s.name("guest"), "", "other"
		namespace.EditDriver = func(p *corev1.Pod) { p.Labels["muster.dev/queue"] = "root." + s.id }
		s.submit(namespace, identity, App{Name: "guest-name", Executors: 3})
		for _, guest := range []string{"guest-namespace", "guest-identity", "guest-name"} {
			s.waits(guest, "", "room for")
		}
		s.run(s.stream("new", 3, ""))
	})
	st.tell("a crashed driver's room waits for its restart, twice over", func(s *story) {
		s.cores(4)
		s.run(s.stream("first", 3, "5m"))
		s.line(App{Name: "batch", Executors: 1})
		for _, step := range [][3]string{{"first", "second", "5m"}, {"second", "third", ""}} {
			s.FailPods(s.name(step[0]+"-driver"), "OOMKilled")
			s.DeletePods(s.name(step[0] + "-driver"))
			s.awaitHold()
			s.run(s.stream(step[1], 3, step[2]))
		}
		s.await("batch", Bound.Is(0))
	})
	st.tell("a successor in another queue takes the room, under that queue's max", func(s *story) {
		s.queues(`queues: [{name: a}, {name: b, resources: {max: {cpu: 3}}}]`)
		s.cores(4)
		old, large, small := s.stream("old", 3, "5m"), s.stream("large", 3, ""), s.stream("small", 2, "")
		old.Queue, large.Queue, small.Queue = "a", "b", "b"
		s.run(old)
		s.stop("old")
		s.submit(large)
		s.waits("large", reason.QueueFull, s.path("b"))
		s.cancel("large")
		s.run(small)
	})
	st.tell("a hold whose node is lost still goes first", func(s *story) {
		s.addNodes(Nodes{Count: 2, CPU: "2"})
		s.run(s.stream("old", 3, "5m"))
		s.line(App{Name: "batch", Executors: 1})
		s.stop("old")
		s.RemoveNodes(s.name("node-1"))
		s.submit(s.stream("new", 3, ""))
		s.waits("new", "", "room for")
		s.addNodes(Nodes{Name: "more", CPU: "2"})
		s.starts("new")
	})
	st.tell("a hold lapses", func(s *story) {
		s.cores(4)
		s.run(s.stream("old", 3, "2s"))
		s.cancel("old")
		s.run(App{Name: "batch", Executors: 3})
		s.awaitLapse("old")
	})
	st.tell("the queue caps it", func(s *story) {
		s.queues(`properties: {muster.dev/max-hold: 1s}`)
		s.cores(4)
		s.run(s.stream("old", 3, "5h"))
		s.cancel("old")
		s.run(App{Name: "batch", Executors: 3})
		s.awaitLapse("old")
	})
	st.tell("a successor that can never fit does not keep the room for good", func(s *story) {
		s.cores(4)
		s.run(s.stream("old", 3, "3s"))
		s.cancel("old")
		s.submit(s.stream("new", 30, "3s"))
		s.run(App{Name: "batch", Executors: 3})
		s.awaitLapse("old")
	})
	st.tell("a job that never started holds nothing", func(s *story) {
		s.cores(4)
		s.run(App{Name: "busy", Executors: 1})
		s.submit(s.stream("old", 3, "5m"))
		s.waits("old", "", "room for")
		s.cancel("old")
		s.finish("busy")
		s.run(App{Name: "batch", Executors: 3})
	})
}
