package reason

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"muster.dev/muster/pkg/resources"
)

// Reason is one wait. Which fields are set depends on its Kind.
type Reason struct {
	Kind Kind
	// Text is the whole message, for the kinds that have no numbers.
	Text string
	// Parts is what was asked for.
	Parts []Part
	// Never is set when the ask would not fit even if nothing else ran.
	Never bool
	Limit *Limit
	Nodes *Nodes
	// Queue is the queue that is paused, or that the gang with the claim is in.
	Queue string
}

// Part is a number of pods of one shape.
type Part struct {
	// Noun is what one such pod is called: "driver", "executor", "pod" or a group's name.
	Noun  string
	Count int
	Each  resources.Amount
}

// Limit is a bound that the ask would pass.
type Limit struct {
	// Owner names what has the bound: "queue root.a", "user ann in queue root.a", "ResourceQuota compute".
	Owner string
	// Resource is empty for a bound on the number of applications. Label is its name in a ResourceQuota.
	Resource        resources.Name
	Label           string
	Max, Used, Need int64
}

// Nodes is how a Part fell short on the nodes.
type Nodes struct {
	Part, Placed int
	// Topology is the label of which no one value holds the gang, if that is what is wrong.
	Topology string
	// Others counts nodes by a phrase that says why they take no more.
	Others map[string]int
}

// Say is a reason that is only words.
func Say(kind Kind, format string, args ...any) *Reason {
	return &Reason{Kind: kind, Text: fmt.Sprintf(format, args...)}
}

// Cause is a reason without the numbers that come and go. A pod is written to only when its cause changes.
type Cause struct {
	kind     Kind
	subject  string
	resource resources.Name
	max      int64
	pods     int
	never    bool
}

// Cause strips a reason down. That of nil is the zero value.
func (r *Reason) Cause() (c Cause) {
	if r == nil {
		return c
	}
	c = Cause{kind: r.Kind, subject: cmp.Or(r.Text, r.Queue), never: r.Never}
	if r.Limit != nil {
		c.subject, c.resource, c.max = r.Limit.Owner, r.Limit.Resource, r.Limit.Max
	}
	if r.Never {
		for _, part := range r.Parts {
			c.pods += part.Count
		}
	}
	return c
}

// String says what happened and what to do.
func (r *Reason) String() string {
	switch {
	case r.Text != "":
		return r.Text
	case r.Kind == QueuePaused:
		return fmt.Sprintf("queue %s is paused; new applications start once its property muster.dev/paused is removed", r.Queue)
	case r.Kind == BehindClaim:
		return fmt.Sprintf("the free room that %s could use is kept for a gang in queue %s that ranks higher and has been passed over; "+
			"it starts after that one", r.parts(), r.Queue)
	case r.Limit != nil:
		return r.limitWords()
	}
	return r.nodeWords()
}

func (r *Reason) limitWords() string {
	l := r.Limit
	if l.Resource == "" {
		return fmt.Sprintf("%s runs %d of at most %d applications; it starts when one ends, or when maxapplications is raised", l.Owner, l.Used, l.Max)
	}
	label, sum := "", r.sum(l.Resource)
	if l.Label != "" { // it may bound limits, which the parts do not show
		label, sum = " ("+l.Label+")", "for "+r.parts()+" not yet created"
	}
	text := fmt.Sprintf("%s has %s of %s free%s and %s needs %s (%s)", l.Owner, resources.Number(l.Resource, max(l.Max-l.Used, 0)),
		resources.Words(l.Resource, l.Max), label, r.subject(), resources.Number(l.Resource, l.Need), sum)
	if r.Never {
		return text + "; it can never start: " + r.shrink() + " or " + r.Remedy()
	}
	return text + "; it waits until other work there ends"
}

func (r *Reason) nodeWords() string {
	n := r.Nodes
	if n.Topology != "" {
		return fmt.Sprintf("no one %s has room for %s; it waits for room, or set muster.dev/topology to preferred", n.Topology, r.parts())
	}
	part := r.Parts[n.Part]
	text := fmt.Sprintf("the nodes have room for %d of %s (%s each)", n.Placed, count(part.Count, part.Noun), part.Each)
	if len(r.Parts) > 1 {
		text += ", in a gang of " + r.parts()
	}
	phrases := slices.SortedFunc(maps.Keys(n.Others), func(a, b string) int {
		return cmp.Or(cmp.Compare(n.Others[b], n.Others[a]), cmp.Compare(a, b))
	})
	const most = 5
	phrases = phrases[:min(len(phrases), most)]
	for i, phrase := range phrases {
		phrases[i] = fmt.Sprintf("%d node(s) %s", n.Others[phrase], phrase)
	}
	text += ": " + cmp.Or(strings.Join(phrases, ", "), "the cluster has no nodes")
	if r.Never {
		return text + "; it would not fit even on empty nodes: " + r.shrink() + " or " + r.Remedy()
	}
	return text + "; it waits for room"
}

// Remedy is what an operator could change.
func (r *Reason) Remedy() string {
	switch l := r.Limit; {
	case r.Kind == QueuePaused:
		return "remove the property muster.dev/paused from queue " + r.Queue
	case r.Nodes != nil && r.Nodes.Topology != "":
		return fmt.Sprintf("add room for %s within one %s, or set muster.dev/topology to preferred", r.parts(), r.Nodes.Topology)
	case r.Nodes != nil && r.Nodes.Placed == 0 && len(r.Parts) > 1:
		return "add nodes with room for " + r.parts()
	case r.Nodes != nil:
		part := r.Parts[r.Nodes.Part]
		return fmt.Sprintf("add nodes with room for %s (%s each)", count(part.Count-r.Nodes.Placed, "more "+part.Noun), part.Each)
	case l == nil:
		return ""
	case l.Resource == "":
		return fmt.Sprintf("raise maxapplications of %s to %d", l.Owner, l.Used+l.Need)
	case r.Kind == QueueFull:
		return fmt.Sprintf("raise the max of %s to %s", l.Owner, resources.Words(l.Resource, l.Used+l.Need))
	default:
		return fmt.Sprintf("raise the limit of %s to %s", l.Owner, resources.Words(l.Resource, l.Used+l.Need))
	}
}

func (r *Reason) shrink() string {
	if slices.ContainsFunc(r.Parts, func(p Part) bool { return p.Noun == "executor" }) {
		return "lower spark.executor.instances (or the declared minimum) or the executors' size,"
	}
	return "ask for less"
}

func (r *Reason) subject() string {
	if len(r.Parts) == 1 && r.Parts[0].Count == 1 {
		return "the " + r.Parts[0].Noun
	}
	return "the gang"
}

// parts is "1 driver + 50 executors".
func (r *Reason) parts() string {
	words := make([]string, len(r.Parts))
	for i, p := range r.Parts {
		words[i] = count(p.Count, p.Noun)
	}
	return strings.Join(words, " + ")
}

// sum is "1 driver of 1 + 50 executors of 2".
func (r *Reason) sum(name resources.Name) string {
	words := make([]string, len(r.Parts))
	for i, p := range r.Parts {
		words[i] = count(p.Count, p.Noun) + " of " + resources.Number(name, p.Each.Get(name))
	}
	return strings.Join(words, " + ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
