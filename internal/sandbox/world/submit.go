package world

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/internal/sandbox"
)

// Submit does what spark-submit does, in order: the driver pod first, and then its ConfigMaps.
// A name may be used again once its driver pod is gone; tallies then cover both runs.
func (w *World) Submit(specs ...App) {
	w.t.Helper()
	for _, spec := range specs {
		spec.Namespace = cmp.Or(spec.Namespace, DefaultNamespace)
		apps := make([]*app, max(spec.Count, 1))
		for i := range apps {
			one := spec
			one.Name, one.Queue, one.Namespace = nth(spec.Name, i, spec.Count), numbered(spec.Queue, i), numbered(spec.Namespace, i)
			w.must(w.ensureNamespace(one.Namespace))
			apps[i] = w.register(one)
		}
		if spec.Priority != 0 {
			w.must(w.ensurePriorityClass(spec.Priority, apps[0].Namespace))
		}
		if spec.Every == 0 {
			w.must(w.parallel(8, len(apps), func(i int) error { return w.submit(apps[i]) }))
			continue
		}
		for i, a := range apps {
			w.after(time.Duration(i+1)*spec.Every, func() { w.check(w.submit(a)) })
		}
	}
}

func nth(name string, i, count int) string {
	if count > 1 {
		return fmt.Sprintf("%s-%d", name, i)
	}
	return name
}

func numbered(text string, i int) string { return strings.ReplaceAll(text, "{i}", strconv.Itoa(i)) }

// register gives an application an id that no earlier one had.
func (w *World) register(spec App) *app {
	w.mu.Lock()
	defer w.mu.Unlock()
	prefix := spec.Name
	for run := 2; w.appsByID[types.NamespacedName{Namespace: spec.Namespace, Name: "spark-" + prefix}] != nil; run++ {
		prefix = fmt.Sprintf("%s.%d", spec.Name, run)
	}
	return w.track(spec, "spark-"+prefix, prefix)
}

func (w *World) submit(a *app) error {
	visible, template := a.conf(a.id, w.options.Dialect), a.template(a.id, roleExecutor)
	actual := maps.Clone(visible)
	maps.Copy(actual, a.InCode)
	plan, badConf := newAllocation(actual, template)
	if badConf != nil && (a.Client || a.Eager) {
		return fmt.Errorf("%s: %w", a.Name, badConf)
	}
	w.locked(func() { a.plan, a.badConf, a.target, a.submitted = plan, badConf, plan.initial, time.Now() })
	if err := w.declareGroup(a); err != nil {
		return err
	}
	if !a.Client {
		if err := w.submitDriver(a, visible, template); err != nil {
			return fmt.Errorf("%s: %w", a.Name, err)
		}
	}
	if a.Eager {
		w.requestExecutors(a, plan.initial)
	}
	if a.Client {
		w.tasks.Go(func() { w.drive(a) })
	}
	return nil
}

func (w *World) submitDriver(a *app, c conf, executorTemplate *corev1.Pod) error {
	r := &reading{conf: c}
	driver := r.pod(roleDriver, a.template(a.id, roleDriver))
	if r.err != nil {
		return r.err
	}
	driver.Name, driver.Namespace = a.Name+"-driver", a.Namespace
	var configMaps []*corev1.ConfigMap
	addConfigMap := func(name, key, text, volume, path string) {
		mount(driver, volume, path, fromConfigMap(name))
		configMaps = append(configMaps, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{key: text}, Immutable: new(true)})
		edit(configMaps[len(configMaps)-1], a.EditConfigMap)
	}
	if executorTemplate != nil {
		c[k8s+"executor.podTemplateFile"] = "/opt/spark/pod-template/pod-spec-template.yml"
	}
	addConfigMap("spark-drv-"+a.prefix+"-conf-map", confKey, c.String(), confVolume, "/opt/spark/conf")
	if executorTemplate != nil {
		text, err := yaml.Marshal(executorTemplate)
		if err != nil {
			return err
		}
		addConfigMap(a.prefix+"-driver-podspec-conf-map", templateKey, string(text), templateVolume, "/opt/spark/pod-template")
	}
	w.options.Dialect.mark(a, driver)
	edit(driver, a.EditDriver)
	created, err := w.createPod(driver)
	if err != nil {
		return err
	}
	w.locked(func() { a.driver, a.undelivered = created, configMaps })
	if a.NoConfigMaps {
		return nil
	}
	return w.deliver(a)
}

// DeliverConfigMaps creates the ConfigMaps that App.NoConfigMaps kept back.
func (w *World) DeliverConfigMaps(apps string) {
	w.t.Helper()
	for _, a := range w.appsNamed(apps) {
		w.must(w.deliver(a))
	}
}

func (w *World) deliver(a *app) error {
	var configMaps []*corev1.ConfigMap
	var owner []metav1.OwnerReference
	w.locked(func() { configMaps, a.undelivered, owner = a.undelivered, nil, a.owner() })
	for _, configMap := range configMaps {
		configMap.OwnerReferences = owner
		if err := w.persist(func() error {
			return sandbox.IgnoreExists(w.client.CoreV1().ConfigMaps(a.Namespace).Create(w.ctx, configMap, metav1.CreateOptions{}))
		}); err != nil {
			return err
		}
	}
	return nil
}

func (w *World) createPod(pod *corev1.Pod) (created *corev1.Pod, err error) {
	pods, tries := w.client.CoreV1().Pods(pod.Namespace), 0
	err = w.persist(func() (err error) {
		tries++
		if created, err = pods.Create(w.ctx, pod, metav1.CreateOptions{}); tries > 1 && apierrors.IsAlreadyExists(err) {
			created, err = pods.Get(w.ctx, pod.Name, metav1.GetOptions{}) // an earlier try got through
		}
		return err
	})
	return created, err
}

// AddPods creates pods that are not Spark's.
func (w *World) AddPods(specs ...Pod) {
	w.t.Helper()
	for _, spec := range specs {
		spec.Namespace = cmp.Or(spec.Namespace, DefaultNamespace)
		w.must(w.ensureNamespace(spec.Namespace))
		requests, err := quantities(map[corev1.ResourceName]string{corev1.ResourceCPU: cmp.Or(spec.CPU, "1"), corev1.ResourceMemory: spec.Memory})
		w.must(err)
		w.must(w.parallel(8, max(spec.Count, 1), func(i int) error {
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: nth(spec.Name, i, spec.Count), Namespace: spec.Namespace, Labels: map[string]string{}, Annotations: map[string]string{}},
				Spec: corev1.PodSpec{NodeName: numbered(spec.Node, i), SchedulerName: "another", ServiceAccountName: "default",
					Containers: []corev1.Container{{Name: "main", Image: "main", Resources: corev1.ResourceRequirements{Requests: requests.DeepCopy()}}}},
			}
			if spec.Node == "" {
				pod.Spec.SchedulerName = w.options.Dialect.SchedulerName
				w.locked(func() {
					a := w.track(App{Name: pod.Name, Namespace: pod.Namespace, Queue: spec.Queue}, pod.Name, pod.Name)
					a.plan, a.submitted = &allocation{}, time.Now()
					w.options.Dialect.mark(a, pod)
				})
			}
			edit(pod, spec.Edit)
			_, err := w.createPod(pod)
			return err
		}))
	}
}

func (w *World) ensureNamespace(name string) error {
	if _, err := w.informers.Core().V1().Namespaces().Lister().Get(name); err == nil {
		return nil
	}
	return w.persist(func() error {
		return sandbox.IgnoreExists(w.client.CoreV1().Namespaces().Create(w.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
	})
}

// ensurePriorityClass returns once pods may name the class: the API server admits them against a cache.
func (w *World) ensurePriorityClass(value int32, namespace string) error {
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: priorityClass(value)}, Value: value}
	if err := sandbox.IgnoreExists(w.client.SchedulingV1().PriorityClasses().Create(w.ctx, class, metav1.CreateOptions{})); err != nil {
		return err
	}
	probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"},
		Spec: corev1.PodSpec{PriorityClassName: class.Name, Containers: []corev1.Container{{Name: "probe", Image: "probe"}}}}
	for {
		_, err := w.client.CoreV1().Pods(namespace).Create(w.ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil || !strings.Contains(err.Error(), "no PriorityClass") || !w.sleep(pollInterval) {
			return w.ctx.Err()
		}
	}
}
