package scheduler

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"muster.dev/muster/pkg/admission"
	"muster.dev/muster/pkg/queuefile"
)

// takeOver rebuilds the books and starts all that writes. Until it is called, this replica writes nothing.
func (e *engine) takeOver() {
	logger := klog.FromContext(e.ctx)
	e.elected.Store(true)
	update, blob, err := e.queueFile.Load(e.ctx)
	if err != nil { // it retries all else, so the process is stopping
		return
	}
	var saved admission.Saved
	if len(blob) > 0 {
		if err := json.Unmarshal(blob, &saved); err != nil {
			logger.Error(err, "Cannot read the saved holds and draining queues")
		}
	}
	if e.config.LeaderElection != nil {
		e.catchUp()
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	load := e.feed.lead()
	e.setQueues(update)(e.admission)
	e.admission.Restore(saved, func() { load(e.admission) })
	e.leading.Store(true)
	e.demandChanged()
	e.workers.Go(func() { e.queueFile.Run(e.ctx, func(u queuefile.Update) { e.feed.post(e.setQueues(u)) }) })
	for _, run := range []func(context.Context){e.writer.Run, e.forecaster.Run, e.demand.Run} {
		e.workers.Go(func() { run(e.ctx) })
	}
	for _, name := range e.names {
		e.workers.Go(func() { e.watchFailures(name) })
	}
	logger.Info("Scheduling", "schedulerNames", e.names)
}

func (e *engine) setQueues(u queuefile.Update) event {
	return func(a *admission.Admission) {
		if u.Config != e.chores.queues {
			e.chores.queues, e.chores.queueFile, e.chores.oversubscribed = u.Config, u.ConfigMap, false
		}
		a.SetQueues(u.Config, u.Status)
	}
}

// catchUp waits until the pod informer has seen the last leader's bindings: a standby's watch may be behind, and would
// show their room as free. It has if a watch from where it stands brings nothing, or once it passes the first change.
func (e *engine) catchUp() {
	const quiet = 250 * time.Millisecond
	informer := e.config.InformerFactory.Core().V1().Pods().Informer()
	pods, now := e.client.CoreV1().Pods(""), ""
	_ = wait.PollUntilContextCancel(e.ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if now == "" {
			list, err := pods.List(ctx, metav1.ListOptions{Limit: 1})
			if err != nil {
				return false, nil //nolint:nilerr // the next poll tries again
			}
			now = list.ResourceVersion
		}
		seen := informer.LastSyncResourceVersion()
		if order, err := resourceversion.CompareResourceVersion(seen, now); err == nil && order >= 0 {
			return true, nil
		}
		w, err := pods.Watch(ctx, metav1.ListOptions{ResourceVersion: seen, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"})
		if err != nil {
			return false, nil //nolint:nilerr // as above
		}
		defer w.Stop()
		select {
		case change, open := <-w.ResultChan():
			return open && change.Type == watch.Bookmark, nil
		case <-time.After(quiet):
			return true, nil
		}
	})
}

// watchFailures reports pods that fail. To the scheduler's own informer they are only deletions, which do not say why.
func (e *engine) watchFailures(schedulerName string) {
	informer := coreinformers.NewFilteredPodInformer(e.client, "", 0, nil, func(o *metav1.ListOptions) {
		o.FieldSelector = "status.phase=Failed,spec.schedulerName=" + schedulerName
	})
	// Neither call can fail before the informer runs.
	trimmer := newTrimmer()
	_ = informer.SetTransform(func(object any) (any, error) {
		if pod, ok := object.(*corev1.Pod); ok {
			pod.Spec, pod.Labels, pod.Annotations, pod.Status.Conditions = corev1.PodSpec{}, nil, nil, nil
		}
		return trimmer.trimPod(object)
	})
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{AddFunc: func(object any, old bool) {
		if pod, ok := object.(*corev1.Pod); ok && !old {
			e.feed.post(func(a *admission.Admission) { a.PodFailed(pod) })
		}
	}})
	informer.RunWithContext(e.ctx)
}

// drain gives the bindings in flight, and the last save, a moment to finish before the lease goes to the next leader.
func (e *engine) drain() {
	const patience = 500 * time.Millisecond
	if !e.leading.Load() {
		return
	}
	_ = wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, patience, false, func(context.Context) (bool, error) {
		return e.binder.Idle(), nil
	})
	e.workers.Wait()
}
