package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podresources "k8s.io/component-helpers/resource"

	"muster.dev/muster/internal/sandbox/world"
)

const captures = "../testdata/spark-4.1.2"

// capture is what real Spark went on to create, and whether its ConfigMap foretold that.
type capture struct {
	executors int
	foretold  bool
}

// TestCaptures replays what real Spark sent, with no queue file. Each capture has nodes that fit it exactly.
// Where the ConfigMap tells the truth, a thousandth of a core is taken at first, and the driver must wait for it.
func TestCaptures(t *testing.T) {
	cases := map[string]capture{
		"defaults": {2, true}, "static-50": {50, true}, "max-pending-10": {50, true}, "pyspark": {3, true},
		"dynamic-allocation": {4, true}, "offheap-fractional-cpu": {4, true}, "gpu": {2, true}, "pod-template": {3, true},
		"yunikorn-annotations": {3, true}, "on-demand-pvc": {2, true}, "statefulset": {4, true},
		"conf-set-in-code": {7, false}, "resource-profile": {12, false}, "client-mode": {3, false}, "client-mode-in-pod": {3, false},
	}
	if folders, err := os.ReadDir(captures); err != nil || len(folders) != len(cases) {
		t.Fatalf("%d captures for %d cases (%v)", len(folders), len(cases), err)
	}
	st := newStage(t)
	st.fixedFile = true
	st.AddStorageClass("fast")
	st.start("--scheduler-name=gang-scheduler")
	defer st.wait()
	for name, c := range cases {
		st.tell(name, func(s *story) { s.replay(name, c) })
	}
}

// captured reads one object of a capture into the story's namespace. It is nil if the capture has none.
func captured[O any, P interface {
	*O
	metav1.Object
}](s *story, capture, file string, driver *corev1.Pod) P {
	text, err := os.ReadFile(filepath.Join(captures, capture, file+".json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	object := P(new(O))
	s.must(errors.Join(err, json.Unmarshal(text, object)))
	object.SetNamespace(s.id)
	object.SetUID("")
	object.SetResourceVersion("")
	object.SetFinalizers(nil)
	if len(object.GetOwnerReferences()) > 0 && driver != nil {
		object.SetOwnerReferences(ownedBy(driver))
	}
	return object
}

func (s *story) replay(name string, c capture) {
	ctx, core := s.t.Context(), s.Client.CoreV1()
	driver, executor := captured[corev1.Pod](s, name, "driver-pod", nil), captured[corev1.Pod](s, name, "executor-pod", nil)
	set := captured[appsv1.StatefulSet](s, name, "statefulset", nil)
	if set != nil {
		executor = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.id, Labels: set.Spec.Template.Labels}, Spec: set.Spec.Template.Spec}
		executor.Spec.Hostname = ""
		executor.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: set.Name, UID: "set", Controller: new(true)}}
	}

	// The nodes are tainted for this story alone. As an admission plugin would, the story adds the toleration to each pod.
	fitted := func(node string, pod *corev1.Pod, count int) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: storyLabel, Value: s.id})
		room := world.Resources("pods", "110")
		for name, each := range podresources.PodRequests(pod, podresources.PodResourcesOptions{}) {
			each.Mul(int64(count))
			room[name] = each
		}
		s.addNodes(world.Nodes{Name: node, Labels: pod.Spec.NodeSelector, Taints: []corev1.Taint{{Key: storyLabel, Value: s.id, Effect: corev1.TaintEffectNoSchedule}},
			Edit: func(n *corev1.Node) { n.Status.Capacity, n.Status.Allocatable = room, room }})
	}
	if fitted("executors", executor, c.executors); driver != nil {
		driver.Spec.NodeSelector = s.own(driver.Spec.NodeSelector)
		driver.Spec.NodeSelector["for"] = "driver"
		fitted("driver", driver, 1)
	}
	if c.foretold {
		s.addPod(world.Pod{Name: "speck", Node: "executors-0", CPU: "1m"})
	}

	app := executor.Labels["spark-app-name"]
	if driver != nil {
		if driver.Spec.SchedulerName == corev1.DefaultSchedulerName {
			driver.Spec.NodeName = s.name("driver-0")
		} else {
			app = driver.Labels["spark-app-name"]
		}
		if driver = s.create(driver); set == nil {
			executor.OwnerReferences = ownedBy(driver)
		}
		for _, file := range []string{"configmap-driver", "configmap-podspec"} {
			if configMap := captured[corev1.ConfigMap](s, name, file, driver); configMap != nil {
				_, err := core.ConfigMaps(s.id).Create(ctx, configMap, metav1.CreateOptions{})
				s.must(err)
			}
		}
		if c.foretold {
			s.Await(app, world.WaitsFor("", "room for"), world.Bound.Is(0))
			s.DeletePods(s.name("speck"))
		}
		s.Eventually("the driver to run", func() bool { return s.Pod(driver.Name).Status.Phase == corev1.PodRunning })
	}

	for i := range c.executors {
		if name == "max-pending-10" && i%10 == 0 {
			s.Await(app, world.Running.Is(i))
		}
		pod, claim := executor.DeepCopy(), captured[corev1.PersistentVolumeClaim](s, name, "executor-pvc", driver)
		pod.Name, pod.Labels["spark-exec-id"] = fmt.Sprintf("%s-exec-%d", s.id, i+1), fmt.Sprint(i+1)
		for _, volume := range pod.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil {
				claim.Name, volume.PersistentVolumeClaim.ClaimName = pod.Name, pod.Name
			}
		}
		if s.create(pod); claim != nil {
			_, err := core.PersistentVolumeClaims(s.id).Create(ctx, claim, metav1.CreateOptions{})
			s.must(err)
		}
	}
	s.Await(app, world.Executors.Is(c.executors), world.Pending.Is(0))
	s.awaitNone(func() string {
		if queue := s.queue("root." + s.id); queue.Used.Get(corev1.ResourcePods) < int64(c.executors) {
			return fmt.Sprintf("the namespace's queue uses %s", queue.Used)
		}
		return ""
	})
}
