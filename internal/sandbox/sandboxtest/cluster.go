// Package sandboxtest gives a test its own control plane, and schedulers to run against it.
// It builds the programs that it needs, so plain `go test` works. Every method fails the test on an error.
package sandboxtest

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"muster.dev/muster/internal/sandbox"
)

// Cluster is a control plane that ends with its test. It has no nodes and no controllers.
type Cluster struct {
	*sandbox.ControlPlane
	t           testing.TB
	kubeconfigs atomic.Int32
}

// Start takes a few seconds. The flags are added to kube-apiserver's.
func Start(t testing.TB, apiServerFlags ...string) *Cluster {
	t.Helper()
	cp, err := sandbox.Start(t.Context(), sandbox.Options{Program: Program(t, "muster-sandbox"), APIServerFlags: apiServerFlags})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cp.Stop)
	return &Cluster{ControlPlane: cp, t: t}
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Namespace creates a namespace unless it exists, and returns its name.
func (c *Cluster) Namespace(name string) string {
	c.t.Helper()
	c.must(c.EnsureNamespace(c.t.Context(), name))
	return name
}

// Apply applies manifests server-side. Objects that name no namespace go to Muster's.
func (c *Cluster) Apply(manifests string) {
	c.t.Helper()
	c.must(c.ControlPlane.Apply(c.t.Context(), sandbox.SystemNamespace, manifests))
}

// As returns a config with a real token of a service account, which it creates if need be.
func (c *Cluster) As(namespace, serviceAccount string) *rest.Config {
	c.t.Helper()
	config, err := c.ServiceAccountConfig(c.t.Context(), c.Namespace(namespace), serviceAccount)
	c.must(err)
	return config
}

// KubeconfigFor saves a config as a kubeconfig and returns its path.
func (c *Cluster) KubeconfigFor(config *rest.Config) string {
	c.t.Helper()
	path := filepath.Join(c.Dir, fmt.Sprintf("kubeconfig-%d", c.kubeconfigs.Add(1)))
	c.must(sandbox.WriteKubeconfig(config, path))
	return path
}

// RestartAPIServer kills the API server and returns once another is ready on the same port and etcd.
func (c *Cluster) RestartAPIServer() {
	c.t.Helper()
	c.must(c.StartAPIServer(c.t.Context()))
}

// StartScheduler installs the manifests, and runs muster-scheduler with their arguments and token but no leader election.
func (c *Cluster) StartScheduler(flags ...string) *sandbox.Scheduler {
	c.t.Helper()
	installed, _ := c.Install().Flags()
	return c.RunScheduler(slices.Concat(installed, []string{"--leader-elect=false"}, flags)...)
}

// RunScheduler installs nothing; see sandbox.ControlPlane.StartScheduler. A failed test shows the end of its log.
func (c *Cluster) RunScheduler(flags ...string) *sandbox.Scheduler {
	c.t.Helper()
	scheduler, err := c.ControlPlane.StartScheduler(Program(c.t, "muster-scheduler"), flags...)
	c.must(err)
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.t.Logf("%s ends:\n%s", filepath.Base(scheduler.LogFile), scheduler.LogTail(40))
		}
	})
	return scheduler
}
