package demand

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/pkg/gang"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// group is a number of members with these requests, and the other fields of a pod's spec in YAML.
func group(name string, count int, requests, spec string) gang.Group {
	pod := &corev1.Pod{}
	pod.Labels = map[string]string{"role": name, "app": "pi"}
	pod.Spec.Containers = make([]corev1.Container, 1)
	must(0, yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	must(0, yaml.UnmarshalStrict([]byte("{"+requests+"}"), &pod.Spec.Containers[0].Resources.Requests))
	return gang.Group{Name: name, Count: count, Shape: gang.ShapeOf(pod)}
}

func gangOf(name string, groups ...gang.Group) Gang {
	return Gang{ID: types.UID(name), Namespace: "team", Name: name, Queue: "root.team", Groups: groups}
}

func mirror(g Gang) Gang {
	g.Mirror = true
	return g
}

func offline(options Options) *Controller {
	client := fake.NewClientset()
	return New(client, informers.NewSharedInformerFactory(client, 0), options)
}

func TestNothingElseOfATenantsPodIsCopied(t *testing.T) {
	member := group("executor", 1, "cpu: 1", `
serviceAccountName: tenant
priorityClassName: tenant
runtimeClassName: tenant
schedulerName: tenant
nodeName: tenant
hostname: tenant
imagePullSecrets: [{name: tenant}]
volumes: [{name: tenant, secret: {secretName: tenant}}]
initContainers: [{name: tenant, image: tenant}]
containers: [{name: tenant, image: tenant, command: [tenant], env: [{name: tenant}]}]`)
	member.Shape.Pod.Labels["tenant"] = "tenant"
	member.Shape.Pod.Annotations = map[string]string{"tenant": "tenant"}
	g := gangOf("pi", member)
	if text := string(must(yaml.Marshal(offline(Options{}).batches(&g)[0].pod))); strings.Contains(text, "tenant") {
		t.Errorf("the demand pod is\n%s", text)
	}
}

func TestAGangThatPodsCannotStandForIsNotCovered(t *testing.T) {
	c := offline(Options{Mode: On})
	c.Set([]Gang{
		gangOf("devices", group("executor", 1, "cpu: 1", "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]")),
		gangOf("shapeless", group("driver", 1, "cpu: 1", ""), gang.Group{Name: "executor", Count: 2}),
	})
	if c.Covers("devices") || c.Covers("shapeless") {
		t.Errorf("covers devices: %t, shapeless: %t", c.Covers("devices"), c.Covers("shapeless"))
	}
}

func TestTheCapTakesWholeGangsAndWastesNoRoom(t *testing.T) {
	shape := group("executor", 1, "cpu: 1", "").Shape
	c := offline(Options{Mode: On, MaxPods: 20})
	rapid.Check(t, func(t *rapid.T) {
		var wish []Gang
		for i, size := range rapid.SliceOfN(rapid.IntRange(1, 25), 0, 12).Draw(t, "sizes") {
			g := gangOf(fmt.Sprint(i), gang.Group{Count: size, Shape: shape})
			g.Mirror = rapid.Bool().Draw(t, "mirror")
			wish = append(wish, g)
		}
		c.Set(wish)
		pods := map[bool]int{}
		for _, g := range wish {
			if c.Covers(g.ID) {
				pods[g.Mirror] += g.size()
			}
		}
		if pods[false]+pods[true] > 20 || pods[false] == 0 && pods[true] > 0 {
			t.Fatalf("%d pods ask and %d mirror", pods[false], pods[true])
		}
		for _, g := range wish {
			if !g.Mirror && !c.Covers(g.ID) && pods[false]+g.size() <= 20 {
				t.Fatalf("gang %s is left out, and would fit", g.Name)
			}
		}
	})
}
