package admission

import (
	"iter"
	"slices"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

// fit plans an attempt, or says what blocks it. It changes no account.
func (a *Admission) fit(t *attempt) (placement.Plan, *block) {
	if b := a.checkLimits(t); b != nil {
		return placement.Plan{}, b
	}
	plan := a.planNodes(t)
	if !t.accepts(plan) {
		return plan, a.explainMiss(t, plan.Miss)
	}
	return plan, nil
}

// checkLimits looks at all but the nodes. It cuts a partial attempt down to what its queues have room for.
func (a *Admission) checkLimits(t *attempt) *block {
	seat := t.app.seat
	if q := seat.Queue.Paused(); q != nil && t.ask.kind == forGang {
		return &block{why: &reason.Reason{Kind: reason.QueuePaused, Queue: q.Spec.Path}}
	}
	if t.partial {
		t.wants = t.withinQuota()
	}
	need, applications := t.need(), t.ask.applications()
	if t.hold != nil && t.hold.seat.Queue != seat.Queue {
		applications = 1
	}
	if short := seat.Short(need, applications); short != nil && !t.renews(need) {
		return t.explainShortage(short)
	}
	for _, c := range t.claims {
		for _, account := range c.accounts {
			if slices.Contains(seat.Accounts, account) && c.crowdedOut(account, need) {
				return &block{why: t.behind(c), account: account}
			}
		}
	}
	if why := a.checkQuota(t, t.wants); why != nil {
		return &block{why: why}
	}
	return nil
}

// renews reports whether an admitted gang only asks again for what its slots hold, which a lowered limit lets it keep.
func (t *attempt) renews(need resources.Amount) bool {
	var held resources.Amount
	for _, pl := range t.own {
		held = held.Add(pl.requests)
	}
	return t.hold == nil && held.Lacks(&need) == ""
}

// withinQuota is as much of a partial attempt as its queues hold, but never less than would be of any use.
func (t *attempt) withinQuota() []placement.Want {
	wants, sum, members := slices.Clone(t.asked), resources.Amount{}, 0
	for i := range wants {
		w := &wants[i]
		if !w.Driver {
			w.Count = min(w.Count, t.app.seat.Holds(sum, w.Shape.Requests))
			members += w.Count
		}
		sum = sum.Add(w.Shape.Requests.Times(w.Count))
	}
	if last := len(wants) - 1; members == 0 && last >= 0 {
		wants[last].Count = 1
	}
	return wants
}

// accepts reports whether a plan is good enough. A partial one needs the driver and one member.
func (t *attempt) accepts(plan placement.Plan) bool {
	if plan.Miss == nil || !t.partial || plan.Nodes == nil {
		return plan.Miss == nil
	}
	members := 0
	for i, w := range t.wants {
		if !w.Driver {
			members += len(plan.Nodes[i])
		} else if len(plan.Nodes[i]) == 0 {
			return false
		}
	}
	return members > 0
}

// checkQuota asks whether the namespace's ResourceQuota would let the members that do not exist yet be created.
func (a *Admission) checkQuota(t *attempt, wants []placement.Want) *reason.Reason {
	if a.opts.Quota == nil || t.ask.kind != forGang || t.partial {
		return nil
	}
	var asked []gang.Group
	var created resources.Amount
	for i, w := range wants {
		exist := min(t.groups[i].pending.Len(), w.Count)
		if created = created.Add(w.Shape.Requests.Times(exist)); exist < w.Count {
			asked = append(asked, gang.Group{Name: t.groups[i].noun(), Count: w.Count - exist, Shape: w.Shape})
		}
	}
	if len(asked) == 0 {
		return nil
	}
	limit := a.opts.Quota(t.app.id.namespace, a.uncreated(t.app.id.namespace), asked)
	if limit == nil {
		return nil
	}
	why := &reason.Reason{Kind: reason.NamespaceQuota, Limit: limit, Never: limit.Need > limit.Max-created.Get(limit.Resource)}
	for _, g := range asked {
		why.Parts = append(why.Parts, reason.Part{Noun: g.Name, Count: g.Count, Each: g.Shape.Requests})
	}
	return why
}

// uncreated yields the members that admitted gangs of a namespace are still to create.
func (a *Admission) uncreated(namespace string) iter.Seq[gang.Group] {
	return func(yield func(gang.Group) bool) {
		for ap := range a.unsettled {
			if ap.id.namespace != namespace || ap.phase != admitted {
				continue
			}
			for _, g := range ap.groups {
				if n := g.want - g.live - g.pending.Len(); n > 0 && g.shape != nil && !yield(gang.Group{Count: n, Shape: g.shape}) {
					return
				}
			}
		}
	}
}

// missKey is a gang, and the claim that it was behind.
type missKey struct {
	shapes string
	claim  *claim
}

// missKey returns what an attempt shares its outcome on the nodes with. It is zero if that is nothing.
func (t *attempt) missKey() (key missKey) {
	if len(t.own) > 0 || t.borrowed || t.dry || t.partial || t.shuns || len(t.claims) > 1 || t.request.Topology.Mode == gang.Required {
		return key
	}
	if key.shapes = shapesOf(t.wants); len(t.claims) > 0 {
		key.claim = t.claims[0]
	}
	return key
}

func (a *Admission) planNodes(t *attempt) placement.Plan {
	key := t.missKey()
	if miss := a.line.misses[key]; miss != nil {
		return placement.Plan{Miss: miss}
	}
	r := t.request
	r.Wants, r.Partial = t.wants, t.partial
	if !t.dry {
		r.Filters = a.opts.Filters
	}
	if len(t.claims) > 0 || t.shuns {
		r.Kept = func(n *placement.Node) resources.Amount { return a.keptFrom(t, n) }
	}
	plan := a.cluster.Plan(r)
	if plan.Miss != nil && !plan.Miss.Filtered && key != (missKey{}) {
		a.line.misses[key] = plan.Miss
	}
	return plan
}

// keptFrom is the room on a node that an attempt may not use.
func (a *Admission) keptFrom(t *attempt, n *placement.Node) (kept resources.Amount) {
	if a.shuns(t.app, n) {
		return n.Allocatable
	}
	for _, c := range t.claims {
		kept = kept.Add(c.keeps(n))
	}
	return kept
}

func (a *Admission) explainMiss(t *attempt, miss *placement.Miss) *block {
	b := &block{onNodes: true, filtered: miss.Filtered || t.shuns}
	if miss.Refusal != "" {
		b.why, b.onNodes = reason.Say(reason.PodRefused, "%s", miss.Refusal), false
		return b
	}
	if claims := t.claims; len(claims) > 0 && !miss.Filtered {
		unhindered := *t
		if unhindered.claims = nil; t.request.Topology.Mode == gang.Preferred {
			unhindered.request.Topology.Mode = gang.Anywhere // it is only asked whether there is room
		}
		free := a.planNodes(&unhindered)
		if miss = free.Miss; t.accepts(free) {
			b.why = t.behind(claims[0])
			return b
		}
	}
	nodes := &reason.Nodes{Part: miss.Want, Placed: miss.Placed, Others: miss.Nodes}
	if miss.Apart {
		nodes.Topology = t.request.Topology.Key
	}
	never := !t.partial && !t.borrowed && a.cluster.Barred == 0 && a.never(t) // barred nodes soon come back
	b.why = &reason.Reason{Kind: reason.NodesFull, Parts: t.parts(), Nodes: nodes, Never: never}
	return b
}

// never reports whether an attempt would not fit the nodes even if they were empty.
func (a *Admission) never(t *attempt) bool {
	l, key := &a.line, classKey{gang: shapesOf(t.wants), topology: t.request.Topology, who: t.request.Domain}
	if l.neversOf != a.cluster.Generation || len(l.nevers) > 1<<16 {
		l.nevers, l.neversOf = map[classKey]bool{}, a.cluster.Generation
	}
	never, known := l.nevers[key]
	if !known {
		never = !a.couldFit(t, t.wants, func(n *placement.Node) resources.Amount { return n.Allocatable })
		l.nevers[key] = never
	}
	return never
}

// couldFit reports whether wants would fit the attempt's queues if they were empty, and nodes with some other room.
func (a *Admission) couldFit(t *attempt, wants []placement.Want, room func(*placement.Node) resources.Amount) bool {
	if short := t.app.seat.Short(total(wants), 0); short != nil && short.Never() {
		return false
	}
	r := t.request
	if r.Wants, r.Room = wants, room; r.Topology.Mode != gang.Required {
		r.Topology.Mode = gang.Anywhere
	}
	return a.cluster.Plan(r).Miss == nil
}

func (t *attempt) explainShortage(short *queues.Shortage) *block {
	account := short.Account
	why := &reason.Reason{Kind: reason.QueueFull, Parts: t.parts(), Never: short.Never(),
		Limit: &reason.Limit{Owner: "queue " + account.Queue.Spec.Path, Resource: short.Resource, Max: short.Max, Used: short.Used, Need: short.Need}}
	if account.Holder != "" {
		kind := "user "
		if account.Group {
			kind = "group "
		}
		why.Kind, why.Limit.Owner = reason.LimitReached, kind+account.Holder+" in "+why.Limit.Owner
	}
	return &block{why: why, account: account}
}

func (t *attempt) behind(c *claim) *reason.Reason {
	return &reason.Reason{Kind: reason.BehindClaim, Parts: t.parts(), Queue: c.ask.head().queuePath()}
}

func (t *attempt) parts() []reason.Part {
	parts := make([]reason.Part, len(t.wants))
	for i, w := range t.wants {
		parts[i] = reason.Part{Noun: t.groups[i].noun(), Count: w.Count, Each: w.Shape.Requests}
	}
	return parts
}
