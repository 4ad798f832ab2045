package scheduler

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
)

// settled is how long the books must differ from the informer before that is drift, and not events on their way.
const settled = 15 * time.Second

// audit is the state of the self-check.
type audit struct {
	next     time.Time
	suspects map[types.UID]suspect
}

// suspect is a pod that the informer has on a node, unbound or not at all, and that the books have otherwise.
type suspect struct {
	node   string
	exists bool
	since  time.Time
}

// selfCheck recounts the books, and compares their pods with the informer's, if that is due. It returns when it next is.
func (e *engine) selfCheck(now time.Time) time.Time {
	c, logger := &e.chores.audit, klog.FromContext(e.ctx)
	if c.next.IsZero() {
		c.next = now.Add(e.options.selfCheck)
	}
	if now.Before(c.next) {
		return c.next
	}
	for _, drift := range e.admission.Audit() {
		logger.Error(nil, "The self-check repaired the books", "drift", drift)
	}

	pods, _ := e.feed.lister.List(labels.Everything()) // a cache cannot fail
	unbooked := make(map[types.UID]*corev1.Pod, len(pods))
	for _, pod := range pods {
		if e.feed.matters(pod) && (pod.Spec.NodeName != "" || !e.feed.isPlaceholder(pod)) {
			unbooked[pod.UID] = pod
		}
	}
	suspects := map[types.UID]suspect{}
	differs := func(uid types.UID, pod *corev1.Pod) {
		s := suspect{exists: pod != nil, since: now}
		if pod != nil {
			s.node = pod.Spec.NodeName
		}
		if old, ok := c.suspects[uid]; ok && old.exists == s.exists && old.node == s.node {
			s.since = old.since
		}
		if now.Sub(s.since) < settled {
			suspects[uid] = s
			return
		}
		logger.Error(nil, "The self-check repaired the books", "drift", "a pod differed from the informer's", "uid", uid)
		e.admission.Drifted(1)
		e.feed.repair(uid, pod)
	}
	for uid, node := range e.admission.Pods() {
		pod := unbooked[uid]
		if delete(unbooked, uid); pod == nil || pod.Spec.NodeName != node {
			differs(uid, pod)
		}
	}
	for uid, pod := range unbooked {
		differs(uid, pod)
	}
	c.suspects, c.next = suspects, now.Add(e.options.selfCheck)
	if len(suspects) > 0 {
		c.next = now.Add(min(e.options.selfCheck, settled))
	}
	return c.next
}
