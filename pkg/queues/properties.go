package queues

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"muster.dev/muster/pkg/gang"
)

const (
	ownPrefix  = "muster.dev/"
	sortPolicy = "application.sort.policy"
	loweredMax = "a lowered max evicts nothing, and new pods wait until usage fits"
	noBackoff  = "an application that does not fit is passed over at no cost, so it is never paused"
)

var defaultPolicy = Policy{ReclaimDelay: 30 * time.Second, MaxHold: 10 * time.Minute}

// forChild is what a configured queue inherits.
func (p Policy) forChild() Policy {
	p.PriorityFence, p.PriorityOffset, p.ReclaimFence = false, 0, false
	return p
}

// forDynamicChild is what a dynamic queue inherits: our own properties. YuniKorn's come from the child template alone.
func (p Policy) forDynamicChild() Policy {
	p = p.forChild()
	p.Fair, p.IgnorePriority, p.ReclaimDisabled, p.ReclaimDelay = false, false, false, defaultPolicy.ReclaimDelay
	return p
}

// assignment is one property with its value.
type assignment struct {
	property
	value string
}

func (p Policy) with(assignments []assignment) Policy {
	for _, a := range assignments {
		a.set(&p, a.value)
	}
	return p
}

// property sets its part of a policy, to the default if the value is bad, and reports whether the value was good.
type property struct {
	want string
	set  func(p *Policy, value string) bool
}

func oneOf(set func(*Policy, string), values ...string) property {
	return property{strings.Join(values, " or "), func(p *Policy, value string) bool {
		value = strings.ToLower(value)
		set(p, value)
		return slices.Contains(values, value)
	}}
}

func onOff(set func(*Policy, bool)) property {
	return oneOf(func(p *Policy, value string) { set(p, value == "true") }, "true", "false")
}

var properties = map[string]property{
	sortPolicy:                  oneOf(func(p *Policy, v string) { p.Fair = v == "fair" }, "fifo", "fair"),
	"application.sort.priority": oneOf(func(p *Policy, v string) { p.IgnorePriority = v == "disabled" }, "enabled", "disabled"),
	"priority.policy":           oneOf(func(p *Policy, v string) { p.PriorityFence = v == "fence" }, "default", "fence"),
	"priority.offset": {"a whole number that fits 32 bits", func(p *Policy, v string) bool {
		offset, err := strconv.ParseInt(v, 10, 32)
		if p.PriorityOffset = 0; err == nil {
			p.PriorityOffset = int32(offset)
		}
		return err == nil
	}},
	"preemption.policy": oneOf(func(p *Policy, v string) { p.ReclaimFence, p.ReclaimDisabled = v == "fence", v == "disabled" },
		"default", "fence", "disabled"),
	"preemption.delay": {"a duration above 0, such as 30s", func(p *Policy, v string) bool {
		delay, _ := time.ParseDuration(v)
		if p.ReclaimDelay = defaultPolicy.ReclaimDelay; delay > 0 {
			p.ReclaimDelay = delay
		}
		return delay > 0
	}},

	ownPrefix + "reclaim-drivers":    onOff(func(p *Policy, on bool) { p.ReclaimDrivers = on }),
	ownPrefix + "reclaim-priority":   onOff(func(p *Policy, on bool) { p.ReclaimPriority = on }),
	ownPrefix + "reclaim-fair-share": onOff(func(p *Policy, on bool) { p.ReclaimFairShare = on }),
	ownPrefix + "demand":             onOff(func(p *Policy, on bool) { p.NoDemand = !on }),
	// A "false" left behind by a child's own maintenance must not defeat its parent's pause.
	ownPrefix + "paused": onOff(func(p *Policy, on bool) { p.Paused = p.Paused || on }),
	ownPrefix + "max-hold": {"a duration such as 10m, or 0 for no holds", func(p *Policy, v string) bool {
		hold, err := time.ParseDuration(v)
		p.MaxHold = hold
		return err == nil && hold >= 0
	}},
	gang.AnnotationTopology: oneOf(func(p *Policy, v string) { p.Topology.Mode = gang.Nearness(v) },
		string(gang.Preferred), string(gang.Required), string(gang.Anywhere)),
	gang.AnnotationTopologyKey: {"a node label's key, such as topology.kubernetes.io/zone", func(p *Policy, v string) bool {
		p.Topology.Key = v
		return len(validation.IsQualifiedName(v)) == 0
	}},
}

var unusedProperties = map[string]string{
	"quota.preemption.delay":                loweredMax,
	"application.unschedasks.backoff":       noBackoff,
	"application.unschedasks.backoff.delay": noBackoff,
}

var propertyNames = slices.Concat(slices.Sorted(maps.Keys(properties)), slices.Sorted(maps.Keys(unusedProperties)))

// properties is strict with our own keys. YuniKorn refuses no property, so a fault in any other is a warning.
func (r *reader) properties(f field) (assignments []assignment) {
	for _, pair := range r.pairs(f) {
		value, ours := r.text(pair), strings.HasPrefix(pair.key, ownPrefix)
		p, known := properties[pair.key]
		switch {
		case unusedProperties[pair.key] != "":
			r.unused(pair.line, "property "+pair.key, unusedProperties[pair.key])
		case !known:
			r.unknownProperty(pair, ours)
		case pair.key == sortPolicy && value == "stateaware":
			r.unused(pair.line, sortPolicy+": stateaware", "it is retired, and fifo applies")
		case p.set(&Policy{}, value):
			if pair.key == sortPolicy && value != "fair" && strings.EqualFold(value, "fair") {
				r.note(pair.line, "%s: %s means fair here; YuniKorn knows only lower case and uses fifo", sortPolicy, value)
			}
		case ours:
			r.fail(pair.line, "property %s cannot be %s: use %s", pair.key, quoted(value), p.want)
		default:
			r.warn(pair.line, "property %s cannot be %s, so its default applies: use %s", pair.key, quoted(value), p.want)
		}
		if known {
			assignments = append(assignments, assignment{p, value})
		}
	}
	return assignments
}

func (r *reader) unknownProperty(pair field, ours bool) {
	fix, known := r.propertyFixes[pair.key]
	if !known {
		fix = "remove it"
		if meant := closest(pair.key, propertyNames); meant != "" {
			fix = "did you mean " + meant + "?"
		}
		r.propertyFixes[pair.key] = fix
	}
	if ours {
		r.fail(pair.line, "unknown property %s: %s", shown(pair.key), fix)
	} else {
		r.warn(pair.line, "unknown property %s is not acted on: %s", shown(pair.key), fix)
	}
}
