package scheduler

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
	serverconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
)

var errNotLeader = errors.New("this replica is not sure that it has the lease")

// fence lets writes through only while the lease is surely this replica's. The elector alone is not enough: after a
// pause, such as a frozen machine, it starts a fresh deadline and goes on leading until that has passed.
type fence struct {
	resourcelock.Interface
	deadline time.Duration
	renewed  atomic.Pointer[time.Time] // when the last renewal that succeeded began
}

// fenceWrites puts a fence before every client that is made from the configuration afterwards.
func fenceWrites(cc *serverconfig.CompletedConfig) (err error) {
	if cc.LeaderElection == nil {
		return nil
	}
	f := &fence{Interface: cc.LeaderElection.Lock, deadline: cc.LeaderElection.RenewDeadline}
	cc.LeaderElection.Lock = f
	cc.KubeConfig.Wrap(func(next http.RoundTripper) http.RoundTripper { return fenced{next, f} })
	cc.Client, err = kubernetes.NewForConfig(cc.KubeConfig)
	return err
}

// holds goes by the wall clock too, since the monotonic one stops while a machine is suspended.
func (f *fence) holds() bool {
	renewed := f.renewed.Load()
	return renewed != nil && time.Since(*renewed) < f.deadline && time.Since(renewed.Round(0)) < f.deadline
}

func (f *fence) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := f.Interface.Get(ctx)
	if err == nil && f.renewed.Load() != nil && record.HolderIdentity != f.Identity() {
		klog.FromContext(ctx).Error(nil, "Another replica has the lease", "holder", record.HolderIdentity)
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
	return record, raw, err
}

func (f *fence) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return f.renew(ctx, record, f.Interface.Create)
}

func (f *fence) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return f.renew(ctx, record, f.Interface.Update)
}

func (f *fence) renew(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	began := time.Now()
	if record.HolderIdentity != f.Identity() { // it is being released
		f.renewed.Store(nil)
		return write(ctx, record)
	}
	err := write(ctx, record)
	if err == nil {
		f.renewed.Store(&began)
	}
	return err
}

type fenced struct {
	next  http.RoundTripper
	fence *fence
}

func (t fenced) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet || t.fence.holds() {
		return t.next.RoundTrip(request)
	}
	if request.Body != nil {
		_ = request.Body.Close() // a RoundTripper must
	}
	return nil, errNotLeader
}
