package forecaster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/spark"
)

func ours(name string) bool { return name == "muster" }

type answer struct {
	forecast *gang.Forecast
	wait     *Wait
}

// world is a forecaster on fake clients, in a bubble where time is simulated and no goroutine may outlive the test.
type world struct {
	*Forecaster
	t       *testing.T
	core    *fake.Clientset
	meta    *metadatafake.FakeMetadataClient
	custom  *dynamicfake.FakeDynamicClient
	answers chan answer
	gets    atomic.Int64
	broken  atomic.Bool
}

func story(t *testing.T, play func(w *world), objects ...runtime.Object) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		scheme := metadatafake.NewTestScheme()
		must(t, metav1.AddMetaToScheme(scheme))
		w := &world{t: t, core: fake.NewSimpleClientset(objects...), meta: metadatafake.NewSimpleMetadataClient(scheme),
			custom: dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()), answers: make(chan answer, 10_000)}
		w.core.PrependReactor("get", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
			w.gets.Add(1)
			return w.broken.Load(), nil, apierrors.NewTooManyRequests("busy", 1)
		})
		factory := informers.NewSharedInformerFactory(w.core, 0)
		w.Forecaster = New(Clients{w.core.CoreV1(), w.meta, w.custom}, factory, ours,
			func(_ types.UID, f *gang.Forecast, wait *Wait) { w.answers <- answer{f, wait} })
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		factory.Start(ctx.Done())
		synctest.Wait()
		go w.Run(ctx)
		w.after(time.Second)
		play(w)
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// after lets simulated time pass and returns the answers given so far.
func (w *world) after(d time.Duration) (answers []answer) {
	<-time.After(d)
	synctest.Wait()
	for len(w.answers) > 0 {
		answers = append(answers, <-w.answers)
	}
	return answers
}

func (w *world) expectGang(d time.Duration, count int, requests string) {
	w.t.Helper()
	got := w.after(d)
	if len(got) != 1 || got[0].forecast == nil || got[0].wait != nil {
		w.t.Fatalf("got %+v, want one forecast", got)
	}
	g := got[0].forecast.Groups[0]
	if g.Count != count || g.Shape != nil && g.Shape.Requests.String() != requests {
		w.t.Fatalf("got %d of %+v, want %d of %s", g.Count, g.Shape, count, requests)
	}
}

func (w *world) expectWait(d time.Duration, kind reason.Kind, words string) {
	w.t.Helper()
	got := w.after(d)
	if len(got) != 1 || got[0].wait == nil || got[0].wait.Kind != kind || !strings.Contains(got[0].wait.Message, words) {
		w.t.Fatalf("got %+v, want one %s that says %q", got, kind, words)
	}
}

func (w *world) expectSilence(d time.Duration) {
	w.t.Helper()
	if got := w.after(d); len(got) > 0 {
		w.t.Fatalf("got %+v, want nothing", got)
	}
}

func (w *world) put(name, key, text string) {
	w.t.Helper()
	m := metav1.ObjectMeta{Namespace: "ads", Name: name, ResourceVersion: fmt.Sprint(len(text))}
	save := func(store clienttesting.ObjectTracker, object runtime.Object) {
		if store.Create(configMaps, object, "ads") != nil {
			must(w.t, store.Update(configMaps, object, "ads"))
		}
	}
	save(w.core.Tracker(), &corev1.ConfigMap{ObjectMeta: m, Data: map[string]string{key: text}})
	save(w.meta.Tracker(), &metav1.PartialObjectMetadata{ObjectMeta: m})
	synctest.Wait()
}

func (w *world) putCustom(kind schema.GroupVersionResource, spec map[string]any) {
	w.t.Helper()
	object := &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": "etl", "namespace": "ads"}, "spec": spec}}
	must(w.t, w.custom.Tracker().Create(kind, object, "ads"))
}

func (w *world) request(pod, owner *corev1.Pod) { w.Request(spark.Describe(pod, owner, ours), owner) }

func volume(name, configMap string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: configMap}}}}
}

func driver(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ads", Name: name, UID: types.UID(name), Labels: map[string]string{"spark-role": "driver"}},
		Spec:       corev1.PodSpec{SchedulerName: "muster", Volumes: []corev1.Volume{volume("spark-conf-volume-driver", name)}},
	}
}

const (
	properties = "spark.properties"
	five       = "spark.executor.instances=5"
	small      = "1 core, 1408Mi of memory"
)

func TestConfigMapThatFollowsThePodCostsOneRequestAndNoWait(t *testing.T) {
	story(t, func(w *world) {
		w.request(driver("etl"), nil)
		w.expectSilence(600 * time.Millisecond)
		w.put("etl", properties, five)
		w.expectGang(0, 5, small)
		w.expectSilence(time.Hour)
		if w.gets.Load() != 1 || len(w.requests)+len(w.readers) != 0 {
			t.Errorf("%d requests to the server; %d and %d left", w.gets.Load(), len(w.requests), len(w.readers))
		}
	})
}

func TestLateConfigMapIsReportedOnce(t *testing.T) {
	story(t, func(w *world) {
		w.request(driver("etl"), nil)
		w.expectWait(time.Hour, reason.NoForecast, "ConfigMap etl does not exist")
		w.put("etl", properties, five)
		w.expectGang(0, 5, small)
	})
}

func TestConfigMapThatTheWatchMissesIsStillFound(t *testing.T) {
	story(t, func(w *world) {
		w.request(driver("etl"), nil)
		w.expectGang(patience, 5, small)
	}, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ads", Name: "etl"}, Data: map[string]string{properties: five}})
}

func TestAbandonedDriversAreNearlyIdleAndLeaveNothing(t *testing.T) {
	story(t, func(w *world) {
		const drivers = 2000
		for i := range drivers {
			w.request(driver(fmt.Sprint("lost-", i)), nil)
		}
		if waits := len(w.after(4 * time.Minute)); waits != drivers || w.gets.Load() != drivers {
			t.Errorf("%d waits and %d requests for %d drivers", waits, w.gets.Load(), drivers)
		}
		for i := range drivers {
			w.Cancel(types.UID(fmt.Sprint("lost-", i)))
		}
		w.put("lost-1", properties, five)
		w.expectSilence(time.Hour)
		if w.gets.Load() != drivers || len(w.requests)+len(w.readers) != 0 {
			t.Errorf("%d requests to the server; %d and %d left", w.gets.Load(), len(w.requests), len(w.readers))
		}
	})
}

func TestServerErrorsAreRetried(t *testing.T) {
	story(t, func(w *world) {
		w.put("etl", properties, five)
		w.broken.Store(true)
		w.request(driver("etl"), nil)
		w.expectWait(time.Minute, reason.NoForecast, "keeps trying")
		w.broken.Store(false)
		w.expectGang(longestRetry, 5, small)
	})
}

func TestBadInputIsRefusedAtOnceAndAnEditMendsIt(t *testing.T) {
	story(t, func(w *world) {
		w.put("etl", properties, "spark.executor.memory=hunter2")
		w.request(driver("etl"), nil)
		w.expectWait(0, reason.BadInput, "spark.executor.memory")
		w.expectSilence(time.Hour)
		w.put("etl", properties, five)
		w.expectGang(0, 5, small)
	})
}

func TestRequestingAgainRecomputes(t *testing.T) {
	story(t, func(w *world) {
		w.put("etl", properties, five)
		w.request(driver("etl"), nil)
		w.expectGang(0, 5, small)
		pod := driver("etl")
		pod.Annotations = map[string]string{gang.AnnotationMinExecutors: "3"}
		w.request(pod, nil)
		w.expectGang(0, 3, small)
	})
}

func TestTemplateLimitRangeAndRuntimeClass(t *testing.T) {
	cores := func(n string) corev1.ResourceList { return corev1.ResourceList{"cpu": resource.MustParse(n)} }
	story(t, func(w *world) {
		pod := driver("etl")
		pod.Spec.Volumes = append(pod.Spec.Volumes, volume("pod-template-volume", "template"))
		w.put("etl", properties, five)
		w.request(pod, nil)
		w.expectWait(patience, reason.NoForecast, "ConfigMap template does not exist")
		w.put("template", "podspec-configmap-key", "spec: {runtimeClassName: kata, containers: [{name: spark}, {name: logs}]}")
		w.expectGang(0, 5, "1.75 cores, 1408Mi of memory")
	},
		&corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: "ads", Name: "defaults"},
			Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{Type: "Container", DefaultRequest: cores("500m")}}}},
		&nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "kata"}, Overhead: &nodev1.Overhead{PodFixed: cores("250m")}})
}

func TestSparkApplicationIsOptional(t *testing.T) {
	story(t, func(w *world) {
		pod := driver("etl")
		pod.Labels["sparkoperator.k8s.io/app-name"] = "etl"
		w.put("etl", properties, five)
		w.request(pod, nil)
		w.expectGang(0, 5, small)

		w.putCustom(sparkApplications, map[string]any{"executor": map[string]any{"gpu": map[string]any{"name": "amd.com/gpu", "quantity": int64(2)}}})
		w.request(pod, nil)
		w.expectGang(0, 5, small+", 2 amd.com/gpu")

		w.custom.PrependReactor("get", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(sparkApplications.GroupResource(), "etl", errors.New("no role"))
		})
		w.request(pod, nil)
		w.expectGang(0, 5, small)
	})
}

func TestMembersNeverWait(t *testing.T) {
	story(t, func(w *world) {
		foreign := driver("etl")
		foreign.Spec.SchedulerName = "default-scheduler"
		executor := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ads", Name: "exec-1", UID: "exec-1",
			Labels:          map[string]string{"spark-role": "executor", "spark-app-selector": "spark-1"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: "etl", UID: "etl"}}}}
		w.request(executor, foreign)
		w.expectGang(0, 1, "")
		w.put("etl", properties, five)
		w.request(executor, foreign)
		w.expectGang(0, 5, "")

		w.putCustom(podGroups, map[string]any{"minMember": int64(7)})
		w.request(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ads", Name: "worker", UID: "worker",
			Labels: map[string]string{"scheduling.x-k8s.io/pod-group": "etl"}}}, nil)
		w.expectGang(0, 7, "")
	})
}

func TestNamespacesTakeTurns(t *testing.T) {
	var queue turns
	for _, k := range []key{{"a", "1"}, {"a", "2"}, {"a", "3"}, {"b", "4"}, {"c", "5"}, {"b", "6"}} {
		queue.Push(k)
	}
	var got []types.UID
	for queue.Len() > 0 {
		got = append(got, queue.Pop().uid)
	}
	if want := []types.UID{"1", "4", "5", "2", "6", "3"}; !slices.Equal(got, want) || len(queue.waiting) > 0 {
		t.Errorf("got %v, want %v", got, want)
	}
}
