package spark

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

const captures = "../../test/testdata/spark-4.1.2"

func ours(name string) bool { return name == "gang-scheduler" || name == "muster" }

// captured returns nil where the capture has no such file.
func captured[T any](t testing.TB, name, file string) *T {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(captures, name, file+".json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	object := new(T)
	if err := errors.Join(err, json.Unmarshal(text, object)); err != nil {
		t.Fatal(err)
	}
	return object
}

func capturedInput(t testing.TB, name string) Input {
	t.Helper()
	in := Input{Lead: Describe(captured[corev1.Pod](t, name, "driver-pod"), nil, ours), Ours: ours}
	var err error
	driver := captured[corev1.ConfigMap](t, name, "configmap-driver")
	if in.Properties, err = ReadProperties(driver); err != nil {
		t.Fatal(err)
	}
	want := Sources{Properties: driver.Name}
	if template := captured[corev1.ConfigMap](t, name, "configmap-podspec"); template != nil {
		want.Template = template.Name
		if in.Template, err = ReadTemplate(template); err != nil {
			t.Fatal(err)
		}
	}
	if got := SourcesOf(in.Lead, nil); got != want {
		t.Errorf("sources are %+v, want %+v", got, want)
	}
	return in
}

func TestForecastsOfRealSpark(t *testing.T) {
	for name, want := range map[string]struct {
		count, min, maxPending, failures int
		requests                         string
		setInCode                        bool
	}{
		"defaults":               {count: 2, min: 2, failures: 3, requests: "1 core, 1408Mi of memory"},
		"static-50":              {count: 50, min: 50, failures: 100, requests: "2 cores, 4915Mi of memory"},
		"max-pending-10":         {count: 50, min: 50, failures: 100, maxPending: 10, requests: "2 cores, 4915Mi of memory"},
		"pyspark":                {count: 3, min: 3, failures: 6, requests: "1 core, 3379Mi of memory"},
		"dynamic-allocation":     {count: 4, min: 2, failures: 40, requests: "1 core, 2432Mi of memory"},
		"offheap-fractional-cpu": {count: 4, min: 4, failures: 8, requests: "0.5 cores, 3456Mi of memory"},
		"gpu":                    {count: 2, min: 2, failures: 4, requests: "4 cores, 9011Mi of memory, 1 nvidia.com/gpu"},
		"pod-template":           {count: 3, min: 3, failures: 6, requests: "1.1 cores, 1536Mi of memory, 2Gi of ephemeral-storage"},
		"yunikorn-annotations":   {count: 3, min: 3, failures: 6, requests: "1 core, 2432Mi of memory"},
		"on-demand-pvc":          {count: 2, min: 2, failures: 4, requests: "1 core, 1408Mi of memory"},
		"statefulset":            {count: 4, min: 4, failures: 8, requests: "1 core, 1408Mi of memory"},
		"conf-set-in-code":       {count: 2, min: 2, failures: 4, requests: "1 core, 1408Mi of memory", setInCode: true},
		"resource-profile":       {count: 1, min: 0, failures: 24, requests: "0.5 cores, 1408Mi of memory", setInCode: true},
	} {
		t.Run(name, func(t *testing.T) {
			in := capturedInput(t, name)
			f := mustForecast(t, in)
			g := f.Groups[0]
			if len(f.Groups) != 1 || g.Name != gang.ExecutorGroup || g.Count != want.count || g.Min != want.min ||
				g.Shape.Requests.String() != want.requests || f.MaxPending != want.maxPending || f.FailureLimit != want.failures {
				t.Errorf("got %+v of %s, want %+v", f, g.Shape.Requests, want)
			}

			executor := capturedExecutor(t, name, in.Lead.Object)
			if d := Describe(executor, in.Lead.Object, ours); d.AppID != in.Lead.AppID || d.Orphan || !d.Executor {
				t.Errorf("the executor is %+v and the driver's id is %s", d, in.Lead.AppID)
			}
			if same := g.Shape.Key == gang.ShapeOf(executor).Key; same == want.setInCode {
				t.Errorf("keys are equal: %v\nforecast: %+v\nreal: %+v", same, g.Shape.Pod.Spec, executor.Spec)
			}
			if want.setInCode {
				return
			}
			got := g.Shape.Pod
			for key, value := range executor.Labels {
				if got.Labels[key] != value && key != "spark-exec-id" && key != labelAppName {
					t.Errorf("label %s is %q, want %q", key, got.Labels[key], value)
				}
			}
			last := len(got.Spec.Containers) - 1
			limits := func(pod *corev1.Pod) resources.Amount {
				return resources.FromList(pod.Spec.Containers[last].Resources.Limits)
			}
			if !limits(got).Equal(limits(executor)) || got.Namespace != executor.Namespace || got.Spec.SchedulerName != executor.Spec.SchedulerName {
				t.Errorf("got %+v, want %+v", got, executor)
			}
		})
	}
}

// capturedExecutor adds what the capturing cluster could not: a StatefulSet's pod, and the toleration of a device.
func capturedExecutor(t *testing.T, name string, driver *corev1.Pod) *corev1.Pod {
	t.Helper()
	if set := captured[appsv1.StatefulSet](t, name, "statefulset"); set != nil {
		pod := &corev1.Pod{Spec: set.Spec.Template.Spec}
		pod.Namespace, pod.Labels, pod.Spec.Tolerations = set.Namespace, set.Spec.Template.Labels, driver.Spec.Tolerations
		return pod
	}
	pod := captured[corev1.Pod](t, name, "executor-pod")
	if name == "gpu" {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: "nvidia.com/gpu", Operator: "Exists", Effect: "NoSchedule"})
	}
	return pod
}

func TestClientModeOfRealSpark(t *testing.T) {
	for _, name := range []string{"client-mode", "client-mode-in-pod"} {
		owner := captured[corev1.Pod](t, name, "driver-pod")
		lead := Describe(captured[corev1.Pod](t, name, "executor-pod"), owner, ours)
		if lead.Role != gang.Member || lead.Driver != "" || lead.Orphan || lead.AppID != lead.Object.Labels[labelAppID] {
			t.Errorf("%s: got %+v", name, lead)
		}
		f := mustForecast(t, Input{Lead: lead, Owner: owner, Ours: ours})
		if want := []gang.Group{{Name: gang.ExecutorGroup, Count: 1, Min: 1}}; !reflect.DeepEqual(f.Groups, want) || f.Declared {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}

func mustForecast(t testing.TB, in Input) *gang.Forecast {
	t.Helper()
	f, err := Forecast(in)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func BenchmarkForecast(b *testing.B) {
	in, configMap := capturedInput(b, "static-50"), captured[corev1.ConfigMap](b, "static-50", "configmap-driver")
	for b.Loop() {
		in.Properties, _ = ReadProperties(configMap)
		mustForecast(b, in)
	}
}

func BenchmarkDescribe(b *testing.B) {
	driver, executor := captured[corev1.Pod](b, "static-50", "driver-pod"), captured[corev1.Pod](b, "static-50", "executor-pod")
	for b.Loop() {
		Describe(executor, driver, ours)
	}
}
