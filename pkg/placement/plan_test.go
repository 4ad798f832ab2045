package placement

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

const zone = corev1.LabelTopologyZone

func list(millicores, gib int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(millicores, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(gib<<30, resource.BinarySI)}
}

func node(name string, cores, gib int64, labels ...string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}, Status: corev1.NodeStatus{Allocatable: list(1000*cores, gib)}}
	n.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("10")
	for pair := range slices.Chunk(labels, 2) {
		n.Labels[pair[0]] = pair[1]
	}
	return n
}

func shape(millicores, gib int64, change ...func(*corev1.PodSpec)) *gang.Shape {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: list(millicores, gib)}}}}}
	for _, c := range change {
		c(&pod.Spec)
	}
	return gang.ShapeOf(pod)
}

func inPool(pool string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		if pool != "" {
			spec.NodeSelector = map[string]string{"pool": pool}
		}
	}
}

func clusterOf(nodes ...*corev1.Node) *Cluster {
	c := NewCluster()
	for _, n := range nodes {
		c.SetNode(n.Name, n)
	}
	return c
}

// fitsSomehow tries every node for the driver.
func fitsSomehow(nodes []*Node, driver, executors Want) bool {
	allows := func(w Want, n *Node) bool {
		pool := w.Shape.Pod.Spec.NodeSelector["pool"]
		return pool == "" || pool == n.Label("pool")
	}
	return slices.ContainsFunc(nodes, func(chosen *Node) bool {
		places := 0
		for _, n := range nodes {
			room := n.Free
			if n == chosen {
				room = room.Sub(driver.Shape.Requests)
			}
			if allows(executors, n) {
				places += room.Holds(&executors.Shape.Requests)
			}
		}
		return allows(driver, chosen) && chosen.Free.Lacks(&driver.Shape.Requests) == "" && places >= executors.Count
	})
}

func TestAPlanIsFoundExactlyWhenOneExists(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, pools := NewCluster(), rapid.SampledFrom([]string{"", "main", "spot"})
		c.SetOrder(rapid.Bool().Draw(t, "spread"), nil)
		for i := range rapid.IntRange(1, 8).Draw(t, "nodes") {
			name := fmt.Sprint("node", i%6) // some are changed, or removed and made again
			if rapid.IntRange(0, 5).Draw(t, "remove") == 0 {
				c.SetNode(name, nil)
			}
			n, _ := c.SetNode(name, node(name, rapid.Int64Range(1, 8).Draw(t, "cores"), rapid.Int64Range(1, 16).Draw(t, "gib"),
				"pool", pools.Draw(t, "pool"), zone, rapid.SampledFrom([]string{"east", "west"}).Draw(t, "zone")))
			c.Take(n, resources.Amount{CPU: rapid.Int64Range(0, 3000).Draw(t, "used")})
			c.Pool(shape(0, 0, inPool("spot")))
		}
		draw := func(label string) *gang.Shape {
			return shape(100*rapid.Int64Range(0, 30).Draw(t, label+" cpu"), rapid.Int64Range(0, 5).Draw(t, label+" gib"), inPool(pools.Draw(t, label+" pool")))
		}
		r := Request{Wants: []Want{{Shape: draw("driver"), Count: 1, Driver: true}, {Shape: draw("executor"), Count: rapid.IntRange(1, 8).Draw(t, "executors")}},
			Topology: gang.Topology{Key: zone, Mode: rapid.SampledFrom([]gang.Nearness{gang.Anywhere, gang.Preferred, gang.Required}).Draw(t, "mode")}}

		nodes := slices.Collect(c.Nodes())
		inOneZone := slices.ContainsFunc([]string{"east", "west"}, func(name string) bool {
			return fitsSomehow(slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n.Label(zone) != name }), r.Wants[0], r.Wants[1])
		})
		plan, exists := c.Plan(r), inOneZone || r.Topology.Mode != gang.Required && fitsSomehow(nodes, r.Wants[0], r.Wants[1])
		if exists != (plan.Miss == nil) {
			t.Fatalf("a plan exists: %v; the miss is %+v", exists, plan.Miss)
		}
		if !exists {
			return
		}
		if inOneZone && r.Topology.Mode != gang.Anywhere && !plan.within(zone, "") {
			t.Fatalf("one zone holds the gang, and the plan uses more")
		}
		for i, w := range r.Wants {
			for _, n := range plan.Nodes[i] {
				if n.Free.Lacks(&w.Shape.Requests) != "" || !c.Pool(w.Shape).Has(n) {
					t.Fatalf("%s is overfilled, or not in the pool", n.Name)
				}
				c.Take(n, w.Shape.Requests)
			}
			if len(plan.Nodes[i]) != w.Count {
				t.Fatalf("%d nodes for %d pods", len(plan.Nodes[i]), w.Count)
			}
		}
	})
}

func TestWhichNodeAPodGets(t *testing.T) {
	gpu, soft := node("gpu", 4, 16), node("soft", 4, 16)
	gpu.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("1")
	soft.Spec.Taints = []corev1.Taint{{Key: "old", Effect: corev1.TaintEffectPreferNoSchedule}}
	likesSSD := func(spec *corev1.PodSpec) {
		spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1,
			Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "ssd", Operator: corev1.NodeSelectorOpExists}}}}}}}
	}
	for _, c := range []struct {
		name   string
		used   *corev1.Node // has a pod already
		spread bool
		shape  *gang.Shape
		want   string
	}{
		{"packing keeps the empty node whole", node("used", 4, 16), false, shape(1000, 1), "used"},
		{"the fair policy takes the empty node", node("used", 4, 16), true, shape(1000, 1), "empty"},
		{"a GPU node is kept for those who need it", gpu, false, shape(1000, 1), "empty"},
		{"a soft taint is avoided", soft, false, shape(1000, 1), "empty"},
		{"preferred affinity outranks packing", node("used", 4, 16), false, shape(1000, 1, likesSSD), "empty"},
	} {
		cluster := clusterOf(c.used, node("empty", 4, 16, "ssd", "yes"))
		cluster.SetOrder(c.spread, nil)
		cluster.Take(cluster.Find(c.used.Name), resources.Amount{CPU: 1000})
		if got := cluster.Plan(Request{Wants: []Want{{Shape: c.shape, Count: 1}}}).Nodes[0][0].Name; got != c.want {
			t.Errorf("%s: got node %s, want %s", c.name, got, c.want)
		}
	}
}

func TestADomainOfEachNodesOwn(t *testing.T) {
	c := NewCluster()
	for i := range int64(20) {
		name := fmt.Sprint("node", i)
		c.SetNode(name, node(name, 1+i%10, 64, corev1.LabelHostname, name))
	}
	r := Request{Wants: []Want{{Shape: shape(1000, 1), Count: 1, Driver: true}, {Shape: shape(1000, 1), Count: 9}},
		Topology: gang.Topology{Mode: gang.Required, Key: corev1.LabelHostname}}
	if plan := c.Plan(r); plan.Miss != nil || !plan.within(corev1.LabelHostname, "") {
		t.Fatalf("got %+v, want the whole gang on a node of 10 cores", plan)
	}
	if r.Wants[1].Count++; c.Plan(r).Miss == nil {
		t.Fatal("11 pods fit on one node")
	}
}

func TestAMissCountsEveryNode(t *testing.T) {
	tainted, cordoned := node("tainted", 8, 8, "pool", "a"), node("cordoned", 8, 8, "pool", "a")
	tainted.Spec.Taints, cordoned.Spec.Unschedulable = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}, true
	c := clusterOf(tainted, cordoned, node("elsewhere", 8, 8), node("small", 5, 8, "pool", "a"), node("tight", 8, 1, "pool", "a"))
	miss := c.Plan(Request{Wants: []Want{{Shape: shape(2000, 2, inPool("a")), Count: 3}}}).Miss
	want := map[string]int{refusedTaint + "dedicated": 1, refusedCordon: 1, refusedSelector: 1, "have too little free cpu": 1, "have too little free memory": 1}
	if miss.Placed != 2 || !maps.Equal(miss.Nodes, want) {
		t.Fatalf("got %+v, want 2 placed and %v", miss, want)
	}
}
