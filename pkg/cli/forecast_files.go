package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/spark"
)

const maxForecastFile = 256 << 20

// forecastObjects is what the files hold of the kinds that a forecast reads.
type forecastObjects struct {
	pods                    []*corev1.Pod
	configMaps              []*corev1.ConfigMap
	limitRanges             []*corev1.LimitRange
	nodes                   []*corev1.Node
	runtimeClasses          []*nodev1.RuntimeClass
	applications, podGroups []*unstructured.Unstructured
}

func (o *forecastObjects) readFile(env *Env, path string) error {
	name, text, err := env.readInput(path, maxForecastFile, "give only the driver and its ConfigMaps")
	if err != nil {
		return err
	}
	if err := o.read(text); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// errorPlace is the only part of a parser's error that is shown. The rest may quote spark.properties.
var errorPlace = regexp.MustCompile(`(?:yaml|json): ((?:line|offset) \d+):`)

func (o *forecastObjects) read(text []byte) error {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	if err != nil {
		return err
	}
	// YAML ends a line at a lone carriage return too, but the splitter of documents does not.
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for n := 1; ; n++ {
		var document any
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			if place := errorPlace.FindStringSubmatch(err.Error()); place != nil {
				return fmt.Errorf("document %d is not valid JSON or YAML, near its %s", n, place[1])
			}
			return fmt.Errorf("document %d is not valid JSON or YAML", n)
		}
		if err := o.add(document, schema.GroupKind{}); err != nil {
			return fmt.Errorf("document %d: %w", n, err)
		}
	}
}

// add takes an object or a list of them. The items of a typed list do not repeat their kind.
func (o *forecastObjects) add(document any, kind schema.GroupKind) error {
	if items, ok := document.([]any); ok {
		for _, item := range items {
			if err := o.add(item, kind); err != nil {
				return err
			}
		}
		return nil
	}
	fields, _ := document.(map[string]any)
	object := &unstructured.Unstructured{Object: fields}
	if object.GetKind() != "" {
		kind = object.GroupVersionKind().GroupKind()
	}
	if itemKind, ok := strings.CutSuffix(strings.ToLower(kind.Kind), "list"); ok {
		return o.add(fields["items"], schema.GroupKind{Group: kind.Group, Kind: itemKind})
	}
	switch strings.ToLower(kind.String()) {
	case "":
		if document != nil {
			return errors.New("it is not a Kubernetes object, since it has no kind; save objects with `kubectl get -o yaml`")
		}
	case "pod":
		return appendAs(&o.pods, object)
	case "configmap":
		return appendAs(&o.configMaps, object)
	case "limitrange":
		return appendAs(&o.limitRanges, object)
	case "node":
		return appendAs(&o.nodes, object)
	case "runtimeclass.node.k8s.io":
		return appendAs(&o.runtimeClasses, object)
	case "sparkapplication.sparkoperator.k8s.io":
		o.applications = append(o.applications, object)
	case "podgroup.scheduling.x-k8s.io":
		o.podGroups = append(o.podGroups, object)
	}
	return nil
}

func appendAs[T any](list *[]*T, object *unstructured.Unstructured) error {
	typed := new(T)
	text, err := json.Marshal(object.Object)
	if err == nil {
		err = json.Unmarshal(text, typed) // unlike the unstructured converter, this names the field
	}
	if err != nil {
		return fmt.Errorf("%s %s has a field of the wrong type: %w", object.GetKind(), object.GetName(), err)
	}
	*list = append(*list, typed)
	return nil
}

// besides reports whether an object is in a pod's namespace. A manifest that names none is in any.
func besides(pod *corev1.Pod, object metav1.Object) bool {
	return pod.Namespace == "" || object.GetNamespace() == "" || object.GetNamespace() == pod.Namespace
}

func findBeside[T metav1.Object](pod *corev1.Pod, objects []T, name string) (found T, ok bool) {
	if i := slices.IndexFunc(objects, func(o T) bool { return name != "" && o.GetName() == name && besides(pod, o) }); i >= 0 {
		return objects[i], true
	}
	return found, false
}

// lead picks the pod to forecast: the one named, else the driver, else a member of the only gang.
// A namespace, if one is given, narrows the choice.
func (o *forecastObjects) lead(namespace, name string) (*corev1.Pod, error) {
	byRole := map[gang.Role]map[string]*corev1.Pod{gang.Driver: {}, gang.Member: {}, gang.Single: {}}
	for _, pod := range o.pods {
		if name != "" && pod.Name != name || namespace != "" && pod.Namespace != "" && pod.Namespace != namespace {
			continue
		}
		d := spark.Describe(pod, nil, nil)
		if key := pod.Namespace + "/" + d.AppID; byRole[d.Role][key] == nil || pod.Name < byRole[d.Role][key].Name {
			byRole[d.Role][key] = pod
		}
	}
	for _, role := range []gang.Role{gang.Driver, gang.Member, gang.Single} {
		leads := slices.SortedFunc(maps.Values(byRole[role]), func(a, b *corev1.Pod) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
		})
		if len(leads) == 1 {
			return leads[0], nil
		} else if len(leads) > 1 {
			example := "--pod " + leads[0].Name
			if leads[0].Name == leads[1].Name {
				example += " -n " + leads[0].Namespace
			}
			return nil, fmt.Errorf("the files hold %d applications: choose one with --pod, such as %s", len(leads), example)
		}
	}
	where := ""
	if namespace != "" {
		where = " in namespace " + namespace
	}
	if name != "" {
		return nil, fmt.Errorf("the files hold no pod named %s%s", name, where)
	}
	return nil, fmt.Errorf("the files hold no pod%s: add the driver, from `kubectl get pod NAME -o yaml`", where)
}

// input gathers from the files what the scheduler would fetch from the cluster.
func (o *forecastObjects) input(namespace, podName string) (in spark.Input, err error) {
	pod, err := o.lead(namespace, podName)
	if err != nil {
		return in, err
	}
	in.Ours = func(name string) bool { return name == "muster" || name == pod.Spec.SchedulerName }
	ownerName, _, _ := spark.OwnerPod(pod)
	in.Owner, _ = findBeside(pod, o.pods, ownerName)
	if in.Lead = spark.Describe(pod, in.Owner, in.Ours); in.Lead.Driver != "" {
		pod, in.Lead, in.Owner = in.Owner, spark.Describe(in.Owner, nil, in.Ours), nil
	}
	in.LimitRanges = slices.DeleteFunc(slices.Clone(o.limitRanges), func(l *corev1.LimitRange) bool { return !besides(pod, l) })
	if pod.UID == "" { // written by hand, where a limit often stands for its request
		in.DefaultRequests(pod)
	}
	in.RuntimeClass = func(name string) *nodev1.RuntimeClass {
		class, _ := findBeside(pod, o.runtimeClasses, name)
		return class
	}

	sources := spark.SourcesOf(in.Lead, in.Owner)
	for _, name := range []string{sources.Properties, sources.Template} {
		if _, ok := findBeside(pod, o.configMaps, name); !ok && name != "" && in.Lead.Role == gang.Driver {
			return in, fmt.Errorf("driver %s needs the ConfigMap %s, which is not in the files: add it, from `kubectl get configmap -o yaml`", pod.Name, name)
		}
	}
	var errs [4]error
	if configMap, ok := findBeside(pod, o.configMaps, sources.Properties); ok {
		in.Properties, errs[0] = spark.ReadProperties(configMap)
	}
	if configMap, ok := findBeside(pod, o.configMaps, sources.Template); ok {
		in.Template, errs[1] = spark.ReadTemplate(configMap)
	}
	if application, ok := findBeside(pod, o.applications, sources.Application); ok {
		in.Application, errs[2] = spark.ReadApplication(application.Object)
	}
	if group, ok := findBeside(pod, o.podGroups, sources.PodGroup); ok {
		in.MinMember, errs[3] = spark.ReadPodGroup(group.Object)
	}
	return in, errors.Join(errs[:]...)
}

// nodeSizesFor lists each distinct size among the nodes whose labels and taints let the pod in.
func nodeSizesFor(pod *corev1.Pod, nodes []*corev1.Node) (sizes []resources.Amount) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	bars := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	for _, node := range nodes {
		matches, _ := affinity.Match(node) // an invalid selector matches nothing
		_, barred := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, bars, true)
		if size := resources.FromList(node.Status.Allocatable); matches && !barred && !slices.ContainsFunc(sizes, size.Equal) {
			sizes = append(sizes, size)
		}
	}
	return sizes
}
