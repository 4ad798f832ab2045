package placement

import (
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/bits-and-blooms/bitset"
	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/resources"
)

// scope narrows the nodes that one fill may use.
type scope struct {
	domain     *bitset.BitSet // nil is the whole cluster
	bestTier   bool
	driverFree bool // the driver may lie outside the domain
}

// fill is one greedy attempt at a plan. What it takes is noted on the nodes, and is void once the next fill starts.
type fill struct {
	Plan
	Request
	cluster *Cluster
	scope   scope
	order   []int
	id      uint64
	trial   Trial
	refused map[string]int
}

func (c *Cluster) fill(r Request, s scope, order []int, filtered, thrifty bool) *fill {
	c.fills++
	f := &fill{Plan: Plan{Nodes: make([][]*Node, len(r.Wants))}, Request: r, cluster: c, scope: s, order: order, id: c.fills}
	if filtered && r.Filters != nil {
		f.trial = r.Filters.Begin(r.Wants)
		defer f.trial.End()
	}
	for at, i := range order {
		nodes := f.candidates(r.Wants[i])
		if last := order[len(order)-1]; thrifty && i != last {
			nodes = f.cheapest(nodes, r.Wants[i], r.Wants[last])
		}
		if c.spread && at > 0 {
			nodes = f.untouchedFirst(nodes)
		}
		refusal := f.place(i, nodes)
		if placed := len(f.Nodes[i]); placed < r.Wants[i].Count && f.Miss == nil {
			filtered := refusal != "" || len(f.refused) > 0
			f.Miss = &Miss{Want: i, Placed: placed, hopeless: at == 0 && placed == 0 && !filtered, Filtered: filtered, Refusal: refusal, Nodes: f.refused}
			if !r.Partial {
				break
			}
		}
	}
	return f
}

// place finds nodes for one Want. A shape that other pods constrain, or that should be spread, takes one place on each
// node per pass; any other fills each node in turn.
func (f *fill) place(i int, nodes iter.Seq[*Node]) (refusal string) {
	w := f.Wants[i]
	each, perPass := &w.Shape.Requests, math.MaxInt
	if (f.cluster.spread || scatters(w.Shape.Pod)) && (f.trial != nil || f.Filters == nil) {
		perPass = 1
	}
	entangled := w.Shape.Entangled && f.trial != nil
	for before := -1; before < len(f.Nodes[i]) && len(f.Nodes[i]) < w.Count; {
		if f.trial != nil && (before < 0 || entangled) {
			if refusal = f.trial.Start(w); refusal != "" {
				return refusal
			}
		}
		before, f.refused = len(f.Nodes[i]), nil
		for n := range nodes {
			room := f.room(n)
			for k := range min(room.Holds(each), perPass, w.Count-len(f.Nodes[i])) {
				if (k == 0 || entangled) && !f.accepts(n) {
					break
				}
				f.take(i, n)
			}
			if len(f.Nodes[i]) == w.Count {
				return ""
			}
		}
		if perPass > 1 && !entangled {
			break
		}
	}
	return ""
}

// scatters reports whether a pod would rather be away from others of its kind.
func scatters(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	return a != nil && a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable == corev1.ScheduleAnyway
		})
}

func (f *fill) accepts(n *Node) bool {
	if f.trial == nil {
		return true
	}
	refusal := f.trial.Check(n)
	if refusal != "" {
		if f.refused == nil {
			f.refused = map[string]int{}
		}
		f.refused[refusal]++
	}
	return refusal == ""
}

func (f *fill) take(i int, n *Node) {
	if n.plan != f.id {
		n.plan, n.planned = f.id, resources.Amount{}
	}
	n.planned = n.planned.Add(f.Wants[i].Shape.Requests)
	f.Nodes[i] = append(f.Nodes[i], n)
	if f.trial != nil {
		f.trial.Place(n)
	}
}

func (f *fill) room(n *Node) resources.Amount {
	room := n.Free
	if f.Room != nil {
		room = f.Room(n)
	}
	if f.Kept != nil {
		room = room.Sub(f.Kept(n))
	}
	if n.plan == f.id {
		room = room.Sub(n.planned)
	}
	return room
}

// candidates yields the nodes of a Want's pool that are in scope, in the order of the node sort policy.
func (f *fill) candidates(w Want) iter.Seq[*Node] {
	c, tiers := f.cluster, f.cluster.Pool(w.Shape).tiers
	if f.scope.bestTier {
		tiers = tiers[:min(1, len(tiers))]
	}
	domains := []*bitset.BitSet{f.scope.domain}
	if w.Driver && f.scope.driverFree {
		domains = append(domains, nil)
	}
	return func(yield func(*Node) bool) {
		var space [4]*bitset.BitSet
		for _, domain := range domains {
			for _, t := range tiers {
				sets := append(space[:0], t.nodes)
				if domain != nil {
					sets = append(sets, domain)
				}
				if f.Room == nil {
					sets = c.memory.narrow(c.cpu.narrow(sets, w.Shape.Requests.CPU), w.Shape.Requests.Memory)
				}
				for level := range levels {
					if !c.spread {
						level = levels - 1 - level
					}
					if c.counts[level] > 0 && !c.each(&c.levels[level], sets, yield) {
						return
					}
				}
			}
		}
	}
}

// each yields the nodes of one set that are in all the others too.
func (c *Cluster) each(set *bitset.BitSet, others []*bitset.BitSet, yield func(*Node) bool) bool {
	words := set.Words()
	for _, other := range others {
		words = words[:min(len(words), len(other.Words()))]
	}
	for i, word := range words {
		for k := len(others) - 1; k >= 0 && word != 0; k-- {
			word &= others[k].Words()[i]
		}
		for ; word != 0; word &= word - 1 {
			if !yield(c.nodes[i*64+bits.TrailingZeros64(word)]) {
				return false
			}
		}
	}
	return true
}

// untouchedFirst puts last the nodes that the plan has taken from: the index does not know of that yet.
func (f *fill) untouchedFirst(nodes iter.Seq[*Node]) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		var touched []*Node
		for n := range nodes {
			if n.plan == f.id {
				touched = append(touched, n)
			} else if !yield(n) {
				return
			}
		}
		slices.Values(touched)(yield)
	}
}

// cheapest reorders the nodes by how many pods of another Want each loses when it takes one of w.
func (f *fill) cheapest(nodes iter.Seq[*Node], w, other Want) iter.Seq[*Node] {
	pool, byLoss := f.cluster.Pool(other.Shape), map[int][]*Node{}
	var losses []int
	for n := range nodes {
		room, loss := f.room(n), 0
		if room.Lacks(&w.Shape.Requests) != "" {
			continue
		}
		if pool.members.Test(n.Index) {
			left := room.Sub(w.Shape.Requests)
			loss = room.Holds(&other.Shape.Requests) - left.Holds(&other.Shape.Requests)
		}
		if byLoss[loss] == nil {
			losses = append(losses, loss)
		}
		byLoss[loss] = append(byLoss[loss], n)
	}
	slices.Sort(losses)
	var sorted []*Node
	for _, loss := range losses {
		sorted = append(sorted, byLoss[loss]...)
	}
	return slices.Values(sorted)
}
