//go:build spark

// Package spark runs real Spark against Muster. hack/spark-test.sh installs what it needs and runs it.
package spark

import (
	"slices"
	"strings"
	"testing"
	"time"

	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/world"
)

func TestSecondJobWaitsForTheFirst(t *testing.T) {
	s := start(t, "8", `
partitions:
- name: default
  queues:
  - name: root
    queues:
    - {name: etl, resources: {max: {vcore: 4}}}
`)

	// Each job is a driver and Spark's default of two executors: 3 cores. The namespace picks the queue.
	first := s.submit("first", "etl", 2)
	s.AwaitWithin("first", patience, world.Drivers.Is(1))
	second := s.submit("second", "etl", 2)
	waiting := []world.Condition{world.Bound.Is(0), world.WaitsFor("", `root\.etl`)}
	s.Await("second", waiting...)
	_, message := s.Reason("second")
	t.Log("the second driver says:", message)

	first.awaitTasks()
	s.Await("first", world.Running.Is(2))
	s.Hold("second", 2*time.Second, waiting...)
	first.finish()

	second.awaitTasks()
	second.finish()
	s.Await("*", world.Bound.Is(0))
}

func TestJobSurvivesReclaim(t *testing.T) {
	s := start(t, "4", `
partitions:
- name: default
  queues:
  - name: root
    properties: {preemption.delay: 1s}
    queues:
    - {name: borrower, resources: {guaranteed: {vcore: 2}}}
    - {name: owner, resources: {guaranteed: {vcore: 2}}}
`)
	borrower := s.submit("borrower", "borrower", 2)
	borrower.awaitTasks() // both executors are in the middle of a task

	// One core is free, and this needs two.
	s.Submit(world.App{Name: "owner", Queue: "root.owner", Executors: 1})
	s.AwaitWithin("owner", patience, world.Completed.Is(1))
	s.Await("borrower", world.ExecutorsLost.Is(1), world.Executors.Is(1), world.DriversLost.Is(0))
	if !slices.ContainsFunc(s.proxy.Writes(), func(w faultproxy.Write) bool { return strings.HasSuffix(w.Path, "/eviction") }) {
		t.Error("the executor did not go through the Eviction API")
	}

	borrower.finish()
}
