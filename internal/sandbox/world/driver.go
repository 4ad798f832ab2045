package world

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/internal/sandbox"
)

// app is one run of a Spark application. The world's lock guards everything below prefix.
type app struct {
	App
	id, prefix string

	outside     bool        // somebody else submitted it
	plan        *allocation // nil until it is submitted or adopted
	badConf     error       // the driver exits as soon as it starts
	driver      *corev1.Pod // as first seen
	undelivered []*corev1.ConfigMap
	pods        map[types.UID]*pod
	asked       map[string]time.Time // executors that were requested and have not been seen yet

	target, lastNumber                   int
	alive, running, lost, failures       int // executors
	boundDrivers, boundExecutors         int
	driverRunning, driverLost, succeeded bool
	executorRan                          bool
	submitted, completed, ended          time.Time
}

func (w *World) track(spec App, id, prefix string) *app {
	a := &app{App: spec, id: id, prefix: prefix, pods: map[types.UID]*pod{}, asked: map[string]time.Time{}}
	w.apps, w.appsByID[types.NamespacedName{Namespace: spec.Namespace, Name: id}] = append(w.apps, a), a
	return a
}

// appOf finds the application of a pod that is seen for the first time, and its role there.
func (w *World) appOf(object *corev1.Pod) (*app, string) {
	role := object.Labels[labelRole]
	if role != roleDriver && role != roleExecutor {
		if a := w.appsByID[types.NamespacedName{Namespace: object.Namespace, Name: object.Name}]; a != nil {
			return a, roleDriver
		}
		return nil, ""
	}
	if owner := metav1.GetControllerOf(object); role == roleExecutor && owner != nil {
		if driver := w.pods[owner.UID]; driver != nil && driver.app != nil && driver.Labels[labelRole] == roleDriver {
			return driver.app, role
		}
	}
	id := cmp.Or(object.Labels[labelID], object.Name)
	a := w.appsByID[types.NamespacedName{Namespace: object.Namespace, Name: id}]
	if a == nil || role == roleDriver && a.driver != nil && a.driver.UID != object.UID {
		spec := App{Name: cmp.Or(object.Labels[labelName], object.Name), Namespace: object.Namespace, Queue: object.Labels[queueLabel], Client: role == roleExecutor}
		a = w.track(spec, id, strings.TrimSuffix(object.Name, "-driver"))
		a.outside, a.submitted = true, time.Now()
	}
	return a, role
}

func (a *app) owner() []metav1.OwnerReference {
	if a.driver == nil {
		return nil
	}
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: a.driver.Name, UID: a.driver.UID, Controller: new(true)}}
}

// adoptedRun is how long a stand-in works for an application that it did not submit.
const adoptedRun = time.Minute

// adopt reads what a driver that somebody else submitted would read when it starts.
func (w *World) adopt(a *app, driver *corev1.Pod) {
	read := func(volume, key string) string {
		name := mountedConfigMap(driver, volume)
		if name == "" {
			return ""
		}
		configMap, err := AwaitConfigMap(w.ctx, w.client, driver, name)
		if err != nil {
			return "" // the pod or the world is gone
		}
		return configMap.Data[key]
	}
	c, badConf := parseConf(read(confVolume, confKey))
	var template *corev1.Pod
	badConf = cmp.Or(badConf, yaml.Unmarshal([]byte(read(templateVolume, templateKey)), &template))
	plan, err := newAllocation(c, template)
	w.locked(func() { a.plan, a.badConf, a.target, a.Run = plan, cmp.Or(badConf, err), plan.initial, adoptedRun })
}

// drive is the driver's loop: a batch of missing executors each second, whether or not earlier ones are bound.
func (w *World) drive(a *app) {
	if a.badConf != nil {
		w.check(w.end(a, corev1.PodFailed))
		return
	}
	for delay := a.Startup; w.sleep(delay) && w.requestExecutors(a, a.plan.batch); {
		delay = time.Second
	}
}

// requestExecutors reports whether the application is still alive.
func (w *World) requestExecutors(a *app, most int) (alive bool) {
	for range most {
		var executor *corev1.Pod
		var claims []*corev1.PersistentVolumeClaim
		w.locked(func() {
			// A pod that came and went while the watch was down is never seen.
			maps.DeleteFunc(a.asked, func(_ string, at time.Time) bool { return time.Since(at) > 2*time.Minute })
			have := a.alive + len(a.asked)
			if alive = a.ended.IsZero(); alive && have < a.target && have-a.running < a.plan.maxPending {
				a.lastNumber++
				executor, claims = a.executor(a.lastNumber)
				w.options.Dialect.mark(a, executor)
				a.asked[executor.Name] = time.Now()
			}
		})
		if executor == nil {
			break
		}
		name := executor.Name
		if edit(executor, a.EditExecutor); executor.Name != name {
			w.locked(func() {
				delete(a.asked, name)
				a.asked[executor.Name] = time.Now()
			})
		}
		if _, err := w.createPod(executor); err != nil {
			w.locked(func() { delete(a.asked, executor.Name) })
			// Spark tries again next round, which is how it sits out a quota. Any other refusal is the story's mistake.
			if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) && !a.outside {
				w.check(fmt.Errorf("%s: %w", executor.Name, err))
			}
			break
		}
		for _, claim := range claims {
			w.check(w.persist(func() error {
				return sandbox.IgnoreExists(w.client.CoreV1().PersistentVolumeClaims(a.Namespace).Create(w.ctx, claim, metav1.CreateOptions{}))
			}))
		}
	}
	return alive
}

// started counts a pod that has begun to run.
func (w *World) started(p *pod) {
	a := p.app
	if p.role == roleExecutor {
		a.running++
		a.executorRan = true
	} else if a.driverRunning = true; a.plan != nil {
		w.tasks.Go(func() { w.drive(a) })
	}
	if a.plan == nil || a.badConf != nil || !a.completed.IsZero() || a.running < a.plan.initial || !a.Client && !a.driverRunning {
		return
	}
	if a.completed = time.Now(); a.Run > 0 {
		w.after(a.Run, func() { w.check(w.end(a, corev1.PodSucceeded)) })
	}
}

// stopped counts a pod that has ended or gone, once.
func (w *World) stopped(p *pod, phase corev1.PodPhase) {
	a := p.app
	if p.role == roleDriver {
		if a.driverRunning = false; a.ended.IsZero() {
			a.ended, a.succeeded = time.Now(), phase == corev1.PodSucceeded
			a.driverLost = !a.succeeded
		}
		return
	}
	if a.alive--; p.running {
		a.running--
	}
	if !a.ended.IsZero() || p.retired {
		return
	}
	a.lost++
	if a.plan == nil || phase != corev1.PodFailed || p.DeletionTimestamp != nil {
		return
	}
	w.tasks.Go(func() { w.check(w.deleteNow(p)) })
	if a.failures++; a.failures > a.plan.maxFailures {
		w.tasks.Go(func() { w.check(w.end(a, corev1.PodFailed)) })
	}
}

// end stops an application as Spark does: it deletes the executors, and the driver pod stays, in the given phase.
func (w *World) end(a *app, phase corev1.PodPhase) error {
	var pods []*pod
	w.locked(func() {
		if a.ended.IsZero() {
			a.ended, a.succeeded, a.driverLost = time.Now(), phase == corev1.PodSucceeded, phase == corev1.PodFailed
			pods = slices.Collect(maps.Values(a.pods))
		}
	})
	var driver *pod
	for _, p := range pods {
		if p.role == roleDriver {
			driver = p
		} else if err := w.delete(p); err != nil {
			return err
		}
	}
	if driver == nil {
		return nil
	}
	return w.exit(driver, exitCodes[phase], "")
}

var exitCodes = map[corev1.PodPhase]int{corev1.PodSucceeded: 0, corev1.PodFailed: 1}

// Finish ends applications well.
func (w *World) Finish(apps string) {
	w.t.Helper()
	for _, a := range w.seenApps(apps) {
		w.must(w.end(a, corev1.PodSucceeded))
	}
}

// Cancel deletes applications' driver pods, and what those own. They count as Finished.
func (w *World) Cancel(apps string) {
	w.t.Helper()
	for _, a := range w.seenApps(apps) {
		w.locked(func() {
			if a.ended.IsZero() {
				a.ended, a.succeeded = time.Now(), true
			}
		})
		for _, role := range []string{roleDriver, roleExecutor} {
			for _, p := range w.podsWhere(func(p *pod) bool { return p.app == a && p.role == role }) {
				w.must(w.delete(p))
			}
		}
	}
}

// Scale sets how many executors the drivers want. They drop unbound ones first, and then the newest.
func (w *World) Scale(apps string, executors int) {
	w.t.Helper()
	for _, a := range w.seenApps(apps) {
		var spare []*pod
		w.locked(func() {
			a.target = executors
			for _, p := range a.pods {
				if p.role == roleExecutor && !p.over && !p.retired {
					spare = append(spare, p)
				}
			}
			slices.SortFunc(spare, func(x, y *pod) int {
				return cmp.Or(cmp.Compare(count(y.holds), count(x.holds)), cmp.Compare(x.order, y.order))
			})
			spare = spare[min(executors, len(spare)):]
			for _, p := range spare {
				p.retired = true
			}
		})
		for _, p := range spare {
			w.must(w.delete(p))
		}
	}
}

func (w *World) appsNamed(glob string) (apps []*app) {
	w.t.Helper()
	w.locked(func() { apps = w.matching(glob) })
	if len(apps) == 0 {
		w.t.Fatal("no application matches " + glob)
	}
	return apps
}

// seenApps waits until the watch has caught up with the drivers that were submitted, so that they can be acted on.
func (w *World) seenApps(glob string) []*app {
	w.t.Helper()
	apps := w.appsNamed(glob)
	w.Eventually("the drivers of "+glob+" to be seen", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return !slices.ContainsFunc(apps, func(a *app) bool { return !a.Client && a.ended.IsZero() && len(a.pods) == 0 })
	})
	return apps
}

func (w *World) matching(glob string) (apps []*app) {
	for _, a := range w.apps {
		if matches(glob, a.Name) {
			apps = append(apps, a)
		}
	}
	return apps
}
