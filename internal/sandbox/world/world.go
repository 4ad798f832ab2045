// Package world stands in for everything around a scheduler: nodes, kubelets, Spark drivers and a few controllers.
// It sees the scheduler through the Kubernetes API alone, and fails as soon as a node or a queue is overfilled.
//
// The demo, the tests and the benchmark all tell their stories with it:
//
//	w.AddNodes(Nodes{Count: 2, CPU: "4"})
//	w.Submit(App{Name: "etl", Queue: "root.a", Executors: 9})
//	w.Await("etl", Bound.Is(0), Says("needs 10"))
//	w.AddNodes(Nodes{Name: "more", CPU: "4"})
//	w.Await("etl", Completed.Is(1))
//
// Applications, pods and nodes are named by globs. A method that fails ends the story through T, so it must be
// called from the story's own goroutine.
package world

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"muster.dev/muster/internal/sandbox"
)

// T is how a story fails. A *testing.T is one, and Try makes one outside tests.
type T interface {
	Helper()
	Fatal(args ...any)
}

// Try runs a story outside a test, and returns what ended it early.
func Try(story func(T)) error {
	t, done := &attempt{}, make(chan struct{})
	go func() {
		defer close(done)
		story(t)
	}()
	<-done
	return t.err
}

type attempt struct{ err error }

func (*attempt) Helper() {}

func (a *attempt) Fatal(args ...any) {
	a.err = cmp.Or(a.err, errors.New(fmt.Sprint(args...)))
	runtime.Goexit()
}

// Options are a world's laws. The zero value plays against Muster with instant kubelets.
type Options struct {
	Dialect *Dialect
	// NoKubelet leaves bound pods Pending, which measures the scheduler and the API server alone.
	NoKubelet bool
	// PodStartup is the time from binding to Running, and PodShutdown from a deletion to the pod's end.
	PodStartup, PodShutdown time.Duration
	// Adopt gives a stand-in driver to Spark driver pods that others create. Without it they are only watched.
	Adopt bool
	// Runtime runs real processes for the Spark pods that others create.
	Runtime Runtime
}

// World is the stand-ins on one control plane.
type World struct {
	t T
	*state
}

// For returns the same world with another way to fail, so that subtests can share it side by side.
func (w *World) For(t T) *World { return &World{t, w.state} }

type state struct {
	ctx     context.Context
	cancel  context.CancelFunc
	cp      *sandbox.ControlPlane
	client  kubernetes.Interface
	options Options

	informers informers.SharedInformerFactory
	nodes     corelisters.NodeLister
	claims    corelisters.PersistentVolumeClaimLister
	tasks     sync.WaitGroup
	kubelets  chan struct{} // bounds the status updates in flight
	ownWrites atomic.Int64

	mu         sync.Mutex
	apps       []*app
	appsByID   map[types.NamespacedName]*app
	pods       map[types.UID]*pod
	books      books
	broken     map[string]bool // nodes whose kubelet rejects every pod
	supervised []*sandbox.Process
	meter      meter
	failure    error
}

// New starts the stand-ins. The caller must call Close.
func New(ctx context.Context, t T, cp *sandbox.ControlPlane, options Options) *World {
	t.Helper()
	options.Dialect = cmp.Or(options.Dialect, Muster)
	w := &World{t, &state{cp: cp, options: options, kubelets: make(chan struct{}, 32), books: newBooks(),
		appsByID: map[types.NamespacedName]*app{}, pods: map[types.UID]*pod{}, broken: map[string]bool{}}}
	w.ctx, w.cancel = context.WithCancel(ctx)
	config := rest.CopyConfig(cp.RESTConfig)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeCounter{next, &w.ownWrites} })
	client, err := sandbox.NewClient(config)
	w.must(err)
	w.client, w.informers = client, informers.NewSharedInformerFactory(client, 0)
	core := w.informers.Core().V1()
	w.nodes, w.claims = core.Nodes().Lister(), core.PersistentVolumeClaims().Lister()
	w.must(errors.Join(
		watch(core.Pods().Informer(), w.observe),
		watch(core.Namespaces().Informer(), w.serveNamespace),
		watch(core.PersistentVolumeClaims().Informer(), w.serveClaim),
	))
	quotas := core.ResourceQuotas().Lister()
	w.informers.Start(w.ctx.Done())
	w.informers.WaitForCacheSync(w.ctx.Done())
	w.tasks.Go(func() { w.serveQuotas(quotas) })
	return w
}

// watch reports each new state of an object, and whether it is gone.
func watch[O any](informer cache.SharedIndexInformer, report func(object O, gone bool)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { report(object.(O), false) },
		UpdateFunc: func(old, object any) {
			// After a relist, an object that was created again under its name looks like an update.
			type identified interface{ GetUID() types.UID }
			if old.(identified).GetUID() != object.(identified).GetUID() {
				report(old.(O), true)
			}
			report(object.(O), false)
		},
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			report(object.(O), true)
		},
	})
	return err
}

// Close stops the stand-ins, and fails the story if an invariant was broken since it last looked.
func (w *World) Close() {
	w.t.Helper()
	w.cancel()
	w.informers.Shutdown()
	w.tasks.Wait()
	w.must(w.Err())
}

// Supervise fails the story if the process ends without having been sent a signal.
func (w *World) Supervise(p *sandbox.Process) {
	w.locked(func() { w.supervised = append(w.supervised, p) })
}

// Err returns the first broken invariant, supervised crash or error of a stand-in.
func (w *World) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.supervised {
		if w.failure == nil && p.Crashed() {
			w.failure = p.ExitError()
		}
	}
	return w.failure
}

func (w *World) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// must ends the story on an error. It is for the story's goroutine, and check is for the others.
func (w *World) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *World) check(err error) {
	if err != nil && w.ctx.Err() == nil {
		w.locked(func() { w.fail("stand-in: %w", err) })
	}
}

func (w *World) fail(format string, args ...any) {
	w.failure = cmp.Or(w.failure, fmt.Errorf(format, args...))
}

// after runs f in the background, unless the world ends first.
func (w *World) after(delay time.Duration, f func()) {
	w.tasks.Go(func() {
		if w.sleep(delay) {
			f()
		}
	})
}

// sleep reports whether the world is still there.
func (w *World) sleep(d time.Duration) bool {
	if d > 0 {
		select {
		case <-w.ctx.Done():
		case <-time.After(d):
		}
	}
	return w.ctx.Err() == nil
}

// persist repeats a call while the API server is away or overloaded, as real kubelets and drivers do.
func (w *World) persist(call func() error) error {
	for {
		err := call()
		var refusal apierrors.APIStatus
		answered := errors.As(err, &refusal) && refusal.Status().Code < 500 && !apierrors.IsTooManyRequests(err)
		if err == nil || answered || !w.sleep(200*time.Millisecond) {
			return err
		}
	}
}

// ignoreGone passes over an object that has been deleted, or replaced by another of its name.
func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// matches treats a malformed glob as matching nothing, which its callers report.
func matches(glob, name string) bool {
	ok, _ := path.Match(glob, name)
	return ok
}
