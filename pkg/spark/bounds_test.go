package spark

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"muster.dev/muster/pkg/gang"
)

func repeat(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func yamlBomb() string {
	text := "a0: &a0 [hunter2]\n"
	for i := 1; i < 20; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return text
}

func TestBadInputIsRefusedByNameAndNeverQuoted(t *testing.T) {
	groups := func(text string) job { return job{lead: testDriver("@muster.dev/groups=" + text)} }
	requesting := func(list string) job {
		return job{template: "spec: {containers: [{resources: {Limits: {" + list + "}}}]}"}
	}
	for _, c := range []struct {
		job
		want string
	}{
		{job{settings: keyInstances + "=1000000000"}, "more than 50000 members"},
		{job{settings: keyInstances + "=99999999999999999999"}, "spark.executor.instances must be a whole number"},
		{job{settings: keyCores + "=-1"}, "spark.executor.cores"},
		{job{settings: keyHeap + "=9999999999999p"}, "32t at most"},
		{job{settings: keyHeap + "=1.5g"}, "a whole size"},
		{job{settings: keyHeap + "=32t"}, "more than 32Ti"},
		{job{settings: keyHeap + "=${hunter2};hunter2=1g"}, "does not expand"},
		{job{settings: keyOverheadFactor + "=NaN"}, "memoryOverheadFactor"},
		{job{settings: keyDynamic + "=hunter2"}, "true or false"},
		{job{settings: keyRequestCores + "=1e-999999999"}, "request.cores must be a Kubernetes quantity"},
		{job{settings: keyRequestCores + "=9e99"}, `of "cpu"`},
		{job{settings: prefixResource + "gpu.amount=1"}, "gpu.vendor"},
		{job{settings: prefixSelector + "pool=hunter2!"}, "valid Kubernetes label"},
		{job{settings: keyHeap + `=\uhunter2`}, "four hexadecimal digits"},
		{job{settings: "a=" + strings.Repeat("hunter2", 150_000)}, "the limit is 512 KiB"},
		{job{settings: repeat(2000, prefixLabel+"l%d=hunter2;")}, "more than 1000"},

		{job{template: strings.Repeat("#", 1<<20)}, "the limit is 128 KiB"},
		{job{template: yamlBomb()}, "aliases expand"},
		{job{template: "a: &a " + strings.Repeat("x", 50_000) + "\nb: [" + strings.Repeat("*a,", 20_000) + "]"}, "aliases expand"},
		{job{template: "a: &a [*a]"}, "nested"},
		{job{template: "a: b\n\thunter2: c"}, "near line"},
		{job{template: "hunter2"}, "not a pod"},
		{job{template: "spec: {containers: hunter2}"}, `field "spec.containers"`},
		{job{template: "spec: {tolerations: [" + repeat(300, "{key: k%d},") + "]}"}, "300 entries"},
		{requesting(`cpu: "1e-999999999"`), "a value of limits"},
		{requesting("memory: -1"), "a value of limits"},
		{requesting(repeat(100, "a.b/r%d: 1,")), "kinds of resource"},
		{job{application: "spec: {executor: {sidecars: [{resources: {requests: {cpu: hunter2}}}]}}"}, "SparkApplication cannot be used"},

		{groups("{"), "muster.dev/groups cannot be used: it is not a JSON list"},
		{groups(`[{"minMember": 1}]`), "group 1 needs a name"},
		{groups(`[{"name": "a", "minMember": "1"}]`), "wrong type"},
		{groups(`[{"name": "a", "minMember": 1000000000}]`), "minMember from 1 to 50000"},
		{groups(`[{"name": "a", "minMember": 1}]`), "needs a minResource"},
		{groups(`[{"name": "a", "minMember": 1, "minResource": {}}, {"name": "a"}]`), "two groups"},
		{groups(`[{"name": "a", "minMember": 1, "MINRESOURCE": {"cpu": "1e-999999999"}}]`), "a value of minResource"},
		{groups("[" + repeat(65, "%d,") + "0]"), "the limit is 64"},
	} {
		if _, err := c.forecast(); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestPropertiesSyntax(t *testing.T) {
	p, err := parseProperties("\ufeffspark.executor.cores : 2\r\n" +
		"# a comment does not continue \\\nspark.executor.memory 1\\\r\n   6g\n" +
		"=a line with no key\r" +
		"spark.hadoop.secret=hunter2\\\nspark.executor.instances=9\n" +
		"spark.master=k8s\\://\\u0041\\\\\n" +
		"!spark.sql.shuffle.partitions=1\n" +
		prefixLabel + "a=old\n" + prefixLabel + "a=${new}\\")
	want := map[string]string{keyCores: "2", keyHeap: "16g", keyMaster: `k8s://A\`, prefixLabel + "a": "${new}"}
	if err != nil || !maps.Equal(p.values, want) {
		t.Fatalf("got %#v, %v", p, err)
	}
	if strings.Contains(fmt.Sprintf("%v %+v", p, Input{Properties: p}), "16g") {
		t.Error("printing shows a value")
	}
}

// holdsBounds fails unless a job is refused in a few words or forecast within the limits.
func holdsBounds(t *testing.T, j job) {
	t.Helper()
	f, err := j.forecast()
	if err != nil {
		if len(err.Error()) > 4096 {
			t.Errorf("an error of %d bytes", len(err.Error()))
		}
		return
	}
	for _, g := range f.Groups {
		if g.Count < 1 || g.Count > gang.MaxMembers || g.Min < 0 || g.Min > g.Count {
			t.Errorf("got %+v", g)
		}
		if g.Shape == nil {
			continue
		}
		for name, value := range g.Shape.Requests.All() {
			if value < 0 || value > gang.MaxRequest {
				t.Errorf("%d of %s", value, name)
			}
		}
	}
}

func FuzzProperties(f *testing.F) {
	for key := range keptKeys {
		f.Add(key+"=2;"+dynamic, key, "4g")
	}
	f.Add(prefixResource+"gpu.vendor=a.b", prefixResource+"gpu.amount", "1")
	f.Fuzz(func(t *testing.T, text, key, value string) {
		holdsBounds(t, job{settings: text + ";" + key + "=" + value})
	})
}

func FuzzTemplateAndApplication(f *testing.F) {
	f.Add("spec: {hostNetwork: true, overhead: &a {cpu: 1}, initContainers: [{resources: {limits: *a}}], containers: [{}, {ports: [{}]}]}", "")
	f.Add("", "spec: {volumes: [{name: a}], executor: {gpu: {name: a/b, quantity: 1}, memoryLimit: 2g, sidecars: [{resources: {limits: {cpu: 1}}}]}}")
	f.Fuzz(func(t *testing.T, template, application string) {
		holdsBounds(t, job{template: template, application: application})
	})
}

func FuzzAnnotations(f *testing.F) {
	for _, mark := range []string{twoGroups, rayGroups, "@muster.dev/min-executors=3", "@muster.dev/deadline=1h", "@" + yunikornPolicy + "=placeholderTimeoutInSeconds=9"} {
		f.Add(mark)
	}
	f.Fuzz(func(t *testing.T, mark string) {
		holdsBounds(t, job{lead: testDriver(mark)})
		holdsBounds(t, job{lead: testExecutor("", mark)})
		holdsBounds(t, job{lead: testPod("p", "applicationId=a", mark), noConfigMap: true})
	})
}
