package world

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Patience is how long Await and Eventually wait. It is generous because a passing story never spends it.
	Patience     = 90 * time.Second
	pollInterval = 25 * time.Millisecond
)

// Tally is a number that is summed over applications.
type Tally string

// The tallies.
const (
	Bound         Tally = "bound"         // pods that hold room on a node
	Drivers       Tally = "drivers"       // the drivers among them
	Executors     Tally = "executors"     // the executors among them
	Running       Tally = "running"       // executors that run
	Pending       Tally = "pending"       // pods that exist and have no node
	Missing       Tally = "missing"       // pods that live applications want and that are not bound, created or not
	Completed     Tally = "completed"     // applications whose whole gang has run at the same time
	Incomplete    Tally = "incomplete"    // the other applications
	Finished      Tally = "finished"      // applications that succeeded or were cancelled
	Unfinished    Tally = "unfinished"    // the other applications
	DriversLost   Tally = "driversLost"   // applications whose driver failed, or was deleted by somebody else
	ExecutorsLost Tally = "executorsLost" // executors that ended before their application, other than by Scale
	Zones         Tally = "zones"         // distinct zones of the bound pods
	NodesUsed     Tally = "nodes"         // distinct nodes of the bound pods
)

var perApp = map[Tally]func(*app) int{
	Bound:     func(a *app) int { return a.boundDrivers + a.boundExecutors },
	Drivers:   func(a *app) int { return a.boundDrivers },
	Executors: func(a *app) int { return a.boundExecutors },
	Running:   func(a *app) int { return a.running },
	Pending: func(a *app) (n int) {
		for _, p := range a.pods {
			n += count(!p.holds && !p.over)
		}
		return n
	},
	Missing: func(a *app) int {
		return count(a.ended.IsZero()) * (count(!a.Client) - a.boundDrivers + max(0, a.target-a.boundExecutors))
	},
	Completed:     func(a *app) int { return count(!a.completed.IsZero()) },
	Incomplete:    func(a *app) int { return count(a.completed.IsZero()) },
	Finished:      func(a *app) int { return count(a.succeeded) },
	Unfinished:    func(a *app) int { return count(!a.succeeded) },
	DriversLost:   func(a *app) int { return count(a.driverLost) },
	ExecutorsLost: func(a *app) int { return a.lost },
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

// Known reports whether t is one of the tallies.
func (t Tally) Known() bool { return perApp[t] != nil || t == Zones || t == NodesUsed }

// Count returns a tally over the applications that match.
func (w *World) Count(apps string, tally Tally) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	places := map[string]bool{}
	for _, a := range w.matching(apps) {
		if of := perApp[tally]; of != nil {
			n += of(a)
			continue
		}
		for _, p := range a.pods {
			place := p.Spec.NodeName
			if tally == Zones {
				node, _ := w.nodes.Get(place) // a node that is gone is in no zone
				place = cmp.Or(node, &corev1.Node{}).Labels[corev1.LabelTopologyZone]
			}
			if p.holds && place != "" {
				places[place] = true
			}
		}
	}
	return n + len(places)
}

// Condition says what is wrong with the applications that match, or returns "".
type Condition func(w *World, apps string) string

// Is wants exactly n.
func (t Tally) Is(n int) Condition { return t.compare("", n, func(got int) bool { return got == n }) }

// AtLeast wants n or more.
func (t Tally) AtLeast(n int) Condition {
	return t.compare("at least ", n, func(got int) bool { return got >= n })
}

// AtMost wants n or fewer.
func (t Tally) AtMost(n int) Condition {
	return t.compare("at most ", n, func(got int) bool { return got <= n })
}

func (t Tally) compare(words string, want int, met func(int) bool) Condition {
	return func(w *World, apps string) string {
		if got := w.Count(apps, t); !met(got) {
			return fmt.Sprintf("%s of %s is %d, want %s%d", t, apps, got, words, want)
		}
		return ""
	}
}

// Says wants a condition or an event of one of the pods to match a regular expression.
func Says(pattern string) Condition {
	expression := regexp.MustCompile(pattern)
	return func(w *World, apps string) string {
		if messages := w.Messages(apps); !slices.ContainsFunc(messages, expression.MatchString) {
			return fmt.Sprintf("no event or condition of %s matches %s; the last are %q", apps, pattern, messages[max(0, len(messages)-5):])
		}
		return ""
	}
}

// WaitsFor wants Reason to return this reason, such as a reason.Kind, and a message that matches a regular expression.
// An empty reason stands for any.
func WaitsFor[S ~string](reason S, pattern string) Condition {
	expression := regexp.MustCompile(pattern)
	return func(w *World, apps string) string {
		got, message := w.Reason(apps)
		if got == "" || reason != "" && got != string(reason) || !expression.MatchString(message) {
			return fmt.Sprintf("%s waits for %q with %q, want %q with %s", apps, got, message, reason, pattern)
		}
		return ""
	}
}

// Await waits until there are applications that match and they meet every condition.
func (w *World) Await(apps string, conditions ...Condition) {
	w.t.Helper()
	w.AwaitWithin(apps, Patience, conditions...)
}

// AwaitWithin is Await with a time limit of its own.
func (w *World) AwaitWithin(apps string, limit time.Duration, conditions ...Condition) {
	w.t.Helper()
	w.poll(limit, true, func() string { return w.unmet(apps, conditions) })
}

// Hold checks that every condition is met from now until the time is up.
func (w *World) Hold(apps string, period time.Duration, conditions ...Condition) {
	w.t.Helper()
	w.poll(period, false, func() string { return w.unmet(apps, conditions) })
}

// Eventually waits for anything else.
func (w *World) Eventually(what string, happened func() bool) {
	w.t.Helper()
	w.poll(Patience, true, func() string {
		if happened() {
			return ""
		}
		return "gave up waiting for " + what
	})
}

// Pause lets time pass, where that is part of the story, and keeps checking the invariants.
func (w *World) Pause(period time.Duration) {
	w.t.Helper()
	w.poll(period, false, func() string { return "" })
}

func (w *World) unmet(apps string, conditions []Condition) string {
	var none bool
	w.locked(func() { none = !slices.ContainsFunc(w.apps, func(a *app) bool { return matches(apps, a.Name) }) })
	if none {
		return "no application matches " + apps
	}
	for _, condition := range conditions {
		if wrong := condition(w, apps); wrong != "" {
			return wrong
		}
	}
	return ""
}

func (w *World) poll(limit time.Duration, untilMet bool, unmet func() string) {
	w.t.Helper()
	for deadline := time.Now().Add(limit); ; w.sleep(pollInterval) {
		wrong := unmet()
		w.must(cmp.Or(w.Err(), w.ctx.Err()))
		if (wrong == "") != untilMet && time.Now().Before(deadline) {
			continue
		}
		if wrong != "" {
			w.t.Fatal(wrong + w.describe())
		}
		return
	}
}

// Pods returns copies of the pods of the applications that match, oldest first.
func (w *World) Pods(apps string) (pods []*corev1.Pod) {
	for _, p := range w.podsWhere(func(p *pod) bool { return p.app != nil && matches(apps, p.app.Name) }) {
		pods = append(pods, w.latest(p).DeepCopy())
	}
	return pods
}

// Pod waits for a pod of that name to exist, and returns a copy.
func (w *World) Pod(name string) (found *corev1.Pod) {
	w.t.Helper()
	w.eachPod(name, func(p *pod) error {
		found = w.latest(p).DeepCopy()
		return nil
	})
	return found
}

// Reason returns the PodScheduled=False condition of the oldest pod that has one among the applications that match.
func (w *World) Reason(apps string) (reason, message string) {
	for _, pod := range w.Pods(apps) {
		if c := refusal(pod); c != nil {
			return c.Reason, c.Message
		}
	}
	return "", ""
}

func refusal(pod *corev1.Pod) *corev1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// Messages is what `kubectl describe` would tell the owners of the applications that match: events, then conditions.
// It includes the events of executors that are gone.
func (w *World) Messages(apps string) (messages []string) {
	var conditions []string
	names, prefixes := map[string]bool{}, map[string]bool{}
	w.locked(func() {
		for _, a := range w.matching(apps) {
			prefixes[a.Namespace+"/"+a.prefix] = true
			for _, p := range a.pods {
				names[p.Namespace+"/"+p.Name] = true
				for _, c := range p.Status.Conditions {
					conditions = append(conditions, c.Message)
				}
			}
		}
	})
	if events, err := w.client.CoreV1().Events("").List(w.ctx, metav1.ListOptions{}); err == nil {
		for _, event := range events.Items {
			name := event.InvolvedObject.Namespace + "/" + event.InvolvedObject.Name
			if prefix, _, _ := strings.Cut(name, "-exec-"); names[name] || prefixes[strings.TrimSuffix(prefix, "-driver")] {
				messages = append(messages, event.Message)
			}
		}
	}
	return slices.DeleteFunc(append(messages, conditions...), func(message string) bool { return message == "" })
}
