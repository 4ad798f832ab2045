package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// Snapshot copies the state for observers.
func (a *Admission) Snapshot() *status.Snapshot {
	a.now = a.opts.Clock.Now()
	s := &status.Snapshot{Taken: a.now, Leader: true, Capacity: a.cluster.Capacity, QueueFile: a.file.QueueFile, Counters: a.counters}
	if warning := a.Oversubscribed(); warning != "" {
		s.QueueFile.Warnings = append(slices.Clone(s.QueueFile.Warnings), warning)
	}
	rows := map[*queues.Queue]int{}
	for q := range a.ledger.All() {
		rows[q] = len(s.Queues)
		s.Queues = append(s.Queues, a.describeQueue(q))
	}
	a.addMeter(s.Queues, rows)

	s.Applications = a.listApplications(s.Queues, rows)

	held := map[*placement.Node]resources.Amount{}
	for ap := range a.apps {
		if ap.tally.used.Equal(ap.held) {
			continue
		}
		for pl := range ap.places() {
			if pl.pod == nil || pl.pod.state != bound {
				held[pl.node] = held[pl.node].Add(pl.requests)
			}
		}
	}
	for n := range a.cluster.Nodes() {
		if n.Object == nil {
			continue
		}
		row := status.Node{Name: n.Name, Zone: n.Label(corev1.LabelTopologyZone), Allocatable: n.Allocatable}
		row.Held = held[n]
		row.Used = n.Allocatable.Sub(n.Free).Sub(row.Held)
		if n.Barred {
			row.Closed = "it keeps failing its pods"
		} else if n.Object.Spec.Unschedulable {
			row.Closed = "cordoned"
		}
		s.Nodes = append(s.Nodes, row)
	}
	return s
}

// listApplications returns the applications, oldest first, and adds their figures to their queues' rows.
func (a *Admission) listApplications(sums []status.Queue, rows map[*queues.Queue]int) []status.Application {
	var past []*status.Application
	for id, e := range a.past.apps.values {
		if a.byID[id] == nil {
			past = append(past, &e.Application)
		}
	}
	slices.SortFunc(past, func(x, y *status.Application) int {
		return cmp.Or(x.Submitted.Compare(y.Submitted), cmp.Compare(x.ID, y.ID))
	})

	list := make([]status.Application, 0, len(a.apps)+len(past))
	words := map[*reason.Reason]*status.Reason{} // a long line shares a few reasons
	var line []int
	for _, ap := range slices.SortedFunc(maps.Keys(a.apps), older) {
		for ; len(past) > 0 && past[0].Submitted.Before(ap.submitted); past = past[1:] {
			list = append(list, *past[0])
		}
		if list = append(list, a.summarize(ap, words)); ap.seat == nil {
			continue
		}
		row, lacks := &list[len(list)-1], ap.lacks()
		if ap.phase == waiting {
			line = append(line, len(list)-1)
		}
		for q := ap.seat.Queue; q != nil; q = q.Parent {
			sum := &sums[rows[q]]
			sum.Used, sum.Held, sum.Waiting = sum.Used.Add(row.Used), sum.Held.Add(row.Held), sum.Waiting.Add(lacks)
			if ap.phase == waiting {
				sum.WaitingApplications++
			}
		}
	}
	for _, row := range past {
		list = append(list, *row)
	}
	slices.SortStableFunc(line, func(i, j int) int { return cmp.Compare(list[j].Priority, list[i].Priority) })
	ahead := map[string]int{}
	for _, i := range line {
		ahead[list[i].Queue]++
		list[i].Position = ahead[list[i].Queue]
	}
	return list
}

// inLineOrder is the order within one queue, but for the turns that users take.
func inLineOrder(x, y *app) int { return cmp.Or(cmp.Compare(y.priority, x.priority), older(x, y)) }

// Oversubscribed says how the guarantees add up to more than the cluster, if they do.
func (a *Admission) Oversubscribed() string {
	e, over := a.ledger.Oversubscribed()
	if !over {
		return ""
	}
	return fmt.Sprintf("the guarantees add up to %s and the cluster has %s, so they act as weights and cannot all be met at once",
		resources.Words(e.Name, e.Value), resources.Number(e.Name, a.cluster.Capacity.Get(e.Name)))
}

func (a *Admission) describeQueue(q *queues.Queue) status.Queue {
	row := status.Queue{Path: q.Spec.Path, Leaf: q.Spec.Leaf, State: "Active", Dynamic: q.Spec.Dynamic, Guaranteed: q.Spec.Guaranteed,
		Max: q.Max, MaxApplications: q.MaxApplications, RunningApplications: q.Applications, Share: a.ledger.Share(q)}
	if q.Parent != nil {
		row.Parent = q.Parent.Spec.Path
	}
	if q.Draining {
		row.State = "Draining"
	} else if q.Paused() != nil {
		row.State = "Paused"
	}
	return row
}

// lacks is what an application asks for and has no place for.
func (ap *app) lacks() (sum resources.Amount) {
	for _, g := range ap.groups {
		n := max(g.missing(), g.pending.Len()-len(g.slots))
		if ap.phase == waiting {
			n = max(n, g.count-g.live)
		}
		if n > 0 && g.shape != nil && ap.phase <= admitted {
			sum = sum.Add(g.shape.Requests.Times(n))
		}
	}
	return sum
}

// tally is what an application's pods add up to.
type tally struct {
	used           resources.Amount
	bound, pending int
}

func (ap *app) recount() *tally {
	t := &tally{}
	for p := range ap.pods {
		if p.state == bound && !p.place.excused {
			t.used = t.used.Add(p.place.requests)
		}
		switch {
		case p == ap.driver || p.leaving:
		case p.state == bound:
			t.bound++
		default:
			t.pending++
		}
	}
	return t
}

func (a *Admission) summarize(ap *app, words map[*reason.Reason]*status.Reason) status.Application {
	row := status.Application{Namespace: ap.id.namespace, ID: ap.id.id, Name: cmp.Or(ap.lead.AppName, ap.id.id), Pod: ap.lead.Object.Name,
		Queue: ap.queuePath(), User: ap.identity.User, Priority: ap.priority,
		Submitted: ap.submitted, Admitted: ap.admittedAt, Ended: ap.endedAt, Wanted: ap.members(countOf)}
	if ap.tally == nil {
		ap.tally = ap.recount()
	}
	row.Used, row.Bound, row.Pending = ap.tally.used, ap.tally.bound, ap.tally.pending
	row.Held = ap.held.Sub(row.Used)
	row.State = [...]status.State{status.Waiting, status.Running, status.Holding, status.Finished, status.Finished}[ap.phase]
	if ap.phase == admitted && (!ap.takesMembers() || ap.highWater <= row.Wanted && row.Bound < min(row.Wanted, ap.members(wantOf))) {
		row.State = status.Starting
	}
	if why := ap.reason(); why != nil {
		if words[why] == nil {
			words[why] = &status.Reason{Kind: string(why.Kind), Message: why.String()}
		}
		row.Reason = words[why]
	}
	return row
}
