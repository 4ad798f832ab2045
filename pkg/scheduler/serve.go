package scheduler

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/klog/v2"
	serverconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"

	"muster.dev/muster/pkg/metrics"
	"muster.dev/muster/pkg/status"
	"muster.dev/muster/pkg/statusapi"
)

const (
	// snapshotLife bounds what observers cost the loop, however many there are.
	snapshotLife = time.Second
	// stuckAfter is far beyond the longest plan.
	stuckAfter = time.Minute
)

// observer is the last snapshot.
type observer struct {
	mu       sync.Mutex
	snapshot *status.Snapshot
	version  uint64
}

var _ status.Source = &engine{}

// Snapshot copies the state, unless the last copy is still good.
func (e *engine) Snapshot() *status.Snapshot {
	o := &e.observer
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.snapshot == nil {
		o.snapshot = &status.Snapshot{Taken: time.Now()}
	}
	if !e.leading.Load() || o.snapshot.Leader && time.Since(o.snapshot.Taken) < snapshotLife {
		return o.snapshot
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if version, bound := e.admission.Version(), e.binder.Bound(); version != o.version || bound != o.snapshot.Counters.Bound {
		o.snapshot, o.version = e.admission.Snapshot(), version
		o.snapshot.Counters.Bound = bound
	}
	return o.snapshot
}

// Explain asks admission.
func (e *engine) Explain(namespace, name string) (*status.Explanation, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.admission.Explain(namespace, name)
}

// serve starts the status server and the metrics server. Both answer health checks.
func (e *engine) serve(ctx context.Context, cc *serverconfig.CompletedConfig) error {
	live, ready := e.checks(ctx, cc)
	withHealth := func(pattern string, handler http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle(pattern, handler)
		healthz.InstallHandler(mux, live...)
		healthz.InstallLivezHandler(mux, live...)
		healthz.InstallReadyzHandler(mux, ready...)
		return mux
	}
	o := e.options
	return errors.Join(
		e.listen(ctx, "status-address", o.statusAddress, withHealth("/", statusapi.NewHandler(e, statusapi.Options{AllowedHosts: o.allowedHosts}))),
		e.listen(ctx, "metrics-address", o.metricsAddress, withHealth("/metrics", metrics.NewHandler(e))))
}

// checks returns what makes a replica alive and ready. A standby is ready once it could take over.
func (e *engine) checks(ctx context.Context, cc *serverconfig.CompletedConfig) (live, ready []healthz.HealthChecker) {
	live = append(live, healthz.NamedCheck("scheduling-loop", func(*http.Request) error {
		if since := e.busySince.Load(); since != 0 && time.Since(time.Unix(0, since)) > stuckAfter {
			return fmt.Errorf("the scheduling loop has been in one cycle since %s", time.Unix(0, since).Format(time.RFC3339))
		}
		return nil
	}))
	if cc.LeaderElection != nil {
		live = append(live, cc.LeaderElection.WatchDog)
	}
	var synced atomic.Bool
	go func() { synced.Store(e.sched.WaitForHandlersSync(ctx) == nil) }()
	prepared := healthz.NamedCheck("caches", func(*http.Request) error {
		standby := cc.LeaderElection != nil && (synced.Load() || cc.ComponentConfig.DelayCacheUntilActive) && !e.elected.Load()
		if !standby && !e.leading.Load() {
			return errors.New("the cluster has not been read yet")
		}
		return nil
	})
	return live, append([]healthz.HealthChecker{prepared, healthz.NewShutdownHealthz(e.ctx.Done())}, live...)
}

// listen serves on the address of a flag. If the user did not choose it and it is taken, as by another replica on the
// same host, scheduling goes on and the address is tried again.
func (e *engine) listen(ctx context.Context, flag, address string, handler http.Handler) error {
	if address == "" {
		return nil
	}
	logger, config := klog.FromContext(ctx), net.ListenConfig{}
	listener, err := config.Listen(ctx, "tcp", address)
	if err != nil && e.options.own.Changed(flag) {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err != nil {
			logger.Error(err, "Cannot serve yet; will keep trying", "flag", flag)
			err = wait.PollUntilContextCancel(ctx, time.Second, false, func(context.Context) (bool, error) {
				listener, err = config.Listen(ctx, "tcp", address)
				return err == nil, nil
			})
		}
		if err == nil {
			logger.Info("Serving", "flag", flag, "address", listener.Addr().String())
			_ = server.Serve(listener) // ends when it is closed
		}
	}()
	return nil
}
