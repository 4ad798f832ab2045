package admission

import (
	"slices"
	"time"

	"muster.dev/muster/pkg/reason"
)

// lapseAt is when an application loses the slots that nobody has claimed, or the zero time if it cannot yet.
func (a *Admission) lapseAt(ap *app) time.Time {
	live := ap.members(liveOf)
	unclaimed := ap.members(wantOf) > live
	idleDriver := ap.counted && live == 0 && ap.driver != nil && !ap.driver.running()
	// It is not to blame while its driver is being bound, its victims are stopping, or its members wait for a new plan.
	heldUp := !ap.takesMembers() || len(ap.awaits) > 0 || !ap.started && ap.members(pendingOf) > 0 && ap.missing() > 0
	if heldUp || !unclaimed && !idleDriver {
		return time.Time{}
	}
	return ap.lapse
}

func (a *Admission) lapseSlots(ap *app) {
	// Progress is the driver's start, and each member more than it ever had: replacing members prolongs nothing.
	progress := ap.members(liveOf)
	if ap.driver == nil || ap.driver.running() {
		progress++
	}
	if progress > ap.highWater {
		ap.highWater, ap.lapse = progress, a.now.Add(a.opts.Timers.Slots)
		a.count(ap, true)
	}
	if !a.reached(a.lapseAt(ap)) {
		return
	}
	if n := a.releaseSlots(ap); n > 0 {
		a.counters.LapsedSlots += uint64(n)
		a.announce(ap, false, NoticeSlotsLapsed, "gave up %d slots that no pod came for", n)
	}
	if !ap.started && ap.members(pendingOf)+len(ap.gathered) > 0 {
		a.startPartly(ap, "the rest of its gang was never created")
	}
	a.count(ap, progress > 0) // a driver that never starts must not keep a place under maxapplications
}

// checkPlan deals with a gang that has not started and misses places. It returns when its patience ends.
func (a *Admission) checkPlan(ap *app) time.Time {
	if ap.started || ap.missing() == 0 {
		ap.broken = time.Time{}
		return time.Time{}
	}
	if !slices.ContainsFunc(ap.groups, func(g *group) bool { return g.live > 0 }) {
		a.revoke(ap)
		return time.Time{}
	}
	if ap.broken.IsZero() {
		ap.broken = a.now
	}
	limit := ap.broken.Add(a.opts.Timers.BrokenPlan)
	if !a.reached(limit) {
		return limit
	}
	a.startPartly(ap, "its gang has not fitted for "+a.opts.Timers.BrokenPlan.String())
	return time.Time{}
}

// startPartly lifts all or nothing.
func (a *Admission) startPartly(ap *app, why string) {
	a.withdraw(ap)
	ap.partial, ap.started = true, ap.phase == admitted
	a.announce(ap, true, NoticePartialStart, "starting with what fits: %s", why)
	a.touch(ap)
}

// checkDeadline acts on the deadline of a gang that has not started. It returns when that comes.
func (a *Admission) checkDeadline(ap *app) time.Time {
	d := ap.lead.Options.Deadline
	if d.After == 0 || ap.started || ap.partial || ap.failed != nil || ap.phase == admitted && ap.missing()+len(ap.gathered) == 0 {
		return time.Time{}
	}
	at := ap.submitted.Add(d.After)
	if d.NodesOnly {
		at = ap.nodesOnly.reaches(d.After)
	}
	why := ap.reason()
	switch {
	case !a.reached(at):
		return at
	case why == nil && len(ap.gathered) == 0: // it has not had its first try yet
		return a.now.Add(time.Second)
	case d.Start:
		a.startPartly(ap, "its deadline of "+d.After.String()+" has passed")
		return time.Time{}
	}
	message := a.note(ap, "its gang did not start within its deadline of %s", d.After)
	if why != nil {
		message += ": " + why.String()
	}
	ap.failed = reason.Say(reason.BadInput, "%s", message)
	a.withdraw(ap)
	a.releaseSlots(ap)
	for p := range ap.pods {
		if p.state != bound || p == ap.driver {
			a.effects.Failures = append(a.effects.Failures, Notice{p.Object, true, NoticeDeadline, message})
		}
	}
	return time.Time{}
}

// stopwatch adds up the spells during which it ran.
type stopwatch struct {
	total time.Duration
	since time.Time
}

func (s *stopwatch) set(running bool, now time.Time) {
	if !s.since.IsZero() {
		s.total, s.since = s.total+now.Sub(s.since), time.Time{}
	}
	if running {
		s.since = now
	}
}

// reaches returns when the total will be d, or the zero time if the watch is stopped short of that.
func (s *stopwatch) reaches(d time.Duration) time.Time {
	if s.since.IsZero() {
		return time.Time{}
	}
	return s.since.Add(d - s.total)
}
