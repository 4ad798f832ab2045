package forecaster

import (
	"context"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/spark"
)

// The forecast imitates the API server's admission, so only the server can say whether it does so rightly.
func TestForecastEqualsWhatARealServerMakesOfTheExecutor(t *testing.T) {
	cluster := sandboxtest.Start(t, "--enable-admission-plugins=ExtendedResourceToleration", "--default-not-ready-toleration-seconds=45")
	pods := cluster.Client.CoreV1().Pods(cluster.Namespace("ads"))
	cluster.Apply(`
apiVersion: v1
kind: LimitRange
metadata: {name: defaults, namespace: ads}
spec: {limits: [{type: Container, defaultRequest: {cpu: 100m, ephemeral-storage: 1Gi}, default: {cpu: 8, memory: 64Mi}}]}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: kata}
handler: kata
overhead: {podFixed: {cpu: 250m}}
scheduling: {nodeSelector: {runtime: kata}, tolerations: [{key: kata, operator: Exists}]}
`)
	create := func(pod *corev1.Pod, overlay string) *corev1.Pod {
		must(t, yaml.Unmarshal([]byte(overlay), pod))
		created, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
		must(t, err)
		return created
	}
	const common = `runtimeClassName: kata, hostNetwork: true, tolerations: [{key: spot, operator: Exists}],
		initContainers: [{name: proxy, image: x, restartPolicy: Always, resources: {limits: {cpu: 300m}}}]`
	executor := create(&corev1.Pod{}, `{metadata: {name: exec-1}, spec: {`+common+`, containers: [{name: logs, image: x}, {name: spark, image: x,
		ports: [{containerPort: 7079}], resources: {requests: {cpu: 1, memory: 1408Mi}, limits: {memory: 1408Mi, nvidia.com/gpu: 1}}}]}}`)
	lead := driver("etl")
	lead.UID, lead.Labels["sparkoperator.k8s.io/app-name"] = "", "its-crd-is-not-installed"
	lead.Spec.Volumes = append(lead.Spec.Volumes, volume("pod-template-volume", "template"))
	lead = create(lead, "spec: {containers: [{name: spark, image: x}]}")

	clients, err := NewClients(cluster.RESTConfig)
	must(t, err)
	factory, answers := informers.NewSharedInformerFactory(cluster.Client, 0), make(chan answer, 10)
	f := New(clients, factory, ours, func(_ types.UID, f *gang.Forecast, wait *Wait) { answers <- answer{f, wait} })
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	var running sync.WaitGroup
	defer func() { stop(); running.Wait(); factory.Shutdown() }()
	factory.Start(ctx.Done())
	running.Go(func() { f.Run(ctx) })
	next := func() (a answer) {
		select {
		case a = <-answers:
		case <-ctx.Done():
			t.Fatal("no answer")
		}
		return a
	}

	f.Request(spark.Describe(lead, nil, ours), nil)
	if a := next(); a.wait == nil || a.wait.Kind != reason.NoForecast {
		t.Fatalf("got %+v before the ConfigMaps", a)
	}
	for name, data := range map[string]map[string]string{
		"etl":      {properties: five + "\nspark.executor.resource.gpu.amount=1\nspark.executor.resource.gpu.vendor=nvidia.com"},
		"template": {"podspec-configmap-key": "spec: {" + common + ", containers: [{name: spark}, {name: logs}]}"},
	} {
		_, err := cluster.Client.CoreV1().ConfigMaps("ads").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
		must(t, err)
	}
	a := next()
	for a.wait != nil && a.wait.Kind == reason.NoForecast {
		a = next()
	}
	if a.wait != nil {
		t.Fatal(a.wait)
	}
	if got := a.forecast.Groups[0].Shape; got.Key != gang.ShapeOf(executor).Key {
		t.Errorf("forecast %+v\nreal %+v", got.Pod.Spec, executor.Spec)
	}
}
