package status

import (
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// The sizes of a page. The largest is above any cluster's count, so that one call can read one consistent list.
const (
	DefaultPageSize = 500
	MaxPageSize     = 100_000
)

// Page is a part of a list.
type Page[T any] struct {
	// Total counts the whole list, after its filters.
	Total  int `json:"total"`
	Offset int `json:"offset"`
	// Next is the offset of the next page, and zero on the last one.
	Next  int `json:"next,omitempty"`
	Items []T `json:"items"`
}

// PageOf cuts a page out of a list.
func PageOf[T any](list []T, offset, limit int) Page[T] {
	from := min(offset, len(list))
	to := from + min(limit, len(list)-from)
	page := Page[T]{Total: len(list), Offset: offset, Items: append([]T{}, list[from:to]...)}
	if to < len(list) {
		page.Next = to
	}
	return page
}

// Failure is the body of every answer of the status API that is an error.
type Failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (f *Failure) Error() string { return f.Message }

// Overview is the cluster's totals.
type Overview struct {
	Leader   bool             `json:"leader"`
	Capacity resources.Amount `json:"capacity"`
	// Used counts every scheduler's pods.
	Used        resources.Amount `json:"used"`
	Held        resources.Amount `json:"held"`
	Nodes       int              `json:"nodes"`
	ClosedNodes int              `json:"closedNodes"`
	// States counts applications. Blocked counts those that wait or have a waiting member, and Reasons says why.
	States  map[State]int  `json:"states"`
	Blocked int            `json:"blocked"`
	Reasons map[string]int `json:"reasons"`
	// QueueFileRefused is set while the last edit of the queue file stands refused.
	QueueFileRefused bool `json:"queueFileRefused"`
}

// Overview adds the snapshot up.
func (s *Snapshot) Overview() Overview {
	o := Overview{Leader: s.Leader, Capacity: s.Capacity, Nodes: len(s.Nodes), States: map[State]int{}, Reasons: map[string]int{},
		QueueFileRefused: len(s.QueueFile.Errors) > 0}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		o.Used, o.Held = o.Used.Add(node.Used), o.Held.Add(node.Held)
		if node.Closed != "" {
			o.ClosedNodes++
		}
	}
	for i := range s.Applications {
		a := &s.Applications[i]
		o.States[a.State]++
		if a.Blocked() {
			o.Blocked++
			if a.Reason != nil {
				o.Reasons[a.Reason.Kind]++
			}
		}
	}
	return o
}

// AddLead counts the pod that leads an application among its needs, unless it is one of the members.
func (e *Explanation) AddLead(lead gang.Pod) {
	switch lead.Role {
	case gang.Driver:
		e.Driver = gang.Requests(lead.Object)
	case gang.Single:
		e.Groups = append(e.Groups, Group{Name: "pod", Count: 1, Min: 1, Requests: gang.Requests(lead.Object)})
	case gang.Member:
	}
}
