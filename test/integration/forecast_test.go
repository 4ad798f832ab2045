package integration

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

func TestForecast(t *testing.T) {
	st := newStage(t)
	st.start()
	defer st.wait()
	const instances, cores = "spark.executor.instances", "spark.executor.cores"

	st.tell("a driver waits for its ConfigMap, holding nothing", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "late", Executors: 3, NoConfigMaps: true}, App{Name: "orphan", Executors: 3, NoConfigMaps: true})
		s.waits("late", reason.NoForecast, "spark-drv-"+s.name("late")+"-conf-map")
		s.run(App{Name: "other", Executors: 3})
		s.finish("other")
		s.DeliverConfigMaps(s.name("late"))
		s.starts("late")
		s.waits("orphan", reason.NoForecast, "")
	})
	st.tell("more executors than forecast", func(s *story) {
		s.cores(8)
		s.run(App{Name: "more", Executors: 2, InCode: pairs(instances, "7")})
	})
	st.tell("more executors than forecast stay under the queue's max", func(s *story) {
		s.queues(`resources: {max: {cpu: 5}}`)
		s.cores(16)
		s.submit(App{Name: "more", Executors: 2, InCode: pairs(instances, "7")})
		s.await("more", Executors.Is(4), Pending.Is(3), WaitsFor(reason.QueueFull, ""))
		s.keeps("more", Executors.Is(4))
	})
	st.tell("larger executors than forecast move to nodes that hold them", func(s *story) {
		s.addNodes(Nodes{Name: "small", Count: 2, CPU: "2"})
		s.submit(App{Name: "larger", Executors: 3, InCode: pairs(cores, "3")})
		s.await("larger", Pending.Is(3), WaitsFor("", `3 cores`))
		s.addNodes(Nodes{Name: "large", CPU: "6"})
		s.keeps("larger", Executors.Is(0))
		s.addNodes(Nodes{Name: "last", CPU: "3"})
		s.starts("larger")
	})
	st.tell("larger executors than forecast stay under the queue's max", func(s *story) {
		s.queues(`resources: {max: {cpu: 8}}`)
		s.cores(32)
		s.run(App{Name: "other", Executors: 1})
		s.submit(App{Name: "larger", Executors: 3, InCode: pairs(cores, "2")})
		s.await("larger", Pending.Is(3), Executors.Is(0), WaitsFor(reason.QueueFull, ""))
		s.finish("other")
		s.starts("larger")
	})
	st.tell("a larger executor than forecast adds freed room to its own slot's", func(s *story) {
		s.cores(4)
		s.addPod(Pod{Name: "foreign", Node: "node-0"})
		s.submit(App{Name: "larger", Executors: 1, Cores: 2, InCode: pairs(cores, "3")})
		s.await("larger", Pending.Is(1), WaitsFor("", "3 cores"))
		s.DeletePods(s.name("foreign"))
		s.starts("larger")
	})
	st.tell("smaller executors than forecast give the difference back", func(s *story) {
		s.cores(7)
		s.run(App{Name: "smaller", Executors: 3, Cores: 2, InCode: pairs(cores, "1")}, App{Name: "next", Executors: 2})
	})
	st.tell("a selector that a webhook adds moves the slots", func(s *story) {
		s.addNodes(Nodes{Name: "a", CPU: "4"})
		s.submit(App{Name: "moved", Executors: 3, EditExecutor: func(p *corev1.Pod) { p.Spec.NodeSelector["pool"] = "b" }})
		s.await("moved", Pending.Is(3), WaitsFor("", "selector"))
		s.addNodes(Nodes{Name: "b", CPU: "3", Labels: pairs("pool", "b")})
		s.await("moved", Completed.Is(1), s.on("executor", "b-*"))
		s.run(App{Name: "next", Executors: 2})
	})
	st.tell("a second resource profile joins a running application", func(s *story) {
		s.cores(7)
		s.run(App{Name: "ml", Executors: 2})
		large := s.executor("ml", "ml-exec-9", s.pod("ml-driver"))
		large.Labels["spark-exec-resourceprofile-id"], large.Spec.Containers[0].Resources.Requests = "1", Resources("cpu", "4")
		s.create(large)
		s.await("ml", Executors.Is(3))
		s.FailPods(s.name("ml-exec-1"), "OOMKilled")
		s.scale("ml", 3)
		s.await("ml", Executors.Is(3), ExecutorsLost.Is(1))
	})
	st.tell("the annotation gives the count, and the rest is surplus", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "part", Executors: 8, Annotations: pairs("muster.dev/min-executors", "2")})
		s.await("part", Executors.Is(3), Pending.Is(5))
	})
	st.tell("executors for another scheduler get no slots", func(s *story) {
		s.cores(3)
		s.submit(App{Name: "split", Executors: 8, Conf: pairs("spark.kubernetes.executor.scheduler.name", "another")})
		s.await("split", Drivers.Is(1), Pending.Is(8))
		s.run(App{Name: "next", Executors: 1})
		s.keeps("split", Executors.Is(0))
	})
	st.tell("executors that a webhook gives to another scheduler give up their slots", func(s *story) {
		s.cores(7)
		s.run(App{Name: "split", Executors: 3, EditExecutor: func(p *corev1.Pod) {
			p.Spec.SchedulerName, p.Spec.NodeName = "another", s.name("node-0")
		}})
		s.run(App{Name: "next", Executors: 2})
	})
	st.tell("a bad setting is named, and no value is quoted", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "bad", Executors: 1, Conf: pairs("spark.executor.memory", "hunter2", "spark.ssl.keyPassword", "hunter2")})
		s.waits("bad", reason.BadInput, "spark.executor.memory")
		shown := strings.Join(s.Messages(s.name("bad")), "") + s.scheduler.Log() + string(fetch(s.scheduler, "/api/v1/applications"))
		if strings.Contains(shown, "hunter2") {
			s.t.Error("a value of spark.properties was shown")
		}
	})
	st.tell("a bad annotation can be mended on the waiting pod", func(s *story) {
		s.cores(4)
		s.submit(App{Name: "typo", Executors: 2, EditDriver: func(p *corev1.Pod) { p.Annotations["muster.dev/min-executors"] = "two" }})
		s.waits("typo", reason.BadInput, "muster.dev/min-executors")
		s.patch("typo-driver", `{"metadata": {"annotations": {"muster.dev/min-executors": "2"}}}`)
		s.starts("typo")
	})
}
