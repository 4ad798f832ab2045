package sandboxtest

import (
	"context"
	"testing"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/world"
)

// Story is a cluster with stand-in nodes, kubelets and Spark drivers. The test fails if a node or a queue is
// ever overfilled, or if a scheduler ends without being told to.
//
//	s := sandboxtest.NewStory(t)
//	s.AddNodes(world.Nodes{CPU: "4"})
//	s.StartScheduler()
//	s.Submit(world.App{Name: "etl", Executors: 3})
//	s.Await("etl", world.Completed.Is(1))
type Story struct {
	*Cluster
	*world.World
}

// NewStory starts a control plane and a world with the default options. No scheduler runs yet.
func NewStory(t testing.TB) *Story {
	t.Helper()
	return Start(t).Story(world.Options{})
}

// Story starts the stand-ins on this cluster.
func (c *Cluster) Story(options world.Options) *Story {
	c.t.Helper()
	w := world.New(context.Background(), c.t, c.ControlPlane, options)
	c.t.Cleanup(w.Close)
	return &Story{c, w}
}

// StartScheduler is Cluster.StartScheduler under the world's supervision.
func (s *Story) StartScheduler(flags ...string) *sandbox.Scheduler {
	s.t.Helper()
	scheduler := s.Cluster.StartScheduler(flags...)
	s.Supervise(scheduler.Process)
	return scheduler
}

// Proxy starts a fault-injecting proxy, and returns it with the flag that sends a scheduler through it.
func (c *Cluster) Proxy() (proxy *faultproxy.Proxy, schedulerFlag string) {
	c.t.Helper()
	proxy, err := faultproxy.Start(c.ControlPlane)
	c.must(err)
	c.t.Cleanup(proxy.Close)
	config := c.Install().RESTConfig
	config.Host = proxy.RESTConfig.Host
	return proxy, "--kubeconfig=" + c.KubeconfigFor(config)
}
