package integration

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "muster.dev/muster/internal/sandbox/world"
)

func selecting(key string, labels map[string]string) []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: labels}}}
}

func avoiding(labels map[string]string) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: selecting(corev1.LabelHostname, labels)}}
	}
}

func near(key string, labels map[string]string) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selecting(key, labels)}}
	}
}

func hostPort(p *corev1.Pod) {
	p.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "shuffle", ContainerPort: 7337, HostPort: 7337}}
}

func TestConstraints(t *testing.T) {
	st := newStage(t)
	st.start()
	defer st.wait()
	dedicated := []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}

	st.tell("a selector, and a node that gains the label", func(s *story) {
		s.addNodes(Nodes{Name: "any", CPU: "8"}, Nodes{Name: "ssd", CPU: "2", Labels: pairs("disk", "ssd")})
		s.submit(App{Name: "etl", Executors: 3, Conf: pairs("spark.kubernetes.executor.node.selector.disk", "ssd")})
		s.waits("etl", unschedulable, "room for 2 of 3 executors.*selector")
		s.EditNodes(s.name("any-0"), func(n *corev1.Node) { n.Labels["disk"] = "ssd" })
		s.starts("etl")
	})
	st.tell("the driver leaves the only nodes that its executors can use", func(s *story) {
		s.addNodes(Nodes{Name: "ssd", CPU: "3", Labels: pairs("disk", "ssd")}, Nodes{Name: "any", CPU: "8"})
		s.run(App{Name: "etl", Executors: 3, Conf: pairs("spark.kubernetes.executor.node.selector.disk", "ssd", "spark.driver.cores", "2")})
	})
	st.tell("the executors leave the only node that their driver can use", func(s *story) {
		s.addNodes(Nodes{Name: "a", CPU: "2", Labels: pairs("kind", "steady")}, Nodes{Name: "b", CPU: "4"})
		s.run(App{Name: "etl", Executors: 2, Cores: 2, Conf: pairs("spark.kubernetes.driver.node.selector.kind", "steady")})
	})
	st.tell("taints", func(s *story) {
		s.addNodes(Nodes{CPU: "8", Taints: dedicated})
		s.submit(App{Name: "plain", Executors: 2})
		s.waits("plain", "", "taint")
		s.run(App{Name: "tolerant", Executors: 2, Tolerations: []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}})
		s.EditNodes(s.name("node-0"), func(n *corev1.Node) { n.Spec.Taints = nil })
		s.starts("plain")
	})
	st.tell("a cordoned node", func(s *story) {
		s.addNodes(Nodes{Edit: func(n *corev1.Node) { n.Spec.Unschedulable = true }})
		s.submit(App{Name: "etl", Executors: 2})
		s.waits("etl", "", "unschedulable|cordon")
		s.EditNodes(s.name("node-0"), func(n *corev1.Node) { n.Spec.Unschedulable = false })
		s.starts("etl")
	})
	st.tell("node affinity from the template", func(s *story) {
		s.addNodes(Nodes{Name: "old", CPU: "8", Labels: pairs("generation", "3")}, Nodes{Name: "new", CPU: "3", Labels: pairs("generation", "7")})
		newer := func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "generation", Operator: corev1.NodeSelectorOpGt, Values: []string{"5"}}}}}}}}
		}
		s.submit(App{Name: "four", Executors: 4, Template: newer}, App{Name: "three", Executors: 3, Template: newer})
		s.await("three", Completed.Is(1), s.on("executor", "new-*"))
		s.waits("four", "", "affinity")
	})
	st.tell("preferences are heeded while there is a choice", func(s *story) {
		s.addNodes(Nodes{Name: "avoided", CPU: "4", Taints: []corev1.Taint{{Key: "retiring", Effect: corev1.TaintEffectPreferNoSchedule}}},
			Nodes{Name: "plain", CPU: "4"}, Nodes{Name: "liked", CPU: "4", Labels: pairs("disk", "ssd")})
		s.run(App{Name: "picky", Executors: 3, Template: func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1,
				Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "disk", Operator: corev1.NodeSelectorOpExists}}}}}}}
		}}, App{Name: "etl", Executors: 3})
		s.await("picky", s.on("executor", "liked-0"))
		s.await("etl", s.on("", "[pl]*"))
		s.run(App{Name: "last", Executors: 3})
	})
	st.tell("executors with device claims bind together, where the devices are", func(s *story) {
		s.addNodes(Nodes{Name: "bare", CPU: "8"}, Nodes{Name: "devices", Count: 2, CPU: "8"})
		devices := func(node int, names string) {
			s.apply(fmt.Sprintf("apiVersion: resource.k8s.io/v1\nkind: ResourceSlice\nmetadata: {name: $ID-%[1]d}\n"+
				"spec: {driver: test.muster.dev, nodeName: $ID-devices-%[1]d, pool: {name: $ID-%[1]d, generation: 1, resourceSliceCount: 1}, devices: [%[2]s]}", node, names))
		}
		s.apply("apiVersion: resource.k8s.io/v1\nkind: DeviceClass\nmetadata: {name: $ID}\nspec: {}")
		for i := range 3 {
			s.apply(fmt.Sprintf("apiVersion: resource.k8s.io/v1\nkind: ResourceClaim\nmetadata: {name: $ID-train-exec-%d}\n"+
				"spec: {devices: {requests: [{name: one, exactly: {deviceClassName: $ID}}]}}", i+1))
		}
		devices(0, "{name: a}, {name: b}")
		s.submit(App{Name: "train", Executors: 3,
			Template: func(p *corev1.Pod) {
				p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "device", ResourceClaimTemplateName: new("device")}}
			},
			EditExecutor: func(p *corev1.Pod) {
				p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "device", ResourceClaimName: new(p.Name)}}
			}})
		s.await("train", Pending.Is(3), WaitsFor("", ""))
		s.keeps("train", Executors.Is(0))
		devices(1, "{name: c}")
		s.await("train", Completed.Is(1), s.on("executor", "devices-*"))
	})
	st.tell("one executor to a node", func(s *story) {
		s.addNodes(Nodes{Count: 2, CPU: "8"})
		s.submit(App{Name: "apart", Executors: 3, OnePerNode: true})
		s.waits("apart", unschedulable, "room for 2 of 3 executors.*anti-affinity")
		s.addNodes(Nodes{Name: "third"})
		s.await("apart", Completed.Is(1), NodesUsed.Is(3))
	})
	st.tell("anti-affinity holds between two gangs' slots", func(s *story) {
		s.addNodes(Nodes{Count: 3, CPU: "8"})
		heavy := App{Name: "first", Executors: 2, Conf: pairs("spark.kubernetes.executor.label.io", "heavy"), Template: avoiding(pairs("io", "heavy"))}
		s.admit(heavy)
		heavy.Name = "second"
		s.submit(heavy)
		s.waits("second", "", "room for 1 of 2 executors")
		s.cancel("first")
		s.starts("second")
	})
	st.tell("a slot's anti-affinity keeps out a pod that has none", func(s *story) {
		s.cores(8)
		s.admit(App{Name: "shy", Executors: 1, Template: avoiding(pairs("io", "heavy"))})
		s.addPod(Pod{Name: "heavy", Edit: func(p *corev1.Pod) { p.Labels["io"] = "heavy" }})
		s.waits("heavy", "", "anti-affinity")
		s.cancel("shy")
		s.await("heavy", Bound.Is(1))
	})
	st.tell("a pod's anti-affinity sees slots that have none", func(s *story) {
		s.cores(8)
		s.admit(App{Name: "heavy", Executors: 1, Conf: pairs("spark.kubernetes.executor.label.io", "heavy")})
		s.addPod(Pod{Name: "shy", Edit: avoiding(pairs("io", "heavy"))})
		s.waits("shy", "", "anti-affinity")
	})
	st.tell("a running pod's anti-affinity keeps a gang out", func(s *story) {
		s.cores(8)
		s.addPod(Pod{Name: "shy", Node: "node-0", Edit: avoiding(pairs("spark-role", "executor"))})
		s.submit(App{Name: "etl", Executors: 2})
		s.waits("etl", "", "anti-affinity")
		s.DeletePods(s.name("shy"))
		s.starts("etl")
	})
	st.tell("executors that must be beside their driver", func(s *story) {
		s.addNodes(Nodes{Name: "small", Count: 2, CPU: "2"}, Nodes{Name: "large", CPU: "4"})
		s.run(App{Name: "close", Executors: 3, Template: near(corev1.LabelHostname, pairs("spark-role", "driver"))})
		s.await("close", NodesUsed.Is(1))
	})
	st.tell("executors that must be beside each other", func(s *story) {
		s.addNodes(Nodes{Name: "small", Count: 2, CPU: "2"}, Nodes{Name: "large", CPU: "3"})
		s.submit(App{Name: "close", Executors: 3, Template: near(corev1.LabelHostname, pairs("spark-role", "executor"))})
		s.await("close", Completed.Is(1), s.on("executor", "large-0"))
	})
	st.tell("affinity to a pod that comes later", func(s *story) {
		s.addNodes(Nodes{Count: 2, CPU: "4"})
		s.submit(App{Name: "etl", Executors: 2, Template: near(corev1.LabelHostname, pairs("app", "cache"))})
		s.waits("etl", "", "affinity")
		s.addPod(Pod{Name: "cache", Node: "node-1", Edit: func(p *corev1.Pod) { p.Labels["app"] = "cache" }})
		s.await("etl", Completed.Is(1), s.on("executor", "node-1"))
	})
	st.tell("spread over zones", func(s *story) {
		s.addNodes(Nodes{Name: "a", CPU: "16", Zones: []string{"a"}}, Nodes{Name: "b", CPU: "1", Zones: []string{"b"}})
		s.submit(App{Name: "even", Executors: 6, SpreadOver: corev1.LabelTopologyZone})
		s.waits("even", "", "room for 3 of 6 executors.*spread")
		s.addNodes(Nodes{Name: "more", CPU: "2", Zones: []string{"b"}})
		s.await("even", Completed.Is(1), Zones.Is(2))
	})
	st.tell("host ports, within a gang and between gangs", func(s *story) {
		s.addNodes(Nodes{Count: 3, CPU: "8"})
		s.admit(App{Name: "first", Executors: 2, Template: hostPort})
		s.submit(App{Name: "second", Executors: 2, Template: hostPort})
		s.waits("second", "", "room for 1 of 2 executors.*ports")
		s.cancel("first")
		s.starts("second")
	})
	shared := func() map[string]string {
		const volume = "spark.kubernetes.executor.volumes.persistentVolumeClaim.data."
		return pairs(volume+"options.claimName", "data", volume+"mount.path", "/data")
	}
	mounted := func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "data",
			VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}})
	}
	st.tell("a bound zonal volume", func(s *story) {
		s.addNodes(Nodes{Name: "a", CPU: "16", Zones: []string{"a"}}, Nodes{Name: "b", CPU: "2", Zones: []string{"b"}})
		s.apply(zonalVolume)
		s.submit(App{Name: "reader", Executors: 3, Conf: shared(), EditExecutor: mounted})
		s.waits("reader", "", "room for 2 of 3 executors")
		s.addNodes(Nodes{Name: "b2", CPU: "1", Zones: []string{"b"}})
		s.await("reader", Completed.Is(1), s.on("executor", "b*"))
	})
	st.tell("a driver whose claim comes later", func(s *story) {
		s.addNodes(Nodes{Name: "a", CPU: "3", Zones: []string{"a"}}, Nodes{Name: "b", CPU: "1", Zones: []string{"b"}})
		s.submit(App{Name: "reader", Executors: 3, EditDriver: mounted})
		s.waits("reader", "", `"data" not found`)
		s.run(App{Name: "other", Executors: 3})
		s.finish("other")
		s.apply(zonalVolume)
		s.await("reader", Completed.Is(1), s.on("driver", "b-0"))
	})
	st.tell("on-demand claims of a class that is in one zone", func(s *story) {
		s.addNodes(Nodes{Name: "a", CPU: "3", Zones: []string{"a"}}, Nodes{Name: "b", CPU: "8", Zones: []string{"b"}})
		s.apply(`---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $ID}, provisioner: sandbox.muster.dev/local,
  volumeBindingMode: WaitForFirstConsumer, allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [a]}]}]}`)
		s.submit(App{Name: "disks", Executors: 3, Volume: s.id})
		s.await("disks", Completed.Is(1), s.on("executor", "a-0"))
	})
}

const zonalVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: $ID}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  local: {path: /data}
  claimRef: {namespace: $ID, name: data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [b]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {accessModes: [ReadWriteMany], volumeName: $ID, resources: {requests: {storage: 1Gi}}}
`
