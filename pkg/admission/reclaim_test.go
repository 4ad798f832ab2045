package admission

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/gang"
)

// stop deletes all of a job's pods with a grace period.
func (w *world) stop(j *job, grace time.Duration) {
	j.over = true
	for _, p := range append(slices.Clone(j.members), j.driver) {
		w.terminate(p, grace)
	}
}

func TestNothingIsEvictedForRoomThatIsOnItsWay(t *testing.T) {
	stream := gang.Options{HoldFor: 5 * time.Minute}
	for name, options := range map[string]gang.Options{"from the asker's own queue": {}, "from a streaming job to its successor": stream} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, guarantees)
			w.addNodes("node", 1, 16)
			spec := job{id: "run1", appName: "report", queue: "root.b", executors: 3, options: options}
			first := w.submit(spec)
			w.submit(job{id: "borrower", queue: "root.a", executors: 11})
			w.pass(time.Second)
			w.stop(first, time.Minute)
			spec.id = "run2"
			second := w.submit(spec)
			w.pass(61 * time.Second)
			expect(t, "evictions", w.evictions, 0)
			expect(t, "the second run's executors", second.bound(), 3)
		})
	}
}

func TestAMemberThatIsStoppingMakesRoomForItsReplacement(t *testing.T) {
	w := newWorld(t, guarantees)
	w.addNodes("node", 1, 16)
	owner := w.submit(job{id: "owner", queue: "root.b", executors: 3})
	w.submit(job{id: "borrower", queue: "root.a", executors: 11})
	w.pass(time.Second)
	w.terminate(owner.members[0], time.Minute)
	w.scale(owner, 4) // Spark does not wait for the pod to go
	owner.target = 3
	w.pass(2 * time.Minute)
	expect(t, "evictions", w.evictions, 0)
	expect(t, "the owner's executors", owner.bound(), 3)
}

func TestTheFailureLimitHoldsOverSeveralReclaims(t *testing.T) {
	for name, between := range map[string]func(*world){
		"at once":          func(*world) {},
		"across a restart": func(w *world) { w.pass(time.Minute); w.restart() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, guarantees)
			w.addNodes("node", 1, 16)
			borrower := w.submit(job{id: "borrower", queue: "root.a", executors: 15, failureLimit: 4})
			w.pass(time.Second)
			w.submit(job{id: "first", queue: "root.b", executors: 2})
			between(w)
			w.submit(job{id: "second", queue: "root.b", executors: 2})
			w.pass(3 * time.Minute)
			expect(t, "evictions", borrower.evicted, 3)
		})
	}
}

func TestARestartDuringAReclaimEvictsNoMore(t *testing.T) {
	for name, borrower := range map[string]job{"members": {executors: 15}, "surplus": {executors: 15, least: 1, most: 15}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, guarantees)
			w.addNodes("node", 1, 16)
			borrower.id, borrower.queue = "borrower", "root.a"
			j := w.submit(borrower)
			w.pass(time.Second)
			owner := w.submit(job{id: "owner", queue: "root.b", executors: 3})
			w.pass(31 * time.Second)
			expect(t, "evictions before the restart", w.evictions, 4)
			w.restart()
			w.pass(time.Second)
			w.remove(j.members[len(j.members)-1]) // one victim stops sooner than the others
			w.pass(2 * time.Minute)
			expect(t, "evictions", w.evictions, 4)
			expect(t, "the owner's executors", owner.bound(), 3)
		})
	}
}

func TestAReclaimedMembersReplacementIsStillSurplusAfterARestart(t *testing.T) {
	w := newWorld(t, guarantees)
	w.addNodes("node", 1, 16)
	w.submit(job{id: "borrower", queue: "root.a", executors: 15})
	w.pass(time.Second)
	first := w.submit(job{id: "first", queue: "root.b", executors: 3})
	w.pass(time.Minute)
	w.restart()
	second := w.submit(job{id: "second", queue: "root.b", executors: 3})
	w.pass(time.Second)
	w.finish(first)
	w.pass(time.Second)
	expect(t, "second's executors", second.bound(), 3)
}

func TestVictimsThatFreeQuotaFreeTheirNodesToo(t *testing.T) {
	w := newWorld(t, `
queues:
- name: team
  resources: {max: {cpu: 8}}
  queues: [{name: a}, {name: b, resources: {guaranteed: {cpu: 4}}}]
- name: other`)
	w.addNodes("node", 2, 8)
	other := w.submit(job{id: "other", queue: "root.other", executors: 7, startup: time.Second})
	w.pass(0)
	sibling := w.submit(job{id: "sibling", queue: "root.team.a", executors: 7})
	w.pass(2 * time.Second)
	owner := w.submit(job{id: "owner", queue: "root.team.b", executors: 3})
	w.pass(time.Minute)
	expect(t, "the owner's executors", owner.bound(), 3)
	expect(t, "evictions within the full queue", sibling.evicted, 4)
	expect(t, "evictions outside it", other.evicted, 0)
}

func TestAGangThatRequiresOneZoneReclaimsWhereThatCostsLeast(t *testing.T) {
	for name, c := range map[string]struct {
		west      job
		evictions int
	}{
		"fewer victims":          {job{executors: 6}, 3},
		"surplus before members": {job{executors: 7, least: 1, most: 7}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, guarantees)
			for _, zone := range []string{"east", "west"} {
				w.addNodes(zone, 1, 8, corev1.LabelTopologyZone, zone, "pool", zone)
			}
			w.submit(job{id: "east", queue: "root.a", pool: "east", executors: 7})
			c.west.id, c.west.queue, c.west.pool = "west", "root.a", "west"
			west := w.submit(c.west)
			w.pass(time.Second)
			owner := w.submit(job{id: "owner", queue: "root.b", executors: 3, options: gang.Options{Topology: gang.Topology{Mode: gang.Required}}})
			w.pass(time.Minute)
			expect(t, "the owner's executors", owner.bound(), 3)
			expect(t, "evictions", w.evictions, c.evictions)
			expect(t, "evictions in the west", west.evicted, c.evictions)
		})
	}
}
