package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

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

	words := map[*reason.Reason]*status.Reason{} // a long line shares a few reasons
	positions := map[*queues.Queue]int{}
	s.Applications = make([]status.Application, 0, len(a.apps)+len(a.past.apps.values))
	for _, ap := range slices.SortedFunc(maps.Keys(a.apps), inLineOrder) {
		row := a.summarize(ap, words)
		if ap.seat != nil {
			if ap.phase == waiting {
				positions[ap.seat.Queue]++
				row.Position = positions[ap.seat.Queue]
			}
			lacks := ap.lacks()
			for q := ap.seat.Queue; q != nil; q = q.Parent {
				sum := &s.Queues[rows[q]]
				sum.Used, sum.Held, sum.Waiting = sum.Used.Add(row.Used), sum.Held.Add(row.Held), sum.Waiting.Add(lacks)
				if ap.phase == waiting {
					sum.WaitingApplications++
				}
			}
		}
		s.Applications = append(s.Applications, row)
	}
	for id, past := range a.past.apps.values {
		if a.byID[id] == nil {
			s.Applications = append(s.Applications, past.Application)
		}
	}
	sortBySubmission(s.Applications)

	for n := range a.cluster.Nodes() {
		if n.Object == nil {
			continue
		}
		row := status.Node{Name: n.Name, Zone: n.Label(corev1.LabelTopologyZone), Allocatable: n.Allocatable}
		for _, pl := range a.placesOn(n) {
			if pl.pod == nil || pl.pod.state != bound {
				row.Held = row.Held.Add(pl.requests)
			}
		}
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

// sortBySubmission moves each large row once.
func sortBySubmission(rows []status.Application) {
	order := make([]*status.Application, len(rows))
	for i, row := range slices.Clone(rows) {
		order[i] = &row
	}
	slices.SortStableFunc(order, func(x, y *status.Application) int { return x.Submitted.Compare(y.Submitted) })
	for i, row := range order {
		rows[i] = *row
	}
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

// addMeter gives each queue the resource-seconds of its subtree, queues that have gone included.
func (a *Admission) addMeter(list []status.Queue, rows map[*queues.Queue]int) {
	for path, u := range a.meter.byPath {
		u.advance(a.now)
		for a.ledger.Find(path) == nil && strings.Contains(path, ".") {
			path = path[:strings.LastIndexByte(path, '.')]
		}
		for q := a.ledger.Find(path); q != nil && len(u.seconds) > 0; q = q.Parent {
			row := &list[rows[q]]
			if row.ResourceSeconds == nil {
				row.ResourceSeconds = map[resources.Name]float64{}
			}
			for name, seconds := range u.seconds {
				row.ResourceSeconds[name] += seconds
			}
		}
	}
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

func (a *Admission) summarize(ap *app, words map[*reason.Reason]*status.Reason) status.Application {
	row := status.Application{Namespace: ap.id.namespace, ID: ap.id.id, Name: cmp.Or(ap.lead.AppName, ap.id.id), Pod: ap.lead.Object.Name,
		Queue: ap.queuePath(), User: ap.identity.User, Priority: ap.priority,
		Submitted: ap.submitted, Admitted: ap.admittedAt, Ended: ap.endedAt, Wanted: ap.members(countOf)}
	if ap.phase == waiting && ap.held.IsZero() {
		if row.Pending = len(ap.pods); ap.driver != nil {
			row.Pending--
		}
	} else {
		for p := range ap.pods {
			if p.state == bound && !p.place.excused {
				row.Used = row.Used.Add(p.place.requests)
			}
			switch {
			case p == ap.driver || p.leaving:
			case p.state == bound:
				row.Bound++
			default:
				row.Pending++
			}
		}
	}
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
