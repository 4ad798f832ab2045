package demand

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// reconciler is the state of Run. Being the only writer, it remembers its pods and lists them only now and then.
type reconciler struct {
	*Controller
	store *store
	// listed is when the store was last read. It is zero when the store may be wrong.
	listed time.Time
	// keepUntil spares a former leader's gangs, until the caller has had the time to wish for them again.
	keepUntil time.Time
	turns     map[string]*turn
	failures  int
}

// turn is when a chosen gang may next be written.
type turn struct {
	from     time.Time
	refusals int
}

func newReconciler(c *Controller) *reconciler {
	return &reconciler{
		Controller: c,
		store:      newStore(c.client, c.options.Namespace),
		keepUntil:  time.Now().Add(c.options.Resync),
		turns:      map[string]*turn{},
	}
}

// pass brings the pods in step with the wish. It returns when to pass again unasked, or zero for never.
func (r *reconciler) pass(ctx context.Context) time.Duration {
	err := r.step(ctx)
	r.publish()
	switch {
	case ctx.Err() != nil:
		return 0
	case apierrors.IsForbidden(err) && !r.Active():
		return 0 // where demand is off, the role need not allow it
	case err != nil:
		klog.FromContext(ctx).Error(err, "Cannot update demand pods")
		r.listed = time.Time{}
		r.failures++
		delay := min(r.options.Settle<<min(r.failures, 10), r.options.Resync)
		select { // not even a new wish cuts this short
		case <-time.After(delay):
		case <-ctx.Done():
		}
		return time.Nanosecond
	}
	r.failures = 0
	if len(r.turns)+len(r.store.gangs) == 0 {
		return 0
	}
	next := r.options.Resync
	for _, t := range r.turns {
		if !t.from.IsZero() {
			next = min(next, max(time.Until(t.from), time.Nanosecond))
		}
	}
	return next
}

func (r *reconciler) step(ctx context.Context) error {
	if r.listed.IsZero() || time.Since(r.listed) >= r.options.Resync {
		if err := r.store.list(ctx); err != nil {
			if apierrors.IsForbidden(err) {
				chosen, _ := r.snapshot()
				for _, g := range chosen {
					r.setRefused(ownerName(g.ID), true)
				}
			}
			return err
		}
		r.listed = time.Now()
		r.publish()
	}

	chosen, index := r.snapshot()
	// Withdrawing comes first, so that the cap holds at every moment.
	for name := range r.store.gangs {
		if index[name] == nil && (r.turns[name] != nil || time.Now().After(r.keepUntil)) {
			if err := r.store.withdraw(ctx, name); err != nil {
				return err
			}
		}
	}
	maps.DeleteFunc(r.turns, func(name string, _ *turn) bool { return index[name] == nil })
	// Mirrors come first, so that an autoscaler sees the room that is taken before it sees who asks.
	first := slices.IndexFunc(chosen, func(g *Gang) bool { return g.Mirror })
	if first > 0 {
		chosen = slices.Concat(chosen[first:], chosen[:first])
	}
	for _, g := range chosen {
		if name := ownerName(g.ID); r.turns[name] == nil {
			r.turns[name] = &turn{from: time.Now().Add(r.options.Settle)}
		}
	}
	now := time.Now()
	for _, g := range chosen {
		if t := r.turns[ownerName(g.ID)]; !now.Before(t.from) {
			if err := r.stand(ctx, g, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// stand makes a gang's pods. If the server refuses one, the gang has none: a part would bring nodes that start nothing.
func (r *reconciler) stand(ctx context.Context, g *Gang, t *turn) error {
	name := ownerName(g.ID)
	wanted := func() bool {
		_, index := r.snapshot()
		return index[name] != nil
	}
	r.mu.Lock()
	r.present[name] = true // so that it keeps its pods if it is admitted while they are being made
	r.mu.Unlock()
	err := r.store.apply(ctx, name, r.batches(g), wanted)
	switch {
	case err == nil:
		*t = turn{}
		r.setRefused(name, false)
	case errors.Is(err, errUnwanted):
		// The next pass withdraws it.
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || errors.Is(err, errSchedulable):
		klog.FromContext(ctx).Error(err, "Demand pods were refused", "application", klog.KRef(g.Namespace, g.Name))
		t.from = time.Now().Add(r.options.Resync << min(t.refusals, 5))
		t.refusals++
		r.setRefused(name, true)
		return r.store.withdraw(ctx, name)
	default:
		return err
	}
	return nil
}

func (c *Controller) snapshot() (chosen []*Gang, index map[string]*Gang) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.chosen, c.index
}

func (c *Controller) setRefused(name string, refused bool) {
	c.change(func() bool {
		was := c.refused[name]
		if delete(c.refused, name); refused {
			c.refused[name] = true
		}
		return was != refused
	})
}

// publish tells the Controller which gangs have pods.
func (r *reconciler) publish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.refused, func(name string, _ bool) bool { return r.index[name] == nil })
	maps.DeleteFunc(r.present, func(name string, _ bool) bool { return r.store.gangs[name] == nil })
	known := len(r.present)
	for name := range r.store.gangs {
		r.present[name] = true
	}
	if len(r.present) > known {
		r.choose()
	}
}
