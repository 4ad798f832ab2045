package admission

import (
	"testing"
	"time"

	"muster.dev/muster/pkg/gang"
)

func TestClaimsThatGainNothingDoNotHoldTheRoomInTurns(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 10)
	w.submit(job{id: "endless", queue: "root.a", executors: 3})
	w.submit(job{id: "large", queue: "root.a", executors: 7})
	w.submit(job{id: "larger", queue: "root.a", executors: 8})
	w.pass(time.Second)
	w.submit(job{id: "first", queue: "root.a", executors: 1, run: time.Second})
	w.pass(time.Minute)
	second := w.submit(job{id: "second", queue: "root.a", executors: 1})
	w.pass(6 * time.Minute)
	expect(t, "second's executors", second.bound(), 1)
}

func TestNoClaimOnQuotaThatStreamingJobsHold(t *testing.T) {
	w := newWorld(t, "queues: [{name: a, resources: {max: {cpu: 10}}}]")
	w.addNodes("node", 1, 32)
	w.submit(job{id: "stream", queue: "root.a", executors: 3, options: gang.Options{HoldFor: time.Minute}})
	w.submit(job{id: "large", queue: "root.a", executors: 7})
	w.pass(time.Second)
	w.submit(job{id: "first", queue: "root.a", executors: 1, run: time.Second})
	w.pass(time.Minute)
	second := w.submit(job{id: "second", queue: "root.a", executors: 1})
	w.pass(time.Second)
	expect(t, "second's executors", second.bound(), 1)
}

func TestReclaimForAFairShareLeavesClaimedRoomAlone(t *testing.T) {
	w := newWorld(t, `queues: [{name: a}, {name: b}, {name: c, properties: {muster.dev/reclaim-fair-share: "true"}}]`)
	w.addNodes("node", 1, 24)
	w.submit(job{id: "elastic", queue: "root.b", executors: 11, least: 1, most: 11})
	w.submit(job{id: "short", queue: "root.b", executors: 5, run: time.Minute})
	w.submit(job{id: "long", queue: "root.b", executors: 3, run: 3 * time.Minute})
	w.pass(time.Second)
	large := w.submit(job{id: "large", queue: "root.a", executors: 11})
	w.submit(job{id: "first", queue: "root.c", executors: 1, run: 3 * time.Minute})
	w.pass(time.Minute)
	w.submit(job{id: "second", queue: "root.c", executors: 6})
	w.pass(130 * time.Second)
	expect(t, "the large gang's executors", large.bound(), 11)
}
