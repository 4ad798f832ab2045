package metrics

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// MaxDynamicQueues bounds how many of the queues that placement rules made get series of their own.
// The others still count in their ancestors.
const MaxDynamicQueues = 500

var (
	queueInfo         = describe("queue_info", "Always 1. A queue's figures cover its subtree, so add up leaves only.", "queue", "leaf", "state")
	queueResources    = describe("queue_resources", "A queue's guaranteed, max, used, held and waiting room, in cores, bytes or units.", "queue", "resource", "state")
	queueSeconds      = describe("queue_resource_seconds_total", "Used and held room summed over time, in core-, byte- or unit-seconds.", "queue", "resource")
	queueApplications = describe("queue_applications", "A queue's running and waiting applications, and the most that may run.", "queue", "state")
	queueShare        = describe("queue_share", "A queue's dominant share of its guarantee.", "queue")
	queueLongestWait  = describe("queue_longest_wait_seconds", "The age of a queue's oldest waiting application.", "queue")
	queuesOmitted     = describe("queues_omitted", "Dynamic queues that have no series of their own, because there are too many.")
)

// roster remembers which dynamic queues have series, so that a newcomer never breaks off another queue's.
type roster struct {
	mu    sync.Mutex
	paths map[string]bool
}

func (r *roster) pick(queues []status.Queue) (picked []*status.Queue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept := make(map[string]bool, len(r.paths))
	for i := range queues {
		if q := &queues[i]; q.Dynamic && r.paths[q.Path] {
			kept[q.Path] = true
		}
	}
	for i := range queues {
		q := &queues[i]
		if q.Dynamic && len(kept) < MaxDynamicQueues {
			kept[q.Path] = true
		}
		if !q.Dynamic || kept[q.Path] {
			picked = append(picked, q)
		}
	}
	r.paths = kept
	return picked
}

// reported lists the resources that nodes offer or that the queue file names. A name that only a pod asks for is
// a tenant's own text, and gets no series.
func reported(capacity resources.Amount, limits ...resources.Limits) []resources.Name {
	names := []resources.Name{resources.CPU, resources.Memory}
	for name := range capacity.All() {
		names = append(names, name)
	}
	for _, e := range slices.Concat(limits...) {
		names = append(names, e.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s sink) queues(snapshot *status.Snapshot, picked []*status.Queue, now time.Time) {
	s.gauge(queuesOmitted, float64(len(snapshot.Queues)-len(picked)))
	longest := longestWaits(snapshot.Applications, now)
	// A quiet cluster keeps its snapshot while its queues go on using room. The last second is left out, since
	// the room may have changed within it, and a counter must never step back.
	quiet := max(now.Sub(snapshot.Taken)-time.Second, 0).Seconds()
	for _, q := range picked {
		s.gauge(queueInfo, 1, q.Path, strconv.FormatBool(q.Leaf), q.State)
		s.gauge(queueShare, q.Share, q.Path)
		s.gauge(queueLongestWait, longest[q.Path].Seconds(), q.Path)
		s.gauge(queueApplications, float64(q.RunningApplications), q.Path, "running")
		s.gauge(queueApplications, float64(q.WaitingApplications), q.Path, "waiting")
		if q.MaxApplications > 0 {
			s.gauge(queueApplications, float64(q.MaxApplications), q.Path, "max")
		}
		for _, name := range reported(snapshot.Capacity, q.Guaranteed, q.Max) {
			room := func(state string, value int64) {
				s.gauge(queueResources, inBaseUnit(name, value), q.Path, string(name), state)
			}
			room("used", q.Used.Get(name))
			room("held", q.Held.Get(name))
			room("waiting", q.Waiting.Get(name))
			if value, ok := q.Guaranteed.Get(name); ok {
				room("guaranteed", value)
			}
			if value, ok := q.Max.Get(name); ok {
				room("max", value)
			}
			seconds := q.ResourceSeconds[name] + quiet*float64(q.Used.Get(name)+q.Held.Get(name))
			s.counter(queueSeconds, inBaseUnit(name, seconds), q.Path, string(name))
		}
	}
}

// longestWaits finds the age of the oldest waiting application in each queue's subtree.
func longestWaits(applications []status.Application, now time.Time) map[string]time.Duration {
	longest := map[string]time.Duration{}
	for i := range applications {
		a := &applications[i]
		if a.State != status.Waiting {
			continue
		}
		age := now.Sub(a.Submitted)
		for path := a.Queue; path != "" && age > longest[path]; path = path[:max(strings.LastIndexByte(path, '.'), 0)] {
			longest[path] = age
		}
	}
	return longest
}
