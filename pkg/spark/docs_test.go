package spark

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/pkg/gang"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// submitted does with settings what Spark does: the labels and annotations of a role go on its pods.
func submitted(settings []string, client bool) job {
	role, marks := roleDriver, []string{}
	if client {
		role = roleExecutor
	}
	for _, setting := range settings {
		if mark, ok := strings.CutPrefix(setting, "spark.kubernetes."+role+".label."); ok {
			marks = append(marks, mark)
		} else if mark, ok := strings.CutPrefix(setting, "spark.kubernetes."+role+".annotation."); ok {
			marks = append(marks, "@"+mark)
		}
	}
	if client {
		return job{lead: testExecutor("", marks...), noConfigMap: true}
	}
	return job{lead: testDriver(marks...), settings: strings.Join(settings, "\n")}
}

func exampleJob(t *testing.T, language, text string) job {
	t.Helper()
	var settings []string
	if language == "sh" {
		for _, match := range regexp.MustCompile(`--conf (\S+)`).FindAllStringSubmatch(text, -1) {
			settings = append(settings, match[1])
		}
		return submitted(settings, strings.Contains(text, "--deploy-mode client"))
	}
	load := func(target any, how ...yaml.JSONOpt) {
		if err := yaml.Unmarshal([]byte(text), target, how...); err != nil {
			t.Fatal(err)
		}
	}
	var object struct {
		metav1.TypeMeta
		Spec struct {
			SparkConf map[string]string
			Executor  map[string]any
		}
	}
	switch load(&object); object.APIVersion {
	case "v1":
		pod := &corev1.Pod{}
		load(pod, yaml.DisallowUnknownFields)
		return job{lead: pod, noConfigMap: true}
	case "batch/v1":
		var batch batchv1.Job
		load(&batch, yaml.DisallowUnknownFields)
		return job{lead: &corev1.Pod{ObjectMeta: batch.Spec.Template.ObjectMeta, Spec: batch.Spec.Template.Spec}, noConfigMap: true}
	}
	for key, value := range object.Spec.SparkConf {
		settings = append(settings, key+"="+value)
	}
	for field, value := range object.Spec.Executor { // instances, cores and memory become the settings of the same name
		settings = append(settings, fmt.Sprintf("spark.executor.%s=%v", field, value))
	}
	j := submitted(settings, false)
	if strings.HasPrefix(object.APIVersion, "sparkoperator.k8s.io/") {
		j.application = text
	}
	return j
}

func TestTheManualsExamplesGiveTheGangsThatItSays(t *testing.T) {
	manual := readText(t, "../../docs/submitting.md")
	examples := regexp.MustCompile("```(sh|yaml)\n([^`]*)# Gang: (.*)\n```").FindAllStringSubmatch(manual, -1)
	if len(examples) == 0 || len(examples) != strings.Count(manual, "# Gang:") {
		t.Fatalf("found %d examples", len(examples))
	}
	for _, example := range examples {
		var groups []string
		for _, g := range exampleJob(t, example[1], example[2]).must(t).Groups {
			size := "as the first pod"
			if g.Shape != nil {
				size = g.Shape.Requests.String()
			}
			groups = append(groups, fmt.Sprintf("%d x %s (%s)", g.Count, g.Name, size))
		}
		if got := strings.Join(groups, ", "); got != example[3] {
			t.Errorf("got %s, want %s", got, example[3])
		}
	}
}

func TestTheManualListsExactlyTheKeysThatExist(t *testing.T) {
	manual, source := readText(t, "../../docs/submitting.md"), readText(t, "../gang/gang.go")
	keys := regexp.MustCompile(`muster\.dev/[a-z-]+`)
	for _, key := range keys.FindAllString(source, -1) {
		if !strings.Contains(manual, "| `"+key+"` |") {
			t.Errorf("the table lacks %s", key)
		}
	}
	for _, key := range keys.FindAllString(manual, -1) {
		if !strings.Contains(source, `"`+key+`"`) && key != "muster.dev/max-hold" { // a property of queues
			t.Errorf("%s is not a key like %s", key, gang.LabelQueue)
		}
	}
}
