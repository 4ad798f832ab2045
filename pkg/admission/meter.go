package admission

import (
	"strings"
	"time"

	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// meter sums room over time for chargeback, for the applications directly in each queue. It outlives edits.
type meter struct{ byPath map[string]*usage }

type usage struct {
	held    resources.Amount
	since   time.Time
	seconds map[resources.Name]float64
}

func (u *usage) advance(now time.Time) {
	if elapsed := now.Sub(u.since).Seconds(); elapsed > 0 {
		for name, value := range u.held.All() {
			u.seconds[name] += float64(value) * elapsed
		}
	}
	u.since = now
}

func (m *meter) of(q *queues.Queue) *usage {
	u := m.byPath[q.Spec.Path]
	if u == nil {
		u = &usage{seconds: map[resources.Name]float64{}}
		m.byPath[q.Spec.Path] = u
	}
	return u
}

func (m *meter) advance(q *queues.Queue, change resources.Amount, now time.Time) {
	u := m.of(q)
	u.advance(now)
	u.held = u.held.Add(change)
}

// pause stops the count, for the applications to be charged again.
func (m *meter) pause(now time.Time) {
	for _, u := range m.byPath {
		u.advance(now)
		u.held = resources.Amount{}
	}
}

// close passes the sum of a queue that has gone to root, so that the cluster's total never falls. While there are few
// sums they are kept instead: a namespace's queue comes and goes with its jobs.
func (m *meter) close(q *queues.Queue, now time.Time) {
	const kept = 20_000
	if len(m.byPath) <= kept {
		return
	}
	u, root := m.of(q), q
	for root.Parent != nil {
		root = root.Parent
	}
	u.advance(now)
	for name, seconds := range u.seconds {
		m.of(root).seconds[name] += seconds
	}
	delete(m.byPath, q.Spec.Path)
}

// addMeter gives each queue the resource-seconds of its subtree, queues that have gone included.
func (a *Admission) addMeter(list []status.Queue, rows map[*queues.Queue]int) {
	for path, u := range a.meter.byPath {
		u.advance(a.now)
		for a.ledger.Find(path) == nil && strings.Contains(path, ".") {
			path = path[:strings.LastIndexByte(path, '.')]
		}
		for q := a.ledger.Find(path); q != nil && len(u.seconds) > 0; q = q.Parent {
			row := &list[rows[q]]
			if row.ResourceSeconds == nil {
				row.ResourceSeconds = map[resources.Name]float64{}
			}
			for name, seconds := range u.seconds {
				row.ResourceSeconds[name] += seconds
			}
		}
	}
}
