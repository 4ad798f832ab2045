package world

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// Measurement is what the world saw of the scheduler since ResetMeasurement.
type Measurement struct {
	// Bound counts bindings, the first of which was at FirstBind and the last at LastBind.
	Bound               int
	FirstBind, LastBind time.Time
	// BindTimes run from an executor's creation to its binding, and GangTimes from a submission until every member runs.
	BindTimes, GangTimes []time.Duration
}

type meter struct {
	Measurement
	since time.Time
}

func (m *meter) bound(p *pod) {
	if m.LastBind = time.Now(); m.Bound == 0 {
		m.FirstBind = m.LastBind
	}
	if m.Bound++; p.role == roleExecutor {
		m.BindTimes = append(m.BindTimes, m.LastBind.Sub(p.requested))
	}
}

// ResetMeasurement forgets what has been measured so far.
func (w *World) ResetMeasurement() {
	w.locked(func() { w.meter = meter{since: time.Now()} })
}

// Measurement returns a copy.
func (w *World) Measurement() Measurement {
	w.mu.Lock()
	defer w.mu.Unlock()
	m := w.meter.Measurement
	m.BindTimes = slices.Clone(m.BindTimes)
	for _, a := range w.apps {
		if !a.completed.IsZero() && a.submitted.After(w.meter.since) {
			m.GangTimes = append(m.GangTimes, a.completed.Sub(a.submitted))
		}
	}
	return m
}

// OwnWrites counts the API writes of the stand-ins, so that they are not charged to the scheduler.
func (w *World) OwnWrites() int64 { return w.ownWrites.Load() }

type writeCounter struct {
	next   http.RoundTripper
	writes *atomic.Int64
}

func (c writeCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err == nil && request.Method != http.MethodGet {
		c.writes.Add(1)
	}
	return response, err
}
