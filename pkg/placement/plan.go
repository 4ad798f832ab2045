package placement

import (
	"cmp"
	"slices"

	"github.com/bits-and-blooms/bitset"
	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// Want is a number of pods of one shape.
type Want struct {
	Shape *gang.Shape
	Count int
	// Own is set when Shape.Pod is the very pod to place, so that its volume claims count.
	Own bool
	// Driver marks the pod that a partial plan places first, and that may lie outside a preferred domain.
	Driver bool
}

// Request is a gang to place.
type Request struct {
	Wants []Want
	// Topology has its Key filled in. Domain is where the gang already is: it is tried first, or alone if required.
	Topology gang.Topology
	Domain   string
	// Partial places what fits, instead of all or nothing.
	Partial bool
	// Room stands in for each node's free room, and Kept is the part of that which the gang may not use. Either may be nil.
	Room, Kept func(*Node) resources.Amount
	// Filters can refuse nodes that have room, if it is set.
	Filters Filters
}

// Filters are the rules that placement does not know itself: those of the scheduler's stock plugins.
type Filters interface {
	Begin(wants []Want) Trial
}

// Trial judges the nodes of one plan, in the order in which the plan takes them. A refusal of "" accepts.
type Trial interface {
	// Start turns to a shape, or to a new pass over the nodes for the same one. It can refuse all nodes at once.
	Start(want Want) (refusal string)
	Check(n *Node) (refusal string)
	// Place notes that one pod of the shape goes to n.
	Place(n *Node)
	End()
}

// Plan is a node for each pod. It holds nothing until its owner takes the room.
type Plan struct {
	// Nodes has a list for each Want, in the order in which the pods must be bound.
	Nodes [][]*Node
	// Miss is nil when every pod has a node.
	Miss *Miss
}

// Miss says why a gang does not fit.
type Miss struct {
	// Want is the index of the shape that fell short, and Placed how many of it fit.
	Want, Placed int
	// hopeless is set when no pod of the first shape had room, so that no other order would do better.
	hopeless bool
	// Filtered is set when there was room that the filters refused. Refusal is set when they refused the shape outright.
	Filtered bool
	Refusal  string
	// Apart is set when the gang fits, but not within one required domain.
	Apart bool
	// Nodes counts the nodes by why they take no more.
	Nodes map[string]int
}

const (
	// domainTrials bounds the domains that have room and are then refused by the filters, since each trial runs PreFilter.
	domainTrials = 32
	// fewDomains are tried one by one. Of more, those without room are weeded out first.
	fewDomains = 8
)

// Plan places a gang.
func (c *Cluster) Plan(r Request) Plan {
	if len(r.Wants) == 0 {
		return Plan{}
	}
	plan := c.plan(r)
	if plan.Miss == nil || !plan.Miss.Filtered || r.Partial {
		return plan
	}
	// Where members must be beside each other, the first one's node decides for all, so each domain deserves a try.
	for _, key := range ownAffinities(r.Wants) {
		beside := r
		beside.Topology, beside.Domain = gang.Topology{Mode: gang.Preferred, Key: key}, ""
		if f := c.planNear(beside, nil); f != nil && (r.Topology.Mode != gang.Required || f.within(r.Topology.Key, r.Domain)) {
			return f.Plan
		}
	}
	return plan
}

// within reports whether all nodes have one value of a label, which must be the given one unless that is empty.
func (p Plan) within(key, value string) bool {
	for _, n := range slices.Concat(p.Nodes...) {
		if value = cmp.Or(value, n.Label(key)); value == "" || n.Label(key) != value {
			return false
		}
	}
	return true
}

// plan first asks whether there is room at all, which is cheap, and then tries one domain at a time.
func (c *Cluster) plan(r Request) Plan {
	open := c.arrange(r, scope{}, false)
	if open.Miss != nil && !r.Partial {
		return open.explained()
	}
	if open.Miss == nil && wantsNearness(r) {
		if near := c.planNear(r, open.Nodes[open.order[0]]); near != nil {
			return near.Plan
		}
	}
	anywhere := scope{}
	if r.Topology.Mode == gang.Required {
		if !r.Partial {
			return Plan{Miss: &Miss{Want: open.order[0], Apart: true, Filtered: r.Filters != nil && Entangled(r.Wants)}}
		}
		anywhere.domain = c.roomiest(r)
	} else if r.Filters == nil {
		return open.explained()
	}
	return c.arrange(r, anywhere, true).explained()
}

// Holds returns how many pods of a shape the nodes have room for, or most if that is less.
func (c *Cluster) Holds(shape *gang.Shape, most int) (n int) {
	sets := c.memory.narrow(c.cpu.narrow(nil, shape.Requests.CPU), shape.Requests.Memory)
	c.each(&c.Pool(shape).members, sets, func(node *Node) bool {
		n += node.Free.Holds(&shape.Requests)
		return n < most
	})
	return min(n, most)
}

// wantsNearness leaves out the gangs that only prefer one domain, and whose own constraints spread them over several.
func wantsNearness(r Request) bool {
	if r.Topology.Mode != gang.Preferred {
		return r.Topology.Mode == gang.Required
	}
	spreads := slices.ContainsFunc(r.Wants, func(w Want) bool {
		return slices.ContainsFunc(w.Shape.Pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.TopologyKey == r.Topology.Key
		})
	})
	return !spreads && (r.Domain != "" || len(r.Wants) > 1 || len(r.Wants) == 1 && r.Wants[0].Count > 1)
}

// planNear looks for one domain that holds the gang: on the nodes that it likes best, then on any, then with the
// driver elsewhere. It starts with the domain of the hint, which is where the node sort policy would put it.
func (c *Cluster) planNear(r Request, hint []*Node) *fill {
	all := c.domainsOf(r.Topology.Key)
	names := c.candidates(r, all)
	if len(names) > fewDomains { // as with a label of each node's own
		most, holds := c.holdsByDomain(r)
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return holds[name] < most.Count })
	}
	if r.Domain == "" && len(hint) > 0 {
		names = toFront(names, hint[0].Label(r.Topology.Key))
	}
	var scopes []scope
	if r.Domain == "" && slices.ContainsFunc(r.Wants, func(w Want) bool { return len(c.Pool(w.Shape).tiers) > 1 }) {
		scopes = append(scopes, scope{bestTier: true})
	}
	scopes = append(scopes, scope{})
	if r.Topology.Mode == gang.Preferred && slices.ContainsFunc(r.Wants, func(w Want) bool { return w.Driver }) {
		scopes = append(scopes, scope{driverFree: true})
	}
	for _, s := range scopes {
		trials := 0
		for _, name := range names {
			s.domain = all.nodes[name]
			f := c.arrange(r, s, false)
			if f.Miss == nil && r.Filters != nil {
				if trials++; trials > domainTrials {
					break
				}
				f = c.arrange(r, s, true)
			}
			if f.Miss == nil {
				return f
			}
			if f.Miss.Refusal != "" && r.Topology.Mode == gang.Required {
				return f
			}
		}
	}
	return nil
}

// candidates lists the domains that a request may use, its own first.
func (c *Cluster) candidates(r Request, all *domains) []string {
	if r.Domain == "" || r.Topology.Mode != gang.Required {
		return toFront(all.names, r.Domain)
	}
	if all.nodes[r.Domain] == nil {
		return nil
	}
	return []string{r.Domain}
}

func toFront(names []string, name string) []string {
	if i := slices.Index(names, name); i > 0 {
		return slices.Concat(names[i:i+1], names[:i], names[i+1:])
	}
	return names
}

// holdsByDomain returns the Want with the most pods, and how many of them each domain has room for.
func (c *Cluster) holdsByDomain(r Request) (Want, map[string]int) {
	most := slices.MaxFunc(r.Wants, func(x, y Want) int { return cmp.Compare(rarity(x), rarity(y)) })
	c.fills++
	f, holds := &fill{Request: r, cluster: c, id: c.fills}, map[string]int{}
	for n := range f.candidates(most) {
		room := f.room(n)
		holds[n.Label(r.Topology.Key)] += room.Holds(&most.Shape.Requests)
	}
	return most, holds
}

// roomiest returns the nodes of the domain that holds most of the gang.
func (c *Cluster) roomiest(r Request) *bitset.BitSet {
	all := c.domainsOf(r.Topology.Key)
	names := c.candidates(r, all)
	if len(names) == 0 {
		return &bitset.BitSet{}
	}
	_, holds := c.holdsByDomain(r)
	return all.nodes[slices.MaxFunc(names, func(x, y string) int { return cmp.Compare(holds[x], holds[y]) })]
}

// arrange fills a scope with the largest shape first. Where that leaves a rarer shape no node, such as a driver with
// its own selector, it tries again with the rarest first, each on the node where it costs the others least.
func (c *Cluster) arrange(r Request, s scope, filtered bool) *fill {
	order := make([]int, len(r.Wants))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		return cmp.Or(cmp.Compare(c.size(r.Wants[j]), c.size(r.Wants[i])), cmp.Compare(rarity(r.Wants[j]), rarity(r.Wants[i])))
	})
	f := c.fill(r, s, order, filtered, false)
	if f.Miss == nil || len(order) == 1 || f.Miss.hopeless && !r.Partial {
		return f
	}
	order = slices.Clone(order)
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(rarity(r.Wants[i]), rarity(r.Wants[j])) })
	return c.fill(r, s, order, filtered, true)
}

func rarity(w Want) int {
	if w.Driver {
		return 0
	}
	return w.Count
}

// size is the largest part of the cluster that one pod takes.
func (c *Cluster) size(w Want) (size float64) {
	for name, value := range w.Shape.Requests.All() {
		if name != resources.Pods {
			size = max(size, float64(value)/float64(c.Capacity.Get(name)))
		}
	}
	return size
}
