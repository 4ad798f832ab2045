package scenario

import (
	"cmp"
	"context"
	"fmt"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
)

// Programs are the paths of what a scenario may run. Only Sandbox and the dialect's scheduler are needed.
type Programs struct {
	Sandbox, Muster, KubeScheduler, Floor string
}

// For returns the scheduler that serves a dialect.
func (p Programs) For(dialect *world.Dialect) string {
	switch dialect {
	case world.Floor:
		return p.Floor
	case world.Plain, world.Native:
		return p.KubeScheduler
	}
	return p.Muster
}

// Dialects lists the contenders, in the order of the table's columns.
var Dialects = []*world.Dialect{world.Floor, world.Plain, world.Native, world.YuniKorn, world.Muster}

// match is one scenario played against one scheduler.
type match struct {
	*world.World
	ctx       context.Context
	t         world.T
	cp        *sandbox.ControlPlane
	programs  Programs
	dialect   *world.Dialect
	scheduler *sandbox.Process
	baseline  *counters
}

// Play runs a scenario on a control plane of its own. The figures are empty unless it has a measure step.
// A logDir that is not empty keeps the processes' logs.
func (s *Scenario) Play(ctx context.Context, programs Programs, dialect *world.Dialect, logDir string) (figures Figures, err error) {
	cp, err := sandbox.Start(ctx, sandbox.Options{Program: programs.Sandbox, APIServerFlags: dialect.APIServerFlags, LogDir: logDir})
	if err != nil {
		return nil, err
	}
	defer cp.Stop()
	number := 0
	err = world.Try(func(t world.T) {
		m := &match{ctx: ctx, t: t, cp: cp, programs: programs, dialect: dialect,
			World: world.New(ctx, t, cp, world.Options{Dialect: dialect, NoKubelet: s.NoKubelet, PodStartup: s.PodStartup})}
		defer m.Close()
		for i, step := range s.Steps {
			number = i + 1
			m.take(step)
		}
		if figures = (Figures{}); m.baseline != nil {
			figures = m.figures()
		}
	})
	if err != nil {
		return nil, fmt.Errorf("step %d: %w", number, err)
	}
	return figures, nil
}

func (m *match) must(err error) {
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *match) take(s Step) {
	switch {
	case s.Nodes != nil:
		m.AddNodes(*s.Nodes)
	case s.StorageClass != "":
		m.AddStorageClass(s.StorageClass)
	case s.Queues != nil:
		m.SetQueues(*s.Queues)
	case s.Limits != nil:
		for queue, cores := range s.Limits {
			m.LimitCores(queue, cores)
		}
	case s.Scheduler != "":
		m.scheduler.Kill()
		if m.scheduler = nil; s.Scheduler != "kill" {
			m.startScheduler()
		}
	case s.Submit != nil:
		m.Submit(*s.Submit)
	case s.Scale != nil:
		m.Scale(s.Scale.Apps, s.Scale.Executors)
	case s.Finish != "":
		m.Finish(s.Finish)
	case s.Cancel != "":
		m.Cancel(s.Cancel)
	case s.RemoveNode != "":
		m.RemoveNodes(s.RemoveNode)
	case s.Foreign != nil:
		m.AddPods(*s.Foreign)
	case s.Delete != "":
		m.DeletePods(s.Delete)
	case s.Await != nil:
		conditions, err := s.Await.conditions()
		m.must(err)
		m.AwaitWithin(s.Await.Apps, cmp.Or(s.Await.For, world.Patience), conditions...)
	case s.Hold != nil:
		conditions, err := s.Hold.conditions()
		m.must(err)
		m.Hold(s.Hold.Apps, s.Hold.For, conditions...)
	case s.Sleep > 0:
		m.Pause(s.Sleep)
	case s.Measure:
		m.ResetMeasurement()
		m.baseline = m.counters()
	}
}

func (m *match) startScheduler() {
	var err error
	switch program := m.programs.For(m.dialect); m.dialect {
	case world.Floor:
		m.scheduler, err = m.cp.Spawn("floor", []string{"KUBECONFIG=" + m.cp.Kubeconfig}, program)
	case world.Plain:
		m.scheduler, err = m.cp.StartStockScheduler(program)
	case world.Native:
		m.scheduler, err = m.cp.StartStockScheduler(program, "--feature-gates=GenericWorkload=true")
	default:
		var muster *sandbox.Scheduler
		if muster, err = m.cp.StartScheduler(program, "--scheduler-name="+m.dialect.SchedulerName); err == nil {
			m.scheduler = muster.Process
		}
	}
	m.must(err)
	m.Supervise(m.scheduler)
}
