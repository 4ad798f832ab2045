package queues

import (
	"regexp"
	"slices"

	"muster.dev/muster/pkg/resources"
)

// limit is one entry of a queue's limits.
type limit struct {
	line            int
	users, groups   []field
	written         amounts
	max             resources.Limits
	maxApplications int
}

// limitSet finds a queue's limit by its holder, with the holder's place in the file.
type limitSet map[string]heldLimit

type heldLimit struct {
	*limit
	order int
}

// Allowances lists every limit that applies to id in this queue, the user's first, each from the queue up to root.
func (s *Spec) Allowances(id Identity) (all []Allowance) {
	for q := s; q != nil; q = q.Parent {
		l, found := q.users[id.User]
		if !found {
			l, found = q.users[wildcard]
		}
		if found {
			all = append(all, Allowance{Holder: id.User, Queue: q.Path, Max: l.max, MaxApplications: l.maxApplications})
		}
	}
	group := s.chargedGroup(id)
	for q := s; q != nil; q = q.Parent {
		if l, found := q.groups[group]; found {
			all = append(all, Allowance{Group: true, Holder: group, Queue: q.Path, Max: l.max, MaxApplications: l.maxApplications})
		}
	}
	return all
}

// chargedGroup is the one group that an application counts against: the first to match, going up from its queue.
func (s *Spec) chargedGroup(id Identity) (first string) {
	for q := s; q != nil && first == ""; q = q.Parent {
		if len(q.groups) == 0 {
			continue
		}
		if _, found := q.groups[wildcard]; found {
			first = wildcard // always the last in its list
		}
		for _, group := range id.Groups {
			if l, found := q.groups[group]; found && (first == "" || l.order < q.groups[first].order) {
				first = group
			}
		}
	}
	return first
}

func (r *reader) limits(f field) (limits []*limit) {
	for _, item := range r.list(f, "a limit") {
		o := r.object(item, "limit", "users", "groups", "maxresources", "maxapplications")
		if o == nil {
			continue
		}
		r.text(o.get("limit"))
		l := &limit{line: item.line, users: r.list(o.get("users"), "user"), groups: r.list(o.get("groups"), "group"),
			written: r.amounts(o.get("maxresources")), maxApplications: r.count(o.get("maxapplications"))}
		l.max = l.written.limits()
		if len(l.users)+len(l.groups) == 0 {
			r.fail(l.line, "the limit applies to nobody: give it users or groups")
		}
		named := len(r.pairs(o.get("maxresources")))
		if l.maxApplications == 0 && named == 0 {
			r.fail(l.line, "the limit limits nothing: give it maxresources or maxapplications")
		}
		if named > 0 && len(l.max) == named && len(l.written.positive()) == 0 {
			r.fail(o.get("maxresources").line, "maxresources is all zero: raise one value, or keep these users out with an ACL")
		}
		limits = append(limits, l)
	}
	return limits
}

func sameLimits(a, b []*limit) bool {
	sameName := func(x, y field) bool { return x.value.Value == y.value.Value }
	return slices.EqualFunc(a, b, func(x, y *limit) bool {
		return x.maxApplications == y.maxApplications && slices.Equal(x.max, y.max) &&
			slices.EqualFunc(x.users, y.users, sameName) && slices.EqualFunc(x.groups, y.groups, sameName)
	})
}

// applyLimits gives a queue its limits, checked against its own caps and its ancestors' limits.
func (r *reader) applyLimits(q *declared, limits []*limit) {
	if len(limits) == 0 {
		return
	}
	q.users, q.groups = limitSet{}, limitSet{}
	for _, l := range limits {
		r.within(l.written, "the limit", q.max, "the max of "+shown(q.Path))
		if q.MaxApplications > 0 && l.maxApplications > q.MaxApplications {
			r.fail(l.line, "the limit allows %d applications, above the %d of %s: lower the one or raise the other",
				l.maxApplications, q.MaxApplications, shown(q.Path))
		}
		r.holders(q, l, l.users, userName, func(s *Spec) limitSet { return s.users })
		r.holders(q, l, l.groups, groupName, func(s *Spec) limitSet { return s.groups })
	}
	if l, found := q.groups[wildcard]; found && l.order == 0 {
		r.fail(l.line, `group "*" is the pool of those in no named group, and no group is named before it: name one first, or cap the queue itself`)
	}
}

func (r *reader) holders(q *declared, l *limit, holders []field, form *regexp.Regexp, setOf func(*Spec) limitSet) {
	set, compared := setOf(q.Spec), map[*limit]bool{}
	for _, f := range holders {
		name := r.text(f)
		who := f.key + " " + quoted(name)
		_, repeated := set[name]
		_, afterWildcard := set[wildcard]
		switch {
		case name != wildcard && !form.MatchString(name):
			r.fail(f.line, `%s is not a valid name: give one name to an item, starting with a letter, or "*"`, who)
			continue
		case repeated:
			r.fail(f.line, "%s has two limits in %s: merge them", who, shown(q.Path))
			continue
		case afterWildcard:
			r.fail(f.line, `%s comes after %s "*": move the "*" to the end`, who, f.key)
		}
		set[name] = heldLimit{l, len(set)}

		// The bounds are the ancestors' limits for the same name or, if there are none, for the wildcard.
		for _, holder := range []string{name, wildcard} {
			bounded := false
			for above := q.Parent; above != nil; above = above.Parent {
				bound, found := setOf(above)[holder]
				if bounded = bounded || found; found && !compared[bound.limit] {
					compared[bound.limit] = true
					r.checkNested(l, who, bound.limit, "the limit for "+quoted(holder)+" in "+shown(above.Path))
				}
			}
			if bounded {
				break
			}
		}
	}
}

func (r *reader) checkNested(l *limit, who string, bound *limit, boundName string) {
	r.within(l.written, "the limit for "+who, bound.written, boundName)
	switch most := bound.maxApplications; {
	case most > 0 && l.maxApplications == 0:
		r.fail(l.line, "the limit for %s needs maxapplications, since %s has it: set it to %d or less", who, boundName, most)
	case most > 0 && l.maxApplications > most:
		r.fail(l.line, "the limit for %s allows %d applications, above the %d of %s: lower the one or raise the other",
			who, l.maxApplications, most, boundName)
	}
}
