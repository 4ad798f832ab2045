// Package metrics turns the status snapshot into Prometheus metrics. It never touches scheduling state,
// and no tenant can grow its label sets without bound.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/component-base/metrics/legacyregistry"

	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// NewHandler serves Muster's metrics, with those of the scheduler framework, client-go and the Go runtime.
func NewHandler(source status.Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(source, time.Now))
	return promhttp.HandlerFor(prometheus.Gatherers{registry, legacyregistry.DefaultGatherer},
		promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// descriptions lists every metric that describe has made.
var descriptions []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("muster_"+name, help, labels, nil)
	descriptions = append(descriptions, desc)
	return desc
}

var (
	leader           = describe("leader", "1 on the leader, and 0 on a standby, which reports nothing else.")
	clusterResources = describe("cluster_resources", "The nodes' capacity, what any scheduler's pods use and what slots hold, in cores, bytes or units.", "resource", "state")
	nodes            = describe("nodes", "Nodes that are open or closed to new pods.", "state")
	applications     = describe("applications", "Live applications.", "state")
	blocked          = describe("blocked_applications", "Applications that wait, or that have a member that waits.", "reason")
	waits            = describe("admission_wait_seconds", "Time from submission to admission.")
	fileRefused      = describe("queue_file_refused", "1 while the last edit of the queue file stands refused.")
	fileEdits        = describe("queue_file_edits_total", "Edits of the queue file.", "result")

	boundPods      = describe("bound_pods_total", "Pods bound to a node.")
	reclaims       = describe("reclaims_total", "Reclaim plans carried out.")
	victims        = describe("reclaim_victims_total", "Pods evicted by reclaim.")
	forecastMisses = describe("forecast_misses_total", "Applications whose real executors differed from the forecast.")
	claims         = describe("claims_total", "Claims given to gangs that were being overtaken.")
	lapsedSlots    = describe("lapsed_slots_total", "Slots that no member came to take.")
	brokenPlans    = describe("broken_plans_total", "Plans that broke after admission.")
	drift          = describe("drift_repairs_total", "Differences that the self-check found and repaired.")
)

type collector struct {
	source status.Source
	now    func() time.Time
	roster roster
}

// NewCollector reports the source's latest snapshot at each scrape.
func NewCollector(source status.Source, now func() time.Time) prometheus.Collector {
	return &collector{source: source, now: now}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range descriptions {
		out <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	now := c.now() // first, so that the snapshot is at most a second older
	snapshot, out := c.source.Snapshot(), sink(metrics)
	out.gauge(leader, truth(snapshot.Leader))
	if !snapshot.Leader {
		return
	}
	out.cluster(snapshot)
	out.counters(snapshot)
	out.queues(snapshot, c.roster.pick(snapshot.Queues), now)
}

// sink is one scrape.
type sink chan<- prometheus.Metric

func (s sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.GaugeValue, value, labels)
}

func (s sink) counter(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.CounterValue, value, labels)
}

func (s sink) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s <- metric
}

func (s sink) cluster(snapshot *status.Snapshot) {
	overview := snapshot.Overview()
	for _, name := range reported(snapshot.Capacity) {
		for state, amount := range map[string]resources.Amount{"capacity": overview.Capacity, "used": overview.Used, "held": overview.Held} {
			s.gauge(clusterResources, inBaseUnit(name, amount.Get(name)), string(name), state)
		}
	}
	s.gauge(nodes, float64(overview.Nodes-overview.ClosedNodes), "open")
	s.gauge(nodes, float64(overview.ClosedNodes), "closed")
	for _, state := range status.States {
		if state != status.Finished {
			s.gauge(applications, float64(overview.States[state]), string(state))
		}
	}
	for _, kind := range reason.Kinds {
		s.gauge(blocked, float64(overview.Reasons[string(kind)]), string(kind))
	}
	s.gauge(fileRefused, truth(overview.QueueFileRefused))
}

func (s sink) counters(snapshot *status.Snapshot) {
	c := &snapshot.Counters
	for desc, count := range map[*prometheus.Desc]uint64{boundPods: c.Bound, reclaims: c.Reclaims, victims: c.Victims,
		forecastMisses: c.ForecastMisses, claims: c.Claims, lapsedSlots: c.LapsedSlots, brokenPlans: c.BrokenPlans, drift: c.Drift} {
		s.counter(desc, float64(count))
	}
	s.counter(fileEdits, float64(snapshot.QueueFile.Accepted), "accepted")
	s.counter(fileEdits, float64(snapshot.QueueFile.Refused), "refused")

	buckets, total := make(map[float64]uint64, len(c.Waits)), uint64(0)
	for i, count := range c.Waits {
		total += count
		buckets[status.WaitBuckets[i]] = total
	}
	s <- prometheus.MustNewConstHistogram(waits, c.Admitted, c.WaitSeconds, buckets)
}

// inBaseUnit turns millicores into cores, as Prometheus' naming rules ask.
func inBaseUnit[N int64 | float64](name resources.Name, value N) float64 {
	if name == resources.CPU {
		return float64(value) / 1000
	}
	return float64(value)
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
