package queues

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

const (
	ruleProvided = "provided"
	ruleUser     = "user"
	ruleTag      = "tag"
	ruleFixed    = "fixed"

	tagNamespace   = "namespace"
	tagParentQueue = "namespace.parentqueue"

	patternMarks = `^$*+?()[{}|`
)

var identifier = regexp.MustCompile(`^[_a-zA-Z][a-zA-Z0-9_]*$`)

// rule is one placement rule.
type rule struct {
	kind, value string
	create      bool
	parent      *rule
	filter      filter

	line int
	// unchecked marks a fixed rule written so that YuniKorn's validator does not follow it.
	unchecked bool
}

// filter chooses whom a rule is for. The zero filter passes everyone.
type filter struct {
	deny          bool
	users, groups func(string) bool
}

func (f filter) passes(id Identity) bool {
	listed := f.users == nil && f.groups == nil ||
		f.users != nil && f.users(id.User) || f.groups != nil && slices.ContainsFunc(id.Groups, f.groups)
	return listed != f.deny
}

// readsLabel reports whether the name on a pod can matter to the rule.
func (u *rule) readsLabel() bool {
	return u != nil && (u.kind == ruleProvided || u.parent.readsLabel())
}

func qualified(name string) bool { return name == rootName || strings.HasPrefix(name, rootPrefix) }

func validPath(path string) bool {
	for name := range strings.SplitSeq(path, ".") {
		if !validName(name) {
			return false
		}
	}
	return true
}

func (r *reader) rules(f field, root *declared) (rules []*rule) {
	for _, item := range r.list(f, "a placement rule") {
		if u := r.rule(item, 1); u != nil {
			r.checkFixed(u, root)
			rules = append(rules, u)
		}
	}
	return rules
}

// rule returns nil for a rule that is absent or at fault.
func (r *reader) rule(f field, depth int) *rule {
	o := r.object(f, "name", "value", "create", "parent", "filter")
	if o == nil {
		return nil
	}
	if depth > MaxDepth {
		r.fail(f.line, "parent rules are nested more than %d deep: use fewer", MaxDepth)
		return nil
	}
	name, value := r.text(o.get("name")), r.text(o.get("value"))
	u := &rule{kind: strings.ToLower(name), value: strings.ToLower(value), create: r.flag(o.get("create")),
		parent: r.rule(o.get("parent"), depth+1), filter: r.filter(o.get("filter")), line: cmp.Or(o.get("name").line, f.line)}
	u.unchecked = name != u.kind || strings.HasPrefix(u.value, rootName) && !qualified(value)
	valueLine := cmp.Or(o.get("value").line, u.line)
	switch kinds := []string{ruleProvided, ruleUser, ruleTag, ruleFixed}; {
	case !identifier.MatchString(name):
		r.fail(u.line, "a placement rule cannot be named %s: %s", quoted(name), choose(name, kinds...))
	case !slices.Contains(kinds, u.kind):
		r.faultInUse(u.line, "unknown placement rule %s: %s", shown(name), choose(name, kinds...))
	case u.kind == ruleTag && value == "":
		r.faultInUse(valueLine, `a tag rule needs a value: add "value: namespace"`)
	case u.kind == ruleFixed && !validPath(value):
		r.faultInUse(valueLine, "a fixed rule needs a queue as its value, and %s is not one: each level is %s", quoted(value), nameRule)
	case u.kind == ruleFixed && qualified(u.value) && u.parent != nil:
		r.faultInUse(valueLine, "the fixed queue %s is a full path, so it cannot have a parent rule: remove one of them", shown(value))
	case o.get("parent").set() && u.parent == nil:
	default:
		if u.kind == ruleTag && u.value != tagNamespace && u.value != tagParentQueue {
			r.warn(valueLine, "no application has the tag %s, so the rule never matches (pod labels are not tags): %s",
				shown(value), choose(value, tagNamespace, tagParentQueue))
		} else if (u.kind == ruleUser || u.kind == ruleProvided) && value != "" {
			r.unused(valueLine, "the value of a "+u.kind+" rule", "only tag and fixed rules have one")
		}
		if u.kind == ruleFixed && strings.HasPrefix(u.value, rootName) && !strings.HasPrefix(u.value, rootPrefix) {
			r.note(valueLine, "the fixed queue %s is taken as written; YuniKorn misplaces a value that starts with root but not with root and a dot", shown(value))
		}
		return u
	}
	return nil
}

func (r *reader) filter(f field) filter {
	o := r.object(f, "type", "users", "groups")
	kind := r.text(o.get("type"))
	deny := strings.EqualFold(kind, "deny")
	switch {
	case deny && kind != "deny":
		r.note(o.get("type").line, "filter type %s denies here; YuniKorn knows only lower case and allows", kind)
	case !deny && kind != "" && !strings.EqualFold(kind, "allow"):
		r.fail(o.get("type").line, "unknown filter type %s: %s", shown(kind), choose(kind, "allow", "deny"))
	}
	return filter{deny, r.matcher(r.list(o.get("users"), "user"), userName), r.matcher(r.list(o.get("groups"), "group"), groupName)}
}

// matcher is nil for an empty list. A lone entry may be a regular expression, which is not anchored.
func (r *reader) matcher(items []field, form *regexp.Regexp) func(string) bool {
	if len(items) == 0 {
		return nil
	}
	names := make(map[string]bool, len(items))
	for _, item := range items {
		switch name := r.text(item); {
		case len(items) == 1 && strings.ContainsAny(name, patternMarks):
			pattern, err := regexp.Compile(name)
			if err == nil {
				return pattern.MatchString
			}
			r.fail(item.line, `%s is not a regular expression: mend it, or write ".*" for everyone`, quoted(name))
		case form.MatchString(name):
			names[name] = true
		case len(items) == 1:
			r.fail(item.line, "%s is neither a %s name nor a regular expression: give one name to an item", quoted(name), item.key)
		default:
			r.warn(item.line, "%s is not a valid %s name, so it is left out: a regular expression must be the list's only entry", quoted(name), item.key)
		}
	}
	return func(name string) bool { return names[name] }
}

// checkFixed follows the fixed rules that a chain starts with, and reports a chain that can never place anything.
// That refuses the file only where YuniKorn refuses it too.
func (r *reader) checkFixed(outer *rule, root *declared) {
	var chain []*rule
	for u := outer; u != nil; u = u.parent {
		chain = append(chain, u)
	}
	severity, at, path, exists := SeverityError, root, rootName, true
	for i, u := range slices.Backward(chain) {
		if u.kind != ruleFixed {
			return
		}
		if u.unchecked {
			severity = SeverityWarning
		}
		names := strings.Split(u.value, ".")
		if qualified(u.value) {
			names = names[1:]
		}
		for _, name := range names {
			path += "." + name
			if exists = exists && at.below[name] != nil; exists {
				if at = at.below[name]; at.capitals {
					severity = SeverityWarning
				}
			}
		}
		switch {
		case at.Leaf && (!exists || i > 0):
			r.add(severity, u.line, `the rule needs queues under %s, which is a leaf: give it "parent: true"`, shown(at.Path))
		case !exists && !u.create:
			if outer.create {
				severity = SeverityWarning
			}
			r.add(severity, u.line, `the rule names %s, which does not exist: define it, or give the rule "create: true"`, shown(path))
		case exists && i == 0 && !at.Leaf:
			if !at.saysParent {
				severity = SeverityWarning
			}
			r.add(severity, u.line, "the rule names %s, which is a parent and holds no applications: name a leaf", shown(path))
		default:
			continue
		}
		return
	}
}

// judgeUnlabelled warns of a file that has no queue for some job that names none.
func (r *reader) judgeUnlabelled(line int, c *Config) {
	if len(c.rules) == 0 {
		r.note(line, "with no placementrules, a job that names no queue goes to the leaf named after its namespace, if there is one; YuniKorn tries only root.default")
	}
	// A stranger stands for any job: no filter lists it, and no queue is named after it.
	stranger := Request{Identity: ServiceAccountIdentity("-", "-"), Namespace: "-"}
	for _, u := range c.rules {
		if path, _, why := c.follow(u, &stranger); why == nil && c.check(path) == nil {
			return
		}
	}
	if fallback := c.byPath[defaultPath]; fallback != nil && fallback.Leaf {
		return
	}
	unless := "a placement rule takes it"
	if len(c.rules) == 0 {
		unless = "a leaf is named after its namespace"
	}
	r.warn(line, "a job that names no queue has nowhere to go and will wait, unless %s: add a leaf named default under root", unless)
}
