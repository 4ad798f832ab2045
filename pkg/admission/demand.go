package admission

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/resources"
)

// Demand is pods that an autoscaler should find room for.
type Demand struct {
	ID                     types.UID
	Namespace, Name, Queue string
	Groups                 []gang.Group
	Topology               gang.Topology
	// Mirror marks slots: room that looks free to an autoscaler, and is not.
	Mirror bool
}

// maxDemands bounds the gangs that are asked for at once.
const maxDemands = 1000

// SetDemand says whether demand pods stand for the gangs that lack nodes.
func (a *Admission) SetDemand(on bool) {
	a.begin()
	a.demand = on
	a.retellThoseShortOfNodes()
}

// SetUncovered names those of Demands that get no demand pods after all. Their own pods ask for nodes instead.
func (a *Admission) SetUncovered(ids []types.UID) {
	a.begin()
	a.uncovered = set[types.UID]{}
	for _, id := range ids {
		a.uncovered.add(id)
	}
	a.retellThoseShortOfNodes()
}

func (a *Admission) retellThoseShortOfNodes() {
	for _, l := range a.line.byPool {
		for k := range l.asks {
			for _, ap := range k.apps {
				a.retell(ap)
			}
		}
	}
}

// Demands lists the gangs that have quota but no nodes, best-ranked first, and then the slots beside them.
// The list is good until something changes, or until the time that it returns.
func (a *Admission) Demands() (demands []Demand, until time.Time) {
	a.now = a.opts.Clock.Now()
	seen := set[*ask]{}
	var asks []*ask
	for _, l := range a.line.byPool {
		for k := range l.asks {
			if k.kind != forSurplus && !seen.has(k) && !k.head().seat.Queue.Spec.Policy.NoDemand {
				seen.add(k)
				asks = append(asks, k)
			}
		}
	}
	slices.SortFunc(asks, a.compareAsks)

	// Each gang is charged to its queues for as long as this takes, so that together they ask for no more than those hold.
	type charge struct {
		seat         *queues.Seat
		need         resources.Amount
		applications int
	}
	var charges []charge
	asking := set[*app]{}
	for _, k := range asks {
		for _, ap := range k.apps {
			d, need := demandOf(ap, false)
			if len(demands) == maxDemands || ap.seat.Short(need, k.applications()) != nil {
				break
			}
			ap.demanded = sooner(ap.demanded, a.now)
			if expiry := ap.demanded.Add(a.opts.Timers.Demand); !a.reached(expiry) {
				ap.seat.Charge(need, k.applications())
				charges, demands, until = append(charges, charge{ap.seat, need, k.applications()}), append(demands, d), sooner(until, expiry)
				asking.add(ap)
			}
		}
	}
	for _, c := range charges {
		c.seat.Charge(c.need.Times(-1), -c.applications)
	}

	var mirrors []*app
	for ap := range a.unsettled {
		if !asking.has(ap) && (ap.phase == admitted || ap.phase == holding) && (len(demands) > 0 || !ap.demanded.IsZero() && ap.phase == admitted) {
			mirrors = append(mirrors, ap)
		}
	}
	slices.SortFunc(mirrors, older)
	for _, ap := range mirrors {
		if d, _ := demandOf(ap, true); len(d.Groups) > 0 {
			demands = append(demands, d)
		}
	}
	return demands, until
}

// demandOf lists an application's slots and, unless it is a mirror, what it lacks. The amount is what it lacks alone.
func demandOf(ap *app, mirror bool) (Demand, resources.Amount) {
	d := Demand{ID: ap.lead.uid(), Namespace: ap.id.namespace, Name: ap.id.id, Queue: ap.queuePath(), Topology: ap.topology(), Mirror: mirror}
	var lacks resources.Amount
	for _, g := range ap.groups {
		n := len(g.slots)
		if ap.phase == waiting {
			n = g.count - g.live
		} else if !mirror {
			n = g.want - g.live
		}
		if n > 0 && g.shape != nil {
			name := g.name
			if g.leads {
				name = g.noun()
			}
			d.Groups = append(d.Groups, gang.Group{Name: name, Count: n, Shape: g.shape})
			lacks = lacks.Add(g.shape.Requests.Times(n - len(g.slots)))
		}
	}
	return d, lacks
}
