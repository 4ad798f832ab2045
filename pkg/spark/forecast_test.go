package spark

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/pkg/gang"
)

// job is a submission. Its settings are separated by semicolons, and k8s. stands for spark.kubernetes.
type job struct {
	lead, owner                     *corev1.Pod
	settings, template, application string
	noConfigMap                     bool
}

func (j job) forecast() (f *gang.Forecast, err error) {
	if j.lead == nil {
		j.lead = testDriver()
	}
	in := Input{Lead: Describe(j.lead, j.owner, ours), Owner: j.owner, Ours: ours}
	if !j.noConfigMap {
		if in.Properties, err = parseProperties(strings.NewReplacer(";", "\n", "k8s.", "spark.kubernetes.").Replace(j.settings)); err != nil {
			return nil, err
		}
	}
	if j.template != "" {
		if in.Template, err = parseTemplate([]byte(j.template)); err != nil {
			return nil, err
		}
	}
	if j.application != "" {
		var object map[string]any
		if err := yaml.Unmarshal([]byte(j.application), &object); err != nil {
			return nil, err
		}
		if in.Application, err = ReadApplication(object); err != nil {
			return nil, err
		}
	}
	lead, template := j.lead.DeepCopy(), in.Template.DeepCopy()
	f, err = Forecast(in)
	if !reflect.DeepEqual(lead, j.lead) || !reflect.DeepEqual(template, in.Template) {
		panic("Forecast changed its input")
	}
	return f, err
}

func (j job) must(t *testing.T) *gang.Forecast {
	t.Helper()
	f, err := j.forecast()
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func summary(f *gang.Forecast) string {
	var parts []string
	for _, g := range f.Groups {
		size := "as the lead"
		if g.Shape != nil {
			size = g.Shape.Requests.String()
		}
		parts = append(parts, fmt.Sprintf("%s %d/%d: %s", g.Name, g.Min, g.Count, size))
	}
	return strings.Join(parts, "; ")
}

const (
	small     = "1 core, 1408Mi of memory"
	dynamic   = "spark.dynamicAllocation.enabled=TRUE;"
	twoGroups = "@" + yunikornGroups + `=[{"name": "spark-driver", "minMember": 1, "minResource": {"cpu": 1}},
		{"name": "spark-executor", "minMember": 6, "minResource": {"cpu": 2, "memory": "1Gi"}, "affinity": null}]`
	rayGroups = `@muster.dev/groups=[{"NAME": "head", "minMember": 1, "minResource": {}}, {"name": "worker", "minMember": 4, "minResource": {"vcore": "8"}}]`
)

func TestGangs(t *testing.T) {
	for name, c := range map[string]struct {
		job
		want string
	}{
		"dynamic from nothing":      {job{settings: dynamic}, "executor 0/1: " + small},
		"dynamic takes the largest": {job{settings: dynamic + keyDynamicMin + "=2;" + keyInstances + "=5"}, "executor 2/5: " + small},
		"a cap on executor ids":     {job{settings: keyInstances + "=5;" + keyMaxEver + "=3"}, "executor 3/3: " + small},
		"a bare overhead is MiB":    {job{settings: keyOverhead + "=100;" + keyHeap + "= 1GB "}, "executor 2/2: 1 core, 1124Mi of memory"},
		"a bare off-heap is bytes":  {job{settings: keyOffHeap + "=true;" + keyOffHeapSize + "=2097153"}, "executor 2/2: 1 core, 1410Mi of memory"},
		"off-heap that is off":      {job{settings: keyOffHeapSize + "=1g;" + keyPythonMemory + "=1g"}, "executor 2/2: " + small},
		"a floor":                   {job{settings: keyMinOverhead + "=1g"}, "executor 2/2: 1 core, 2Gi of memory"},
		"which Spark 3 ignores":     {job{lead: testDriver("spark-version=3.5.5"), settings: keyMinOverhead + "=1g"}, "executor 2/2: " + small},
		"a named container": {job{settings: keyContainerName + "=b", template: `
metadata: {labels: {version: 1}}
spec: {containers: [{name: a, resources: {limits: &r {cpu: 0.5}}}, {name: b, resources: {requests: *r}}]}`}, "executor 2/2: 1.5 cores, 1408Mi of memory"},

		"our annotation comes first": {job{lead: testDriver("@muster.dev/min-executors=3", twoGroups), settings: keyInstances + "=1000000000"}, "executor 3/3: 2 cores, 1408Mi of memory"},
		"then task groups":           {job{lead: testDriver(twoGroups), settings: keyInstances + "=9"}, "executor 6/6: 2 cores, 1408Mi of memory"},
		"which are no lasting floor": {job{lead: testDriver(twoGroups), settings: dynamic + keyDynamicMin + "=2"}, "executor 2/6: 2 cores, 1408Mi of memory"},
		"one group for both roles": {job{settings: keyYuniKornGroup + "=worker", lead: testDriver(rayGroups, "@"+yunikornGroup+"=worker")},
			"executor 3/3: 8 cores, 1408Mi of memory"},
		"a group named by a label": {job{settings: "k8s.executor.label.muster.dev/group=worker", lead: testDriver(rayGroups)},
			"executor 4/4: 8 cores, 1408Mi of memory"},
		"a declared profile": {job{lead: testDriver(`@muster.dev/groups=[{"name": "profile-1", "minMember": 2, "minResource": {"cpu": 4}}]`)},
			"executor 2/2: " + small + "; profile-1 2/2: 4 cores"},

		"a local master":            {job{settings: "k8s.driver.master=local[1]"}, ""},
		"executors go elsewhere":    {job{settings: "k8s.scheduler.name=muster;k8s.executor.scheduler.name=volcano"}, ""},
		"only the driver names us":  {job{settings: "k8s.driver.scheduler.name=muster"}, ""},
		"the template names others": {job{template: "spec: {schedulerName: volcano}"}, ""},
		"the operator's one role":   {job{application: "spec: {driver: {schedulerName: muster}}"}, ""},
		"our other name":            {job{settings: "k8s.executor.scheduler.name=gang-scheduler"}, "executor 2/2: " + small},
		"a policy renames both":     {job{settings: "k8s.scheduler.name=volcano"}, "executor 2/2: " + small},
		"the operator renames both": {job{settings: "k8s.executor.scheduler.name=volcano", application: "spec: {batchScheduler: muster}"}, "executor 2/2: " + small},

		"by hand, with nothing":     {job{noConfigMap: true}, ""},
		"by hand, with a count":     {job{noConfigMap: true, lead: testDriver("@muster.dev/min-executors=4")}, "executor 4/4: " + small},
		"by hand, with task groups": {job{noConfigMap: true, lead: testDriver(twoGroups)}, "executor 6/6: 2 cores, 1Gi of memory"},

		"client mode":           {job{noConfigMap: true, lead: testExecutor("lab"), owner: testPod("lab", "@muster.dev/min-executors=4")}, "executor 4/4: as the lead"},
		"client mode, YuniKorn": {job{noConfigMap: true, lead: testExecutor("", twoGroups, "@"+yunikornGroup+"=spark-executor")}, "executor 6/6: as the lead"},
		"a foreign driver": {job{lead: testExecutor("driver"), owner: with(testDriver(), foreign), settings: keyInstances + "=7;" + keyHeap + "=${size}"},
			"executor 7/7: as the lead"},
		"another workload": {job{noConfigMap: true, lead: testPod("p", "applicationId=ray", rayGroups, "@muster.dev/group=head")}, "head 1/1: as the lead; worker 4/4: 8 cores"},
		"with only its id": {job{noConfigMap: true, lead: testPod("p", "applicationId=ray")}, "member 1/1: as the lead"},
		"a single pod":     {job{noConfigMap: true, lead: testPod("p")}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if f := c.must(t); summary(f) != c.want || f.Source == "" {
				t.Errorf("got %s from %q, want %s", summary(f), f.Source, c.want)
			}
		})
	}
}

const defaults = `{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60},
	{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}`

func TestShapesEqualTheRealExecutors(t *testing.T) {
	const (
		spark = "{name: spark, resources: {requests: {cpu: 1, memory: 1408Mi}}}"
		apart = `{"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "host", "labelSelector": {}}]}}`
	)
	tolerating := func(list string, marks ...string) *corev1.Pod {
		return with(testDriver(marks...), "spec: {tolerations: ["+list+"]}")
	}
	group := func(fields string) string {
		return "@" + yunikornGroups + `=[{"name": "spark-executor", "minMember": 2, "minResource": {"cpu": "1"}, ` + fields + "}]"
	}
	requiring := func(keys ...string) string {
		return `{"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "` +
			strings.Join(keys, `"}, {"key": "`) + `"}]}]}}}`
	}
	for name, c := range map[string]struct {
		job
		real string
	}{
		"the driver's tolerations": {job{lead: tolerating("{key: a}, " + defaults + ", {key: z}")},
			"containers: [" + spark + "], tolerations: [{key: a}, " + defaults + ", {key: z}]"},
		"spot executors": {job{lead: tolerating("{key: on-demand}, " + defaults + ", {key: z}"), template: "spec: {tolerations: [{key: spot}]}"},
			"containers: [" + spark + "], tolerations: [{key: spot}, " + defaults + ", {key: z}]"},
		"tolerating everything": {job{lead: tolerating(defaults), template: "spec: {tolerations: [{operator: Exists}]}"},
			"containers: [" + spark + "], tolerations: [{operator: Exists}]"},
		"a task group's constraints": {job{lead: tolerating(defaults, group(`"tolerations": [{"key": "a"}], "nodeSelector": {"pool": "x"}, "affinity": `+apart))},
			"containers: [" + spark + "], nodeSelector: {pool: x}, affinity: " + apart + ", tolerations: [{key: a}, " + defaults + "]"},
		"both node affinities": {job{lead: testDriver(group(`"affinity": ` + requiring("b"))), template: "spec: {affinity: " + requiring("a") + "}"},
			"containers: [" + spark + "], affinity: " + requiring("a", "b")},
		"Kubeflow's webhook": {job{
			lead: tolerating(defaults+", {key: on-demand}", labelKubeflowApp+"=etl", group(`"tolerations": [{"key": "spot"}]`)),
			application: `
spec:
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  driver: {tolerations: [{key: on-demand}]}
  executor:
    tolerations: [{key: spot}]
    nodeSelector: {pool: spot}
    hostNetwork: true
    gpu: {name: nvidia.com/gpu, quantity: 1}
    volumeMounts: [{name: data}]
    sidecars: [{name: logs, resources: {limits: {cpu: 100m}}}]`},
			`containers: [{ports: [{hostPort: 7079, protocol: TCP}], resources: {requests: {cpu: 1100m, memory: 1408Mi, nvidia.com/gpu: 1}}}],
			volumes: [{persistentVolumeClaim: {}}], nodeSelector: {pool: spot},
			tolerations: [` + defaults + ", {key: spot}, {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]"},
	} {
		t.Run(name, func(t *testing.T) {
			got, want := c.must(t).Groups[0].Shape, gang.ShapeOf(with(&corev1.Pod{}, "spec: {"+c.real+"}"))
			if got.Key != want.Key {
				text, _ := yaml.Marshal(got.Pod.Spec)
				t.Errorf("got\n%s", text)
			}
		})
	}
}

func TestVolumesAccountsAndLimits(t *testing.T) {
	f := job{settings: prefixClaim + "a.options.claimName=OnDemand;" + prefixClaim + "b.options.claimName=shared;" +
		prefixEmptyDir + "spark-local-dir-1.mount.path=/tmp;" + prefixEmptyDir + "spark-local-dir-1.options.sizeLimit=1Gi;" +
		keyServiceAccount + "=worker;" + keyPartitions + "=auto;" + keyMaxPending + "=9;" + keyMaxPendingEach + "=4;" + dynamic,
		template: "spec: {containers: [{args: [hunter2], env: [{name: KEY, value: hunter2}]}]}"}.must(t)
	pod := f.Groups[0].Shape.Pod
	if a, b := pod.Spec.Volumes[0].PersistentVolumeClaim, pod.Spec.Volumes[1].PersistentVolumeClaim; a.ClaimName != "driver-forecast-pvc-0" || b.ClaimName != "shared" {
		t.Errorf("claims are %v and %v", a, b)
	}
	want := gang.Facts{ExecutorCores: 1, HeapMiB: 1024, OverheadMiB: 384, OverheadFactor: 0.1, SpillVolume: "spark-local-dir-1", SpillBytes: 1 << 30}
	if f.Facts != want || f.ServiceAccount != "worker" || f.MaxPending != 4 || f.FailureLimit != 0 || f.Declared {
		t.Errorf("got %+v", f)
	}
	if strings.Contains(pod.String(), "hunter2") {
		t.Error("the forecast keeps a secret of the template")
	}
}
