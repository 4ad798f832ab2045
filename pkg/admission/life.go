package admission

import (
	"slices"
	"time"

	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

// review brings an application up to date with whatever has happened to it. It is the life of an application:
// it waits in line until try admits it, runs, and ends.
func (a *Admission) review(ap *app) {
	due := a.excuseStuck(ap)
	switch ap.phase {
	case waiting:
		due = sooner(due, a.wait(ap))
	case admitted:
		due = sooner(due, a.run(ap))
	case holding:
		due = sooner(due, a.keepHold(ap))
	}
	if ap.phase >= ended && len(ap.pods) == 0 {
		a.forget(ap)
		return
	}
	a.setAlarm(&ap.alarm, due)
	a.retell(ap)
	ap.tally = nil
}

// wait keeps an application in line, unless something else stands in its way. It returns when to look again.
func (a *Admission) wait(ap *app) time.Time {
	a.keepLead(ap)
	deadline := a.checkDeadline(ap)
	if ap.blocked = a.obstacle(ap); ap.blocked != nil || ap.forecast == nil {
		a.withdraw(ap)
		ap.nodesOnly.set(false, a.now)
		if len(ap.arrivals) > 2*len(ap.pods) {
			ap.arrivals = slices.DeleteFunc(ap.arrivals, func(p *pod) bool { return p.state != pending })
		}
		if ap.notBefore.After(a.now) {
			return sooner(deadline, ap.notBefore)
		}
		return deadline
	}
	a.enrol(ap)
	for _, g := range ap.groups {
		a.borrow(g)
	}
	a.askForGang(ap)
	return deadline
}

// keepLead has another member lead an application whose first has gone before its forecast came.
func (a *Admission) keepLead(ap *app) {
	if ap.pods.has(ap.lead) || ap.forecast != nil && ap.lead.Problem == "" {
		return
	}
	a.effects.Forecasts = append(a.effects.Forecasts, ForecastRequest{Lead: ap.lead.Pod, Cancel: true})
	for p := range ap.pods {
		if !ap.pods.has(ap.lead) || p.serial < ap.lead.serial {
			ap.lead = p
		}
	}
	a.requestForecast(ap)
}

func (a *Admission) obstacle(ap *app) *reason.Reason {
	switch {
	case ap.failed != nil:
		return ap.failed
	case ap.lead.Problem != "":
		return reason.Say(reason.BadInput, "%s", ap.lead.Problem)
	case ap.lead.shape != nil && tooLarge(ap.lead.shape):
		return oversized
	case a.file.missing:
		return a.file.reason()
	case !a.findSeat(ap):
		return ap.unplaced
	case ap.notBefore.After(a.now):
		return ap.blocked
	case ap.forecast == nil:
		return ap.unforecast
	}
	return nil
}

// admit starts the run of an application whose gang has just been given slots.
func (a *Admission) admit(ap *app) {
	a.withdraw(ap)
	ap.phase, ap.admittedAt, ap.record, ap.blocked = admitted, a.now, "", nil
	ap.lapse, ap.standing = a.now.Add(a.opts.Timers.DriverStart), standing{}
	ap.waitedFor = ""
	a.count(ap, true)

	waited := a.now.Sub(ap.submitted).Seconds()
	a.counters.Admitted++
	a.counters.WaitSeconds += waited
	if i, _ := slices.BinarySearch(status.WaitBuckets[:], waited); i < len(status.WaitBuckets) {
		a.counters.Waits[i]++
	}
	a.note(ap, "admitted with %d members", ap.members(wantOf))
}

// revoke sends back to the line an application that has nothing bound, and whose plan no longer holds.
func (a *Admission) revoke(ap *app) {
	a.withdraw(ap)
	a.stopAwaiting(ap)
	a.releaseSlots(ap)
	a.count(ap, false)
	ap.phase, ap.admittedAt, ap.broken, ap.domain, ap.reclaimed = waiting, time.Time{}, time.Time{}, "", false
	ap.highWater = 0
	a.settle(ap)
	a.note(ap, "back in line: its plan broke before any pod was bound")
	a.touch(ap)
}

// run hands an admitted application's slots to its pods, and asks for what it lacks. It returns when to look again.
func (a *Admission) run(ap *app) time.Time {
	a.keepLead(ap)
	if ap.forecast != nil {
		a.enrol(ap)
	}
	a.lapseSlots(ap)
	due := a.checkDeadline(ap)
	a.entitle(ap)
	due = sooner(due, a.checkPlan(ap))
	if ap.phase != admitted {
		return time.Time{}
	}
	if ap.failed == nil {
		a.handOut(ap)
		a.askForMembers(ap)
	}
	a.checkGathering(ap)
	return sooner(sooner(due, a.retryStalled(ap)), a.lapseAt(ap))
}

// excuseStuck stops charging a queue for pods that stay Terminating. It returns when the next one is due.
func (a *Admission) excuseStuck(ap *app) (due time.Time) {
	for p := range ap.terminating {
		at := p.Object.DeletionTimestamp.Add(a.opts.Timers.Terminating) // the timestamp is the end of the grace period
		switch {
		case p.place.excused:
		case !a.reached(at):
			due = sooner(due, at)
		default:
			a.charge(ap, p.place.requests.Times(-1))
			p.place.excused = true
			a.freeAccounts(ap.seat)
			a.abandonVictim(p)
			a.note(ap, "pod %s is stuck Terminating, and no longer counts against the queue", p.Object.Name)
		}
	}
	return due
}

// end takes in that an application is over. Its pods keep their places until they are gone.
func (a *Admission) end(ap *app) {
	if ap.phase > admitted {
		return
	}
	holds := ap.phase == admitted && ap.streaming() && ap.failed == nil && !ap.lead.evicted && ap.highWater > 0
	a.withdraw(ap)
	a.stopAwaiting(ap)
	a.restored(ap)
	a.restore.lingers(ap)
	a.effects.Forecasts = append(a.effects.Forecasts, ForecastRequest{Lead: ap.lead.Pod, Cancel: true})
	for p := range ap.pods {
		if p.state == queued || p.state == stalled || p.state == gathering {
			a.unplace(p)
		}
		if p.state == pending {
			a.tell(p, driverGone, false)
		}
	}
	if a.byID[ap.id] == ap {
		delete(a.byID, ap.id)
		if ap.driver != nil {
			a.past.drivers.put(ap.id, struct{}{})
		}
	}
	removeFrom(a.byOwner, ap.owner, ap)
	ap.endedAt, ap.arrivals, ap.blocked = a.now, nil, nil
	a.effects.Save = a.effects.Save || ap.reduced
	a.note(ap, "ended")
	if holds {
		a.beginHold(ap, a.now.Add(ap.holdFor()))
	} else {
		a.letGo(ap)
	}
	a.touch(ap)
}

// letGo frees all that an application that is over holds, but for the places of its pods.
func (a *Admission) letGo(ap *app) {
	a.releaseSlots(ap)
	a.count(ap, false)
	ap.phase = ended
	a.touch(ap)
}

func (a *Admission) forget(ap *app) {
	if ap.phase == gone {
		return
	}
	if !ap.endedAt.IsZero() {
		a.past.apps.put(ap.id, a.describe(ap))
	}
	ap.phase = gone
	a.unseat(ap)
	a.alarms.Remove(&ap.alarm)
	delete(a.apps, ap)
	delete(a.unsettled, ap)
	delete(a.entangled, ap)
}
