package integration

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

const (
	mostStories = 50
	storyLabel  = "story"
	// never is a delay that no test outlasts.
	never = time.Hour
	// unschedulable is the reason of a pod that more nodes would help, and that no demand pod stands for.
	unschedulable reason.Kind = corev1.PodReasonUnschedulable
)

// One story's edit of the queue file makes the scheduler judge every story again, which can hide a lost wake-up.
var storiesAtOnce = flag.Int("stories-at-once", 8, "How many stories share a cluster at a time. 1 is slow, and the strictest.")

// stage is a cluster on which stories run side by side.
type stage struct {
	*cluster
	// fixedFile leaves the queue file to the test. Otherwise each story has a queue under root, named as it is.
	fixedFile bool

	running sync.WaitGroup
	turns   chan struct{}
	told    int

	mu       sync.Mutex
	subtrees map[string]string
	edits    int
}

// newStage starts a cluster. The test starts its scheduler, tells its stories, and then calls wait.
func newStage(t *testing.T) *stage {
	t.Helper()
	t.Parallel()
	return &stage{cluster: newCluster(t), turns: make(chan struct{}, *storiesAtOnce), subtrees: map[string]string{}}
}

func storyID(n int) string { return fmt.Sprintf("s%02d", n) }

// start runs a scheduler, with a leaf for each story unless the file is the test's.
func (st *stage) start(flags ...string) {
	st.t.Helper()
	if !st.fixedFile {
		for n := range mostStories {
			st.subtrees[storyID(n+1)] = fmt.Sprintf("  - name: %s\n", storyID(n+1))
		}
		st.SetQueues(st.file())
	}
	st.cluster.start(flags...)
}

func (st *stage) file() string {
	return "queues:\n" + strings.Join(slices.Sorted(maps.Values(st.subtrees)), "")
}

func (st *stage) wait() { st.running.Wait() }

// tell runs a story in the background. When it is over its pods are deleted, and nothing may stay held.
func (st *stage) tell(name string, play func(s *story)) {
	st.told++
	id := storyID(st.told)
	st.turns <- struct{}{}
	st.running.Go(func() {
		defer func() { <-st.turns }()
		st.t.Run(name, func(t *testing.T) {
			view := &sandboxtest.Story{Cluster: st.Cluster, World: st.For(t)}
			s := &story{cluster: &cluster{Story: view, t: t, scheduler: st.scheduler}, stage: st, id: id}
			defer s.logIfFailed()
			s.must(s.EnsureNamespace(t.Context(), id))
			play(s)
			s.clear()
		})
	})
}

// story is one namespace, one pool of nodes and one subtree of queues, all named by its id. Its lower-case methods
// take names within the story: application "etl" is s01-etl in the cluster, and queue "a" is root.s01.a.
type story struct {
	*cluster
	stage *stage
	id    string
}

func (s *story) name(name string) string { return s.id + "-" + name }

func (s *story) path(queue string) string {
	if queue == "" || s.stage.fixedFile {
		return queue
	}
	return "root." + s.id + "." + queue
}

// queues gives the story's queue these keys, in YAML's flow style, and returns once they are in force.
func (s *story) queues(keys string) {
	s.t.Helper()
	entry := s.writeQueues(keys)
	s.Eventually("the queue file to apply", func() bool {
		file := s.queueFile()
		if len(file.Errors) > 0 {
			s.t.Fatal("the queue file was refused: ", file.Errors)
		}
		return strings.Contains(file.Text, entry)
	})
}

func (s *story) writeQueues(keys string) (entry string) {
	st := s.stage
	st.mu.Lock()
	defer st.mu.Unlock()
	st.edits++
	st.subtrees[s.id] = fmt.Sprintf("  - {name: %s, %s} # edit %d\n", s.id, strings.Join(strings.Fields(keys), " "), st.edits)
	s.SetQueues(st.file())
	return st.subtrees[s.id]
}

func (s *story) own(labels map[string]string) map[string]string {
	all := pairs(storyLabel, s.id)
	maps.Copy(all, labels)
	return all
}

func (s *story) addNodes(groups ...world.Nodes) {
	s.t.Helper()
	for _, group := range groups {
		group.Name, group.Labels = s.name(cmp.Or(group.Name, "node")), s.own(group.Labels)
		s.AddNodes(group)
		last := fmt.Sprintf("%s-%d", group.Name, max(group.Count, 1)-1)
		s.Eventually("the scheduler to see "+last, func() bool {
			seen := slices.DeleteFunc(s.nodes(), func(n status.Node) bool { return !strings.HasPrefix(n.Name, group.Name+"-") })
			return len(seen) >= max(group.Count, 1)
		})
	}
}

// cores adds one node.
func (s *story) cores(n int) {
	s.t.Helper()
	s.addNodes(world.Nodes{CPU: fmt.Sprint(n), Memory: "1Ti"})
}

func (s *story) submit(apps ...world.App) {
	s.t.Helper()
	for _, app := range apps {
		app.Name, app.Namespace, app.Queue = s.name(app.Name), cmp.Or(app.Namespace, s.id), s.path(app.Queue)
		app.NodeSelector = s.own(app.NodeSelector)
		s.Submit(app)
	}
}

// run submits applications one by one, each once the whole gang of the last is running.
func (s *story) run(apps ...world.App) {
	s.t.Helper()
	for _, app := range apps {
		s.submit(app)
		if app.Count > 1 {
			app.Name += "-*"
		}
		s.starts(app.Name)
	}
}

// admit submits an application that never asks for its executors, and returns once its driver is bound.
func (s *story) admit(app world.App) {
	s.t.Helper()
	app.Startup = never
	s.submit(app)
	s.await(app.Name, world.Drivers.Is(1))
}

func (s *story) addPod(pod world.Pod) {
	s.t.Helper()
	edit := pod.Edit
	pod.Name, pod.Namespace, pod.Queue = s.name(pod.Name), cmp.Or(pod.Namespace, s.id), s.path(pod.Queue)
	if pod.Node != "" {
		pod.Node = s.name(pod.Node)
	}
	pod.Edit = func(p *corev1.Pod) {
		if p.Spec.NodeSelector = s.own(nil); edit != nil {
			edit(p)
		}
	}
	s.AddPods(pod)
}

// executor builds a one-core executor of an application by hand. A nil owner leaves only the labels to go by.
func (s *story) executor(app, name string, owner *corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: s.name(name), Namespace: s.id, Annotations: pairs(),
			Labels: pairs("spark-role", "executor", "spark-app-selector", "spark-"+s.name(app), "spark-app-name", s.name(app))},
		Spec: corev1.PodSpec{SchedulerName: "muster", ServiceAccountName: "default", NodeSelector: s.own(nil), Containers: []corev1.Container{{
			Name: "spark", Image: "spark", Resources: corev1.ResourceRequirements{Requests: world.Resources("cpu", "1", "memory", "1408Mi")}}}},
	}
	if owner != nil {
		pod.OwnerReferences = ownedBy(owner)
	}
	return pod
}

func ownedBy(pod *corev1.Pod) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}}
}

func (s *story) create(pod *corev1.Pod) *corev1.Pod {
	s.t.Helper()
	s.must(s.EnsureNamespace(s.t.Context(), pod.Namespace))
	created, err := s.Client.CoreV1().Pods(pod.Namespace).Create(s.t.Context(), pod, metav1.CreateOptions{})
	s.must(err)
	return created
}

func (s *story) apply(manifests string) {
	s.t.Helper()
	s.must(s.ControlPlane.Apply(s.t.Context(), s.id, strings.ReplaceAll(manifests, "$ID", s.id)))
}

func (s *story) pod(name string) *corev1.Pod { return s.Pod(s.name(name)) }
func (s *story) finish(apps string)          { s.Finish(s.name(apps)) }
func (s *story) cancel(apps string)          { s.Cancel(s.name(apps)) }
func (s *story) scale(apps string, n int)    { s.Scale(s.name(apps), n) }

func (s *story) count(apps string, tally world.Tally) int { return s.Count(s.name(apps), tally) }

func (s *story) await(apps string, conditions ...world.Condition) {
	s.t.Helper()
	s.Await(s.name(apps), conditions...)
}

// keeps checks that the conditions are met now, and still are after a quiet while.
func (s *story) keeps(apps string, conditions ...world.Condition) {
	s.t.Helper()
	s.Hold(s.name(apps), quiet, conditions...)
}

// starts waits until the whole gang of each application has run.
func (s *story) starts(apps string) {
	s.t.Helper()
	s.await(apps, world.Incomplete.Is(0))
}

// waits returns once the applications give this reason, none of their pods being bound. An empty kind is any.
func (s *story) waits(apps string, kind reason.Kind, pattern string) {
	s.t.Helper()
	s.await(apps, world.WaitsFor(kind, pattern), world.Bound.Is(0))
}

// allWait returns once that many applications that match are in line.
func (s *story) allWait(apps string, n int) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%d of %s to be in line", n, apps), func() bool {
		return n == len(slices.DeleteFunc(s.applications(), func(a status.Application) bool {
			ok, _ := path.Match(s.name(apps), a.Name)
			return !ok || a.State != status.Waiting || a.Reason == nil || a.Reason.Kind == string(reason.NoForecast)
		}))
	})
}

func (s *story) explain(app string) status.Explanation {
	return read[status.Explanation](s.scheduler, "/api/v1/applications/"+s.id+"/"+s.name(app))
}

// holdsCores waits until slots hold that much of the story's nodes.
func (s *story) holdsCores(want int) {
	s.t.Helper()
	s.awaitNone(func() string {
		var millis int64
		for _, node := range s.nodes() {
			if strings.HasPrefix(node.Name, s.name("")) {
				millis += node.Held.Get(corev1.ResourceCPU)
			}
		}
		if millis != int64(want)*1000 {
			return fmt.Sprintf("slots hold %dm cpu, want %d cores", millis, want)
		}
		return ""
	})
}

// on wants every bound pod of a role, or of any for "", to be on a node of the story that matches the glob.
func (s *story) on(role, nodes string) world.Condition {
	return func(w *world.World, apps string) string {
		for _, pod := range w.Pods(apps) {
			ok, _ := path.Match(s.name(nodes), pod.Spec.NodeName)
			if !ok && pod.Spec.NodeName != "" && (role == "" || pod.Labels["spark-role"] == role) {
				return fmt.Sprintf("%s is on %s, want %s", pod.Name, pod.Spec.NodeName, nodes)
			}
		}
		return ""
	}
}

func (s *story) clear() {
	s.t.Helper()
	if len(s.Pods(s.name("*"))) > 0 {
		s.cancel("*")
	}
	s.must(s.Client.CoreV1().Pods(s.id).DeleteCollection(s.t.Context(), metav1.DeleteOptions{GracePeriodSeconds: new(int64)}, metav1.ListOptions{}))
	s.awaitNothingHeld(s.id, s.name(""))
	if queue := s.queue("root." + s.id); !queue.Held.IsZero() {
		s.t.Errorf("queue %s still holds %s", queue.Path, queue.Held)
	}
	checkDrift(s.t, s.scheduler)
}

// logIfFailed shows the story as the scheduler saw it.
func (s *story) logIfFailed() {
	if !s.t.Failed() {
		return
	}
	var text strings.Builder
	for _, a := range s.applications() {
		if strings.HasPrefix(a.Namespace, s.id) || strings.HasPrefix(a.Name, s.id) {
			fmt.Fprintf(&text, "\n%s in %s is %s: %d wanted, %d bound, %d pending, holds %s; %v", a.Name, a.Queue, a.State, a.Wanted, a.Bound, a.Pending, a.Held, a.Reason)
			for _, moment := range read[status.Explanation](s.scheduler, "/api/v1/applications/"+a.Namespace+"/"+a.ID).Timeline {
				fmt.Fprintf(&text, "\n    %s %s", moment.At.Format("04:05.000"), moment.What)
			}
		}
	}
	s.t.Log(text.String())
}
