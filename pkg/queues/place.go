package queues

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster.dev/muster/pkg/gang"
)

// Placement is where an application goes.
type Placement struct {
	// Spec is a configured leaf, or a new dynamic one whose parents lead up to a configured queue.
	Spec *Spec
	// Note is for an event: the queue asked for was passed over, or a namespace's quota annotation is malformed.
	Note string
}

// miss is why a rule gave no queue. It is put into words only if it is the one reported.
type miss struct {
	cause cause
	path  string
}

type cause int

const (
	missSkipped cause = iota // the rule is not for this application
	missAbsent
	missParent
	missDenied
	// From here on no later rule is tried.
	missInvalid
	missUnderLeaf
)

var skipped = &miss{}

func (m *miss) final() bool { return m != nil && m.cause >= missInvalid }

var providedOnly = []*rule{{kind: ruleProvided}}

// Place chooses the queue for a new application. The error's text is the reason for its pod.
func (c *Config) Place(r Request) (Placement, error) {
	if c.builtin && r.Strict {
		r.Queue = ""
	}
	if r.Strict = r.Strict && r.Queue != ""; r.Strict {
		// Our label is a path, with or without root. Only a single name can be relative to a parent rule.
		if r.Queue = strings.ToLower(r.Queue); strings.Contains(r.Queue, ".") && !qualified(r.Queue) {
			r.Queue = rootPrefix + r.Queue
		}
	}
	path, asked, why := c.route(&r)
	switch {
	case path == "":
		return Placement{}, c.nowhere(cmp.Or(why, skipped), r)
	case r.Queue == "" || asked || c.names(r.Queue, path):
		return c.placeAt(path, r), nil
	case r.Strict && why != nil:
		return Placement{}, errors.New(c.explain(why, r))
	case r.Strict:
		return Placement{}, fmt.Errorf("the placement rules put user %s of namespace %s in queue %s, not in %s: remove the label %s, or ask an operator for a provided rule that comes first",
			shown(r.User), r.Namespace, path, shown(r.Queue), gang.LabelQueue)
	}
	placement := c.placeAt(path, r)
	because := "the placement rules do not let this application choose its queue"
	if c.builtin {
		because = "there is no queue file, so each namespace has a queue"
	} else if why != nil {
		because = c.explain(why, r)
	}
	placement.Note = strings.TrimSuffix(fmt.Sprintf("placed in queue %s instead of %s: %s; %s", path, shown(r.Queue), because, placement.Note), "; ")
	return placement, nil
}

// route runs the rules. It returns the queue they give, if any, and whether that came from the name on the pod.
// The miss says why that name was not used or, for a pod without one, what best explains having no queue.
func (c *Config) route(r *Request) (path string, asked bool, why *miss) {
	rules := c.rules
	if len(rules) == 0 {
		rules = providedOnly
	}
	for _, u := range rules {
		path, asked, m := c.follow(u, r)
		if m == nil {
			m = c.admit(path, r.Identity)
		}
		switch {
		case m == nil && asked:
			return path, true, nil
		case m == nil:
			return path, false, why
		case m.final() && r.Strict && !asked:
			return "", false, cmp.Or(why, m)
		case m.final():
			return "", false, m
		case m != skipped && why == nil && (asked || r.Queue == ""):
			why = m
		}
	}
	fallbacks := []*Spec{c.byPath[defaultPath]}
	if len(c.rules) == 0 {
		own := c.byPath[rootPrefix+r.Namespace]
		if own == nil || !own.Leaf {
			own = c.byName[r.Namespace]
		}
		// A name that missed falls to root.default first, as it does in YuniKorn.
		if fallbacks = append(fallbacks, own); r.Queue == "" {
			fallbacks[0], fallbacks[1] = own, fallbacks[0]
		}
	}
	for _, s := range fallbacks {
		if s == nil || !s.Leaf {
			continue
		}
		if s.Allows(r.Identity) {
			return s.Path, false, why
		}
		if why == nil && r.Queue == "" {
			why = &miss{missDenied, s.Path}
		}
	}
	return "", false, why
}

// follow gives the path that a rule and its parents make, and whether the name on the pod went into it.
func (c *Config) follow(u *rule, r *Request) (path string, asked bool, why *miss) {
	if !u.filter.passes(r.Identity) {
		return "", false, skipped
	}
	name, full := u.name(r)
	if name == "" {
		return "", false, skipped
	}
	asked = u.kind == ruleProvided
	if !validPath(name) {
		return "", asked, &miss{missInvalid, name}
	}
	path = strings.ToLower(name)
	if !full {
		parent := rootName
		if u.parent != nil {
			var parentAsked bool
			parent, parentAsked, why = c.follow(u.parent, r)
			if asked = asked || parentAsked; why != nil {
				return "", asked, why
			}
			if s := c.byPath[parent]; s != nil && s.Leaf {
				return "", asked, &miss{missUnderLeaf, parent + "." + path}
			}
		}
		path = parent + "." + path
	}
	if !u.create && c.byPath[path] == nil {
		return "", asked, &miss{missAbsent, path}
	}
	return path, asked, nil
}

// name is what a rule itself yields, and whether that is a full path.
func (u *rule) name(r *Request) (name string, full bool) {
	switch {
	case u.kind == ruleFixed:
		return u.value, qualified(u.value)
	case u.kind == ruleUser:
		return userQueue(r.User), false
	case u.kind == ruleProvided:
		name = r.Queue
	case u.value == tagNamespace:
		return r.Namespace, false
	case u.value == tagParentQueue:
		name = r.NamespaceAnnotations[annotationParentQueue]
	}
	if qualified(name) {
		return name, true
	}
	return escapeDots(name), false
}

func escapeDots(name string) string { return strings.ReplaceAll(name, ".", "_dot_") }

// userQueue names a user's queue. A service account's name can pass the length of a level, and then ends in a hash.
func userQueue(user string) string {
	name := escapeDots(user)
	if len(name) <= maxNameLength {
		return name
	}
	sum := sha256.Sum256([]byte(user))
	tail := fmt.Sprintf("-%x", sum[:8])
	return name[:maxNameLength-len(tail)] + tail
}

// admit reports why id cannot have the leaf at path, which is created if it is not configured.
func (c *Config) admit(path string, id Identity) *miss {
	m := c.check(path)
	if (m == nil || m.cause == missUnderLeaf) && !c.nearest(path).Allows(id) {
		return &miss{missDenied, path}
	}
	return m
}

// check reports why path cannot be a leaf for anyone.
func (c *Config) check(path string) *miss {
	switch s := c.nearest(path); {
	case !usable(path):
		return &miss{missInvalid, path}
	case s.Path == path && !s.Leaf:
		return &miss{missParent, path}
	case s.Path != path && s.Leaf:
		return &miss{missUnderLeaf, path}
	}
	return nil
}

// usable reports whether a path of valid names is neither too deep nor reserved.
func usable(path string) bool {
	return strings.Count(path, ".") <= MaxDepth && !strings.HasPrefix(path+".", rootPrefix+recoveryName+".")
}

// nearest is the configured queue at a full path, or else the closest above it.
func (c *Config) nearest(path string) *Spec {
	s := c.Root
	for end := len(rootName); end < len(path); {
		if next := strings.IndexByte(path[end+1:], '.'); next < 0 {
			end = len(path)
		} else {
			end += next + 1
		}
		child := c.byPath[path[:end]]
		if child == nil {
			break
		}
		s = child
	}
	return s
}

// names reports whether the name on a pod means the queue at path.
func (c *Config) names(name, path string) bool {
	name = strings.ToLower(name)
	return path == name || path == rootPrefix+name || c.byPath[rootPrefix+name] == nil && strings.HasSuffix(path, "."+name)
}

// nowhere is the reason of an application that no rule and no fallback takes.
func (c *Config) nowhere(why *miss, r Request) error {
	switch {
	case why.final(), why != skipped && r.Queue != "":
		return errors.New(c.explain(why, r))
	case why != skipped:
		return fmt.Errorf("the pod names no queue and none takes it: %s", c.explain(why, r))
	case len(c.rules) == 0:
		return fmt.Errorf("the pod names no queue, no single leaf is named after its namespace %s, and there is no leaf root.default: set the label %s, or ask an operator to add one of those queues",
			r.Namespace, gang.LabelQueue)
	case r.Queue != "":
		return fmt.Errorf("no placement rule lets user %s of namespace %s choose queue %s, and no other queue takes it: ask an operator for a rule that does",
			shown(r.User), r.Namespace, shown(r.Queue))
	}
	fix := "ask an operator for a rule or that queue"
	if slices.ContainsFunc(c.rules, (*rule).readsLabel) {
		fix = "set the label " + gang.LabelQueue + ", or " + fix
	}
	return fmt.Errorf("the pod names no queue, no placement rule takes user %s of namespace %s, and there is no leaf root.default: %s",
		shown(r.User), r.Namespace, fix)
}

func (c *Config) explain(why *miss, r Request) string {
	path := shown(why.path)
	switch why.cause {
	case missAbsent:
		if r.Queue != "" {
			if meant := c.spelling().nearest(why.path, r.Identity); meant != "" {
				return fmt.Sprintf("queue %s does not exist: did you mean %s? Change the name, or ask an operator to add the queue", path, meant)
			}
		}
		return fmt.Sprintf("queue %s does not exist: ask an operator to add it", path)
	case missParent:
		text := fmt.Sprintf("queue %s is a parent, and only a leaf holds applications: name a queue under it", path)
		if leaf := c.spelling().firstUnder(why.path, r.Identity); leaf != "" {
			text += ", such as " + leaf
		}
		return text
	case missDenied:
		return fmt.Sprintf("user %s may not submit to queue %s: name another queue, or ask an operator to add the user or one of its groups to the submitacl",
			shown(r.User), path)
	case missUnderLeaf:
		return fmt.Sprintf("queue %s cannot be created, since %s is a leaf: use another queue, or ask an operator to make that one a parent",
			path, c.nearest(why.path).Path)
	default:
		return fmt.Sprintf("%s cannot be a queue's name: use at most %d levels of %s, and not the reserved %s", path, MaxDepth, nameRule, recoveryName)
	}
}
