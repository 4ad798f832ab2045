package integration

import (
	"slices"
	"testing"
	"time"

	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

// crowd sets up more gangs than a queue or the nodes have room for, so that a place promised twice would show.
func (c *trial) crowd() {
	c.t.Helper()
	c.AddNodes(world.Nodes{Count: 3})
	c.LimitCores("root.capped", 5)
	c.SetQueues("queues: [{name: capped, resources: {max: {cpu: 5}}}, {name: open}]")
	c.Submit(world.App{Name: "capped", Queue: "root.capped", Count: 2, Executors: 3, Run: 100 * time.Millisecond},
		world.App{Name: "open", Queue: "root.open", Count: 4, Executors: 3, Run: 100 * time.Millisecond})
}

func (c *trial) awaitCrowd() {
	c.t.Helper()
	c.Await("*", world.Unfinished.Is(0), world.Incomplete.Is(0), world.ExecutorsLost.Is(0))
}

func TestAPIServerFailsWrites(t *testing.T) {
	s := newTrials(t)
	for name, faults := range map[string]faultproxy.Faults{
		"errors, some after the write":   {Fail: 0.2, FailAfter: 0.2},
		"timeouts, some after the write": {Timeout: 0.2, TimeoutAfter: 0.2, Delay: 200 * time.Millisecond},
		"too many requests":              {Throttle: 0.2},
	} {
		s.run(name, func(c *trial) {
			c.crowd()
			proxy, through := c.Proxy()
			proxy.Set(faults)
			c.start(through)
			c.awaitCrowd()
			if !slices.ContainsFunc(proxy.Writes(), func(w faultproxy.Write) bool { return w.Fault != "" }) {
				c.t.Error("no write met a fault")
			}
		})
	}

	s.run("a gang whose bindings fail keeps its room, and says why", func(c *trial) {
		c.AddNodes(world.Nodes{})
		proxy, through := c.Proxy()
		proxy.Set(faultproxy.Faults{Match: faultproxy.Bindings, Fail: 1})
		c.start(through)
		c.Submit(world.App{Name: "etl", Executors: 3})
		c.Await("etl", world.WaitsFor(reason.PodRefused, "injected"))
		c.Submit(world.App{Name: "rival", Namespace: "other", Executors: 1})
		c.awaitWaiting("rival")
		proxy.Set(faultproxy.Faults{})
		c.Await("etl", world.Completed.Is(1))
	})

	s.run("a hold is saved once the server takes writes again", func(c *trial) {
		c.AddNodes(world.Nodes{})
		proxy, through := c.Proxy()
		c.start(through)
		c.Submit(world.App{Name: "first", SparkName: "clicks", Executors: 1, Annotations: pairs("muster.dev/hold-for", "5m")})
		c.Await("first", world.Completed.Is(1))
		proxy.Set(faultproxy.Faults{Fail: 1})
		c.Finish("first")
		c.Eventually("a failed save", func() bool {
			return slices.ContainsFunc(proxy.Writes(), func(w faultproxy.Write) bool {
				return w.Fault != "" && w.Path == "/api/v1/namespaces/muster-system/configmaps/muster-queues-state"
			})
		})
		proxy.Set(faultproxy.Faults{})
		c.awaitSaved("clicks")
		c.Submit(world.App{Name: "second", SparkName: "clicks", Executors: 1})
		c.Await("second", world.Completed.Is(1))
	})
}

func TestAPIServerGoesAway(t *testing.T) {
	s := newTrials(t)
	s.run("watches are dropped while gangs start", func(c *trial) {
		c.crowd()
		proxy, through := c.Proxy()
		c.start(through)
		c.Await("*", world.Drivers.AtLeast(1))
		proxy.DropWatches()
		c.awaitCrowd()
		c.Eventually("a relist", func() bool { return proxy.Relists() > 0 })
	})

	s.run("a relist brings all that was missed", func(c *trial) {
		c.addPools(3)
		proxy, through := c.Proxy()
		c.start(through)
		driver := c.stopAfter(0)
		c.Submit(pooled(world.App{Name: "ends", Executors: 2}), pooled(world.App{Name: "starts", Executors: 4, EditExecutor: driver.edit}))
		c.awaitCores("root", 4, 4)

		proxy.Cut()
		c.Finish("ends")
		c.addWorkers("spare", 1)
		driver.resume()
		c.Await("starts", world.Pending.Is(4))
		c.Submit(pooled(world.App{Name: "new", Executors: 4, Eager: true}))
		proxy.Mend()
		c.Await("*", world.Completed.Is(3))
		c.awaitCores("root", 10, 0)
	})

	s.run("the server restarts", func(c *trial) {
		c.AddNodes(world.Nodes{Count: 2})
		c.start()
		driver := c.stopAfter(2)
		c.Submit(world.App{Name: "etl", Executors: 5, EditExecutor: driver.edit})
		c.Await("etl", world.Running.Is(2))
		c.Submit(world.App{Name: "rival", Executors: 3})
		c.awaitWaiting("rival")

		c.RestartAPIServer()
		driver.resume()
		c.Await("etl", world.Completed.Is(1))
		c.awaitWaiting("rival")
		c.Finish("etl")
		c.Await("rival", world.Completed.Is(1))
		c.wantHealth(c.scheduler, true, true)
	})
}
