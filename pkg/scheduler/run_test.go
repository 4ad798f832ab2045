package scheduler

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spf13/pflag"
	"go.uber.org/goleak"
	"k8s.io/klog/v2"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

func optionsFor(t *testing.T, arguments ...string) *Options {
	t.Helper()
	o, flags := NewOptions(), pflag.NewFlagSet("test", pflag.ContinueOnError)
	for _, set := range o.Stock.Flags.FlagSets {
		flags.AddFlagSet(set)
	}
	if err := flags.Parse(arguments); err != nil {
		t.Fatal(err)
	}
	return o
}

func TestAConfigFileGetsMustersDefaultsWhereItIsSilent(t *testing.T) {
	for _, c := range []struct {
		file, flag, lease string
		qps               float32
		names             []string
	}{
		{"", "--secure-port=0", "muster-system/muster", unlimited, []string{"muster"}},
		{"leaderElection: {resourceName: kube-scheduler, resourceNamespace: kube-system}", "--secure-port=0", "kube-system/muster", unlimited, []string{"muster"}},
		{"clientConnection: {qps: 50}\nprofiles: [{schedulerName: batch}]", "--secure-port=0", "muster-system/muster", 50, []string{"batch"}},
		{"profiles: [{schedulerName: batch}]", "--scheduler-name=yunikorn", "muster-system/muster", unlimited, []string{"batch", "yunikorn"}},
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"+c.file), 0o600); err != nil {
			t.Fatal(err)
		}
		cfg, err := optionsFor(t, "--config="+path, c.flag).load(klog.Background())
		if err != nil {
			t.Fatal(err)
		}
		var names []string
		for _, profile := range cfg.Profiles {
			names = append(names, profile.SchedulerName)
		}
		lease := cfg.LeaderElection.ResourceNamespace + "/" + cfg.LeaderElection.ResourceName
		if lease != c.lease || cfg.ClientConnection.QPS != c.qps || !slices.Equal(names, c.names) {
			t.Errorf("%q: got lease %s, qps %v and names %v", c.file, lease, cfg.ClientConnection.QPS, names)
		}
	}
}

func TestNoGoroutineOutlivesTheScheduler(t *testing.T) {
	s := sandboxtest.NewStory(t)
	s.AddNodes(world.Nodes{CPU: "4"})
	o := optionsFor(t, "--kubeconfig="+s.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--status-address=127.0.0.1:0", "--demand=on")
	before := goleak.IgnoreCurrent()
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- Run(ctx, o) }()

	s.Submit(world.App{Name: "first", Executors: 3})
	s.Await("first", world.Completed.Is(1))
	s.Submit(world.App{Name: "second", Executors: 3})
	s.Await("second", world.WaitsFor(reason.NodesFull, ""))
	s.Finish("first")
	s.Await("second", world.Completed.Is(1))
	s.Finish("second")
	stop()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	// What is left belongs to the process: client-go's idle connections, klog's flusher and the signal handler,
	// or to the stand-in drivers.
	goleak.VerifyNone(t, before,
		goleak.IgnoreAnyFunction("golang.org/x/net/http2.(*ClientConn).readLoop"), goleak.IgnoreAnyFunction("k8s.io/klog/v2.(*flushDaemon).run.func1"),
		goleak.IgnoreAnyFunction("os/signal.loop"), goleak.IgnoreAnyFunction("muster.dev/muster/internal/sandbox/world.(*World).drive"))
}
