package queues

import (
	"cmp"
	"math"
	"time"

	"muster.dev/muster/internal/ranked"
	"muster.dev/muster/pkg/resources"
)

// Ticket is one ask's place in line.
type Ticket struct {
	Seat     *Seat
	Priority int32
	// Since and Serial order asks that are otherwise equal.
	Since  time.Time
	Serial uint64
	// Surplus asks go after whole gangs. Holding is what the application has, which orders them under the fair policy.
	Surplus bool
	Holding resources.Amount
	// Ask is the holder's own.
	Ask any

	branch branch
}

// branch is a node of the line: a queue, a user within one, or a ticket. A branch is in its parent's heap while some
// ticket is below it, so that choosing the next ticket is one walk down from the root.
type branch struct {
	ranked.Spot
	parent *branch
	below  ranked.Heap[*branch]
	rank   rank
	served uint64 // the ledger's turn at which it last got room

	queue  *Queue // exactly one of these is set
	user   *user
	ticket *Ticket
}

type rank struct {
	priority int64
	share    float64
	since    int64
	serial   uint64
}

// Before orders siblings.
func (b *branch) Before(other *branch) bool { return b.compare(b.rank, other, other.rank) < 0 }

func (b *branch) compare(x rank, other *branch, y rank) int {
	priority, share := cmp.Compare(y.priority, x.priority), cmp.Compare(x.share, y.share)
	age := cmp.Or(cmp.Compare(b.served, other.served), cmp.Compare(x.since, y.since), cmp.Compare(x.serial, y.serial))
	switch {
	case !b.parent.owner().Spec.Policy.IgnorePriority:
		return cmp.Or(priority, share, age)
	case b.queue != nil && other.queue != nil:
		return cmp.Or(share, priority, age)
	}
	return cmp.Or(share, age)
}

func (b *branch) owner() *Queue {
	if b.user != nil {
		return b.user.Queue
	}
	return b.queue
}

// rankOf is the rank of b when the best ticket below it has rank below.
func (l *Ledger) rankOf(b *branch, below rank) rank {
	switch {
	case b.queue != nil:
		below.priority, below.share = b.queue.raise(below.priority), l.Share(b.queue)
	case b.user != nil:
		below.share = l.part(b.user.Queue, b.user.Used)
	default:
		t := b.ticket
		below = rank{priority: int64(t.Priority), since: t.Since.UnixNano(), serial: t.Serial}
		if t.Surplus {
			below.share = 1
			if t.Seat.Queue.Spec.Policy.Fair {
				below.share += l.part(t.Seat.Queue, t.Holding)
			}
		}
	}
	return below
}

// raise turns a priority inside the queue into the one that its parent sees.
func (q *Queue) raise(priority int64) int64 {
	if q.Spec.Policy.PriorityFence {
		priority = 0
	}
	return min(max(priority+int64(q.Spec.Policy.PriorityOffset), math.MinInt32), math.MaxInt32)
}

// rerank moves b and each branch above it to where it now belongs.
func (l *Ledger) rerank(b *branch) {
	for ; b.parent != nil; b = b.parent {
		if b.below.Len() == 0 {
			b.parent.below.Remove(b)
			continue
		}
		b.rank = l.rankOf(b, b.below.Top().rank)
		b.parent.below.Put(b)
	}
}

// SetCapacity tells the ledger the size of the cluster, which shares with no guarantee are measured against.
func (l *Ledger) SetCapacity(capacity resources.Amount) {
	if !l.capacity.Equal(capacity) {
		l.capacity = capacity
		l.resort(&l.Root.branch)
	}
}

func (l *Ledger) resort(b *branch) {
	for _, child := range b.below.Items() {
		var top rank
		if child.ticket == nil {
			l.resort(child)
			top = child.below.Top().rank
		}
		child.rank = l.rankOf(child, top)
	}
	b.below.Resort()
}

func (t *Ticket) attach() *branch {
	t.branch.ticket, t.branch.parent = t, &t.Seat.user.branch
	return &t.branch
}

// Enqueue puts a ticket in line, or moves it after a change. While it is in line, its Seat may only be changed for
// one of the same user and queue.
func (l *Ledger) Enqueue(t *Ticket) {
	b := t.attach()
	b.rank = l.rankOf(b, rank{})
	b.parent.below.Put(b)
	l.rerank(b.parent)
}

// Dequeue takes a ticket out of line, if it is in.
func (l *Ledger) Dequeue(t *Ticket) {
	if t.branch.Queued() {
		t.branch.parent.below.Remove(&t.branch)
		l.rerank(t.branch.parent)
	}
}

// Next returns the ticket whose turn it is, or nil.
func (l *Ledger) Next() *Ticket {
	b := &l.Root.branch
	for b.below.Len() > 0 {
		b = b.below.Top()
	}
	return b.ticket
}

// Served notes that the seat got room, so that equal shares take turns.
func (s *Seat) Served() {
	s.ledger.turns++
	for b := &s.user.branch; b != nil; b = b.parent {
		b.served = s.ledger.turns
	}
	s.ledger.rerank(&s.user.branch)
}

// fork returns the sibling branches at which two tickets part, with their ranks if those two were all that waited.
func (l *Ledger) fork(t, u *Ticket) (x, y *branch, rx, ry rank) {
	x, y = t.attach(), u.attach()
	rx, ry = l.rankOf(x, rx), l.rankOf(y, ry)
	for dx, dy := x.depth(), y.depth(); x.parent != y.parent; {
		if dx >= dy {
			x, dx = x.parent, dx-1
			rx = l.rankOf(x, rx)
		} else {
			y, dy = y.parent, dy-1
			ry = l.rankOf(y, ry)
		}
	}
	return x, y, rx, ry
}

func (b *branch) depth() (n int) {
	for ; b != nil; b = b.parent {
		n++
	}
	return n
}

// Compare orders two tickets as the line would, whether or not they are in it.
func (l *Ledger) Compare(t, u *Ticket) int {
	x, y, rx, ry := l.fork(t, u)
	return x.compare(rx, y, ry)
}

// Precedence remembers whom a claim has outranked. Room kept for the claim drains from those queues and users, which
// lowers their shares: without this memory they would win it back before the gang fits.
type Precedence struct{ passed map[branchName]bool }

// branchName names a queue, or a user within one, from one ledger to the next.
type branchName struct{ queue, user string }

func (b *branch) name() branchName {
	if b.user != nil {
		return branchName{b.user.Queue.Spec.Path, b.user.Holder}
	}
	return branchName{queue: b.queue.Spec.Path}
}

// HoldsOff reports whether the claim of one ticket ranks above another ticket.
func (l *Ledger) HoldsOff(p *Precedence, claimant, other *Ticket) bool {
	x, y, rx, ry := l.fork(claimant, other)
	if x.compare(rx, y, ry) >= 0 {
		return y.ticket == nil && p.passed[y.name()] && rx.priority >= ry.priority
	}
	if y.ticket == nil {
		if p.passed == nil {
			p.passed = map[branchName]bool{}
		}
		p.passed[y.name()] = true
	}
	return true
}
