package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/spark"
	"muster.dev/muster/pkg/status"
)

// podSource tells a tenant what their own pods show: the reasons and the admission records that Muster wrote on them.
type podSource struct {
	client         kubernetes.Interface
	schedulerNames []string
}

// podGroup is the pods of one application, oldest first.
type podGroup []gang.Pod

func (s *podSource) applications(ctx context.Context, query status.Query) (picked []status.Application, _ error) {
	groups, err := s.list(ctx, query.Namespace)
	if err != nil {
		return nil, err
	}
	all := make([]status.Application, len(groups))
	for i, group := range groups {
		all[i] = group.explain().Application
	}
	for _, a := range query.Select(all) {
		picked = append(picked, *a)
	}
	return picked, nil
}

// explain takes an id or a pod's name before an application's name, and of several runs of one name the newest.
func (s *podSource) explain(ctx context.Context, namespace, name string) (*status.Explanation, error) {
	groups, err := s.list(ctx, namespace)
	if err != nil {
		return nil, err
	}
	for _, named := range []func(gang.Pod) bool{
		func(p gang.Pod) bool { return p.AppID == name || p.Object.Name == name },
		func(p gang.Pod) bool { return p.AppName == name },
	} {
		for _, group := range slices.Backward(groups) {
			if slices.ContainsFunc(group, named) {
				return group.explain(), nil
			}
		}
	}
	return nil, &status.Failure{Code: http.StatusNotFound, Message: fmt.Sprintf(
		"namespace %q has no application or pod %q that names scheduler %v", namespace, name, s.schedulerNames)}
}

// list returns Muster's applications, oldest first.
func (s *podSource) list(ctx context.Context, namespace string) (groups []podGroup, _ error) {
	var pods []*corev1.Pod
	byUID, names := map[types.UID]*corev1.Pod{}, sets.New(s.schedulerNames...)
	err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return s.client.CoreV1().Pods(namespace).List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		pod := object.(*corev1.Pod)
		pods, byUID[pod.UID] = append(pods, pod), pod
		// A scheduler name is Muster's too if a pod under it bears a mark that only Muster leaves.
		if pod.Spec.SchedulerName != corev1.DefaultSchedulerName && marked(pod) {
			names.Insert(pod.Spec.SchedulerName)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !names.Has(pod.Spec.SchedulerName) })
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	index := map[[2]string]int{}
	for _, pod := range pods {
		_, owner, _ := spark.OwnerPod(pod)
		p := spark.Describe(pod, byUID[owner], names.Has)
		key := [2]string{pod.Namespace, p.AppID}
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], p)
	}
	return groups, nil
}

func marked(pod *corev1.Pod) bool {
	why := reasonOf(pod)
	return pod.Annotations[gang.AnnotationRecord] != "" ||
		why != nil && why.Kind != string(reason.NodesFull) && slices.Contains(reason.Kinds, reason.Kind(why.Kind))
}

func reasonOf(pod *corev1.Pod) *status.Reason {
	for _, c := range pod.Status.Conditions {
		if c.Type != corev1.PodScheduled || c.Status != corev1.ConditionFalse || pod.Spec.NodeName != "" {
			continue
		}
		if c.Reason == corev1.PodReasonUnschedulable {
			c.Reason = string(reason.NodesFull)
		}
		return &status.Reason{Kind: c.Reason, Message: c.Message}
	}
	return nil
}

func ended(p gang.Pod) bool {
	return p.Exited || p.Object.Status.Phase == corev1.PodSucceeded || p.Object.Status.Phase == corev1.PodFailed
}

// lead is the newest driver, or else the oldest pod.
func (g podGroup) lead() gang.Pod {
	for _, p := range slices.Backward(g) {
		if p.Role == gang.Driver {
			return p
		}
	}
	return g[0]
}

func (g podGroup) explain() *status.Explanation {
	lead := g.lead()
	e := &status.Explanation{FitsWith: -1, Groups: []status.Group{}, Application: status.Application{
		Namespace: lead.Object.Namespace, ID: lead.AppID, Name: lead.AppName, Pod: lead.Object.Name,
		Queue: qualified(lead.Options.Queue), Submitted: lead.Object.CreationTimestamp.Time,
	}}
	e.Timeline = []status.Moment{{At: e.Submitted, What: "submitted"}}
	e.AddLead(lead)
	floor := g.readRecord(e)
	g.count(e)
	switch {
	case lead.Role == gang.Driver && ended(lead) || !slices.ContainsFunc(g, func(p gang.Pod) bool { return !ended(p) }):
		e.State, e.Reason, e.Ended = status.Finished, nil, endOf(lead.Object)
	case len(e.Places) == 0:
		e.State = status.Waiting
	case e.Bound < floor:
		e.State = status.Starting
	default:
		e.State = status.Running
	}
	return e
}

// readRecord fills in what the admission record says, and returns how many members the gang must keep.
func (g podGroup) readRecord(e *status.Explanation) (floor int) {
	for _, p := range slices.Concat(podGroup{g.lead()}, g) {
		record, err := gang.ParseRecord(p.Object.Annotations[gang.AnnotationRecord])
		if err != nil || p.Object.Spec.NodeName == "" {
			continue
		}
		e.Queue, e.Admitted, e.Source = record.Queue, record.Admitted, "from the admission record on pod "+p.Object.Name
		e.Timeline = append(e.Timeline, status.Moment{At: record.Admitted, What: "admitted to " + record.Queue})
		for _, group := range record.Groups {
			e.Groups = append(e.Groups, status.Group{Name: group.Name, Count: group.Count, Min: group.Min, Requests: group.Requests})
			e.Wanted, floor = e.Wanted+group.Count, floor+group.Min
		}
		break
	}
	return floor
}

// count adds up the live pods, and takes the reason of the oldest one that waits.
func (g podGroup) count(e *status.Explanation) {
	onNode := map[string]int{}
	for _, p := range g {
		switch node := p.Object.Spec.NodeName; {
		case ended(p):
		case node == "":
			e.Reason = cmp.Or(e.Reason, reasonOf(p.Object))
			if p.Role == gang.Member {
				e.Pending++
			}
		default:
			onNode[node]++
			e.Used = e.Used.Add(gang.Requests(p.Object))
			if p.Role == gang.Member {
				e.Bound++
			}
		}
	}
	for _, node := range slices.Sorted(maps.Keys(onNode)) {
		e.Places = append(e.Places, status.Place{Node: node, Pods: onNode[node]})
	}
}

func endOf(pod *corev1.Pod) (end time.Time) {
	for _, container := range pod.Status.ContainerStatuses {
		if state := container.State.Terminated; state != nil && state.FinishedAt.After(end) {
			end = state.FinishedAt.Time
		}
	}
	return end
}
