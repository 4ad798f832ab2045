package integration

import (
	"strings"
	"testing"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
)

func (c *trial) awaitReady(replica *sandbox.Scheduler) {
	c.t.Helper()
	c.Eventually("the replica to be ready", func() bool { return fetch(replica, "/readyz") != nil })
}

func (c *trial) wantHealth(replica *sandbox.Scheduler, live, ready bool) {
	c.t.Helper()
	if gotLive, gotReady := fetch(replica, "/livez") != nil, fetch(replica, "/readyz") != nil; gotLive != live || gotReady != ready {
		c.t.Errorf("live is %t and ready is %t, want %t and %t", gotLive, gotReady, live, ready)
	}
}

func TestHealth(t *testing.T) {
	s := newTrials(t)
	s.run("the metrics address answers probes, and keeps the status to itself", func(c *trial) {
		address, err := sandbox.FreeAddress()
		c.must(err)
		c.start("--metrics-address=" + address)
		probed := &sandbox.Scheduler{URL: "http://" + address}
		c.wantHealth(probed, true, true)
		if fetch(probed, "/metrics") == nil || fetch(probed, "/api/v1/queues") != nil {
			c.t.Error("want metrics and no status API on the metrics address")
		}
	})

	for name, election := range map[string]string{"alone": "false", "with leader election": "true"} {
		s.run("live but not ready while it may not read the cluster, "+name, func(c *trial) {
			account := "scheduler-" + election
			replica := c.launch("--leader-elect="+election, "--kubeconfig="+c.KubeconfigFor(c.As(sandbox.SystemNamespace, account)))
			c.Eventually("a refused list", func() bool { return strings.Contains(replica.Log(), "forbidden") })
			c.wantHealth(replica, true, false)
			c.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: ` + account + `},
  roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, namespace: muster-system, name: ` + account + `}]}`)
			c.awaitReady(replica)
			c.follow(replica)
			c.wantHealth(replica, true, true)
		})
	}

	s.run("it waits for an API server that is out of reach, and is not ready", func(c *trial) {
		c.AddNodes(world.Nodes{})
		proxy, through := c.Proxy()
		proxy.Cut()
		replica := c.launch(through)
		c.Eventually("it to say so", func() bool { return strings.Contains(replica.Log(), "Waiting for the API server") })
		if fetch(replica, "/readyz") != nil {
			c.t.Error("it is ready with no API server")
		}
		proxy.Mend()
		c.follow(replica)
		c.Submit(world.App{Name: "etl", Executors: 3})
		c.Await("etl", world.Completed.Is(1))
	})
}
