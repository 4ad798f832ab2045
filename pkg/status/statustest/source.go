// Package statustest stands in for the scheduler in tests of its observers.
package statustest

import (
	"fmt"
	"sync/atomic"
	"time"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// Source serves whichever snapshot it was last given.
type Source struct {
	snapshot atomic.Pointer[status.Snapshot]
}

var _ status.Source = (*Source)(nil)

// NewSource starts with a snapshot.
func NewSource(snapshot *status.Snapshot) *Source {
	s := new(Source)
	s.Set(snapshot)
	return s
}

// Set replaces the snapshot.
func (s *Source) Set(snapshot *status.Snapshot) { s.snapshot.Store(snapshot) }

// Snapshot implements status.Source.
func (s *Source) Snapshot() *status.Snapshot { return s.snapshot.Load() }

// Explain makes up an explanation with every part filled in, for an application of the snapshot.
func (s *Source) Explain(namespace, name string) (*status.Explanation, bool) {
	all := s.Snapshot().Applications
	for _, a := range all {
		if a.Namespace != namespace || a.ID != name && a.Name != name && a.Pod != name {
			continue
		}
		e := &status.Explanation{Application: a, Driver: Room(1), Source: "spark.properties", FitsWith: -1,
			Groups:   []status.Group{{Name: gang.ExecutorGroup, Count: a.Wanted, Min: a.Wanted, Requests: Room(2)}},
			Timeline: []status.Moment{{At: a.Submitted, What: "Submitted"}},
			Evidence: status.Evidence{Facts: gang.Facts{ExecutorCores: 2, HeapMiB: 7448, OverheadMiB: 744, OverheadFactor: 0.1}, OOMKilled: 2}}
		if a.State == status.Waiting {
			e.FitsWith, e.Suggestions, e.Ahead, e.Holders = 2, []string{"it fits with 2 executors"}, all[:1], all[len(all)-1:]
		} else {
			e.Timeline = append(e.Timeline, status.Moment{At: a.Admitted, What: "Admitted to " + a.Queue})
			e.Places = []status.Place{{Node: "node-0", Pods: a.Bound + 1, Slots: a.Wanted - a.Bound}}
		}
		return e, true
	}
	return nil, false
}

// Room is one pod of so many cores, with 4Gi of memory for each.
func Room(cores int) resources.Amount {
	return resources.Amount{CPU: int64(cores) * 1000, Memory: int64(cores) << 32, Pods: 1}
}

// Cores bounds CPU alone.
func Cores(cores int) resources.Limits {
	return resources.Limits{{Name: resources.CPU, Value: int64(cores) * 1000}}
}

// Cluster is a leader's snapshot. Application i is job-i, with 4 executors of 2 cores, in the leaves root.ads.batch,
// root.ads.stream and root.ml by turns, and Running, Waiting, Starting and Finished by turns. Each node has 16 cores.
func Cluster(applications, nodes int) *status.Snapshot {
	now := time.Now().Truncate(time.Second)
	s := &status.Snapshot{Taken: now, Leader: true,
		QueueFile: status.QueueFile{Text: "partitions:\n  - name: default\n", Origin: "muster-system/muster-queues", Applied: now, Edited: now, Accepted: 1},
		Queues: []status.Queue{
			{Path: "root", State: "Active"},
			{Path: "root.ads", Parent: "root", State: "Active", Guaranteed: Cores(4 * nodes), Max: Cores(10 * nodes)},
			{Path: "root.ml", Parent: "root", State: "Active", Leaf: true, Dynamic: true},
			{Path: "root.ads.batch", Parent: "root.ads", State: "Active", Leaf: true, Max: Cores(20 * nodes), MaxApplications: applications},
			{Path: "root.ads.stream", Parent: "root.ads", State: "Paused", Leaf: true, Guaranteed: Cores(2 * nodes)},
		}}
	for i := range nodes {
		node := status.Node{Name: fmt.Sprintf("node-%d", i), Zone: fmt.Sprintf("zone-%c", 'a'+i%3),
			Allocatable: Room(16), Used: Room(2).Times(i * 5 % 7), Held: Room(2).Times(i % 4 / 2)}
		node.Allocatable.Pods = 110
		s.Nodes, s.Capacity = append(s.Nodes, node), s.Capacity.Add(node.Allocatable)
	}
	lines := map[string]int{}
	for i := range applications {
		a := application(i, now.Add(-time.Duration(applications-i+60)*time.Second))
		if a.State == status.Waiting {
			lines[a.Queue]++
			a.Position = lines[a.Queue]
		}
		s.Applications = append(s.Applications, a)
		for j := range s.Queues {
			switch q := &s.Queues[j]; {
			case !status.Within(a.Queue, q.Path) || a.State == status.Finished:
			case a.State == status.Waiting:
				q.Waiting, q.WaitingApplications = q.Waiting.Add(Room(9)), q.WaitingApplications+1
			default:
				q.Used, q.Held, q.RunningApplications = q.Used.Add(a.Used), q.Held.Add(a.Held), q.RunningApplications+1
			}
		}
	}
	return s
}

func application(i int, submitted time.Time) status.Application {
	namespace, name := [...]string{"ads", "ads", "ml"}[i%3], fmt.Sprintf("job-%d", i)
	a := status.Application{Namespace: namespace, ID: fmt.Sprintf("spark-%032x", i), Name: name, Pod: name + "-driver",
		Queue: [...]string{"root.ads.batch", "root.ads.stream", "root.ml"}[i%3], User: "system:serviceaccount:" + namespace + ":spark",
		State:     [...]status.State{status.Running, status.Waiting, status.Starting, status.Finished}[i%4],
		Submitted: submitted, Admitted: submitted.Add(5 * time.Second), Wanted: 4}
	switch a.State {
	case status.Running:
		a.Bound, a.Used = 4, Room(1).Add(Room(2).Times(4))
	case status.Starting:
		a.Bound, a.Used, a.Held = 1, Room(1).Add(Room(2)), Room(2).Times(3)
	case status.Waiting:
		a.Admitted = time.Time{}
		a.Reason = &status.Reason{Kind: string(reason.QueueFull),
			Message: "queue " + a.Queue + " has 5 cores free and the gang needs 9 (1 driver + 4 executors of 2)"}
	default:
		a.Ended = submitted.Add(time.Minute)
	}
	return a
}
