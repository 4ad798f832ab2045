package queues

import (
	"slices"

	"muster.dev/muster/pkg/resources"
)

// Ground is why one queue may take room from another.
type Ground uint8

const (
	// NoGround takes nothing.
	NoGround Ground = iota
	// ByGuarantee takes what a queue holds above its guarantee, for one that is within its own.
	ByGuarantee
	// ByFairShare takes surplus from a queue with a larger share.
	ByFairShare
	// ByPriority takes from lower priorities within one queue.
	ByPriority
)

// Right is one ask's right to the room of one queue.
type Right struct {
	Ground Ground

	ledger     *Ledger
	victim     *Queue
	common     *Queue // the nearest ancestor of both
	askerShare float64
	// devices are the extended resources that the asker needs and is guaranteed.
	devices []resources.Name
}

// MayReclaim reports whether anything in the file could ever give the queue a right.
func (l *Ledger) MayReclaim(q *Queue) bool {
	may := q.Spec.Policy.ReclaimPriority || q.Spec.Policy.ReclaimFairShare
	for ; q != nil; q = q.Parent {
		may = may || len(q.Spec.Guaranteed) > 0
	}
	return may && l.Config.Reclaim
}

// Rightless reports whether a queue that asks for need is sure to have no right over any other, whatever they hold.
func (q *Queue) Rightless(need resources.Amount) bool {
	if q.Spec.Policy.ReclaimPriority || q.Spec.Policy.ReclaimFairShare {
		return false
	}
	for ; q != nil; q = q.Parent {
		if some, fits := q.guarantees(need); some {
			return !fits
		}
	}
	return true
}

// guarantees reports whether the queue is guaranteed some of what it needs, and whether need fits all those guarantees.
func (q *Queue) guarantees(need resources.Amount) (some, fits bool) {
	fits = true
	for _, e := range q.Spec.Guaranteed {
		if asked := need.Get(e.Name); e.Value > 0 && asked > 0 {
			some, fits = true, fits && q.Used.Get(e.Name)+asked <= e.Value
		}
	}
	return some, fits
}

// RightOver returns the right that asker has to victim's room, when it asks for need.
func (l *Ledger) RightOver(asker, victim *Queue, need resources.Amount) Right {
	switch {
	case victim.Spec.Policy.ReclaimDisabled:
		return Right{}
	case asker == victim && asker.Spec.Policy.ReclaimPriority:
		return Right{Ground: ByPriority}
	case victim.Within(asker) || asker.Within(victim):
		return Right{}
	}
	r := Right{ledger: l, victim: victim, common: asker}
	guaranteed, within := false, true
	// Only the operator's offsets count here: a tenant's priority class must not defeat a guarantee.
	var askerPriority, victimPriority int64
	for q := asker; !victim.Within(q); q = q.Parent {
		if q.Spec.Policy.ReclaimFence {
			return Right{}
		}
		for _, e := range q.Spec.Guaranteed {
			if _, extended := resources.Limits(need.Extended()).Get(e.Name); extended && e.Value > 0 {
				r.devices = append(r.devices, e.Name)
			}
		}
		some, fits := q.guarantees(need)
		guaranteed, within = guaranteed || some, within && fits
		askerPriority, r.common, r.askerShare = q.raise(askerPriority), q.Parent, l.share(q, q.Used.Add(need))
	}
	for q := victim; q != r.common; q = q.Parent {
		victimPriority = q.raise(victimPriority)
	}
	switch {
	case victimPriority > askerPriority:
	case guaranteed && within:
		r.Ground = ByGuarantee
	case asker.Spec.Policy.ReclaimFairShare:
		r.Ground = ByFairShare
	}
	return r
}

// Open reports whether the victim holds anything that the right covers.
func (r Right) Open() bool { return r.Stands("") || slices.ContainsFunc(r.devices, r.Stands) }

// Stands reports whether the right covers the victims that have been taken off the books, for want of a resource.
// What is left to the victim is too much for it to gain a right in return, so two queues never evict in turns.
// Devices that it has no guarantee of are borrowed, however little it uses of what it is guaranteed.
func (r Right) Stands(wanted resources.Name) bool {
	if r.Ground == ByPriority {
		return true
	}
	for q := r.victim; q != r.common; q = q.Parent {
		if guarantee, _ := q.Spec.Guaranteed.Get(wanted); guarantee > 0 {
			if q.Used.Get(wanted) < guarantee {
				return false
			}
		} else if len(q.Spec.Guaranteed) > 0 && r.ledger.Share(q) < 1 && !slices.Contains(r.devices, wanted) {
			return false
		}
		if q.Parent == r.common && r.Ground == ByFairShare && r.ledger.Share(q) < r.askerShare {
			return false
		}
	}
	return true
}
