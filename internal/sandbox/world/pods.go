package world

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	podresources "k8s.io/component-helpers/resource"

	"muster.dev/muster/internal/sandbox"
)

// pod is what the world knows of one pod. The world's lock guards everything but app and role.
type pod struct {
	*corev1.Pod
	app  *app // nil for another scheduler's pod
	role string

	order     int // of being seen
	requested time.Time
	charged   corev1.ResourceList
	process   *sandbox.Process

	holds, running, terminating bool
	over                        bool // ended or gone
	retired                     bool // its driver no longer wants it
}

// observe follows one pod's life, in the order in which the API server saw it.
func (w *World) observe(object *corev1.Pod, gone bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.pods[object.UID]
	if p == nil {
		p = w.meet(object)
	}
	p.Pod = object
	phase := object.Status.Phase
	if gone || phase == corev1.PodSucceeded || phase == corev1.PodFailed {
		w.release(p, phase)
	}
	if !p.over && object.Spec.NodeName != "" {
		if !p.holds {
			w.bound(p)
		} else if object.Generation > 1 { // it may have been resized in place
			w.books.credit(p)
			w.books.charge(p)
		}
	}
	if p.holds && phase == corev1.PodRunning && !p.running {
		if p.running = true; p.app != nil {
			w.started(p)
		}
	}
	if gone {
		w.forget(p)
	} else if object.DeletionTimestamp != nil && !p.terminating {
		p.terminating = true
		w.tasks.Go(func() { w.check(w.terminate(p)) })
	}
}

func (w *World) meet(object *corev1.Pod) *pod {
	w.books.seen++
	p := &pod{Pod: object, order: w.books.seen, requested: time.Now()}
	w.pods[object.UID] = p
	if p.app, p.role = w.appOf(object); p.app == nil {
		return p
	}
	a := p.app
	a.pods[object.UID] = p
	if p.role == roleDriver {
		a.driver = cmp.Or(a.driver, object)
		return p
	}
	a.alive++
	if at, ok := a.asked[object.Name]; ok {
		p.requested = at
		delete(a.asked, object.Name)
		if !a.ended.IsZero() && (!a.driverLost || a.driver == nil || w.pods[a.driver.UID] == nil) {
			w.tasks.Go(func() { w.check(w.delete(p)) }) // requested while its application was ending
		}
	}
	return p
}

func (w *World) bound(p *pod) {
	p.holds = true
	w.books.charge(p)
	if p.app != nil {
		w.checkRoom(p)
		w.meter.bound(p)
	}
	if !w.options.NoKubelet {
		w.tasks.Go(func() { w.check(w.run(p)) })
	}
}

// release gives back a pod's room. A kubelet calls it as soon as its write is through, ahead of the watch:
// after a relist, the watch would show the next pod's binding before this one's end.
func (w *World) release(p *pod, phase corev1.PodPhase) {
	if p.over {
		return
	}
	if p.holds {
		w.books.credit(p)
	}
	if p.over, p.holds = true, false; p.app != nil {
		w.stopped(p, phase)
	}
}

func (w *World) forget(p *pod) {
	delete(w.pods, p.UID)
	if p.process != nil {
		w.tasks.Go(p.process.Kill)
	}
	if p.app != nil {
		delete(p.app.pods, p.UID)
	}
	if p.role == roleDriver {
		driver := p.Pod
		w.tasks.Go(func() { w.check(w.collectGarbage(driver)) })
	}
}

// podsWhere returns pods in the order in which they were seen.
func (w *World) podsWhere(wanted func(*pod) bool) (pods []*pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.pods {
		if wanted(p) {
			pods = append(pods, p)
		}
	}
	slices.SortFunc(pods, func(x, y *pod) int { return x.order - y.order })
	return pods
}

// latest is the pod as last seen. It must not be changed.
func (w *World) latest(p *pod) *corev1.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	return p.Pod
}

// books count what bound pods take, in thousandths.
type books struct {
	nodes  map[string]map[corev1.ResourceName]int64
	queues map[string]int64 // cpu, by queue path and each of its prefixes
	limits map[string]int64
	seen   int
}

func newBooks() books {
	return books{nodes: map[string]map[corev1.ResourceName]int64{}, queues: map[string]int64{}, limits: map[string]int64{}}
}

func (b *books) charge(p *pod) {
	p.charged = podresources.PodRequests(p.Pod, podresources.PodResourcesOptions{})
	b.add(p, +1)
}

func (b *books) credit(p *pod) { b.add(p, -1) }

func (b *books) add(p *pod, sign int64) {
	if b.nodes[p.Spec.NodeName] == nil {
		b.nodes[p.Spec.NodeName] = map[corev1.ResourceName]int64{}
	}
	used := b.nodes[p.Spec.NodeName]
	used[corev1.ResourcePods] += sign * 1000
	for name, quantity := range p.charged {
		used[name] += sign * quantity.MilliValue()
	}
	if p.app == nil {
		return
	}
	if p.role == roleDriver {
		p.app.boundDrivers += int(sign)
	} else {
		p.app.boundExecutors += int(sign)
	}
	for _, queue := range lineage(p.app.Queue) {
		b.queues[queue] += sign * p.charged.Cpu().MilliValue()
	}
}

// lineage is a queue's path and those of its ancestors.
func lineage(queue string) (paths []string) {
	for end := len(queue); end > 0; end = strings.LastIndexByte(queue[:end], '.') {
		paths = append(paths, queue[:end])
	}
	return paths
}

// checkRoom fails the story if the binding of this pod overfilled its node or a queue.
func (w *World) checkRoom(p *pod) {
	if node, err := w.nodes.Get(p.Spec.NodeName); err == nil && !w.options.Dialect.ignoresRoom {
		for name, used := range w.books.nodes[node.Name] {
			asks, room := p.charged[name], node.Status.Allocatable[name]
			if used > room.MilliValue() && (name == corev1.ResourcePods || !asks.IsZero()) {
				w.fail("node %s is out of %s after %s", node.Name, name, p.Name)
			}
		}
	}
	for _, queue := range lineage(p.app.Queue) {
		if limit, ok := w.books.limits[queue]; ok && w.options.Dialect.hasQueues && w.books.queues[queue] > limit {
			w.fail("queue %s holds %dm cpu after %s, over its limit of %dm", queue, w.books.queues[queue], p.Name, limit)
		}
	}
}

// LimitCores fails the story if a binding takes the applications whose Queue is this one, or is below it, past that many cores.
func (w *World) LimitCores(queue string, cores int) {
	w.locked(func() { w.books.limits[queue] = int64(cores) * 1000 })
}
