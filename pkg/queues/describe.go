package queues

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Settings puts into words what applies to a queue beyond its quota: access, policy, limits and child template.
func (s *Spec) Settings() (words []string) {
	if s.acl.everyone {
		words = append(words, "open to everyone")
	}
	if len(s.acl.users) > 0 {
		words = append(words, "open to users "+nameList(s.acl.users))
	}
	if len(s.acl.groups) > 0 {
		words = append(words, "open to groups "+nameList(s.acl.groups))
	}
	words = slices.Concat(words, s.Policy.words(), s.users.words("user"), s.groups.words("group"))
	if t := s.template; t != nil && !s.Leaf && (s.Parent == nil || t != s.Parent.template) {
		parts := defaultPolicy.with(t.properties).words()
		if len(t.guaranteed) > 0 {
			parts = append(parts, "guaranteed "+t.guaranteed.String())
		}
		if caps := (&limit{max: t.max, maxApplications: t.maxApplications}).words(); caps != "" {
			parts = append(parts, caps)
		}
		words = append(words, "dynamic leaves ("+strings.Join(parts, "; ")+")")
	}
	return words
}

func nameList(names map[string]bool) string {
	sorted := slices.Sorted(maps.Keys(names))
	for i, name := range sorted {
		sorted[i] = shown(name)
	}
	return strings.Join(sorted, ",")
}

// words lists what differs from the default.
func (p Policy) words() (words []string) {
	say := func(when bool, format string, args ...any) {
		if when {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	say(p.Paused, "paused")
	say(p.Fair, "fair")
	say(p.IgnorePriority, "priority ignored")
	say(p.PriorityOffset != 0, "priority %+d", p.PriorityOffset)
	say(p.PriorityFence, "priority fence")
	say(p.ReclaimFence, "reclaim fence")
	say(p.ReclaimDisabled, "never reclaimed from")
	say(p.ReclaimDelay != defaultPolicy.ReclaimDelay, "reclaims after %s", p.ReclaimDelay)
	say(p.ReclaimDrivers, "drivers may be reclaimed")
	say(p.ReclaimPriority, "reclaims by priority")
	say(p.ReclaimFairShare, "reclaims its fair share")
	say(p.MaxHold != defaultPolicy.MaxHold, "holds of at most %s", p.MaxHold)
	say(p.NoDemand, "no demand pods")
	say(p.Topology.Mode != "", "topology %s", p.Topology.Mode)
	say(p.Topology.Key != "", "topology key %s", p.Topology.Key)
	return words
}

func (set limitSet) words(kind string) (words []string) {
	var limits []*limit
	holders := map[*limit][]string{}
	for _, name := range slices.SortedFunc(maps.Keys(set), func(a, b string) int { return set[a].order - set[b].order }) {
		l := set[name].limit
		if holders[l] = append(holders[l], name); len(holders[l]) == 1 {
			limits = append(limits, l)
		}
	}
	for _, l := range limits {
		words = append(words, fmt.Sprintf("%s %s (%s)", kind, strings.Join(holders[l], ","), l.words()))
	}
	return words
}

func (l *limit) words() string {
	var caps []string
	if len(l.max) > 0 {
		caps = append(caps, "max "+l.max.String())
	}
	if l.maxApplications > 0 {
		caps = append(caps, fmt.Sprintf("maxapplications %d", l.maxApplications))
	}
	return strings.Join(caps, "; ")
}

// Rules puts each placement rule into words, such as "root.teams.<namespace>, created if need be".
func (c *Config) Rules() (words []string) {
	for _, u := range c.rules {
		text := u.pattern()
		if u.create {
			text += ", created if need be"
		}
		for ; u != nil; u = u.parent {
			if f := u.filter; f.deny || f.users != nil || f.groups != nil {
				text += ", for those who pass its filter"
				break
			}
		}
		words = append(words, text)
	}
	return words
}

func (u *rule) pattern() string {
	parent := rootName
	if u.parent != nil {
		parent = u.parent.pattern()
	}
	switch {
	case u.kind == ruleFixed && qualified(u.value):
		return u.value
	case u.kind == ruleFixed:
		return parent + "." + u.value
	case u.kind == ruleTag:
		return parent + ".<" + shown(u.value) + ">"
	}
	return parent + ".<" + u.kind + ">"
}
