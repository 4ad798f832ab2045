package scheduler

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"muster.dev/muster/pkg/admission"
	"muster.dev/muster/pkg/demand"
	"muster.dev/muster/pkg/evict"
	"muster.dev/muster/pkg/forecaster"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/plugins"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
)

// act hands each effect to the package that carries it out. None of them blocks.
func (e *engine) act(effects admission.Effects) {
	for _, request := range effects.Forecasts {
		if pod := request.Lead.Object; request.Cancel {
			e.forecaster.Cancel(pod.UID)
		} else {
			e.forecaster.Request(request.Lead, e.feed.owner(pod))
		}
	}
	e.tell(effects.Waits)
	for _, n := range effects.Notices {
		e.writer.Event(n.Pod, eventType(n.Warning), n.Reason, n.Message)
	}
	for _, n := range effects.Failures {
		e.writer.Fail(n.Pod, n.Reason, n.Message)
	}
	permit := e.framework("") // the profiles share their waiting pods
	for _, uid := range effects.Allow {
		if waiting := permit.GetWaitingPod(uid); waiting != nil {
			waiting.Allow(plugins.Name)
		}
	}
	for _, uid := range effects.Reject {
		permit.RejectWaitingPod(uid)
	}
	for _, eviction := range effects.Evictions {
		go func() {
			evicted, refused := evict.All(e.ctx, e.client, eviction.Victims)
			e.feed.post(func(a *admission.Admission) { a.Evicted(eviction.ID, evicted, refused) })
		}()
	}
	for _, d := range effects.Decisions {
		klog.FromContext(e.ctx).Info("Decision", "namespace", d.Namespace, "application", d.Application, "queue", d.Queue, "what", d.What)
	}
	if effects.Save {
		blob, _ := json.Marshal(e.admission.Saved()) // plain data
		e.queueFile.Save(blob)
	}
}

func (e *engine) tell(waits []admission.Wait) {
	var last *reason.Reason // a long line shares one reason
	var words string
	for _, w := range waits {
		if w.Reason == nil {
			e.writer.Forget(w.Pod.UID)
			continue
		}
		if w.Reason != last {
			last, words = w.Reason, w.Reason.String()
		}
		kind := string(w.Reason.Kind)
		if w.MoreNodes { // autoscalers act on this word
			kind = corev1.PodReasonUnschedulable
		}
		e.writer.Waiting(w.Pod, kind, words)
	}
}

func (e *engine) forecast(uid types.UID, forecast *gang.Forecast, wait *forecaster.Wait) {
	var why *reason.Reason
	if wait != nil {
		why = reason.Say(wait.Kind, "%s", wait.Message)
	}
	e.feed.post(func(a *admission.Admission) { a.SetForecast(uid, forecast, why) })
}

func (e *engine) demandChanged() {
	e.feed.post(func(a *admission.Admission) {
		if on := e.demand.Active(); on != e.chores.demanding {
			e.chores.demanding = on
			a.SetDemand(on)
		}
		e.chores.version = 0 // which gangs are covered may have changed
	})
}

// chores are the jobs that look at all of the state. They are done now and then, and only after a change.
type chores struct {
	done    time.Time
	version uint64

	demanding      bool
	demandUntil    time.Time
	uncovered      []types.UID
	queues         *queues.Config
	queueFile      corev1.ObjectReference
	oversubscribed bool
	audit          audit
}

const choreInterval = 250 * time.Millisecond

// doChores returns when it should be called again.
func (e *engine) doChores() time.Time {
	c, a, now := &e.chores, e.admission, time.Now()
	if now.Sub(c.done) < choreInterval {
		return c.done.Add(choreInterval)
	}
	due := e.selfCheck(now)
	if expired := !c.demandUntil.IsZero() && !now.Before(c.demandUntil); c.version != a.Version() || expired {
		c.done, c.version = now, a.Version()
		e.askAutoscalers()
		e.warnOfGuarantees()
	}
	if !c.demandUntil.IsZero() && c.demandUntil.Before(due) {
		return c.demandUntil
	}
	return due
}

func (e *engine) askAutoscalers() {
	if e.chores.demandUntil = (time.Time{}); !e.chores.demanding {
		return
	}
	var demands []admission.Demand
	demands, e.chores.demandUntil = e.admission.Demands()
	gangs := make([]demand.Gang, len(demands))
	for i, d := range demands {
		gangs[i] = demand.Gang(d)
	}
	e.demand.Set(gangs)
	var uncovered []types.UID
	for _, g := range gangs {
		if !g.Mirror && !e.demand.Covers(g.ID) {
			uncovered = append(uncovered, g.ID)
		}
	}
	if slices.Sort(uncovered); !slices.Equal(uncovered, e.chores.uncovered) {
		e.chores.uncovered = uncovered
		e.feed.post(func(a *admission.Admission) { a.SetUncovered(uncovered) })
	}
}

func (e *engine) warnOfGuarantees() {
	c, warning := &e.chores, e.admission.Oversubscribed()
	if warning != "" && !c.oversubscribed && c.queueFile.Name != "" {
		e.writer.Event(new(c.queueFile), corev1.EventTypeWarning, "GuaranteesExceedCluster", warning)
	}
	c.oversubscribed = warning != ""
}
