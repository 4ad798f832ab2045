package scenario

import (
	"bytes"
	"slices"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"muster.dev/muster/internal/sandbox"
)

// Figure names a measurement that covers the time from a scenario's measure step to its end.
type Figure string

// The figures. Those of CPU and memory need Linux.
const (
	Pods            Figure = "pods"          // bound
	Seconds         Figure = "seconds"       // in all
	PodsPerSecond   Figure = "podsPerSecond" // from the first binding to the last
	GangP50         Figure = "gangP50s"      // from an application's submission until every member runs
	GangMax         Figure = "gangMaxS"
	BindP50         Figure = "bindP50ms" // from an executor's creation to its binding
	BindP99         Figure = "bindP99ms"
	WritesPerPod    Figure = "writesPerPod" // API writes that are not the stand-ins', leases aside
	SchedulerCPU    Figure = "schedulerCpuS"
	SchedulerMiB    Figure = "schedulerPeakMiB"
	ControlPlaneCPU Figure = "controlPlaneCpuS"
)

var figureNames = []Figure{Pods, Seconds, PodsPerSecond, GangP50, GangMax, BindP50, BindP99, WritesPerPod, SchedulerCPU, SchedulerMiB, ControlPlaneCPU}

// Figures leaves out what a run could not measure.
type Figures map[Figure]float64

type counters struct {
	at     time.Time
	writes float64
	usage  map[*sandbox.Process]sandbox.Usage
}

func (m *match) counters() *counters {
	c := &counters{writes: m.schedulerWrites(), at: time.Now(), usage: map[*sandbox.Process]sandbox.Usage{}}
	for _, p := range []*sandbox.Process{m.scheduler, m.cp.APIServer, m.cp.Etcd} {
		if p == nil {
			continue
		}
		if usage, err := p.Usage(); err == nil {
			c.usage[p] = usage
		}
	}
	return c
}

// schedulerWrites asks the API server, so that it holds for any scheduler.
func (m *match) schedulerWrites() float64 {
	text, err := m.cp.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(m.ctx)
	m.must(err)
	total := -float64(m.OwnWrites())
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	m.must(err)
	for _, sample := range families["apiserver_request_total"].GetMetric() {
		labels := map[string]string{}
		for _, label := range sample.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		if labels["resource"] != "leases" && slices.Contains([]string{"POST", "PUT", "PATCH", "APPLY", "DELETE"}, labels["verb"]) {
			total += sample.GetCounter().GetValue()
		}
	}
	return total
}

// settle waits for writes that trail the last binding, such as events, so that they are counted.
func (m *match) settle() *counters {
	now := m.counters()
	for range 20 {
		m.Pause(time.Second)
		before := now
		if now = m.counters(); now.writes-before.writes < 5 {
			break
		}
	}
	return now
}

func (m *match) figures() Figures {
	start := m.baseline
	f := Figures{Seconds: time.Since(start.at).Seconds()}
	end, seen := m.settle(), m.Measurement()
	if f[Pods] = float64(seen.Bound); seen.Bound > 1 {
		f[PodsPerSecond], f[WritesPerPod] = f[Pods]/seen.LastBind.Sub(seen.FirstBind).Seconds(), (end.writes-start.writes)/f[Pods]
	}
	if len(seen.GangTimes) > 0 {
		f[GangP50], f[GangMax] = quantile(seen.GangTimes, 0.5).Seconds(), quantile(seen.GangTimes, 1).Seconds()
	}
	if len(seen.BindTimes) > 0 {
		f[BindP50], f[BindP99] = 1000*quantile(seen.BindTimes, 0.5).Seconds(), 1000*quantile(seen.BindTimes, 0.99).Seconds()
	}
	if usage, measured := end.usage[m.scheduler]; measured {
		spent := func(p *sandbox.Process) float64 { return end.usage[p].CPUSeconds - start.usage[p].CPUSeconds }
		f[SchedulerCPU], f[SchedulerMiB], f[ControlPlaneCPU] = spent(m.scheduler), usage.PeakMiB, spent(m.cp.APIServer)+spent(m.cp.Etcd)
	}
	return f
}

// quantile sorts values, which must not be empty.
func quantile[V time.Duration | float64](values []V, q float64) V {
	slices.Sort(values)
	position := q * float64(len(values)-1)
	below := int(position)
	above := min(below+1, len(values)-1)
	return values[below] + V(float64(values[above]-values[below])*(position-float64(below)))
}
