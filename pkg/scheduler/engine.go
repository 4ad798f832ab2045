package scheduler

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	serverconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/pkg/features"
	kube "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"

	"muster.dev/muster/pkg/admission"
	"muster.dev/muster/pkg/conditions"
	"muster.dev/muster/pkg/demand"
	"muster.dev/muster/pkg/forecaster"
	"muster.dev/muster/pkg/nsquota"
	"muster.dev/muster/pkg/plugins"
	"muster.dev/muster/pkg/queuefile"
)

// engine is the scheduling loop's source of pods. Between two cycles it lets admission decide.
type engine struct {
	// ctx ends when the process is told to stop.
	ctx     context.Context //nolint:containedctx // the hooks that the scheduler calls take none
	options *Options
	config  *serverconfig.CompletedConfig
	names   []string
	sched   *kube.Scheduler
	feed    *feed
	binder  *plugins.Binder

	// client is for all but bindings, which nothing else may delay.
	client     kubernetes.Interface
	writer     *conditions.Writer
	forecaster *forecaster.Forecaster
	queueFile  *queuefile.Source
	demand     *demand.Controller
	workers    sync.WaitGroup

	// mu guards admission, which only the loop changes. Observers take it to read.
	mu        sync.Mutex
	admission *admission.Admission
	// elected is set once this replica has the lease, and leading once it has rebuilt the books.
	elected, leading atomic.Bool
	// busySince is when the loop began its present cycle, and zero while it waits.
	busySince atomic.Int64
	observer  observer

	// The rest belongs to the loop.
	turn   admission.Turn
	timer  *time.Timer
	chores chores
}

var _ plugins.Admitter = &engine{}

func newEngine(ctx context.Context, o *Options, cc *serverconfig.CompletedConfig) *engine {
	e := &engine{ctx: ctx, options: o, config: cc, timer: time.NewTimer(time.Hour)}
	for _, profile := range cc.ComponentConfig.Profiles {
		e.names = append(e.names, profile.SchedulerName)
	}
	e.feed = &feed{ours: e.ours, lister: cc.InformerFactory.Core().V1().Pods().Lister(), wakeUp: make(chan struct{}, 1),
		noDevices: !utilfeature.DefaultFeatureGate.Enabled(features.DynamicResourceAllocation),
		quotas:    nsquota.New(cc.InformerFactory.Core().V1().ResourceQuotas().Lister()),
		pods:      map[types.UID]*corev1.Pod{}, nodes: map[string]*corev1.Node{}}
	e.binder = plugins.NewBinder(cc.Client.CoreV1(), e.feed.wake)
	return e
}

func (e *engine) ours(schedulerName string) bool { return slices.Contains(e.names, schedulerName) }

// attach takes over the scheduler's queue, and builds all that the engine talks to. Nothing is started.
func (e *engine) attach(machinery context.Context, sched *kube.Scheduler, snapshot *cache.Snapshot) (err error) {
	o, factory := e.options, e.config.InformerFactory
	e.sched = sched
	probe := &plugins.Probe{Context: machinery, Cache: sched.Cache, Snapshot: snapshot, Framework: e.framework,
		Claims: factory.Core().V1().PersistentVolumeClaims().Lister()}
	e.admission = admission.New(admission.Options{Clock: clock.RealClock{}, Timers: o.timers, TrustUserInfo: o.trustUserInfo,
		Filters: probe, Namespace: e.namespace(), Quota: e.namespaceQuota()})
	probe.Promised, probe.Absent = e.admission.Promised, e.admission.Absent
	sched.Cache, sched.SchedulingQueue = cacheTap{sched.Cache, e.feed}, queueTap{sched.SchedulingQueue, e}
	sched.NextEntity, sched.FailureHandler = e.next, e.failed

	if e.client, err = kubernetes.NewForConfig(e.config.KubeConfig); err != nil {
		return err
	}
	clients, err := forecaster.NewClients(e.config.KubeConfig)
	if err != nil {
		return err
	}
	host, _ := os.Hostname() // only a label on events
	e.writer = conditions.New(e.client, conditions.Options{Instance: host, Binding: func() bool { return !e.binder.Idle() }})
	e.feed.fail = e.writer.Fail
	e.forecaster = forecaster.New(clients, factory, e.ours, e.forecast)
	e.queueFile = queuefile.New(e.client, queuefile.Options{Namespace: o.namespace, Name: o.configMap, YuniKorn: e.ours("yunikorn"), Event: e.writer.Event})
	e.demand = demand.New(e.client, factory, demand.Options{Mode: o.demand, Namespace: o.namespace, Image: o.demandImage, OnChange: e.demandChanged})
	return e.watchNamespaces()
}

func (e *engine) framework(schedulerName string) framework.Framework {
	if f := e.sched.Profiles[schedulerName]; f != nil {
		return f
	}
	return e.sched.Profiles[e.names[0]]
}

// next blocks until it is some pod's turn. It returns nothing only when the process is stopping.
func (e *engine) next(klog.Logger) (framework.QueuedEntityInfo, error) {
	for e.ctx.Err() == nil {
		e.busySince.Store(time.Now().UnixNano())
		due, ok := e.step()
		if ok {
			info, _ := framework.NewPodInfo(e.turn.Pod) // terms that do not parse are refused by PreFilter
			return &framework.QueuedPodInfo{PodInfo: info, QueueingParams: framework.QueueingParams{Attempts: 1}}, nil
		}
		e.busySince.Store(0)
		e.timer.Reset(time.Until(due))
		select {
		case <-e.feed.wakeUp:
		case <-e.timer.C:
		case <-e.ctx.Done():
		}
	}
	e.busySince.Store(0)
	<-e.sched.StopEverything
	return nil, nil //nolint:nilnil // how the scheduler's own queue says that it is closed
}

// step tells admission what has happened, and acts on what it decides. It takes the next turn, or says when to come back.
func (e *engine) step() (due time.Time, hasTurn bool) {
	events := e.feed.take()
	e.mu.Lock()
	defer e.mu.Unlock()
	a := e.admission
	for _, event := range events {
		event(a)
	}
	e.act(a.Step())
	due = e.doChores()
	if !e.binder.Busy() {
		if e.turn, hasTurn = a.Next(); hasTurn {
			return due, true
		}
	}
	if at := a.Due(); !at.IsZero() && at.Before(due) {
		return at, false
	}
	return due, false
}

// Turn returns the turn of the pod that next gave out last.
func (e *engine) Turn(uid types.UID) (admission.Turn, bool) {
	return e.turn, e.turn.Pod != nil && e.turn.Pod.UID == uid
}

// Permit asks admission.
func (e *engine) Permit(uid types.UID) admission.Verdict {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.admission.Permit(uid)
}

// Honoured asks admission.
func (e *engine) Honoured(uid types.UID) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.admission.Honoured(uid)
}

// failed stands in for the scheduler's failure handler, which would write to the pod from inside the loop.
func (e *engine) failed(_ context.Context, _ framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, _ *fwk.NominatingInfo, _ time.Time) {
	pod, err := info.Pod, status.AsError()
	message, ofNode := status.Message(), errors.Is(err, kube.ErrNoNodesAvailable)
	if fit, ok := errors.AsType[*framework.FitError](err); ok {
		d := fit.Diagnosis
		ofNode, message = d.PreFilterMsg == "" || d.UnschedulablePlugins.Has(plugins.Name), d.PreFilterMsg
		if message == "" {
			reasons := map[string]bool{}
			d.NodeToStatus.ForEachExplicitNode(func(_ string, s *fwk.Status) { reasons[s.Message()] = true })
			message = "the node that held its slot was refused: " + strings.Join(slices.Sorted(maps.Keys(reasons)), "; ")
		}
	}
	klog.FromContext(e.ctx).V(2).Info("Pod was not bound", "pod", klog.KObj(pod), "reason", message)
	e.feed.post(func(a *admission.Admission) { a.Refused(pod.UID, ofNode, message) })
	e.feed.refresh(pod)
}
