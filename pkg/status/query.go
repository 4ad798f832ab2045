package status

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// States lists every state, in the order of a life.
var States = []State{Waiting, Starting, Running, Holding, Finished}

// Order is how a list of applications is sorted.
type Order string

// The orders.
const (
	Oldest Order = "oldest"
	Newest Order = "newest"
	// Line puts the head of each queue's line first, and whatever has no place in a line last.
	Line Order = "line"
)

// Query selects applications. The zero value selects them all, oldest first.
type Query struct {
	Namespace, User string
	// Queue selects its whole subtree.
	Queue  string
	States []State
	// Blocked selects what waits, together with admitted applications that have a waiting member.
	Blocked bool
	Reason  string
	// Search holds words, each of which must be part of the id, name, pod, namespace, queue or user, in any letter case.
	Search string
	Order  Order
}

// ParseState reads a state's name in any letter case.
func ParseState(name string) (State, error) {
	for _, state := range States {
		if strings.EqualFold(name, string(state)) {
			return state, nil
		}
	}
	return "", fmt.Errorf("state %q is not one of %v", name, States)
}

// ParseQuery reads what Values writes. It refuses other parameters, since a mistyped filter would select everything.
func ParseQuery(values url.Values) (q Query, err error) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		switch value := values.Get(key); key {
		case "namespace":
			q.Namespace = value
		case "user":
			q.User = value
		case "queue":
			q.Queue = value
		case "reason":
			q.Reason = value
		case "search":
			q.Search = value
		case "blocked":
			if q.Blocked, err = strconv.ParseBool(value); err != nil {
				return q, fmt.Errorf("blocked is %q, not true or false", value)
			}
		case "order":
			if q.Order = Order(value); q.Order != Oldest && q.Order != Newest && q.Order != Line {
				return q, fmt.Errorf("order %q is not one of %s, %s and %s", value, Oldest, Newest, Line)
			}
		case "state":
			for _, name := range strings.FieldsFunc(strings.Join(values[key], ","), func(r rune) bool { return r == ',' }) {
				state, err := ParseState(name)
				if err != nil {
					return q, err
				}
				q.States = append(q.States, state)
			}
		default:
			return q, fmt.Errorf("there is no filter %q: use namespace, user, queue, state, blocked, reason, search or order", key)
		}
	}
	return q, nil
}

// Values writes the query as URL parameters.
func (q Query) Values() url.Values {
	values := url.Values{}
	for key, value := range map[string]string{"namespace": q.Namespace, "user": q.User, "queue": q.Queue,
		"reason": q.Reason, "search": q.Search, "order": string(q.Order)} {
		if value != "" {
			values.Set(key, value)
		}
	}
	for _, state := range q.States {
		values.Add("state", string(state))
	}
	if q.Blocked {
		values.Set("blocked", "true")
	}
	return values
}

// Select picks from applications, which are oldest first.
func (q Query) Select(applications []Application) (picked []*Application) {
	words, queue := strings.Fields(strings.ToLower(q.Search)), strings.ToLower(q.Queue)
	for i := range applications {
		switch a := &applications[i]; {
		case q.Namespace != "" && a.Namespace != q.Namespace:
		case q.User != "" && a.User != q.User:
		case queue != "" && !Within(a.Queue, queue):
		case len(q.States) > 0 && !slices.Contains(q.States, a.State):
		case q.Blocked && !a.Blocked():
		case q.Reason != "" && (a.Reason == nil || !strings.EqualFold(a.Reason.Kind, q.Reason)):
		case len(words) > 0 && !a.mentions(words):
		default:
			picked = append(picked, a)
		}
	}
	switch q.Order {
	case Newest:
		slices.Reverse(picked)
	case Line:
		// As an unsigned number, position zero less one is the largest.
		slices.SortStableFunc(picked, func(a, b *Application) int { return cmp.Compare(uint(a.Position-1), uint(b.Position-1)) })
	}
	return picked
}

// Within reports whether the queue at path is ancestor itself or lies below it.
func Within(path, ancestor string) bool {
	rest, ok := strings.CutPrefix(path, ancestor)
	return ok && (rest == "" || rest[0] == '.')
}

// Blocked reports whether the application or one of its members waits.
func (a *Application) Blocked() bool {
	return a.State == Waiting || a.Reason != nil && a.State != Finished
}

func (a *Application) mentions(words []string) bool {
	text := strings.ToLower(a.ID + " " + a.Name + " " + a.Pod + " " + a.Namespace + " " + a.Queue + " " + a.User)
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
