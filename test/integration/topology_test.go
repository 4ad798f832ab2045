package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	. "muster.dev/muster/internal/sandbox/world"
)

func zone(name, cores string, count int) Nodes {
	return Nodes{Name: name, Count: count, CPU: cores, Zones: []string{name}}
}

func TestTopology(t *testing.T) {
	st := newStage(t)
	st.start()
	defer st.wait()
	required := pairs("muster.dev/topology", "required")

	st.tell("a gang goes into the one zone that holds it", func(s *story) {
		s.addNodes(zone("a", "4", 1), zone("b", "2", 3), zone("c", "5", 1))
		s.run(App{Name: "etl", Executors: 5})
		s.await("etl", s.on("", "b-*"))
	})
	st.tell("it spans zones when none does", func(s *story) {
		s.addNodes(zone("a", "4", 1), zone("b", "4", 1), zone("c", "1", 2))
		s.run(App{Name: "etl", Executors: 7})
		s.await("etl", Zones.Is(2))
	})
	st.tell("later executors prefer its zone, and spill over", func(s *story) {
		s.addNodes(zone("a", "2", 3))
		s.run(App{Name: "elastic", Executors: 1, MaxExecutors: 20})
		s.addNodes(zone("b", "8", 1))
		s.addPod(Pod{Name: "foreign", Node: "b-0", CPU: "5"})
		s.scale("elastic", 5)
		s.await("elastic", Executors.Is(5), Zones.Is(1))
		s.scale("elastic", 7)
		s.await("elastic", Executors.Is(7))
	})
	st.tell("required waits for a zone, and keeps later executors in it", func(s *story) {
		s.addNodes(zone("a", "3", 1), zone("b", "3", 1), Nodes{Name: "nowhere", CPU: "8"})
		s.submit(App{Name: "etl", Executors: 3, MaxExecutors: 8, Annotations: required})
		s.waits("etl", "", "no one topology.kubernetes.io/zone has room")
		s.addNodes(Nodes{Name: "b2", CPU: "2", Zones: []string{"b"}})
		s.starts("etl")
		s.scale("etl", 6)
		s.await("etl", Executors.Is(4), Pending.Is(2), WaitsFor("", ""))
		s.keeps("etl", s.on("", "b*"))
	})
	st.tell("required holds in client mode", func(s *story) {
		s.addNodes(zone("a", "2", 2))
		s.submit(App{Name: "shell", Client: true, Executors: 5, Annotations: required})
		s.waits("shell", "", "room for")
		s.addNodes(zone("b", "5", 1))
		s.await("shell", Completed.Is(1), s.on("", "b-0"))
	})
	st.tell("required replaces a lost member in its zone, or not at all", func(s *story) {
		s.addNodes(Nodes{Name: "steady", CPU: "1", Zones: []string{"a"}, Labels: pairs("kind", "steady")}, zone("a", "1", 2))
		s.run(App{Name: "etl", Executors: 2, Annotations: required, Conf: pairs("spark.kubernetes.driver.node.selector.kind", "steady")})
		s.addNodes(zone("b", "8", 1))
		s.RemoveNodes(s.name("a-1"))
		s.await("etl", ExecutorsLost.Is(1), Pending.Is(1), WaitsFor("", "zone"))
		s.addNodes(Nodes{Name: "again", CPU: "1", Zones: []string{"a"}})
		s.await("etl", Running.Is(2), Zones.Is(1))
	})
	st.tell("a queue requires it over another label, and an annotation turns it off", func(s *story) {
		s.queues(`properties: {muster.dev/topology: required, muster.dev/topology-key: rack}`)
		s.addNodes(Nodes{Name: "one", CPU: "3", Zones: []string{"a"}, Labels: pairs("rack", "1")}, Nodes{Name: "two", CPU: "3", Zones: []string{"a"}, Labels: pairs("rack", "2")})
		s.submit(App{Name: "racked", Executors: 3})
		s.waits("racked", "", "no one rack has room")
		s.run(App{Name: "free", Executors: 3, Annotations: pairs("muster.dev/topology", "none")})
	})
	st.tell("an annotation names another label", func(s *story) {
		s.addNodes(Nodes{Name: "one", CPU: "3", Zones: []string{"a"}, Labels: pairs("rack", "1")},
			Nodes{Name: "two", Count: 2, CPU: "2", Zones: []string{"a", "b"}, Labels: pairs("rack", "2")})
		s.run(App{Name: "racked", Executors: 3, Annotations: pairs("muster.dev/topology-key", "rack")})
		s.await("racked", s.on("", "two-*"))
	})
	st.tell("with none, the node sort policy alone decides", func(s *story) {
		s.addNodes(zone("a", "8", 1), zone("b", "8", 1))
		s.addPod(Pod{Name: "foreign", Node: "a-0", CPU: "6"})
		s.awaitInUse("a-0")
		s.run(App{Name: "etl", Executors: 3, Annotations: pairs("muster.dev/topology", "none")})
		s.await("etl", Zones.Is(2))
	})
	st.tell("small gangs leave large holes", func(s *story) {
		s.addNodes(Nodes{Count: 2, CPU: "8", Zones: []string{"a", "b"}})
		s.run(App{Name: "small", Count: 3, Executors: 1}, App{Name: "large", Executors: 1, Cores: 8})
	})
	st.tell("pods that need no GPU keep off GPU nodes, until nothing else is left", func(s *story) {
		s.addNodes(Nodes{Name: "gpu", CPU: "8", GPU: 2}, Nodes{Name: "plain", CPU: "6"})
		s.run(App{Name: "train", Executors: 1, GPU: 1}, App{Name: "etl", Executors: 3})
		s.await("train", s.on("driver", "plain-0"))
		s.await("etl", s.on("", "plain-0"))
		s.run(App{Name: "more", Executors: 3})
	})
	st.tell("GPU nodes are spared when choosing a zone", func(s *story) {
		s.addNodes(Nodes{Name: "gpu", CPU: "4", GPU: 2, Zones: []string{"a"}}, zone("b", "16", 1))
		s.run(App{Name: "etl", Executors: 3})
		s.await("etl", s.on("", "b-0"))
	})
	roles := pairs("spark.kubernetes.driver.node.selector.capacity", "on-demand", "spark.kubernetes.executor.node.selector.capacity", "spot")
	spot := func(name, zone, cores string) Nodes {
		return Nodes{Name: name, CPU: cores, Zones: []string{zone}, Labels: pairs("capacity", "spot"), Taints: []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectNoSchedule}}}
	}
	tolerant := func(p *corev1.Pod) {
		p.Spec.Tolerations = []corev1.Toleration{{Key: "spot", Operator: corev1.TolerationOpExists}}
	}
	st.tell("spot executors and an on-demand driver share a zone", func(s *story) {
		s.addNodes(Nodes{Name: "steady", Count: 2, Zones: []string{"a", "b"}, Labels: pairs("capacity", "on-demand")}, spot("spot-a", "a", "2"), spot("spot-b", "b", "4"))
		s.run(App{Name: "etl", Executors: 4, Conf: roles, Template: tolerant})
		s.await("etl", s.on("driver", "steady-1"), s.on("executor", "spot-b-0"))
	})
	st.tell("executors keep to one zone when their driver cannot join them", func(s *story) {
		s.addNodes(Nodes{Name: "steady", Zones: []string{"c"}, Labels: pairs("capacity", "on-demand")}, spot("spot-a", "a", "3"), spot("spot-b", "b", "4"))
		s.run(App{Name: "etl", Executors: 4, Conf: roles, Template: tolerant})
		s.await("etl", s.on("executor", "spot-b-0"))
	})
	st.wait()

	st.fixedFile = true
	st.applyQueues(`{nodesortpolicy: {type: fair}, queues: [{name: default}]}`)
	st.tell("the fair node sort policy spreads a gang within its zone", func(s *story) {
		s.addNodes(zone("a", "8", 4), zone("b", "8", 4))
		s.run(App{Name: "etl", Executors: 3})
		s.await("etl", NodesUsed.Is(4), Zones.Is(1))
	})
}

// awaitInUse returns once the scheduler has seen a pod on the node.
func (s *story) awaitInUse(node string) {
	s.t.Helper()
	s.Eventually("a pod on "+node, func() bool {
		for _, n := range s.nodes() {
			if n.Name == s.name(node) && !n.Used.IsZero() {
				return true
			}
		}
		return false
	})
}
