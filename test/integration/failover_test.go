package integration

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/world"
)

// shortLease is for stories that wait for a lease to run out.
var shortLease = []string{"--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s"}

// replica runs a scheduler with leader election behind a proxy of its own, and returns once it is ready.
func (c *trial) replica(flags ...string) (*sandbox.Scheduler, *faultproxy.Proxy) {
	c.t.Helper()
	proxy, through := c.Proxy()
	replica := c.launch(append([]string{"--leader-elect=true", through}, flags...)...)
	c.awaitReady(replica)
	return replica, proxy
}

func besidesLeases(writes []faultproxy.Write) []faultproxy.Write {
	return slices.DeleteFunc(writes, func(w faultproxy.Write) bool { return strings.Contains(w.Path, "/leases") })
}

func TestFailover(t *testing.T) {
	s := newTrials(t)
	s.run("a standby writes nothing, and takes over on SIGTERM", func(c *trial) {
		c.AddNodes(world.Nodes{Count: 2})
		c.SetQueues("queues: [{name: default}]")
		lease := []string{"--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=5m"} // only a release can hand it over
		leader, _ := c.replica(lease...)
		c.follow(leader)
		standby, proxy := c.replica(lease...)

		driver := c.stopAfter(0)
		c.Submit(world.App{Name: "etl", Executors: 5, EditExecutor: driver.edit})
		c.Await("etl", world.Drivers.Is(1))
		c.Submit(world.App{Name: "rival", Executors: 3}, world.App{Name: "lost", Queue: "root.nowhere"})
		c.awaitWaiting("rival")
		c.awaitWaiting("lost")
		c.SetQueues("queues: [")
		c.Eventually("the edit to be refused", func() bool { return c.queueFile().Refused > 0 })
		if writes := proxy.Writes(); len(writes) > 0 {
			c.t.Errorf("the standby wrote %v", writes)
		}

		stopped := time.Now()
		if code := leader.Terminate(); code != 0 {
			c.t.Errorf("the leader's exit code is %d, want 0", code)
		}
		driver.resume()
		c.Await("etl", world.Executors.AtLeast(1))
		c.t.Logf("from SIGTERM to the next binding: %v", time.Since(stopped).Round(10*time.Millisecond))
		c.follow(standby)
		c.Await("etl", world.Completed.Is(1))
		c.awaitWaiting("rival")
	})

	s.run("a standby whose watch is behind does not give room away twice", func(c *trial) {
		c.AddNodes(world.Nodes{Count: 2})
		c.Submit(world.App{Name: "rival", Executors: 5, NoConfigMaps: true})
		leader, _ := c.replica()
		c.follow(leader)
		standby, proxy := c.replica()

		proxy.Cut()
		c.Submit(world.App{Name: "etl", Executors: 5})
		c.Await("etl", world.Completed.Is(1))
		c.DeliverConfigMaps("rival")
		leader.Terminate()
		proxy.Mend()
		c.follow(standby)
		c.awaitCores("root", 6, 0)
		c.Hold("rival", quiet, world.Bound.Is(0))
		c.Finish("etl")
		c.Await("rival", world.Completed.Is(1))
	})

	s.run("SIGTERM ends a leader whose writes hang", func(c *trial) {
		c.AddNodes(world.Nodes{})
		leader, proxy := c.replica()
		c.follow(leader)
		standby, _ := c.replica()
		proxy.Set(faultproxy.Faults{Timeout: 1, Delay: time.Hour})
		c.SetQueues("queues: [{name: default}]")
		c.Submit(world.App{Name: "etl", Executors: 3})
		c.Eventually("a binding to hang", func() bool {
			return slices.ContainsFunc(proxy.Writes(), func(w faultproxy.Write) bool { return strings.HasSuffix(w.Path, "/binding") })
		})
		leader.Signal(syscall.SIGTERM)
		c.Eventually("the leader to exit", leader.Exited)
		c.follow(standby)
		c.Await("etl", world.Completed.Is(1))
	})

	s.run("a leader that cannot renew its lease exits", func(c *trial) {
		c.AddNodes(world.Nodes{})
		leader, proxy := c.replica(shortLease...)
		c.follow(leader)
		standby, _ := c.replica()
		leader.Signal(0) // tells the world to expect its end
		proxy.Cut()
		c.Eventually("the leader to exit", leader.Exited)
		if leader.ExitCode() == 0 {
			c.t.Error("the leader exited with 0, as if it had been told to stop")
		}
		c.Submit(world.App{Name: "etl", Executors: 3})
		c.Await("etl", world.Completed.Is(1))
		c.follow(standby)
	})

	s.run("a leader that was frozen past its lease writes nothing more", func(c *trial) {
		c.AddNodes(world.Nodes{})
		leader, proxy := c.replica(shortLease...)
		c.follow(leader)
		standby, _ := c.replica()
		leader.Signal(syscall.SIGSTOP)
		c.follow(standby)
		standby.Kill() // so that the pod below is left for the old leader to find
		before := len(proxy.Writes())
		c.Submit(world.App{Name: "etl", Executors: 3})
		leader.Signal(syscall.SIGCONT)
		c.Eventually("the old leader to exit", leader.Exited)
		if writes := besidesLeases(proxy.Writes()[before:]); len(writes) > 0 {
			c.t.Errorf("while another replica had the lease, the old leader wrote %v", writes)
		}
	})
}
