package admission

import (
	"fmt"
	"iter"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/placement"
	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/resources"
)

// Audit recounts every account from the pods and slots, repairs what differs, and says what that was.
func (a *Admission) Audit() (drift []string) {
	found := func(format string, args ...any) { drift = append(drift, fmt.Sprintf(format, args...)) }
	onNode := map[*placement.Node]resources.Amount{}
	for _, f := range a.foreign {
		onNode[f.node] = onNode[f.node].Add(f.requests)
	}
	inAccount, running := map[*queues.Account]resources.Amount{}, map[*queues.Account]int{}
	for ap := range a.apps {
		var held resources.Amount
		live := map[*group]int{}
		for pl := range ap.places() {
			if pl.pod != nil && !pl.pod.leaving {
				live[pl.group]++
			}
			if onNode[pl.node] = onNode[pl.node].Add(pl.requests); !pl.excused {
				held = held.Add(pl.requests)
			}
		}
		if !held.Equal(ap.held) {
			found("application %s/%s holds %v and was charged %v", ap.id.namespace, ap.id.id, held.List(), ap.held.List())
			ap.held = held
		}
		for _, g := range ap.groups {
			if g.live != live[g] || g.want < g.live+len(g.slots) || g.lifted != 0 {
				found("application %s/%s has %d members and %d slots, and was thought to have %d of %d", ap.id.namespace, ap.id.id, live[g], len(g.slots), g.live, g.want)
				g.live, g.want, g.lifted = live[g], max(g.want, live[g]+len(g.slots)), 0
			}
		}
		for i := 0; ap.seat != nil && i < len(ap.seat.Accounts); i++ {
			account := ap.seat.Accounts[i]
			if inAccount[account] = inAccount[account].Add(held); ap.counted {
				running[account]++
			}
		}
	}
	for q := range a.ledger.All() {
		inAccount[&q.Account] = inAccount[&q.Account].Add(resources.Amount{})
	}
	for account, used := range inAccount {
		if !used.Equal(account.Used) || running[account] != account.Applications {
			found("queue %s %s holds %v in %d applications and was charged %v in %d",
				account.Queue.Spec.Path, account.Holder, used.List(), running[account], account.Used.List(), account.Applications)
		}
	}
	for n := range a.cluster.Nodes() {
		if free := n.Allocatable.Sub(onNode[n]); !free.Equal(n.Free) {
			found("node %s has %v free and was thought to have %v", n.Name, free.List(), n.Free.List())
			a.cluster.Give(n, free.Sub(n.Free))
			a.nodeChanged(n)
		}
	}
	if len(drift) > 0 {
		a.Drifted(len(drift))
		a.reopen(a.ledger.Config)
	}
	return drift
}

// Drifted counts differences that were found outside, between the books and the cluster.
func (a *Admission) Drifted(n int) {
	a.begin()
	a.counters.Drift += uint64(n)
}

// Pods yields each pod that is on the books, with its node if it is bound.
func (a *Admission) Pods() iter.Seq2[types.UID, string] {
	return func(yield func(types.UID, string) bool) {
		for uid, f := range a.foreign {
			if !yield(uid, f.node.Name) {
				return
			}
		}
		for p := range maps.Values(a.pods) {
			if !yield(p.uid(), p.Object.Spec.NodeName) {
				return
			}
		}
	}
}
