package admission

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"pgregory.net/rapid"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// TestMain seeds the random histories. -rapid.seed=0 -rapid.checks=N explores others.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "400", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var files = []string{`
queues:
- name: team
  resources: {max: {cpu: 24}}
  properties: {preemption.delay: 5s}
  queues:
  - {name: a, resources: {guaranteed: {cpu: 8}, max: {cpu: 20}}}
  - {name: b, resources: {guaranteed: {cpu: 6}}, maxapplications: 3}
- {name: c, properties: {application.sort.policy: fair, muster.dev/reclaim-fair-share: "true", muster.dev/reclaim-priority: "true"}}
`, `
queues:
- name: team
  queues:
  - {name: a, resources: {max: {cpu: 9}}}
  - {name: b, properties: {muster.dev/reclaim-drivers: "true"}}
- name: c
  resources: {guaranteed: {cpu: 12}}
  limits: [{users: ["*"], maxresources: {cpu: 14}}]
`, `
queues:
- name: team
  queues: [{name: a, properties: {muster.dev/topology: required}}]
- {name: c, properties: {priority.offset: "5"}}
`}

// history is a random story. Rapid shrinks one that fails to a few steps.
type history struct {
	*world
	nodeCount int
	foreign   []*simPod
}

func pick[T any](t *rapid.T, label string, from []T) T {
	if len(from) == 0 {
		t.Skip("there is no " + label)
	}
	return from[rapid.IntRange(0, len(from)-1).Draw(t, label)]
}

func (h *history) anyJob(t *rapid.T) *job {
	return h.jobs[pick(t, "job", slices.Sorted(maps.Keys(h.jobs)))]
}

func (h *history) anyNode(t *rapid.T) string {
	return pick(t, "node", slices.Sorted(maps.Keys(h.nodes)))
}

func (h *history) addNode(t *rapid.T) {
	h.nodeCount++
	h.addNodes(fmt.Sprint("node", h.nodeCount), 1, rapid.Int64Range(2, 8).Draw(t, "cores"),
		corev1.LabelTopologyZone, pick(t, "zone", []string{"east", "west"}), "pool", pick(t, "pool", []string{"main", "spot"}))
}

func (h *history) submitAny(t *rapid.T) {
	j := job{id: fmt.Sprint("job", h.serial), queue: pick(t, "queue", []string{"root.team.a", "root.team.b", "root.c"}),
		pool: pick(t, "pool", []string{"", "", "spot"}), account: pick(t, "account", []string{"ads", "etl"}),
		executors: rapid.IntRange(1, 6).Draw(t, "executors"), cores: rapid.Int64Range(1, 3).Draw(t, "cores"),
		startup: pick(t, "startup", []time.Duration{0, 8 * time.Second, time.Minute}), run: pick(t, "run", []time.Duration{time.Minute, time.Hour})}
	switch pick(t, "kind", []string{"static", "static", "dynamic", "dynamic", "client", "single", "wrong", "streaming", "joint", "deadline", "stuck", "urgent", "pending"}) {
	case "dynamic":
		j.least, j.most = rapid.IntRange(0, j.executors).Draw(t, "least"), 12
	case "client":
		j.client = true
	case "single":
		j.single = true
	case "wrong":
		j.forecastCores = rapid.Int64Range(1, 3).Draw(t, "forecast")
	case "streaming":
		j.appName, j.options.HoldFor = "stream", 2*time.Minute
	case "joint":
		j.options.JointStart = true
	case "deadline":
		j.options.Deadline = gang.Deadline{After: time.Minute, Start: rapid.Bool().Draw(t, "start"), NodesOnly: rapid.Bool().Draw(t, "nodesOnly")}
	case "stuck":
		j.neverStarts = true
	case "pending":
		j.staysPending = true
	case "urgent":
		j.priority = 10
	}
	h.submit(j)
}

// accounts is the room of bound pods in each queue, and the places of each gang that has not started.
func (h *history) accounts() (used map[string]resources.Amount, places map[string]int) {
	used, places = map[string]resources.Amount{}, map[string]int{}
	for _, q := range h.a.Snapshot().Queues {
		if !q.Used.IsZero() {
			used[q.Path] = q.Used
		}
	}
	for ap := range h.a.apps {
		if ap.phase == admitted && ap.driver != nil && ap.driver.state == bound && !ap.started && ap.missing() == 0 {
			places[ap.id.id] = ap.members(wantOf)
		}
	}
	return used, places
}

func (h *history) restartAndCompare(t *rapid.T) {
	used, places := h.accounts()
	h.restart()
	if again, _ := h.accounts(); !maps.EqualFunc(used, again, resources.Amount.Equal) {
		t.Fatalf("the queues held %v before the restart, and %v after it", used, again)
	}
	for ap := range h.a.apps {
		if n := places[ap.id.id]; ap.phase == admitted && ap.members(wantOf) < n {
			t.Fatalf("%s was due %d places before the restart, and %d after it", ap.id.id, n, ap.members(wantOf))
		}
	}
}

func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := &history{world: newWorld(t, files[0])}
		for range rapid.IntRange(1, 5).Draw(t, "nodes") {
			h.addNode(t)
		}
		h.pass(time.Second)
		wait := func(t *rapid.T) {
			h.pass(pick(t, "wait", []time.Duration{time.Second, 7 * time.Second, 40 * time.Second, 6 * time.Minute}))
		}
		t.Repeat(map[string]func(*rapid.T){
			"submit": h.submitAny, "submit another": h.submitAny, "submit a third": h.submitAny, "wait": wait, "wait more": wait,
			"finish":      func(t *rapid.T) { h.finish(h.anyJob(t)) },
			"add node":    h.addNode,
			"remove node": func(t *rapid.T) { h.removeNode(h.anyNode(t)) },
			"restart":     h.restartAndCompare,
			"edit":        func(t *rapid.T) { h.edit(pick(t, "file", files)) },
			"scale": func(t *rapid.T) {
				if j := h.anyJob(t); j.most > 0 {
					h.scale(j, rapid.IntRange(max(j.least, 1), j.most).Draw(t, "target"))
				}
			},
			"delete pod": func(t *rapid.T) {
				h.terminate(pick(t, "pod", h.sortedPods()), pick(t, "grace", []time.Duration{0, 30 * time.Second}))
			},
			"cordon": func(t *rapid.T) {
				h.changeNode(h.anyNode(t), func(n *corev1.Node) { n.Spec.Unschedulable = !n.Spec.Unschedulable })
			},
			"shrink": func(t *rapid.T) {
				h.changeNode(h.anyNode(t), func(n *corev1.Node) { n.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("2") })
			},
			"foreign pod": func(t *rapid.T) {
				h.foreign = append(h.foreign, h.addForeign(h.anyNode(t), rapid.Int64Range(1, 3).Draw(t, "cores")))
			},
			"pod with a node": func(t *rapid.T) {
				p := h.addForeign(h.anyNode(t), 1)
				h.a.RemovePod(p.object.UID)
				p.job = &job{id: fmt.Sprint("self", h.serial), queue: "root.team.a", single: true, over: true}
				h.foreign = append(h.foreign, p)
				h.report(p)
			},
			"sick server": func(t *rapid.T) {
				failures, succeeds := rapid.IntRange(1, 4).Draw(t, "failures"), rapid.Bool().Draw(t, "succeeds")
				h.failBinding = func() (bool, bool) { failures--; return failures >= 0, succeeds }
			},
			"budget": func(t *rapid.T) {
				covered := h.anyJob(t)
				h.protected = func(j *job) bool { return j == covered }
			},
			"look": func(t *rapid.T) {
				h.a.Demands()
				if j := h.anyJob(t); j.driver != nil {
					if e, _ := h.a.Explain("spark", j.driver.object.Name); e == nil || e.ID != j.id {
						t.Fatalf("the explanation of %s is %+v", j.id, e)
					}
				}
			},
			"": func(t *rapid.T) {
				h.pass(0)
				h.expectReasons(t)
				h.expectNoLostWakeUp(t)
			},
		})
		h.windDown(t)
	})
}

// expectReasons checks that no application waits in silence.
func (h *history) expectReasons(t *rapid.T) {
	for ap := range h.a.apps {
		if ap.phase == waiting && ap.reason() == nil {
			t.Fatalf("%s waits with no reason", ap.id.id)
		}
	}
	for _, p := range h.a.pods {
		if sim := h.pods[p.uid()]; p.state == pending && sim.why == nil && (p.app == nil || p == p.app.driver || p.app.takesMembers()) {
			t.Fatalf("pod %s waits with no reason", p.Object.Name)
		}
	}
}

// windDown makes every job feasible, and expects each to start and nothing to stay held.
func (h *history) windDown(t *rapid.T) {
	h.edit("queues: [{name: team, queues: [{name: a}, {name: b}]}, {name: c}]")
	h.addNodes("last", 4, 8, corev1.LabelTopologyZone, "east", "pool", "spot")
	h.protected = nil
	for range 200 {
		for _, id := range slices.Sorted(maps.Keys(h.jobs)) {
			if j := h.jobs[id]; j.neverStarts && j.admitted() {
				h.finish(j)
			}
		}
		if len(h.jobs) == 0 {
			break
		}
		h.pass(time.Hour)
	}
	for _, j := range h.jobs {
		t.Fatalf("%s never ran to its end: %s", j.id, j.waits())
	}
	for _, p := range h.foreign {
		h.remove(p)
	}
	h.pass(time.Hour)
	h.expectNothingHeld()
}

// expectNoLostWakeUp checks that nothing which is parked would fit now.
func (h *history) expectNoLostWakeUp(t *rapid.T) {
	a := h.a
	for ap := range a.apps {
		asks := []*ask{ap.ask}
		for _, g := range ap.groups {
			asks = append(asks, g.surplus)
		}
		for _, k := range asks {
			if k == nil || k.head() != ap || a.line.filtered.has(k) || a.line.behind.has(k) {
				continue
			}
			attempt := a.attemptOf(k)
			attempt.dry = true
			a.lift(attempt.own...)
			_, b := a.fit(attempt)
			if a.putBack(attempt.own...); b == nil {
				t.Fatalf("%s fits, and still waits: %s", ap.id.id, k.why)
			}
		}
	}
}
