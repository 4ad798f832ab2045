package world

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"muster.dev/muster/internal/sandbox"
)

// Runtime stands in for a container runtime.
type Runtime interface {
	// Start runs a bound pod's main container. It returns no process for a pod that it does not know how to run.
	Start(ctx context.Context, pod *corev1.Pod) (*sandbox.Process, error)
}

// AwaitConfigMap waits, as a kubelet does, for a ConfigMap that a pod mounts. It gives up when the pod is gone.
func AwaitConfigMap(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, name string) (configMap *corev1.ConfigMap, err error) {
	err = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (_ bool, err error) {
		if configMap, err = client.CoreV1().ConfigMaps(pod.Namespace).Get(ctx, name, metav1.GetOptions{}); err == nil {
			return true, nil
		}
		if _, err = client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return false, err
		}
		return false, nil
	})
	return configMap, err
}

// run is the kubelet's work for a pod that has been bound.
func (w *World) run(p *pod) error {
	object, a := w.latest(p), cmp.Or(p.app, &app{})
	var broken, external bool
	w.locked(func() { broken, external = w.broken[object.Spec.NodeName], a.outside && a.plan == nil })
	if broken {
		return w.exit(p, 1, "UnexpectedAdmissionError")
	}
	if !w.sleep(cmp.Or(a.PodStartup, w.options.PodStartup)) {
		return nil
	}
	if external && w.options.Runtime != nil {
		process, err := w.options.Runtime.Start(w.ctx, object)
		if err != nil {
			return w.setStatus(p, func(pod *corev1.Pod) { exited(pod, 128, "StartError"); pod.Status.Message = err.Error() })
		}
		if process != nil {
			return w.attend(p, process)
		}
	}
	if external && w.options.Adopt && p.role == roleDriver {
		w.adopt(a, object)
	}
	return w.setStatus(p, running)
}

// attend reports a real process's life as its pod's.
func (w *World) attend(p *pod, process *sandbox.Process) error {
	defer process.Kill()
	var late bool
	w.locked(func() { p.process, late = process, p.over || p.terminating })
	if late {
		return nil
	}
	if err := w.setStatus(p, running); err != nil {
		return err
	}
	select {
	case <-process.Done():
		return w.exit(p, process.ExitCode(), "")
	case <-w.ctx.Done():
		return nil
	}
}

// terminate is the kubelet's work for a pod that is being deleted.
func (w *World) terminate(p *pod) error {
	var process *sandbox.Process
	var grace time.Duration
	w.locked(func() {
		process, grace = p.process, time.Duration(*cmp.Or(p.DeletionGracePeriodSeconds, new(int64)))*time.Second
	})
	switch {
	case process != nil:
		process.Signal(syscall.SIGTERM)
		select {
		case <-process.Done():
		case <-time.After(grace):
		case <-w.ctx.Done():
		}
		process.Kill()
		if err := w.exit(p, process.ExitCode(), ""); err != nil {
			return err
		}
	case grace == 0: // only a finalizer can be keeping it
		return nil
	case !w.sleep(w.shutdownTime(p)):
		return nil
	}
	return w.deleteNow(p)
}

func (w *World) shutdownTime(p *pod) time.Duration {
	if p.app != nil && p.app.PodShutdown > 0 {
		return p.app.PodShutdown
	}
	return w.options.PodShutdown
}

// delete deletes a pod as a user does. Where the kubelet would take no time, it spares the second write.
func (w *World) delete(p *pod) error {
	var instant bool
	w.locked(func() { instant = p.process == nil && w.shutdownTime(p) == 0 })
	if instant {
		return w.deleteNow(p)
	}
	return w.deleteWith(p, nil)
}

func (w *World) deleteNow(p *pod) error {
	err := w.deleteWith(p, new(int64))
	if err == nil {
		w.locked(func() {
			if len(p.Finalizers) == 0 {
				w.release(p, p.Status.Phase)
			}
		})
	}
	return err
}

func (w *World) deleteWith(p *pod, grace *int64) error {
	object := w.latest(p)
	options := metav1.DeleteOptions{GracePeriodSeconds: grace, Preconditions: &metav1.Preconditions{UID: &object.UID}}
	return ignoreGone(w.persist(func() error { return w.client.CoreV1().Pods(object.Namespace).Delete(w.ctx, object.Name, options) }))
}

func (w *World) exit(p *pod, code int, reason string) error {
	return w.setStatus(p, func(pod *corev1.Pod) { exited(pod, code, reason) })
}

// setStatus changes a pod's status, unless the pod has ended.
func (w *World) setStatus(p *pod, change func(*corev1.Pod)) error {
	w.kubelets <- struct{}{}
	defer func() { <-w.kubelets }()
	object := w.latest(p).DeepCopy()
	pods, name, uid := w.client.CoreV1().Pods(object.Namespace), object.Name, object.UID
	for object.UID == uid && !ended(object) {
		change(object)
		object.ManagedFields = nil
		err := w.persist(func() error {
			_, err := pods.UpdateStatus(w.ctx, object, metav1.UpdateOptions{})
			return err
		})
		if err == nil && ended(object) {
			w.locked(func() { w.release(p, object.Status.Phase) })
		}
		if !apierrors.IsConflict(err) {
			return ignoreGone(err)
		}
		if err := w.persist(func() (err error) {
			object, err = pods.Get(w.ctx, name, metav1.GetOptions{})
			return err
		}); err != nil {
			return ignoreGone(err)
		}
	}
	return nil
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func running(pod *corev1.Pod) {
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	setContainers(pod, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}, corev1.ConditionTrue)
}

func exited(pod *corev1.Pod, code int, reason string) {
	phase, usual := corev1.PodSucceeded, "Completed"
	if code != 0 {
		phase, usual = corev1.PodFailed, "Error"
	}
	pod.Status.Phase, pod.Status.Reason = phase, reason
	state := &corev1.ContainerStateTerminated{ExitCode: int32(code), Reason: cmp.Or(reason, usual), FinishedAt: metav1.Now()}
	setContainers(pod, corev1.ContainerState{Terminated: state}, corev1.ConditionFalse)
}

func setContainers(pod *corev1.Pod, state corev1.ContainerState, ready corev1.ConditionStatus) {
	status := &pod.Status
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	status.Conditions = append(status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.Now()})
	status.ContainerStatuses = nil
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses,
			corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: state, Ready: ready == corev1.ConditionTrue})
	}
}

// FailPods fails pods with a reason such as OOMKilled or OutOfcpu. A failed executor is replaced, up to Spark's limit.
// A failed driver leaves its executors behind, as one that is killed outright does.
func (w *World) FailPods(pods, reason string) {
	w.t.Helper()
	w.eachPod(pods, func(p *pod) error { return w.exit(p, 137, reason) })
}

// EditPodStatus reports something else from the kubelet, such as one container that has exited.
func (w *World) EditPodStatus(pods string, change func(*corev1.PodStatus)) {
	w.t.Helper()
	w.eachPod(pods, func(p *pod) error { return w.setStatus(p, func(pod *corev1.Pod) { change(&pod.Status) }) })
}

// DeletePods deletes pods as kubectl does.
func (w *World) DeletePods(pods string) {
	w.t.Helper()
	w.eachPod(pods, w.delete)
}

// ForceDeletePods removes pods at once, even those stuck Terminating.
func (w *World) ForceDeletePods(pods string) {
	w.t.Helper()
	w.eachPod(pods, w.deleteNow)
}

// eachPod waits until at least one pod's name matches.
func (w *World) eachPod(glob string, act func(*pod) error) {
	w.t.Helper()
	var pods []*pod
	w.Eventually("a pod that matches "+glob, func() bool {
		pods = w.podsWhere(func(p *pod) bool { return matches(glob, p.Name) })
		return len(pods) > 0
	})
	var errs []error
	for _, p := range pods {
		errs = append(errs, act(p))
	}
	w.must(errors.Join(errs...))
}
