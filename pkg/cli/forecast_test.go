package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"
)

func runForecast(stdin string, args ...string) (string, error) {
	streams, in, out, _ := genericiooptions.NewTestIOStreams()
	in.WriteString(stdin)
	root := NewCommand(streams)
	root.SetArgs(append([]string{"forecast"}, args...))
	err := root.Execute()
	return out.String(), err
}

// captureFiles lists a capture's objects, of whatever kind.
func captureFiles(t testing.TB, name string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join("../../test/testdata/spark-4.1.2", name, "*.json"))
	if err != nil || len(files) == 0 {
		t.Fatalf("capture %s: %v", name, err)
	}
	return files
}

func captureTexts(t testing.TB, name string) (texts []string) {
	t.Helper()
	for _, file := range captureFiles(t, name) {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	return texts
}

func TestForecastOfEveryCapture(t *testing.T) {
	for name, want := range map[string]string{
		"defaults":               "2 map[cpu:1 memory:1408Mi]",
		"static-50":              "50 map[cpu:2 memory:4915Mi]",
		"max-pending-10":         "50 map[cpu:2 memory:4915Mi]",
		"pyspark":                "3 map[cpu:1 memory:3379Mi]",
		"dynamic-allocation":     "4 map[cpu:1 memory:2432Mi]",
		"offheap-fractional-cpu": "4 map[cpu:500m memory:3456Mi]",
		"gpu":                    "2 map[cpu:4 memory:9011Mi nvidia.com/gpu:1]",
		"pod-template":           "3 map[cpu:1100m ephemeral-storage:2Gi memory:1536Mi]",
		"yunikorn-annotations":   "3 map[cpu:1 memory:2432Mi]",
		"on-demand-pvc":          "2 map[cpu:1 memory:1408Mi]",
		"statefulset":            "4 map[cpu:1 memory:1408Mi]",
		// The ConfigMap of these two is wrong, and the forecast is what it says.
		"conf-set-in-code": "2 map[cpu:1 memory:1408Mi]",
		"resource-profile": "1 map[cpu:500m memory:1408Mi]",
		// Nothing on an executor gives the count.
		"client-mode":        "1 map[cpu:1 memory:2432Mi]",
		"client-mode-in-pod": "1 map[cpu:1 memory:1408Mi]",
	} {
		out, err := runForecast("", append(captureFiles(t, name), "-o", "json")...)
		var report struct {
			Executors        int
			ExecutorRequests map[string]string
		}
		if err == nil {
			err = json.Unmarshal([]byte(out), &report)
		}
		if got := fmt.Sprint(report.Executors, report.ExecutorRequests); got != want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, want)
		}
	}
}

func TestForecastReadsFilesHoweverTheyAreSaved(t *testing.T) {
	want, err := runForecast("", append(captureFiles(t, "pod-template"), "-o", "yaml")...)
	if err != nil || !strings.Contains(want, "\nexecutors: 3\n") {
		t.Fatal(want, err)
	}
	texts := captureTexts(t, "pod-template")
	slices.Reverse(texts)
	documents := "# saved by hand\n"
	for _, text := range texts {
		document, _ := yaml.JSONToYAML([]byte(text))
		documents += "---\n" + string(document) + "\n---\n"
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(documents)
	for name, text := range map[string]string{
		"a stream of JSON":  strings.Join(texts, ""),
		"each object twice": strings.Join(texts, "") + strings.Join(texts, ""),
		"an array":          "[" + strings.Join(texts, ",") + "]",
		"a List":            `{"apiVersion": "v1", "kind": "List", "items": [` + strings.Join(texts, ",") + "]}",
		"YAML documents":    documents,
		"Notepad's":         "\ufeff" + strings.ReplaceAll(documents, "\n", "\r\n"),
		"carriage returns":  strings.ReplaceAll(documents, "\n", "\r"),
		"lower-case kinds":  strings.ReplaceAll(documents, "kind: ConfigMap", "kind: configmap"),
		"PowerShell's":      wide,
	} {
		if got, err := runForecast(text, "-", "-o", "YAML"); got != want {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}

func TestForecastUsesTheOtherObjects(t *testing.T) {
	const objects = `
{apiVersion: v1, kind: Pod, metadata: {name: etl-driver, labels: {spark-role: driver, sparkoperator.k8s.io/app-name: etl}},
 spec: {schedulerName: muster, volumes: [{name: spark-conf-volume-driver, configMap: {name: conf}}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: conf}, data: {spark.properties: "spark.executor.instances=60\nspark.executor.cores=4\nspark.executor.memory=8g"}}
---
{apiVersion: sparkoperator.k8s.io/v1beta2, kind: SparkApplication, metadata: {name: etl}, spec: {executor: {nodeSelector: {pool: spot}, sidecars: [{name: logs}]}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [{type: Container, default: {cpu: 500m}}]}}
---
{apiVersion: v1, kind: NodeList, items: [
  {metadata: {name: a, labels: {pool: spot}}, status: {allocatable: {cpu: 8, memory: 16Gi, pods: 110}}},
  {metadata: {name: b, labels: {pool: spot}}, spec: {taints: [{key: x, effect: NoSchedule}]}, status: {allocatable: {cpu: 9, memory: 18Gi, pods: 110}}},
  {metadata: {name: c}, status: {allocatable: {cpu: 9, memory: 18Gi, pods: 110}}}]}
`
	out, err := runForecast(objects, "-")
	for _, want := range []string{"pool=spot", "60 x executor: 4.5 cores, 9011Mi of memory", "40 of them idle", "holds 1 of these executors"} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in %s, %v", want, out, err)
		}
	}
}

func TestForecastDefaultsAPodThatWasNeverStored(t *testing.T) {
	const objects = `
{apiVersion: v1, kind: Pod, metadata: {name: p, uid: %q, labels: {muster.dev/app-id: a, muster.dev/min-executors: "4"}},
 spec: {containers: [{name: main, resources: {limits: {cpu: 2}}}]}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [{type: Container, defaultRequest: {memory: 1Gi}}]}}
`
	for uid, want := range map[string]string{"": "4 x member: 2 cores, 1Gi of memory", "stored": "4 x member: nothing"} {
		if out, err := runForecast(fmt.Sprintf(objects, uid), "-"); !strings.Contains(out, want) {
			t.Errorf("no %q in %s, %v", want, out, err)
		}
	}
}

func TestForecastTellsNamesakesApartByNamespace(t *testing.T) {
	const pods = `[{"kind": "Pod", "metadata": {"name": "etl", "namespace": "ml"}}, {"kind": "Pod", "metadata": {"name": "etl", "namespace": "ads"}}]`
	for args, want := range map[string]string{
		"- --pod etl":       "such as --pod etl -n ads",
		"- --pod etl -n ml": "ml/etl",
		"- -n other":        "no pod in namespace other",
	} {
		if got := fmt.Sprint(runForecast(pods, strings.Fields(args)...)); !strings.Contains(got, want) {
			t.Errorf("%s: no %q in %s", args, want, got)
		}
	}
}

func TestForecastSaysWhatIsWrong(t *testing.T) {
	defaults, gpu := strings.Join(captureTexts(t, "defaults"), ""), strings.Join(captureTexts(t, "gpu"), "")
	for _, c := range []struct{ stdin, args, want string }{
		{"", "", "name the files"},
		{"", "-", "the files hold no pod"},
		{"", "no-such-file", "no-such-file"},
		{defaults, "- -o wide", "not one of json, yaml"},
		{defaults, "- --pod other", "no pod named other"},
		{defaults + gpu, "-", "2 applications: choose one with --pod"},
		{strings.Replace(defaults, "spark-drv-", "other-", 1), "-", "needs the ConfigMap spark-drv-"},
		{strings.Replace(defaults, `\nspark.app.name=`, `\nspark.executor.memory=hunter2`, 1), "-", "spark.executor.memory must be"},
		{"spark.hadoop.fs.s3a.secret.key=hunter2", "-", "not a Kubernetes object"},
		{"kind: ConfigMap\ndata: *hunter2", "-", "standard input: document 1 is not valid JSON or YAML"},
		{"kind: Pod\nspec:\n\tpassword: hunter2", "-", "near its line 3"},
		{"{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: hunter2}}", "-", "spec.containers"},
	} {
		_, err := runForecast(c.stdin, strings.Fields(c.args)...)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func FuzzForecastFiles(f *testing.F) {
	f.Add(strings.Join(captureTexts(f, "defaults"), ""))
	f.Add("kind: List\nitems: [{kind: Pod, metadata: {name: a, labels: {muster.dev/app-id: b}}}]")
	f.Fuzz(func(t *testing.T, text string) {
		if out, err := runForecast(text, "-", "-o", "json"); err == nil && !json.Valid([]byte(out)) {
			t.Errorf("not JSON: %s", out)
		}
	})
}
