package admission

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/resources"
)

// Saved is what no pod shows, and a later leader needs. It is a stored format: fields may only be added.
type Saved struct {
	Draining []SavedQueue `json:"draining,omitempty"`
	Holds    []SavedHold  `json:"holds,omitempty"`
	Reduced  []SavedGang  `json:"reduced,omitempty"`
}

// SavedGang is what is left of a gang that has lost pods to reclaim, or that started in part.
type SavedGang struct {
	Namespace string             `json:"namespace"`
	ID        string             `json:"id"`
	Evictions int                `json:"evictions,omitempty"`
	Groups    []gang.RecordGroup `json:"groups,omitempty"`
}

// SavedQueue is a queue that the file no longer names, and in which applications still run.
type SavedQueue struct {
	Path            string           `json:"path"`
	Max             resources.Limits `json:"max,omitempty"`
	MaxApplications int              `json:"maxApplications,omitempty"`
	// Namespaces are those with applications in it. No other's record may name it.
	Namespaces []string `json:"namespaces,omitempty"`
}

// SavedHold is the room that is kept for a streaming job's successor.
type SavedHold struct {
	Namespace         string      `json:"namespace"`
	ID                string      `json:"id"`
	Name              string      `json:"name"`
	User              string      `json:"user"`
	Groups            []string    `json:"groups,omitempty"`
	Queue             string      `json:"queue"`
	Ended             time.Time   `json:"ended"`
	Until             time.Time   `json:"until"`
	ShufflePartitions int         `json:"shufflePartitions,omitempty"`
	Slots             []SavedSlot `json:"slots"`
}

// SavedSlot is one slot of a hold.
type SavedSlot struct {
	Node     string           `json:"node"`
	Requests resources.Amount `json:"requests"`
}

// reduce lowers a group's size for good to what it is now due.
func (a *Admission) reduce(g *group) {
	if g.want < max(g.count, g.floor) {
		g.shrinkTo(g.want)
		a.reduced(g.app)
	}
}

// reduced has what is left of an application's gang saved.
func (a *Admission) reduced(ap *app) { ap.reduced, a.effects.Save = true, true }

// Saved returns what must be stored.
func (a *Admission) Saved() (saved Saved) {
	tenants := map[*queues.Queue]set[string]{}
	for ap := range a.apps {
		if ap.seat != nil && ap.seat.Queue.Draining {
			addTo(tenants, ap.seat.Queue, ap.id.namespace)
		}
		if ap.reduced && ap.phase == admitted {
			saved.Reduced = append(saved.Reduced, SavedGang{ap.id.namespace, ap.id.id, ap.evictions, ap.recordGroups()})
		}
	}
	slices.SortFunc(saved.Reduced, func(x, y SavedGang) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.ID, y.ID))
	})
	for q := range a.ledger.All() {
		if q.Draining {
			saved.Draining = append(saved.Draining,
				SavedQueue{q.Spec.Path, q.Max, q.MaxApplications, slices.Sorted(maps.Keys(tenants[q]))})
		}
	}
	for _, holds := range a.holds {
		for _, ap := range holds {
			hold := SavedHold{ap.id.namespace, ap.id.id, ap.lead.AppName, ap.identity.User, ap.identity.Groups, ap.queuePath(),
				ap.endedAt.UTC(), ap.lapse.UTC(), ap.evidence.ShufflePartitions, nil}
			kept := map[*group]int{}
			for pl := range ap.places() { // slots come first, then the places of the pods that are still stopping
				if kept[pl.group]++; pl.pod == nil || kept[pl.group] <= pl.group.keeps() {
					hold.Slots = append(hold.Slots, SavedSlot{pl.node.Name, pl.requests})
				}
			}
			slices.SortFunc(hold.Slots, func(x, y SavedSlot) int {
				return cmp.Or(cmp.Compare(x.Node, y.Node), cmp.Compare(x.Requests.CPU, y.Requests.CPU), cmp.Compare(x.Requests.Memory, y.Requests.Memory))
			})
			saved.Holds = append(saved.Holds, hold)
		}
	}
	slices.SortFunc(saved.Holds, func(x, y SavedHold) int { return cmp.Or(x.Ended.Compare(y.Ended), cmp.Compare(x.ID, y.ID)) })
	return saved
}
