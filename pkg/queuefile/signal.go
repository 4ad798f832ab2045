package queuefile

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// signal says that there is work to do. Raising it twice is the same as raising it once.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// serve does the work each time that the signal is raised, resting in between, until ctx ends.
func (s signal) serve(ctx context.Context, backoff wait.Backoff, rest time.Duration, work func(context.Context) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		select {
		case <-ctx.Done():
		case <-s:
			_ = retry(ctx, backoff, work) // fails only when ctx has ended
		}
	}, rest)
}

// retry does the work until it succeeds or ctx ends.
func retry(ctx context.Context, backoff wait.Backoff, work func(context.Context) error) error {
	return backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		err := work(ctx)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Will try again")
		}
		return err == nil, nil
	})
}
