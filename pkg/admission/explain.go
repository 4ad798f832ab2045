package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// listed bounds the other applications that an explanation names.
const listed = 5

// Explain judges an application again, and changes nothing. The name is its id, its name or that of one of its pods.
func (a *Admission) Explain(namespace, name string) (*status.Explanation, bool) {
	a.now = a.opts.Clock.Now()
	ap := a.find(namespace, name)
	if ap == nil {
		var found *status.Explanation
		for id, e := range a.past.apps.values {
			if id.namespace == namespace && slices.Contains([]string{e.ID, e.Name, e.Pod}, name) && (found == nil || e.Ended.After(found.Ended)) {
				found = new(*e)
			}
		}
		for _, p := range a.pods {
			if found == nil && p.app == nil && p.Object.Namespace == namespace && p.Object.Name == name {
				found = &status.Explanation{FitsWith: -1, Application: status.Application{Namespace: namespace, ID: p.AppID, Name: p.AppName, Pod: name,
					State: status.Finished, Pending: 1, Reason: &status.Reason{Kind: string(driverGone.Kind), Message: driverGone.String()}}}
			}
		}
		return found, found != nil
	}
	e := a.describe(ap)
	if i := slices.IndexFunc(ap.groups, func(g *group) bool { return !g.leads && g.shape != nil }); i >= 0 {
		const most = 32
		for n := range a.cluster.Pool(ap.groups[i].shape).Nodes() {
			if sizes := e.Evidence.NodeSizes; len(sizes) < most && !slices.ContainsFunc(sizes, n.Allocatable.Equal) {
				e.Evidence.NodeSizes = append(sizes, n.Allocatable)
			}
		}
	}
	k := ap.ask
	for _, g := range ap.groups {
		k = cmp.Or(k, g.surplus)
	}
	if k != nil && k.why != nil {
		a.explainWait(e, ap, k)
	}
	return e, true
}

// find prefers an id or a pod to a name, and of several with one name, the newest.
func (a *Admission) find(namespace, name string) (found *app) {
	if ap := a.byID[appID{namespace, name}]; ap != nil {
		return ap
	}
	for ap := range a.apps {
		if ap.id.namespace != namespace {
			continue
		}
		for p := range ap.pods {
			if p.Object.Name == name {
				return ap
			}
		}
		if (ap.id.id == name || ap.lead.AppName == name) && (found == nil || older(found, ap) < 0) {
			found = ap
		}
	}
	return found
}

// gang lists the groups of members, with those of one name taken together.
func (ap *app) gang() (groups []status.Group) {
	for _, g := range ap.groups {
		if g.leads || g.count == 0 {
			continue
		}
		i := slices.IndexFunc(groups, func(other status.Group) bool { return other.Name == g.name })
		if i < 0 {
			i, groups = len(groups), append(groups, status.Group{Name: g.name})
		}
		groups[i].Count += g.count
		groups[i].Min += min(g.floor, g.count)
		if g.shape != nil {
			groups[i].Requests = groups[i].Requests.Max(g.shape.Requests)
		}
	}
	return groups
}

func (a *Admission) describe(ap *app) *status.Explanation {
	e := &status.Explanation{Application: a.summarize(ap, map[*reason.Reason]*status.Reason{}), Groups: ap.gang(), FitsWith: -1,
		Evidence: ap.evidence, Timeline: append([]status.Moment{{At: ap.submitted, What: "submitted"}}, ap.timeline...)}
	if ap.driver != nil {
		e.AddLead(ap.driver.Pod)
	}
	if ap.forecast != nil {
		e.Source = ap.forecast.Source
	}
	places := map[string]status.Place{}
	for pl := range ap.places() {
		row := places[pl.node.Name]
		if row.Node = pl.node.Name; pl.pod == nil {
			row.Slots++
		} else {
			row.Pods++
		}
		places[row.Node] = row
	}
	e.Places = slices.SortedFunc(maps.Values(places), func(x, y status.Place) int { return cmp.Compare(x.Node, y.Node) })
	return e
}

// explainWait adds today's numbers, who is in the way, and what would help.
func (a *Admission) explainWait(e *status.Explanation, ap *app, k *ask) {
	t := a.attemptOf(&ask{kind: k.kind, urgent: k.urgent, group: k.group, apps: []*app{ap}})
	t.dry, t.claims = true, a.claimsAbove(k)
	a.lift(t.own...)
	defer a.putBack(t.own...)

	why, filtered := k.why, a.line.filtered.has(k)
	_, b := a.fit(t)
	if b != nil && !filtered {
		why = b.why
		e.Reason = &status.Reason{Kind: string(why.Kind), Message: why.String()}
	}
	if last := len(t.asked) - 1; k.kind == forGang && !t.partial && last >= 0 && !t.asked[last].Driver {
		e.FitsWith = a.fitsWith(t, why, filtered)
		if e.FitsWith > 0 {
			e.Suggestions = append(e.Suggestions, suggestFewer(t.groups[last], e.FitsWith))
		}
	}
	if remedy := why.Remedy(); remedy != "" {
		e.Suggestions = append(e.Suggestions, remedy)
	}

	var ahead, holders []*app
	for _, c := range t.claims {
		ahead = append(ahead, c.ask.head())
	}
	holds := map[*app]int64{}
	for other := range a.apps {
		if other.phase == waiting && ap.phase == waiting && other.seat != nil && other.seat.Queue == ap.seat.Queue && inLineOrder(other, ap) < 0 {
			e.Position++
			if !slices.Contains(ahead[:len(t.claims)], other) {
				ahead = append(ahead, other)
			}
		}
		if why.Limit != nil && k.account != nil && other.seat != nil && other != ap && slices.Contains(other.seat.Accounts, k.account) {
			holds[other] = other.held.Get(cmp.Or(why.Limit.Resource, resources.Pods))
		}
	}
	if ap.phase == waiting {
		e.Position++
	}
	if why.Nodes != nil && len(t.asked) > 0 {
		a.holdersOf(t.asked[min(why.Nodes.Part, len(t.asked)-1)], holds)
	}
	for other, amount := range holds {
		if amount > 0 && other != ap {
			holders = append(holders, other)
		}
	}
	slices.SortFunc(ahead[len(t.claims):], inLineOrder)
	slices.SortFunc(holders, func(x, y *app) int { return cmp.Or(cmp.Compare(holds[y], holds[x]), older(x, y)) })
	e.Ahead, e.Holders = a.summarizeFirst(ahead), a.summarizeFirst(holders)
}

// fitsWith is the most members of its last group with which a gang would start now, or -1.
func (a *Admission) fitsWith(t *attempt, why *reason.Reason, filtered bool) int {
	last, wants := len(t.asked)-1, slices.Clone(t.asked)
	most := wants[last].Count - 1
	if filtered { // only the scheduling loop can run the filters, so its last word stands
		if why.Nodes == nil || why.Nodes.Part != last {
			return -1
		}
		most = min(most, why.Nodes.Placed)
	}
	fewer := *t
	fewer.wants = wants
	n := sort.Search(most, func(n int) bool {
		wants[last].Count = n + 1
		_, b := a.fit(&fewer)
		return b != nil
	})
	return cmp.Or(n, -1)
}

func suggestFewer(g *group, n int) string {
	setting := "spark.executor.instances"
	switch {
	case g.noun() != "executor":
		setting = "the minMember of group " + g.name
	case g.app.forecast.Declared:
		setting = "the declared minimum (" + gang.AnnotationMinExecutors + " or its task group)"
	case g.floor < g.count:
		setting = "spark.dynamicAllocation.initialExecutors"
	}
	return fmt.Sprintf("it fits with %d %ss: set %s to %d", n, g.noun(), setting, n)
}

// holdersOf adds up who has room on the nodes that a Want could use, in the resource that it needs most of.
func (a *Admission) holdersOf(w placement.Want, holds map[*app]int64) {
	name := resources.CPU
	if extended := w.Shape.Requests.Extended(); len(extended) > 0 {
		name = extended[0].Name
	}
	for n := range a.cluster.Pool(w.Shape).Nodes() {
		for _, pl := range a.placesOn(n) {
			holds[pl.group.app] += pl.requests.Get(name)
		}
	}
}

func (a *Admission) summarizeFirst(apps []*app) (rows []status.Application) {
	for _, ap := range apps[:min(len(apps), listed)] {
		rows = append(rows, a.summarize(ap, map[*reason.Reason]*status.Reason{}))
	}
	return rows
}
