// Package conditions tells users, on their pods and in events, what the scheduler decided. It decides nothing, never
// blocks its caller, and writes slowly enough to leave the API server to the bindings.
//
// RBAC, cluster-wide: get pods; patch pods/status; create pods/eviction; create events.events.k8s.io.
package conditions

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/lru"
)

const (
	inFlight       = 2
	requestTimeout = 30 * time.Second
	firstRetry     = 250 * time.Millisecond
	longestRetry   = time.Minute
	// remembered bounds the pods whose last write is kept. Past it, a repeated reason may cost a read.
	remembered = 200_000
)

// Options tune a Writer. The zero value is the default.
type Options struct {
	// Instance names this replica in events.
	Instance string
	// Settle is how long a pod must wait before it is worth a write. The default is 1 s.
	Settle time.Duration
	// PerSecond limits the writes, with bursts of twice as many. The default is 500.
	PerSecond int
	// Binding reports whether bindings are under way. Writes then go at a tenth of the pace.
	Binding func() bool
}

// Writer writes conditions and events in the background. Its methods are safe for concurrent use.
type Writer struct {
	client  kubernetes.Interface
	options Options
	limiter *rate.Limiter
	wake    chan struct{}

	mu      sync.Mutex
	due     lines
	waiting map[types.UID]*wait
	failing map[types.UID]bool
	written *lru.Cache     // types.UID to view, since the caller's pod may be older than our last write
	events  map[string]int // unwritten, by namespace
	// quietUntil holds off every write after the server said that it is overloaded.
	quietUntil time.Time
}

// New returns a Writer that writes nothing until Run. The client should not share a rate limiter with bindings.
func New(client kubernetes.Interface, options Options) *Writer {
	if options.Instance == "" {
		options.Instance = "muster-scheduler"
	}
	if options.Settle <= 0 {
		options.Settle = time.Second
	}
	if options.PerSecond <= 0 {
		options.PerSecond = 500
	}
	return &Writer{
		client:  client,
		options: options,
		limiter: rate.NewLimiter(rate.Limit(options.PerSecond), 2*options.PerSecond),
		wake:    make(chan struct{}, inFlight),
		waiting: map[types.UID]*wait{},
		failing: map[types.UID]bool{},
		written: lru.New(remembered),
		events:  map[string]int{},
	}
}

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	var workers sync.WaitGroup
	for range inFlight {
		workers.Go(func() {
			for j := w.next(ctx); j != nil; j = w.next(ctx) {
				w.attempt(ctx, j)
			}
		})
	}
	workers.Wait()
}

// next waits for a job and for leave to write. It returns nil once ctx ends.
func (w *Writer) next(ctx context.Context) *job {
	cost := 1
	if w.options.Binding != nil && w.options.Binding() {
		cost = min(10, w.limiter.Burst())
	}
	if w.limiter.WaitN(ctx, cost) != nil {
		<-ctx.Done()
	}
	for ctx.Err() == nil {
		var j *job
		var resume <-chan time.Time
		w.mu.Lock()
		if quiet := time.Until(w.quietUntil); quiet > 0 {
			resume = time.After(quiet)
		} else {
			j = w.due.pop()
		}
		w.mu.Unlock()
		if j != nil {
			return j
		}
		select {
		case <-w.wake:
		case <-resume:
		case <-ctx.Done():
		}
	}
	return nil
}

func (w *Writer) attempt(ctx context.Context, j *job) {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := j.write(limited)
	if ctx.Err() != nil {
		return
	}
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		err = nil // nobody is left to tell
	}
	again := err != nil && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) && j.failures+1 != j.attempts
	if err != nil && (j.failures == 0 || !again) {
		klog.FromContext(ctx).Error(err, "Cannot write a pod's status or an event", "object", klog.KRef(j.line.namespace, j.name), "retrying", again)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if !again {
		j.done()
		return
	}
	delay := min(firstRetry<<min(j.failures, 16), longestRetry)
	j.failures++
	if apierrors.IsTooManyRequests(err) && !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
		seconds, _ := apierrors.SuggestsClientDelay(err)
		delay = min(max(delay, time.Second, time.Duration(seconds)*time.Second), longestRetry)
		w.quietUntil = time.Now().Add(delay)
	}
	w.after(delay, j)
}

// after puts a job in line once the delay has passed. The caller holds the lock.
func (w *Writer) after(delay time.Duration, j *job) {
	if j.cancelled {
		return
	}
	j.timer = time.AfterFunc(delay, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.enqueue(j)
	})
}

// enqueue puts a job in line. The caller holds the lock.
func (w *Writer) enqueue(j *job) {
	if j.cancelled {
		return
	}
	w.due.push(j)
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// cancel drops a job wherever it is. One that is being written is not tried again. The caller holds the lock.
func (w *Writer) cancel(j *job) {
	j.cancelled = true
	if j.timer != nil {
		j.timer.Stop()
	}
	w.due.remove(j)
}
