package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/cli"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

// queueFile has leaves root.a, with the settings given, and root.b.
func queueFile(settings string) string {
	return `{partitions: [{name: default, queues: [{name: root, submitacl: "*", queues: [{name: b}, {name: a, ` + settings + `}]}]}]}`
}

// waitCase is one way for the application "job" to wait, on one node of 8 cores.
type waitCase struct {
	kind reason.Kind
	// queues is the file that the scheduler starts with. By default it sets no bounds.
	queues string
	before func(*world.World)
	job    world.App
	// cause must match the reason, and remedy the reason or a suggestion.
	cause, remedy string
	follow        func(*world.World, *status.Explanation)
}

func job(executors int) world.App {
	return world.App{Name: "job", Queue: "root.a", Executors: executors}
}

func with(app world.App, edit func(*world.App)) world.App {
	edit(&app)
	return app
}

func resubmit(w *world.World, app world.App) {
	w.Cancel("job")
	w.Await("job", world.Pending.Is(0), world.Bound.Is(0))
	w.Submit(app)
}

func setQueues(settings string) func(*world.World, *status.Explanation) {
	return func(w *world.World, _ *status.Explanation) { w.SetQueues(queueFile(settings)) }
}

func shrinkToFit(w *world.World, e *status.Explanation) { resubmit(w, job(e.FitsWith)) }

func running(app world.App) func(*world.World) {
	return func(w *world.World) {
		w.Submit(app)
		w.Await(app.Name, world.Completed.Is(1))
	}
}

var waitCases = []waitCase{
	{kind: reason.NoQueueFile, queues: "partitions: [", job: job(2), cause: "queue file", remedy: "validate|mend|fix", follow: setQueues("")},
	{kind: reason.NoForecast, job: with(job(2), func(a *world.App) { a.NoConfigMaps = true }), cause: "ConfigMap", remedy: "ConfigMap",
		follow: func(w *world.World, _ *status.Explanation) { w.DeliverConfigMaps("job") }},
	{kind: reason.BadInput, job: with(job(2), func(a *world.App) { a.Annotations = map[string]string{gang.AnnotationMinExecutors: "many"} }),
		cause: gang.AnnotationMinExecutors, remedy: "number",
		follow: func(w *world.World, _ *status.Explanation) { resubmit(w, job(2)) }},
	{kind: reason.NoQueue, job: with(job(2), func(a *world.App) { a.Queue = "root.typo" }), cause: `root\.typo`, remedy: "queue",
		follow: func(w *world.World, _ *status.Explanation) { resubmit(w, job(2)) }},
	{kind: reason.QueuePaused, queues: queueFile(`properties: {muster.dev/paused: "true"}`), job: job(2),
		cause: `root\.a.*paused`, remedy: "muster.dev/paused", follow: setQueues("")},
	{kind: reason.QueueFull, queues: queueFile("resources: {max: {vcore: 4}}"), job: job(5),
		cause: `root\.a.*4 cores.*6`, remedy: "3 executors", follow: shrinkToFit},
	{kind: reason.LimitReached, queues: queueFile(`limits: [{limit: each, users: ["*"], maxresources: {vcore: 3}}]`), job: job(5),
		cause: `3 cores`, remedy: "2 executors", follow: shrinkToFit},
	{kind: reason.NamespaceQuota, job: job(5), cause: "(?i)quota", remedy: "(?i)quota",
		before: func(w *world.World) { w.SetQuota(world.DefaultNamespace, world.Resources("requests.cpu", "3")) },
		follow: func(w *world.World, _ *status.Explanation) {
			w.SetQuota(world.DefaultNamespace, world.Resources("requests.cpu", "6"))
		}},
	{kind: reason.NodesFull, before: running(world.App{Name: "holder", Queue: "root.b", Executors: 2}), job: job(6),
		cause: "node", remedy: "4 executors", follow: shrinkToFit},
	{kind: reason.BehindClaim, job: job(2), cause: `kept for a gang in queue root\.a`, remedy: "after that one",
		before: func(w *world.World) {
			running(world.App{Name: "holder", Queue: "root.a", Executors: 1})(w)
			w.Submit(world.App{Name: "large", Queue: "root.a", Executors: 7})
			w.Await("large", world.Says("room for 5 of 7"))
			// Small applications overtake it until it has a claim.
			w.Submit(world.App{Name: "small", Queue: "root.a", Executors: 1, Count: 12, Every: 2 * time.Second, Run: 500 * time.Millisecond})
			w.Await("small*", world.WaitsFor(reason.BehindClaim, ""))
		},
		follow: func(w *world.World, _ *status.Explanation) { w.Cancel("large") }},
	{kind: reason.Reclaiming, queues: queueFile("resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}"),
		before: running(world.App{Name: "borrower", Queue: "root.b", Executors: 7, PodShutdown: time.Hour}), job: job(2),
		cause: "taking room back", remedy: "evicted pods have stopped",
		follow: func(w *world.World, _ *status.Explanation) {
			var victims []*corev1.Pod
			w.Eventually("three victims are stopping", func() bool {
				victims = slices.DeleteFunc(w.Pods("borrower"), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })
				return len(victims) == 3
			})
			for _, pod := range victims {
				w.ForceDeletePods(pod.Name)
			}
		}},
	{kind: reason.PodRefused, cause: "missing-claim", remedy: "not found",
		job: with(job(2), func(a *world.App) {
			a.EditDriver = func(pod *corev1.Pod) {
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: corev1.VolumeSource{
					PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "missing-claim"}}})
			}
		}),
		follow: func(w *world.World, _ *status.Explanation) { resubmit(w, job(2)) }},
	{kind: reason.Gathering, cause: "has a node", remedy: "other members",
		job: with(job(2), func(a *world.App) {
			a.Annotations = map[string]string{gang.AnnotationJointStart: "true", gang.AnnotationMinExecutors: "3"}
		}),
		follow: func(w *world.World, _ *status.Explanation) { w.Scale("job", 3) }},
}

func TestExplainNamesTheCauseAndItsRemedyWorks(t *testing.T) {
	for _, kind := range reason.Kinds {
		// Nothing starts an executor whose driver is gone.
		if kind != reason.DriverGone && !slices.ContainsFunc(waitCases, func(c waitCase) bool { return c.kind == kind }) {
			t.Errorf("no case for %s", kind)
		}
	}
	for _, c := range waitCases {
		t.Run(string(c.kind), func(t *testing.T) {
			t.Parallel()
			cluster := sandboxtest.Start(t)
			w := world.New(t.Context(), t, cluster.ControlPlane, world.Options{})
			t.Cleanup(w.Close)
			w.AddNodes(world.Nodes{CPU: "8"})
			w.SetQueues(cmp.Or(c.queues, queueFile("")))
			scheduler := cluster.StartScheduler()
			w.Supervise(scheduler.Process)
			if c.before != nil {
				c.before(w)
			}
			w.Submit(c.job)

			var e status.Explanation
			w.Await("job", func(*world.World, string) string {
				var out bytes.Buffer
				e = status.Explanation{}
				_ = cli.Run(t.Context(), []string{"muster", "explain", "job", "-o", "json", "-n", world.DefaultNamespace, "--status-url", scheduler.URL},
					genericiooptions.IOStreams{Out: &out, ErrOut: &out})
				if json.Unmarshal(out.Bytes(), &e) != nil || e.Reason == nil || e.Reason.Kind != string(c.kind) {
					return fmt.Sprintf("explain says %s", &out)
				}
				return ""
			})
			told := strings.Join(append(e.Suggestions, e.Reason.Message), "\n")
			if !regexp.MustCompile(c.cause).MatchString(e.Reason.Message) || !regexp.MustCompile(c.remedy).MatchString(told) {
				t.Errorf("want a cause like %q and a remedy like %q in:\n%s", c.cause, c.remedy, told)
			}
			c.follow(w, &e)
			w.Await("job", world.Completed.Is(1), world.Pending.Is(0))
		})
	}
}
