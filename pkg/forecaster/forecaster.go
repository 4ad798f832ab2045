// Package forecaster fetches what a forecast rests on, off the scheduling loop, and hands it to package spark.
//
// A driver's ConfigMap is created after its pod, or never. One watch of ConfigMap names, without their content, tells
// when it is there; then it is fetched by name, once. A driver whose ConfigMap never comes costs a timer.
//
// It needs these permissions, in every namespace:
//
//	configmaps                                get, list, watch (list and watch ask for metadata only)
//	limitranges, runtimeclasses.node.k8s.io   list, watch
//	sparkapplications.sparkoperator.k8s.io    get (optional)
//	podgroups.scheduling.x-k8s.io             get (optional)
package forecaster

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	nodelisters "k8s.io/client-go/listers/node/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/spark"
)

const (
	workers = 16
	// patience is how long a forecast may be late before the pod is told. Spark's ConfigMap takes under a second.
	patience     = 2 * time.Second
	firstRetry   = 100 * time.Millisecond
	longestRetry = 30 * time.Second
	// recheck is how often a ConfigMap is asked for although the watch has not shown it.
	recheck = 5 * time.Minute
)

// Wait says why there is no forecast. Its Kind is reason.NoForecast or reason.BadInput.
type Wait struct {
	Kind    reason.Kind
	Message string
}

// Result receives either a forecast or a wait, which a forecast may follow. Calls for one pod come in order, from
// the forecaster's own goroutines with no lock held. One that is under way may still arrive after Cancel.
type Result func(uid types.UID, forecast *gang.Forecast, wait *Wait)

// Forecaster answers requests for forecasts.
type Forecaster struct {
	clients Clients
	ours    func(schedulerName string) bool
	result  Result

	names          cache.SharedIndexInformer
	limitRanges    corelisters.LimitRangeLister
	runtimeClasses nodelisters.RuntimeClassLister
	synced         []cache.InformerSynced
	queue          workqueue.TypedInterface[key]

	mu       sync.Mutex
	requests map[types.UID]*request
	// readers lists the requests that each ConfigMap would wake.
	readers map[cache.ObjectName]sets.Set[key]
}

type key struct {
	namespace string
	uid       types.UID
}

type request struct {
	key
	lead    gang.Pod
	owner   *corev1.Pod
	sources spark.Sources
	made    time.Time

	// Guarded by the forecaster's lock.
	timer *time.Timer
	retry time.Duration
	told  Wait
}

// New registers its informers with the factory, which the caller starts afterwards.
func New(clients Clients, factory informers.SharedInformerFactory, ours func(schedulerName string) bool, result Result) *Forecaster {
	limitRanges, runtimeClasses := factory.Core().V1().LimitRanges(), factory.Node().V1().RuntimeClasses()
	f := &Forecaster{
		clients: clients, ours: ours, result: result,
		limitRanges: limitRanges.Lister(), runtimeClasses: runtimeClasses.Lister(),
		synced:   []cache.InformerSynced{limitRanges.Informer().HasSynced, runtimeClasses.Informer().HasSynced},
		queue:    workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[key]{Queue: &turns{}}),
		requests: map[types.UID]*request{},
		readers:  map[cache.ObjectName]sets.Set[key]{},
	}
	f.names = watchNames(clients.Metadata)
	return f
}

// Run serves requests, earlier ones included, until ctx ends.
func (f *Forecaster) Run(ctx context.Context) {
	var running wait.Group
	_, _ = f.names.AddEventHandler(cache.ResourceEventHandlerFuncs{ // fails only once the informer has stopped
		AddFunc:    f.wake,
		UpdateFunc: func(_, configMap any) { f.wake(configMap) },
	})
	running.StartWithContext(ctx, f.names.RunWithContext)
	if cache.WaitForCacheSync(ctx.Done(), f.synced...) {
		for range workers {
			running.StartWithContext(ctx, f.work)
		}
	}
	<-ctx.Done()
	f.queue.ShutDown()
	running.Wait()

	f.mu.Lock()
	defer f.mu.Unlock()
	for uid := range f.requests {
		f.drop(uid)
	}
}

// Request asks for the forecast of the application that a pod leads, in place of any earlier request for that pod.
// The owner is the pod that owns the lead, or nil. It never blocks.
func (f *Forecaster) Request(lead gang.Pod, owner *corev1.Pod) {
	r := &request{key: key{lead.Object.Namespace, lead.Object.UID}, lead: lead, owner: owner,
		sources: spark.SourcesOf(lead, owner), made: time.Now()}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drop(r.uid)
	f.requests[r.uid] = r
	for _, name := range r.configMaps() {
		if f.readers[name] == nil {
			f.readers[name] = sets.New[key]()
		}
		f.readers[name].Insert(r.key)
	}
	f.queue.Add(r.key)
}

// Cancel forgets a request. It never blocks.
func (f *Forecaster) Cancel(uid types.UID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drop(uid)
}

func (f *Forecaster) drop(uid types.UID) {
	r := f.requests[uid]
	if r == nil {
		return
	}
	delete(f.requests, uid)
	if r.timer != nil {
		r.timer.Stop()
	}
	for _, name := range r.configMaps() {
		if f.readers[name].Delete(r.key).Len() == 0 {
			delete(f.readers, name)
		}
	}
}

func (r *request) configMaps() (names []cache.ObjectName) {
	for _, name := range []string{r.sources.Properties, r.sources.Template} {
		if name != "" {
			names = append(names, cache.NewObjectName(r.namespace, name))
		}
	}
	return names
}

func (f *Forecaster) wake(configMap any) {
	name, err := cache.ObjectToName(configMap)
	if err != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for reader := range f.readers[name] {
		f.queue.Add(reader)
	}
}

func (f *Forecaster) work(ctx context.Context) {
	for {
		next, stopped := f.queue.Get()
		if stopped || ctx.Err() != nil {
			return
		}
		f.mu.Lock()
		r := f.requests[next.uid]
		f.mu.Unlock()
		if r != nil {
			forecast, failure := f.attempt(ctx, r)
			if tell, wait := f.settle(r, failure); tell && ctx.Err() == nil {
				f.result(r.uid, forecast, wait)
			}
		}
		f.queue.Done(next)
	}
}

// settle ends a request or arranges its next attempt, and says whether there is news for the caller.
func (f *Forecaster) settle(r *request, failure *failure) (tell bool, _ *Wait) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.requests[r.uid] != r {
		return false, nil
	}
	if failure == nil {
		f.drop(r.uid)
		return true, nil
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	if failure.Kind == reason.NoForecast { // bad input is mended only by an edit, which wakes the request
		delay := wait.Jitter(recheck, 0.2)
		if !failure.missing || !f.names.HasSynced() {
			r.retry = min(max(2*r.retry, firstRetry), longestRetry)
			delay = r.retry
		}
		left := patience - time.Since(r.made)
		if created := r.lead.Object.CreationTimestamp.Time; failure.missing && !created.IsZero() {
			left = min(left, patience+time.Second-time.Since(created)) // a new leader waits for this answer
		}
		if left > 0 {
			delay = min(delay, left)
		}
		r.timer = time.AfterFunc(delay, func() { f.queue.Add(r.key) })
		if left > 0 {
			return false, nil
		}
	}
	tell, r.told = r.told != failure.Wait, failure.Wait
	return tell, &failure.Wait
}
