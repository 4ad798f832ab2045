package spark

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"

	"muster.dev/muster/pkg/gang"
)

// Sources names the objects, in the lead's namespace, that a forecast reads. An empty name is not needed.
type Sources struct {
	// Properties and Template are ConfigMaps. A driver cannot start without them, so its forecast waits for them.
	Properties, Template string
	// Application is a Kubeflow SparkApplication, and PodGroup one of scheduler-plugins. Either may be missing.
	Application, PodGroup string
}

// SourcesOf says what the forecast for a lead pod needs. The owner may be nil.
func SourcesOf(lead gang.Pod, owner *corev1.Pod) (s Sources) {
	pod := lead.Object
	switch lead.Role {
	case gang.Driver:
		s = Sources{Properties: configMapOf(pod, propertiesVolume), Application: pod.Labels[labelKubeflowApp]}
		if s.Properties != "" {
			s.Template = configMapOf(pod, templateVolume)
		}
	case gang.Member:
		s.PodGroup = pod.Labels[labelPodGroup]
		if lead.Executor && lead.Group == gang.ExecutorGroup && IsDriver(owner) {
			s.Properties = configMapOf(owner, propertiesVolume)
		}
	case gang.Single:
	}
	return s
}

func configMapOf(pod *corev1.Pod, volume string) string {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.Name == volume && v.ConfigMap != nil {
			return v.ConfigMap.Name
		}
	}
	return ""
}

// Input is all that a forecast rests on. Only Lead and Ours are required. Forecast changes none of it.
type Input struct {
	Lead  gang.Pod
	Owner *corev1.Pod
	Ours  func(schedulerName string) bool

	Properties  *Properties
	Template    *corev1.Pod
	Application *Application
	// MinMember is that of the PodGroup.
	MinMember int

	LimitRanges  []*corev1.LimitRange
	RuntimeClass func(name string) *nodev1.RuntimeClass
}

// Forecast works out the gang of the application that a pod leads. Its error is fit to show on the pod.
func Forecast(in Input) (f *gang.Forecast, err error) {
	switch {
	case in.Lead.Problem != "":
		return nil, errors.New(in.Lead.Problem)
	case in.Lead.Role == gang.Driver:
		f, err = in.ofDriver()
	case in.Lead.Role == gang.Member:
		f, err = in.ofMember()
	default:
		return &gang.Forecast{Source: "a single pod"}, nil
	}
	if err != nil {
		return nil, err
	}
	total := 0
	for _, g := range f.Groups {
		total += g.Count
	}
	if total > gang.MaxMembers || len(f.Groups) > gang.MaxGroups {
		return nil, fmt.Errorf("the gang has more than %d members or %d groups, which is the limit: lower %s, or whichever setting gives its size",
			gang.MaxMembers, gang.MaxGroups, keyInstances)
	}
	return f, nil
}

// ofDriver forecasts executors that do not exist yet.
func (in *Input) ofDriver() (*gang.Forecast, error) {
	driver := in.Lead.Object
	groups, err := readTaskGroups(driver)
	if err != nil {
		return nil, err
	}
	c := newConf(in.Properties, driver)
	if strings.HasPrefix(cmp.Or(c.values[keyDriverMaster], c.values[keyMaster]), "local") {
		return &gang.Forecast{Source: "no executors: the job runs inside its driver"}, nil
	}
	f := &gang.Forecast{}
	declared := groups.ofExecutors(cmp.Or(c.values[prefixLabel+gang.AnnotationGroup], c.values[keyGroup], c.values[keyYuniKornGroup]), groupName(driver))
	executors, from := in.count(f, c, declared, groups.key)
	scheduler := in.executorScheduler(c, f.Declared)
	switch {
	case c.err != nil:
		return nil, c.err
	case from == "":
		return &gang.Forecast{Source: "no executors are foreseen: the driver has no " + propertiesKey + " and no " + gang.AnnotationMinExecutors}, nil
	case scheduler != driver.Spec.SchedulerName && !in.Ours(scheduler):
		return &gang.Forecast{Source: "no executors: they go to another scheduler"}, nil
	case executors.Count == 0:
		return &gang.Forecast{Source: "no executors: " + keyInstances + " is 0"}, nil
	}

	pod, sources := in.draftExecutor(f, c, declared, groups.key)
	if c.err != nil {
		return nil, c.err
	}
	pod.Spec.SchedulerName = scheduler
	if executors.Shape, err = in.shape(pod, declared); err != nil {
		return nil, err
	}
	if account := pod.Spec.ServiceAccountName; account != driver.Spec.ServiceAccountName {
		f.ServiceAccount = account
	}
	f.Groups, f.Source = []gang.Group{executors}, "count from "+from+"; shape from "+strings.Join(sources, ", ")
	return f, in.addProfiles(f, groups)
}

// draftExecutor returns the executor as its driver will submit it, and the sources that its shape rests on.
func (in *Input) draftExecutor(f *gang.Forecast, c *conf, declared *taskGroup, groupsKey string) (pod *corev1.Pod, sources []string) {
	driver := in.Lead.Object
	switch {
	case in.Properties != nil:
		pod, f.Facts = c.executorPod(driver, in.Template)
		sources = append(sources, propertiesKey)
	case declared != nil:
		pod = memberPod(driver, gang.ExecutorGroup, nil, "")
		labelAsExecutor(pod, driver, "0")
	default:
		pod, _ = c.executorPod(driver, nil)
		maps.Copy(pod.Spec.NodeSelector, driver.Spec.NodeSelector)
		sources = append(sources, "Spark's defaults", "the driver's node selector")
	}
	if in.Template != nil {
		sources = append(sources, "the executor template")
	}
	if in.Application != nil {
		sources = append(sources, "the SparkApplication")
	}
	if declared != nil {
		sources = append(sources, groupsKey)
	}
	return pod, sources
}

// ofMember forecasts an application that has no driver, or whose driver another scheduler has placed.
func (in *Input) ofMember() (*gang.Forecast, error) {
	lead := in.Lead.Object
	if !in.Lead.Executor {
		in.Owner = nil
	}
	groups, err := readTaskGroups(lead, in.Owner)
	if err != nil {
		return nil, err
	}
	declared := groups.named(in.Lead.Group)
	if in.Lead.Executor && in.Lead.Group == gang.ExecutorGroup {
		driverGroup := ""
		if IsDriver(in.Owner) {
			driverGroup = groupName(in.Owner)
		}
		declared = groups.ofExecutors(groupName(lead), driverGroup)
	}

	f, c := &gang.Forecast{}, newConf(in.Properties, lead)
	own, from := in.count(f, c, declared, groups.key)
	if c.err != nil {
		return nil, c.err
	}
	if own.Count == 0 {
		own.Count, own.Min, from = 1, 1, "nothing, so each pod goes by itself"
	}
	own.Name = in.Lead.Group
	f.Groups = []gang.Group{own}
	if in.Properties != nil {
		// The real executor gives the shape, so a size that cannot be read costs only the advice.
		if _, facts := c.executorPod(lead, nil); c.err == nil {
			f.Facts = facts
			f.Facts.SpillVolume, f.Facts.SpillBytes = spillVolume(lead)
		}
	}
	if in.Lead.Executor {
		err = in.addProfiles(f, groups)
	} else {
		err = in.addGroups(f, groups, func(string) bool { return true })
	}
	if len(f.Groups) > 1 && !f.Declared {
		f.Declared, from = true, groups.key
	}
	f.Source = "count from " + from + "; shape from pod " + lead.Name
	return f, err
}

// addProfiles adds the groups named after resource profiles. No Spark pod could join any other group.
func (in *Input) addProfiles(f *gang.Forecast, groups taskGroups) error {
	return in.addGroups(f, groups, func(name string) bool { return strings.HasPrefix(name, profilePrefix) })
}

// addGroups adds the wanted task groups, other than the one that the forecast starts with.
func (in *Input) addGroups(f *gang.Forecast, groups taskGroups, wanted func(name string) bool) error {
	lead := in.Lead.Object
	for i := range groups.list {
		g := &groups.list[i]
		if g.Name == f.Groups[0].Name || !wanted(g.Name) {
			continue
		}
		pod := memberPod(lead, g.Name, nil, "")
		if in.Lead.Executor || in.Lead.Role == gang.Driver {
			labelAsExecutor(pod, lead, strings.TrimPrefix(g.Name, profilePrefix))
		}
		pod.Spec.PriorityClassName = lead.Spec.PriorityClassName
		maps.Copy(pod.Spec.Containers[0].Resources.Requests, g.MinResource)
		shape, err := in.shape(pod, g)
		if err != nil {
			return fmt.Errorf("group %s of %s: %w", quote(g.Name), groups.key, err)
		}
		f.Groups = append(f.Groups, gang.Group{Name: g.Name, Count: g.MinMember, Min: g.MinMember, Shape: shape})
	}
	return nil
}

// count sizes the first group from the first source that speaks of it, which it names, and fills in Spark's limits.
func (in *Input) count(f *gang.Forecast, c *conf, declared *taskGroup, groupsKey string) (g gang.Group, from string) {
	g.Name = gang.ExecutorGroup
	dynamic := c.boolean(keyDynamic)
	if in.Properties != nil {
		f.MaxPending, f.FailureLimit = c.maxPending(), c.failureLimit(dynamic)
	}
	own := settings{pod: in.Lead.Object, owner: in.Owner}
	minimum, annotated := own.minimum()
	switch {
	case annotated:
		g.Count, g.Min, f.Declared, from = max(minimum, 1), minimum, true, gang.AnnotationMinExecutors
	case declared != nil && declared.MinMember > 0:
		g.Count, g.Min, f.Declared, from = declared.MinMember, declared.MinMember, true, groupsKey
		if dynamic { // operators declare the initial count, which Spark does not keep
			g.Min = min(g.Count, c.integer(keyDynamicMin, 0))
		}
	case in.MinMember > 1: // Kubeflow's operator always writes 1
		g.Count, g.Min, f.Declared, from = in.MinMember, in.MinMember, true, "the PodGroup"
	case in.Properties != nil:
		g.Count, g.Min = c.executors(dynamic)
		from = propertiesKey
	}
	return g, from
}

// executors returns how many Spark asks for at first, and how many it keeps.
func (c *conf) executors(dynamic bool) (initial, lasting int) {
	if dynamic {
		lasting = c.integer(keyDynamicMin, 0)
		initial = max(lasting, c.integer(keyDynamicInitial, 0), c.integer(keyInstances, 0))
		initial = max(min(initial, c.integer(keyDynamicMax, math.MaxInt32)), 1)
	} else {
		initial = c.integer(keyInstances, defaultInstances)
		lasting = initial
	}
	if c.version >= 401 && c.direct() {
		initial = min(initial, c.integer(keyMaxEver, math.MaxInt32))
	}
	return initial, min(initial, lasting)
}

// direct reports whether the driver creates its pods itself, and so heeds the allocation settings.
func (c *conf) direct() bool { return cmp.Or(c.values[keyAllocator], "direct") == "direct" }

func (c *conf) maxPending() int {
	limit := c.integer(keyMaxPending, math.MaxInt32)
	if c.version >= 401 {
		limit = min(limit, c.integer(keyMaxPendingEach, math.MaxInt32))
	}
	if !c.direct() || limit == math.MaxInt32 {
		return 0
	}
	return limit
}

func (c *conf) failureLimit(dynamic bool) int {
	if c.version < 305 {
		return 0
	}
	size := c.integer(keyInstances, 0)
	if dynamic {
		size = c.integer(keyDynamicMax, math.MaxInt32)
	}
	limit := c.integer(keyMaxFailures, max(3, 2*size))
	if limit >= math.MaxInt32 {
		return 0
	}
	return max(limit, 1) // zero would mean no limit
}

// executorScheduler works out which scheduler the executors will name.
func (in *Input) executorScheduler(c *conf, declared bool) string {
	actual := in.Lead.Object.Spec.SchedulerName
	driver := cmp.Or(c.values[keyDriverScheduler], c.values[keyScheduler])
	executor := cmp.Or(c.values[keyExecutorScheduler], c.values[keyScheduler])
	if in.Template != nil {
		executor = cmp.Or(executor, in.Template.Spec.SchedulerName)
	}
	if a := in.Application; a != nil {
		driver, executor = cmp.Or(a.BatchScheduler, a.Driver.SchedulerName, driver), cmp.Or(a.BatchScheduler, a.Executor.SchedulerName, executor)
	}
	switch {
	case executor == driver || executor == "" && (driver != actual || declared):
		return actual // whatever gave the driver its name, a webhook say, will do the same for its executors
	case executor == "":
		return corev1.DefaultSchedulerName
	}
	return executor
}
