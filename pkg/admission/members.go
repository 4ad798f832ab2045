package admission

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

// maxShapes bounds the different shapes that one application's pods may have at once.
const maxShapes = 1024

func isPod(owner metav1.OwnerReference) bool { return owner.Kind == "Pod" }

func (a *Admission) requestForecast(ap *app) {
	ap.unforecast = nil
	if ap.forecast = nil; ap.lead.Role == gang.Single {
		ap.forecast = &gang.Forecast{Source: "a pod of no gang"}
		return
	}
	a.effects.Forecasts = append(a.effects.Forecasts, ForecastRequest{Lead: ap.lead.Pod})
}

// SetForecast answers a ForecastRequest, with the forecast or with why there is none yet.
func (a *Admission) SetForecast(lead types.UID, forecast *gang.Forecast, why *reason.Reason) {
	a.begin()
	p := a.pods[lead]
	if p == nil || p.app == nil || p.app.lead != p || p.app.phase > admitted {
		return
	}
	ap := p.app
	a.touch(ap)
	a.restored(ap)
	ap.reconsider()
	if ap.unforecast = why; forecast == nil {
		if ap.phase == admitted && ap.forecast == nil {
			ap.forecast = &gang.Forecast{} // nothing bears out its record, so its members must speak for themselves
			for _, g := range ap.groups {
				g.want = g.live + len(g.slots)
				g.shrinkTo(g.want)
			}
		}
		return
	}
	ap.forecast, ap.evidence.Facts = forecast, forecast.Facts
	if ap.phase == waiting {
		a.withdraw(ap)
	}
	// A record can only lower the forecast, as for a gang that was cut down: its pod's author can edit it.
	recorded := ap.phase == admitted && ap.members(countOf) > 0
	for _, g := range ap.groups {
		if !g.leads && (!recorded || !slices.ContainsFunc(forecast.Groups, func(expected gang.Group) bool { return expected.Name == g.name })) {
			g.count, g.floor, g.want = 0, 0, g.live+len(g.slots)
		}
	}
	for _, expected := range forecast.Groups {
		g := ap.group(expected.Name)
		if recorded {
			g.count, g.floor = min(g.count, expected.Count), min(g.floor, expected.Min)
			g.want = max(min(g.want, g.count), g.live+len(g.slots))
		} else {
			g.count, g.floor = expected.Count, expected.Min
		}
		if !g.seen && len(g.slots) == 0 {
			g.shape = expected.Shape
		}
	}
	if ap.phase == admitted {
		a.resume(ap)
	}
}

// enrol lets the members that have arrived into their groups.
func (a *Admission) enrol(ap *app) {
	for _, p := range ap.arrivals {
		if p.state != pending {
			continue
		}
		if why := a.refuse(p); why != nil {
			a.tell(p, why, false)
			if ap.turnedAway == nil {
				ap.turnedAway = set[*pod]{}
			}
			ap.turnedAway.add(p)
			continue
		}
		a.join(p, a.groupOf(p))
	}
	if len(ap.arrivals) > 0 && ap.phase == admitted { // a quota that showed them first has had them counted twice
		a.freeNamespace(ap.id.namespace)
	}
	ap.arrivals = nil
}

// reconsider has the members that were refused judged again.
func (ap *app) reconsider() {
	ap.arrivals = append(ap.arrivals, slices.SortedFunc(maps.Keys(ap.turnedAway), func(x, y *pod) int { return cmp.Compare(x.serial, y.serial) })...)
	ap.turnedAway = nil
}

// refuse says why a pod may not be a member of the application that it names, or returns nil.
func (a *Admission) refuse(p *pod) *reason.Reason {
	ap := p.app
	switch account := p.serviceAccount(); {
	case p.Problem != "":
		return reason.Say(reason.BadInput, "%s", p.Problem)
	case len(ap.groups) >= maxShapes && !slices.ContainsFunc(ap.groups, func(g *group) bool { return g.takes(p) }):
		return reason.Say(reason.BadInput, "its application has pods of %d different shapes, which is the limit", maxShapes)
	case tooLarge(p.shape):
		return oversized
	case account == ap.lead.serviceAccount() || account == ap.forecast.ServiceAccount:
		return nil
	case !ap.seat.Queue.Spec.Allows(a.identityOf(p)):
		return reason.Say(reason.NoQueue, "service account %s is not that of the application which this pod names, and may not use its queue %s",
			account, ap.queuePath())
	}
	return nil
}

var oversized = reason.Say(reason.BadInput, "it requests more than %d of a resource, which no node has", gang.MaxRequest)

func tooLarge(shape *gang.Shape) bool {
	for _, value := range shape.Requests.All() {
		if value > gang.MaxRequest {
			return true
		}
	}
	return false
}

func (g *group) takes(p *pod) bool {
	return !g.own && g.name == p.Group && (!g.seen || g.shape.Key == p.shape.Key)
}

// groupOf returns the group of a member's name and shape. The first real member corrects the forecast.
func (a *Admission) groupOf(p *pod) *group {
	ap := p.app
	i := slices.IndexFunc(ap.groups, func(g *group) bool { return g.takes(p) })
	if i < 0 {
		ap.addGroup(p.Group)
		i = len(ap.groups) - 1
	}
	g := ap.groups[i]
	if g.seen {
		p.shape = g.shape // its own would keep this version of the pod in memory
		return g
	}
	differs := g.shape != nil && g.shape.Key != p.shape.Key
	if differs && !g.shape.Requests.Equal(p.shape.Requests) {
		a.miss(ap, "the real %ss need %s each, not %s", g.noun(), p.shape.Requests, g.shape.Requests)
	}
	// The labels that affinity and spread go by are not in a shape's key, so such a plan is made again too.
	g.stale = len(g.slots) > 0 && (differs || p.shape.Entangled)
	g.shape, g.seen = p.shape, true
	if ap.phase == waiting {
		a.withdraw(ap)
	}
	return g
}

// miss notes that an application is not what its forecast said.
func (a *Admission) miss(ap *app, format string, args ...any) {
	if !ap.missed && ap.driver != nil {
		ap.missed = true
		a.counters.ForecastMisses++
		a.note(ap, "forecast corrected: "+format, args...)
	}
}

// MembersElsewhere takes in that another scheduler has bound an executor of a driver. Unless Muster has had some of
// them too, the forecast was wrong about whose they are, and they need no slots.
func (a *Admission) MembersElsewhere(namespace string, driver types.UID) {
	p := a.pods[driver]
	if p == nil || p.app == nil || p.app.id.namespace != namespace || p.app.phase != admitted || len(p.app.pods) > 1 {
		return
	}
	a.miss(p.app, "its executors name another scheduler")
	a.releaseSlots(p.app)
	for _, g := range p.app.groups {
		g.shrinkTo(g.live)
	}
}

// entitle works out how many places each group is due, now that its waiting pods are known.
func (a *Admission) entitle(ap *app) {
	ap.groups = slices.DeleteFunc(ap.groups, func(g *group) bool {
		return g.pods+g.want+g.count == 0 && g.surplus == nil && g.seen
	})
	waits := ap.members(pendingOf) > 0
	for _, g := range ap.groups {
		if g.stale && ap.started {
			a.dropSlots(ap, func(pl *place) bool { return pl.group == g })
		}
		// Its slots lapsed before the first member came, or it scaled down to none under an earlier leader. Spark may
		// never ask for its initial executors again.
		if !ap.started && waits && g.want < g.count {
			g.shrinkTo(max(g.want, g.floor, g.live+g.pending.Len(), 1))
			g.want = g.count
		}
	}
	for _, g := range ap.groups {
		a.borrow(g)
		due := min(g.floor, g.live+g.pending.Len())
		if g.pending.Len() > 0 && ap.members(wantOf) == 0 {
			due = 1 // an application's first member is never surplus
		}
		if due > g.want {
			g.want, ap.lapse = due, later(ap.lapse, a.now.Add(a.opts.Timers.Replacement))
		}
	}
}

// borrow moves to a group the places of its namesakes that no pod has come for: the real request always wins.
// An application's first executor may take the place of any other.
func (a *Admission) borrow(g *group) {
	ap := g.app
	for _, from := range ap.groups {
		short := g.live + g.pending.Len() - max(g.want, g.count)
		if g.leads || g.pending.Len() == 0 || short <= 0 {
			return
		}
		n := min(short, max(from.want, from.count)-from.live-from.pending.Len())
		if first := !from.seen && !ap.started && g.want+g.count == 0 && ap.driver != nil; from.name != g.name && first {
			n = min(n, 1)
		} else if from.name != g.name {
			continue
		}
		if from != g && !from.leads && n > 0 {
			a.transfer(from, g, n)
		}
	}
}

// transfer moves the right to n places from one group to another.
func (a *Admission) transfer(from, to *group, n int) {
	move := func(from, to *int, most int) {
		most = min(most, n)
		*from, *to = *from-most, *to+most
	}
	move(&from.want, &to.want, from.want-from.live)
	move(&from.count, &to.count, from.count)
	move(&from.floor, &to.floor, from.floor)
	excess := from.slots[min(from.want-from.live, len(from.slots)):]
	a.lift(excess...)
	a.dropSlots(from.app, isLifted)
	if from.app.phase == waiting {
		a.withdraw(from.app)
	}
}
