package admission

import (
	"slices"
	"sort"
	"time"

	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

// cutDown shrinks towards its minimum a gang under dynamic allocation that could never fit, and reports whether it did.
func (a *Admission) cutDown(t *attempt, why *reason.Reason) bool {
	i := slices.IndexFunc(t.groups, (*group).elastic)
	if i < 0 || !why.Never && (!a.reached(a.cutAt(t, why)) || a.cluster.Barred > 0 || a.couldFit(t, t.asked, besideForeign)) {
		return false
	}
	g, wants := t.groups[i], slices.Clone(t.asked)
	cut := sort.Search(g.count-max(g.floor, 1)+1, func(cut int) bool {
		wants[i].Count = t.asked[i].Count - cut
		quota := a.checkQuota(t, wants)
		return (quota == nil || !quota.Never) && a.couldFit(t, wants, besideForeign)
	})
	if cut == 0 || g.count-cut < max(g.floor, 1) {
		return false
	}
	a.withdraw(t.app)
	a.announce(t.app, false, NoticeGangCut, "%d initial executors could never fit, so it starts with %d", g.count, g.count-cut)
	g.count -= cut
	a.touch(t.app)
	return true
}

// cutAt is when other schedulers' pods are taken to stay, for a gang that could be cut down. Some of them soon end, and
// some, such as those of DaemonSets, never do. It is the zero time for any other attempt.
func (a *Admission) cutAt(t *attempt, why *reason.Reason) time.Time {
	if t.ask.kind != forGang || t.partial || why.Kind != reason.NodesFull || !slices.ContainsFunc(t.groups, (*group).elastic) {
		return time.Time{}
	}
	return t.app.asked.Add(a.opts.Timers.ClaimPatience)
}

func (g *group) elastic() bool { return !g.leads && g.count > max(g.floor, 1) }

func besideForeign(n *placement.Node) resources.Amount { return n.Allocatable.Sub(n.Lasting) }
