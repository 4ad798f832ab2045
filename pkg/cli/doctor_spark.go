package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/pager"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/spark"
)

// schedulerPatience is how long a live scheduler may take to say anything of a pod.
const schedulerPatience = time.Minute

// sparkSurvey is what the Spark pods of a cluster show of their schedulers. It keeps no pod.
type sparkSurvey struct {
	pods int
	// ignored holds, by scheduler name, the pods that have waited without a word, and lastWord when one last got any.
	ignored  map[string][]string
	lastWord map[string]time.Time
	// firstIgnored is when the oldest of those was created.
	firstIgnored map[string]time.Time
	// unrecorded are the drivers that name Muster and were bound under its present leader, but not by it.
	unrecorded []string
	apps       map[string]*sparkRoles
}

// sparkRoles holds the scheduler names of one application's pods.
type sparkRoles struct {
	driver, driverScheduler string
	executorSchedulers      sets.Set[string]
}

func (d *doctor) checkSparkPods(ctx context.Context) error {
	survey, err := d.survey(ctx, metav1.NamespaceAll)
	where := ""
	if apierrors.IsForbidden(err) {
		survey, err = d.survey(ctx, d.ownNamespace)
		where = " in namespace " + d.ownNamespace + " (you may not list the others)"
	}
	if err != nil {
		return err
	}
	if d.reportIgnored(survey)+d.reportUnrecorded(survey)+d.reportSplit(survey) == 0 {
		d.say(healthy, "no fault in %s%s", counted(survey.pods, "pod"), where)
	}
	return nil
}

func (d *doctor) survey(ctx context.Context, namespace string) (*sparkSurvey, error) {
	s := &sparkSurvey{ignored: map[string][]string{}, lastWord: map[string]time.Time{}, firstIgnored: map[string]time.Time{}, apps: map[string]*sparkRoles{}}
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return d.client.CoreV1().Pods(namespace).List(ctx, options)
	}
	options := metav1.ListOptions{LabelSelector: "spark-role in (driver,executor)", FieldSelector: livePods}
	return s, pager.New(list).EachListItem(ctx, options, func(object runtime.Object) error {
		if pod := object.(*corev1.Pod); pod.DeletionTimestamp == nil {
			s.pods++
			d.noteProgress(s, pod)
			s.noteRole(pod)
		}
		return nil
	})
}

func (d *doctor) noteProgress(s *sparkSurvey, pod *corev1.Pod) {
	name, scheduler, created := pod.Namespace+"/"+pod.Name, pod.Spec.SchedulerName, pod.CreationTimestamp.Time
	word := conditionOf(pod, corev1.PodScheduled)
	switch spoken := word.LastTransitionTime.Time; {
	case len(pod.Spec.SchedulingGates) > 0:
	case word.Type == "" || word.Reason == corev1.PodReasonSchedulingGated:
		if pod.Spec.NodeName == "" && d.now.Sub(created) > schedulerPatience {
			s.ignored[scheduler] = append(s.ignored[scheduler], name)
			if first, found := s.firstIgnored[scheduler]; !found || created.Before(first) {
				s.firstIgnored[scheduler] = created
			}
		}
	default:
		if spoken.After(s.lastWord[scheduler]) {
			s.lastWord[scheduler] = spoken
		}
		if spark.IsDriver(pod) && pod.Spec.NodeName != "" && d.settings.serves(scheduler) && pod.Annotations[gang.AnnotationRecord] == "" &&
			!d.leadSince.IsZero() && spoken.After(d.leadSince) {
			s.unrecorded = append(s.unrecorded, name)
		}
	}
}

func (s *sparkSurvey) noteRole(pod *corev1.Pod) {
	id := pod.Labels["spark-app-selector"]
	if id == "" {
		return
	}
	key := pod.Namespace + "/" + id
	app := cmp.Or(s.apps[key], &sparkRoles{executorSchedulers: sets.New[string]()})
	s.apps[key] = app
	if spark.IsDriver(pod) {
		app.driver, app.driverScheduler = pod.Namespace+"/"+pod.Name, pod.Spec.SchedulerName
	} else {
		app.executorSchedulers.Insert(pod.Spec.SchedulerName)
	}
}

// reportIgnored passes over a scheduler that has spoken of another pod meanwhile: some say nothing while a pod queues.
func (d *doctor) reportIgnored(s *sparkSurvey) (findings int) {
	for _, scheduler := range slices.Sorted(maps.Keys(s.ignored)) {
		if s.lastWord[scheduler].After(s.firstIgnored[scheduler]) {
			continue
		}
		remedy := fmt.Sprintf("Muster serves %s, so name that, or add this name to its --scheduler-name", strings.Join(d.settings.names, " and "))
		if d.settings.serves(scheduler) {
			remedy = "that is Muster, so read its log"
		}
		d.say(broken, "nobody seems to serve scheduler %q, which has said nothing of %s for over a minute: %s", scheduler, examples(s.ignored[scheduler], ", "), remedy)
		findings++
	}
	return findings
}

func (d *doctor) reportUnrecorded(s *sparkSurvey) (findings int) {
	if len(s.unrecorded) == 0 {
		return 0
	}
	d.say(broken, "something other than Muster bound %s, so two schedulers serve one name: stop the other", examples(s.unrecorded, ", "))
	return 1
}

func (d *doctor) reportSplit(s *sparkSurvey) (findings int) {
	split := map[string][]string{}
	for _, app := range s.apps {
		for scheduler := range app.executorSchedulers {
			if app.driver != "" && d.settings.serves(app.driverScheduler) != d.settings.serves(scheduler) {
				roles := fmt.Sprintf("the driver names %q and the executors %q", app.driverScheduler, scheduler)
				split[roles] = append(split[roles], app.driver)
			}
		}
	}
	for _, roles := range slices.Sorted(maps.Keys(split)) {
		slices.Sort(split[roles])
		d.say(doubtful, "%s in %s, so the two are not admitted together: set spark.kubernetes.scheduler.name, or schedulerName for both roles",
			roles, examples(split[roles], ", "))
	}
	return len(split)
}
