package queues

import (
	"math"

	"muster.dev/muster/pkg/resources"
)

// Account is what a queue, or a user or group within one, holds and may hold.
type Account struct {
	Queue *Queue
	// Holder is the user or group, and empty for the queue's own account.
	Holder          string
	Group           bool
	Max             resources.Limits
	MaxApplications int
	Used            resources.Amount
	Applications    int

	seats int
}

// Seat is one application's tie to its accounts.
type Seat struct {
	Queue *Queue
	// Accounts lists the limits of the user and the group, then the queue and each of its ancestors.
	Accounts []*Account

	ledger *Ledger
	user   *user
}

// Shortage is a limit that an ask would pass.
type Shortage struct {
	Account *Account
	// Resource is empty when the limit is on the number of applications.
	Resource        resources.Name
	Max, Used, Need int64
}

// Never reports whether the ask alone passes the limit.
func (s *Shortage) Never() bool { return s.Need > s.Max }

// Seat opens the accounts of an application that id runs in spec's queue.
func (l *Ledger) Seat(spec *Spec, id Identity) *Seat {
	q := l.open(spec)
	s := &Seat{Queue: q, ledger: l, user: q.users[id.User]}
	if s.user == nil {
		s.user = &user{Account: Account{Queue: q, Holder: id.User}, branch: branch{parent: &q.branch}}
		s.user.branch.user = s.user
		if q.users == nil {
			q.users = map[string]*user{}
		}
		q.users[id.User] = s.user
	}
	s.user.seats++
	governing := q
	for governing.Draining { // its limits went with the old file, and its ancestors' are in the new one
		governing = governing.Parent
	}
	for _, allowance := range governing.Spec.Allowances(id) {
		if at := l.byPath[allowance.Queue]; at != nil {
			s.Accounts = append(s.Accounts, at.allowance(allowance))
		}
	}
	for ; q != nil; q = q.Parent {
		s.Accounts = append(s.Accounts, &q.Account)
	}
	for _, account := range s.Accounts {
		account.seats++
	}
	return s
}

func (q *Queue) allowance(a Allowance) *Account {
	key := allowanceKey{a.Group, a.Holder}
	if q.allowances[key] == nil {
		if q.allowances == nil {
			q.allowances = map[allowanceKey]*Account{}
		}
		q.allowances[key] = &Account{Queue: q, Holder: a.Holder, Group: a.Group, Max: a.Max, MaxApplications: a.MaxApplications}
	}
	return q.allowances[key]
}

// Leave closes a seat that holds nothing and has no ticket in line. Queues that only it kept alive go too.
func (s *Seat) Leave() {
	if s.user.seats--; s.user.seats == 0 {
		delete(s.Queue.users, s.user.Holder)
	}
	for _, account := range s.Accounts {
		account.seats--
		switch q := account.Queue; {
		case account.seats > 0:
		case account != &q.Account:
			delete(q.allowances, allowanceKey{account.Group, account.Holder})
		case q.Draining || q.Spec.Dynamic:
			delete(q.Parent.children, q.Spec.Name)
			delete(s.ledger.byPath, q.Spec.Path)
		}
	}
}

// Charge adds room and running applications to every account. Negative values give them back.
func (s *Seat) Charge(amount resources.Amount, applications int) {
	s.user.Used = s.user.Used.Add(amount)
	for _, account := range s.Accounts {
		account.Used = account.Used.Add(amount)
		account.Applications += applications
	}
	s.ledger.rerank(&s.user.branch)
}

// Short returns the limit that keeps need, and that many more applications, out. One that never lets it in goes first.
func (s *Seat) Short(need resources.Amount, applications int) (short *Shortage) {
	for _, account := range s.Accounts {
		if e, never := account.Max.Passed(resources.Amount{}, need); never {
			return &Shortage{account, e.Name, e.Value, account.Used.Get(e.Name), need.Get(e.Name)}
		}
		if short == nil {
			short = account.Short(need, applications)
		}
	}
	return short
}

// Short returns the limit of this one account that keeps need, and that many more applications, out.
func (a *Account) Short(need resources.Amount, applications int) *Shortage {
	if e, passed := a.Max.Passed(a.Used, need); passed {
		return &Shortage{a, e.Name, e.Value, a.Used.Get(e.Name), need.Get(e.Name)}
	}
	if applications > 0 && a.MaxApplications > 0 && a.Applications+applications > a.MaxApplications {
		return &Shortage{a, "", int64(a.MaxApplications), int64(a.Applications), int64(applications)}
	}
	return nil
}

// Holds returns how many of each fit under every limit, beside an amount that is not charged yet.
func (s *Seat) Holds(beside, each resources.Amount) int {
	n := int64(math.MaxInt32)
	for _, account := range s.Accounts {
		for _, e := range account.Max {
			free := e.Value - beside.Get(e.Name) - account.Used.Get(e.Name)
			if need := each.Get(e.Name); need > 0 {
				n = min(n, max(free, 0)/need)
			}
		}
	}
	return int(n)
}
