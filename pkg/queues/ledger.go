package queues

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"muster.dev/muster/pkg/resources"
)

// Ledger is the live tree of one Config: who holds what, and whose turn is next. An edit starts a new one.
type Ledger struct {
	Config   *Config
	Root     *Queue
	byPath   map[string]*Queue
	capacity resources.Amount
	turns    uint64
}

// Queue is one queue in a Ledger.
type Queue struct {
	Account
	Spec   *Spec
	Parent *Queue
	// Draining marks a queue that the file no longer names. It goes with its last application.
	Draining bool

	children   map[string]*Queue
	allowances map[allowanceKey]*Account
	users      map[string]*user
	weight     resources.Limits // the guarantee, or the sum of the children's where it has none
	branch     branch
}

type allowanceKey struct {
	group  bool
	holder string
}

// user is one user's part of one queue.
type user struct {
	Account
	branch branch
}

// NewLedger starts the books of a Config, with nothing held.
func NewLedger(config *Config, capacity resources.Amount) *Ledger {
	l := &Ledger{Config: config, byPath: map[string]*Queue{}, capacity: capacity}
	l.Root = l.addTree(config.Root, nil)
	return l
}

func (l *Ledger) addTree(spec *Spec, parent *Queue) *Queue {
	q := l.add(spec, parent)
	sum := map[resources.Name]int64{}
	for _, child := range spec.Children {
		for _, e := range l.addTree(child, q).weight {
			sum[e.Name] = saturatingAdd(sum[e.Name], e.Value)
		}
	}
	if len(q.weight) == 0 {
		q.weight = resources.LimitsOf(sum)
	}
	return q
}

func (l *Ledger) add(spec *Spec, parent *Queue) *Queue {
	q := &Queue{Parent: parent}
	q.Queue, q.branch.queue = q, q
	q.configure(spec)
	if l.byPath[spec.Path] = q; parent != nil {
		q.branch.parent = &parent.branch
		if parent.children == nil {
			parent.children = map[string]*Queue{}
		}
		parent.children[spec.Name] = q
	}
	return q
}

func (q *Queue) configure(spec *Spec) {
	q.Spec, q.Max, q.MaxApplications = spec, spec.Max, spec.MaxApplications
	q.weight = slices.DeleteFunc(slices.Clone(spec.Guaranteed), func(e resources.Entry) bool { return e.Value <= 0 })
}

// open finds or makes the queue of a Spec. One from an earlier Config that this one lacks is draining.
func (l *Ledger) open(spec *Spec) *Queue {
	q := l.byPath[spec.Path]
	if q == nil {
		if !spec.Dynamic { // its guarantee may have gone to another queue
			spec = new(*spec)
			spec.Guaranteed = nil
		}
		q = l.add(spec, l.open(spec.Parent))
		q.Draining = !spec.Dynamic
	} else if spec.Dynamic && spec.Leaf && (q.Spec.Dynamic || q.Draining) {
		q.configure(spec) // its namespace's quota may have changed
		q.Draining = false
	}
	return q
}

// Find returns the live queue of a path, or nil.
func (l *Ledger) Find(path string) *Queue { return l.byPath[path] }

// All yields every queue, parents first and siblings by name.
func (l *Ledger) All() iter.Seq[*Queue] {
	return func(yield func(*Queue) bool) { l.Root.walk(yield) }
}

func (q *Queue) walk(yield func(*Queue) bool) bool {
	if !yield(q) {
		return false
	}
	for _, child := range slices.SortedFunc(maps.Values(q.children), func(a, b *Queue) int { return cmp.Compare(a.Spec.Name, b.Spec.Name) }) {
		if !child.walk(yield) {
			return false
		}
	}
	return true
}

// Within reports whether q is ancestor or lies below it.
func (q *Queue) Within(ancestor *Queue) bool {
	for ; q != nil && q != ancestor; q = q.Parent {
	}
	return q != nil
}

// Paused returns the highest queue at or above q that is paused, which is the one with the property, or nil.
func (q *Queue) Paused() (paused *Queue) {
	for ; q != nil; q = q.Parent {
		if q.Spec.Policy.Paused {
			paused = q
		}
	}
	return paused
}

// Oversubscribed returns a resource whose guarantees add up to more than the cluster has, and their sum.
func (l *Ledger) Oversubscribed() (resources.Entry, bool) {
	for _, e := range l.Root.weight {
		if l.capacity.Pods > 0 && e.Value > l.capacity.Get(e.Name) {
			return e, true
		}
	}
	return resources.Entry{}, false
}

// Share is the queue's dominant share of its guarantee. A queue with no guarantee borrows all that it holds, so its
// share starts at 1 and grows with its part of the nearest max, or of the cluster.
func (l *Ledger) Share(q *Queue) float64 { return l.share(q, q.Used) }

func (l *Ledger) share(q *Queue, used resources.Amount) (share float64) {
	general := false
	for _, e := range q.weight {
		share = max(share, float64(used.Get(e.Name))/float64(e.Value))
		general = general || e.Name == resources.CPU || e.Name == resources.Memory
	}
	if general || share > 0 || used.Pods == 0 {
		return share
	}
	return 1 + l.part(q, used)
}

// part is the largest fraction that used is of what q may hold.
func (l *Ledger) part(q *Queue, used resources.Amount) (part float64) {
	for name, value := range used.All() {
		whole := l.capacity.Get(name)
		for up := q; up != nil; up = up.Parent {
			if limit, ok := up.Max.Get(name); ok {
				whole = min(whole, limit)
				break
			}
		}
		if whole > 0 {
			part = max(part, float64(value)/float64(whole))
		}
	}
	return part
}
