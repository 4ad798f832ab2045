package world

import (
	"encoding/json"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podresources "k8s.io/component-helpers/resource"
)

const queueLabel = "muster.dev/queue"

// Dialect is how one scheduler's users declare gangs and queues.
type Dialect struct {
	Name, SchedulerName string
	// APIServerFlags are what the dialect needs of the control plane.
	APIServerFlags []string

	hasQueues, ignoresRoom, podGroups bool
	mark                              func(*app, *corev1.Pod)
}

// The dialects.
var (
	Muster = &Dialect{Name: "muster", SchedulerName: "muster", hasQueues: true, mark: markMuster}
	// YuniKorn submits as YuniKorn's users do. Muster needs --scheduler-name=yunikorn to serve it.
	YuniKorn = &Dialect{Name: "muster-as-yunikorn", SchedulerName: "yunikorn", hasQueues: true, mark: markYuniKorn}
	// Floor is for a binder that checks nothing.
	Floor = &Dialect{Name: "floor", SchedulerName: "floor", ignoresRoom: true, mark: func(*app, *corev1.Pod) {}}
	// Plain is the stock scheduler with no gangs, and Native the same with a PodGroup for the executors.
	Plain  = &Dialect{Name: "plain", SchedulerName: corev1.DefaultSchedulerName, mark: func(*app, *corev1.Pod) {}}
	Native = &Dialect{Name: "native", SchedulerName: corev1.DefaultSchedulerName, podGroups: true, mark: markNative,
		APIServerFlags: []string{"--feature-gates=GenericWorkload=true", "--runtime-config=scheduling.k8s.io/v1beta1=true"}}
)

func isExecutor(pod *corev1.Pod) bool { return pod.Labels[labelRole] == roleExecutor }

// markMuster says nothing about the gang in cluster mode: the scheduler reads spark.properties.
func markMuster(a *app, pod *corev1.Pod) {
	if a.Queue != "" && (a.Client || !isExecutor(pod)) {
		pod.Labels[queueLabel] = a.Queue
	}
	if _, given := pod.Annotations["muster.dev/min-executors"]; a.Client && !given {
		pod.Annotations["muster.dev/min-executors"] = strconv.Itoa(a.plan.initial)
	}
}

func markYuniKorn(a *app, pod *corev1.Pod) {
	if a.Queue != "" {
		pod.Labels["queue"] = a.Queue
	}
	if a.plan.executor == nil {
		return
	}
	pod.Annotations["yunikorn.apache.org/task-group-name"] = "spark-" + pod.Labels[labelRole]
	if isExecutor(pod) && !a.Client && !a.Eager { // YuniKorn reads the groups from the first pod that it sees
		return
	}
	var groups []map[string]any
	add := func(member *corev1.Pod, members int) {
		groups = append(groups, map[string]any{"name": "spark-" + member.Labels[labelRole], "minMember": members,
			"minResource":  podresources.PodRequests(member, podresources.PodResourcesOptions{}),
			"nodeSelector": member.Spec.NodeSelector, "tolerations": member.Spec.Tolerations, "affinity": member.Spec.Affinity})
	}
	if !isExecutor(pod) {
		add(pod, 1)
	} else if a.driver != nil {
		add(a.driver, 1)
	}
	if a.plan.initial > 0 {
		add(a.plan.executor, a.plan.initial)
	}
	text, _ := json.Marshal(groups) // API types always marshal
	pod.Annotations["yunikorn.apache.org/task-groups"] = string(text)
}

func markNative(a *app, pod *corev1.Pod) {
	if isExecutor(pod) {
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &a.prefix}
	}
}

func (w *World) declareGroup(a *app) error {
	if !w.options.Dialect.podGroups {
		return nil
	}
	group := &schedulingv1beta1.PodGroup{ObjectMeta: metav1.ObjectMeta{Name: a.prefix}}
	group.Spec.SchedulingPolicy.Gang = &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(max(a.plan.initial, 1))}
	_, err := w.client.SchedulingV1beta1().PodGroups(a.Namespace).Create(w.ctx, group, metav1.CreateOptions{})
	return err
}
