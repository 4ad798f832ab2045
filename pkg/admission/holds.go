package admission

import (
	"slices"
	"time"
)

// holdKey is what a streaming job and its successor have in common.
type holdKey struct{ namespace, user, name string }

func (ap *app) holdKey() holdKey { return holdKey{ap.id.namespace, ap.identity.User, ap.lead.AppName} }

// holdOf returns the hold that a waiting application may take, or nil.
func (a *Admission) holdOf(ap *app) *app {
	if holds := a.holds[ap.holdKey()]; len(holds) > 0 {
		return holds[0]
	}
	return nil
}

// beginHold keeps the room of an application that has ended. Its pods leave slots behind as they go.
func (a *Admission) beginHold(ap *app, until time.Time) {
	ap.phase, ap.lapse, ap.started = holding, until, true
	a.holds[ap.holdKey()] = append(a.holds[ap.holdKey()], ap)
	a.note(ap, "holding its room for a successor for %s", until.Sub(a.now).Round(time.Second))
	a.holdsChanged(ap.holdKey())
}

func (a *Admission) keepHold(ap *app) time.Time {
	ap.lapse = sooner(ap.lapse, ap.endedAt.Add(ap.holdFor())) // the queue's cap may have been lowered
	namespace := a.opts.Namespace(ap.id.namespace)
	if !a.reached(ap.lapse) && namespace != nil && namespace.DeletionTimestamp == nil && (len(ap.pods) > 0 || len(ap.slots()) > 0) {
		for k := range a.line.successors {
			if a.holdOf(k.head()) == ap {
				a.enqueue(k)
			}
		}
		return ap.lapse
	}
	a.note(ap, "its hold lapsed")
	a.endHold(ap)
	return time.Time{}
}

// NamespaceEnding takes in that a namespace is being deleted: no successor can come for its holds.
func (a *Admission) NamespaceEnding(name string) {
	a.begin()
	for key, holds := range a.holds {
		for i := 0; key.namespace == name && i < len(holds); i++ {
			a.touch(holds[i])
		}
	}
}

// succeed ends a hold whose room has gone to a successor.
func (a *Admission) succeed(hold, successor *app) {
	successor.evidence.PreviousShufflePartitions = hold.evidence.ShufflePartitions
	a.note(successor, "took over the room held by %s", hold.id.id)
	a.endHold(hold)
}

func (a *Admission) endHold(ap *app) {
	key := ap.holdKey()
	if a.holds[key] = slices.DeleteFunc(a.holds[key], func(other *app) bool { return other == ap }); len(a.holds[key]) == 0 {
		delete(a.holds, key)
	}
	a.letGo(ap)
	a.holdsChanged(key)
}

func (a *Admission) holdsChanged(key holdKey) {
	a.effects.Save = true
	for ap := range a.apps {
		if ap.phase == waiting && ap.holdKey() == key {
			a.touch(ap)
		}
	}
}
