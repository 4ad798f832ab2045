package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	corev1 "k8s.io/api/core/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	serverconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	stock "k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/features"
	kube "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"muster.dev/muster/pkg/compat"
	"muster.dev/muster/pkg/plugins"
)

// Run schedules until ctx ends.
func Run(ctx context.Context, o *Options) error {
	// The machinery outlives ctx for a moment, so that the lease is released only after the last binding.
	machinery, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	cc, err := configure(ctx, machinery, o)
	if err != nil {
		return ignoreIfDone(ctx, err)
	}
	e, err := build(ctx, machinery, o, cc)
	if err != nil {
		return err
	}
	if err := e.serve(machinery, cc); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() {
		e.drain()
		stop()
	})
	go collectLessWhileLoading(ctx, e.sched)
	return ignoreIfDone(ctx, app.Run(machinery, cc, e.sched))
}

// collectLessWhileLoading shortens the start. The heap only grows until the cluster has been read, and at Go's usual
// pace a third of that time would go to marking the same pods again.
func collectLessWhileLoading(ctx context.Context, sched *kube.Scheduler) {
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(200))
		_ = sched.WaitForHandlersSync(ctx) // fails only when the process is stopping
	}
}

func ignoreIfDone(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// configure settles the configuration. It is read twice: first to find the API server, and then again under the feature
// gates that suit that server, since the gates choose the default plugins.
func configure(ctx, machinery context.Context, o *Options) (*serverconfig.CompletedConfig, error) {
	logger := klog.FromContext(ctx)
	cfg, err := o.load(logger)
	if err = errors.Join(err, o.validate()); err != nil {
		return nil, err
	}
	server, err := clientcmd.BuildConfigFromFlags(o.Stock.Master, cmp.Or(cfg.ClientConnection.Kubeconfig, o.Stock.Deprecated.Kubeconfig))
	if err != nil {
		return nil, fmt.Errorf("finding the API server: %w", err)
	}
	if err := compat.Fit(ctx, server, o.Stock.ComponentGlobalsRegistry, o.Stock.Flags.FlagSet("feature gate")); err != nil {
		return nil, err
	}
	// This gate costs a write for each pod that waits at Permit or for a volume.
	if gates, gate := utilfeature.DefaultMutableFeatureGate, features.NominatedNodeNameForExpectation; gates.Enabled(gate) && !gates.ExplicitlySet(gate) {
		if err := gates.SetFromMap(map[string]bool{string(gate): false}); err != nil {
			return nil, err
		}
	}
	if cfg, err = o.load(logger); err != nil {
		return nil, err
	}
	o.adopt(cfg)
	if err := errors.Join(o.Stock.Validate()...); err != nil {
		return nil, err
	}
	c, err := o.Stock.Config(machinery)
	if err != nil {
		return nil, err
	}
	cc := new(c.Complete())
	return cc, fenceWrites(cc)
}

// build makes the stock scheduler, and puts an engine in the place of its queue.
func build(ctx, machinery context.Context, o *Options, cc *serverconfig.CompletedConfig) (*engine, error) {
	e, snapshot, cfg := newEngine(ctx, o, cc), cache.NewEmptySnapshot(), &cc.ComponentConfig
	core := cc.InformerFactory.Core().V1()
	if err := errors.Join(core.Pods().Informer().SetTransform(newTrimmer().trimPod), core.Nodes().Informer().SetTransform(trimNode)); err != nil {
		return nil, err
	}
	var profiles []config.KubeSchedulerProfile
	plugin := &plugins.Plugin{Admitter: e, Binder: e.binder}
	// A pod costs one write, its binding: the framework's events, one for each pod, are dropped.
	silent := func(string) events.EventRecorderLogger { return silence{} }
	sched, err := kube.New(machinery, cc.Client, cc.InformerFactory, cc.DynInformerFactory, silent,
		kube.WithComponentConfigVersion(cfg.APIVersion), kube.WithKubeConfig(cc.KubeConfig), kube.WithProfiles(cfg.Profiles...),
		kube.WithFrameworkOutOfTreeRegistry(frameworkruntime.Registry{plugins.Name: plugin.Factory}),
		kube.WithExtenders(cfg.Extenders...), kube.WithParallelism(min(cfg.Parallelism, int32(runtime.GOMAXPROCS(0)))), //nolint:gosec // a count of cores
		kube.WithNodeInfoSnapshot(snapshot),
		kube.WithBuildFrameworkCapturer(func(profile config.KubeSchedulerProfile) { profiles = append(profiles, profile) }))
	if err != nil {
		return nil, err
	}
	if err := stock.LogOrWriteConfig(klog.FromContext(ctx), o.Stock.WriteConfigTo, cfg, profiles); err != nil {
		return nil, err
	}
	return e, e.attach(machinery, sched, snapshot)
}

type silence struct{}

// Eventf drops an event.
func (silence) Eventf(k8sruntime.Object, k8sruntime.Object, string, string, string, string, ...any) {}

// WithLogger has nothing to log.
func (s silence) WithLogger(klog.Logger) events.EventRecorderLogger { return s }

func eventType(warning bool) string {
	if warning {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}
