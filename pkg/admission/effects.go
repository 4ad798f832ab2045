package admission

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

// Effects is what must happen outside after a Step. Pods to bind come from Next instead.
type Effects struct {
	Forecasts []ForecastRequest
	Waits     []Wait
	// Notices are events on pods. Failures are pods to fail.
	Notices, Failures []Notice
	// Allow and Reject are pods that wait at Permit.
	Allow, Reject []types.UID
	Evictions     []Eviction
	Decisions     []Decision
	// Save is set when Saved has changed.
	Save bool
}

// ForecastRequest asks for SetForecast to be called for a pod, or takes that back.
type ForecastRequest struct {
	Lead   gang.Pod
	Cancel bool
}

// Wait is a pod's new reason. With a nil Reason, the pod waits no more.
type Wait struct {
	Pod    *corev1.Pod
	Reason *reason.Reason
	// MoreNodes is set when more nodes would help and no demand pod asks for them.
	MoreNodes bool
}

// Notice is something that a pod's owner should know.
type Notice struct {
	Pod             *corev1.Pod
	Warning         bool
	Reason, Message string
}

// Eviction is the victims of one plan. Its outcome goes to Evicted.
type Eviction struct {
	ID      uint64
	Victims []*corev1.Pod
}

// Decision is a step in an application's life, for the log.
type Decision struct {
	Namespace, Application, Queue, What string
}

// The reasons of notices.
const (
	NoticeOtherQueue   = "OtherQueue"
	NoticePartialStart = "PartialStart"
	NoticeSlotsLapsed  = "SlotsLapsed"
	NoticeGangCut      = "GangCutDown"
	NoticeDeadline     = "GangDeadlineExceeded"
	NoticeReclaimed    = "Reclaimed"
	NoticeReclaiming   = "ReclaimedRoom"
)

const maxTimeline = 32

// note adds a moment to an application's timeline and to the log.
func (a *Admission) note(ap *app, format string, args ...any) string {
	what := fmt.Sprintf(format, args...)
	if len(ap.timeline) == maxTimeline { // the start of a life and its latest steps say most
		ap.timeline = append(ap.timeline[:maxTimeline/2], ap.timeline[maxTimeline/2+1:]...)
	}
	ap.timeline = append(ap.timeline, status.Moment{At: a.now, What: what})
	a.effects.Decisions = append(a.effects.Decisions, Decision{ap.id.namespace, ap.id.id, ap.queuePath(), what})
	a.version++
	return what
}

// announce is note, with an event on the pod that leads the application.
func (a *Admission) announce(ap *app, warning bool, why, format string, args ...any) {
	a.effects.Notices = append(a.effects.Notices, Notice{ap.lead.Object, warning, why, a.note(ap, format, args...)})
}
