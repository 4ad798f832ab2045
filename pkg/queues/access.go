package queues

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	wildcard = "*"

	// The bounds on a user.info annotation. Directory users can be in several hundred groups.
	maxUserInfo     = 64 << 10
	maxUserGroups   = 1024
	maxIdentityName = 512
)

var (
	userName  = regexp.MustCompile(`^[_a-zA-Z][a-zA-Z0-9:#/_.@-]*[$]?$`)
	groupName = regexp.MustCompile(`^[_a-zA-Z][a-zA-Z0-9:_.-]*$`)
	// YuniKorn drops the ACL entries that do not match these.
	narrowUserName  = regexp.MustCompile(`^[_a-zA-Z][a-zA-Z0-9_.@-]*[$]?$`)
	narrowGroupName = regexp.MustCompile(`^[_a-zA-Z][a-zA-Z0-9_-]*$`)
)

// ServiceAccountIdentity is a service account as Kubernetes authenticates it. An empty name is "default".
func ServiceAccountIdentity(namespace, name string) Identity {
	if name == "" {
		name = "default"
	}
	return Identity{
		User:   "system:serviceaccount:" + namespace + ":" + name,
		Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"},
	}
}

// ParseUserInfo reads YuniKorn's user.info annotation. A user with no groups is in one named after the user, as there.
func ParseUserInfo(raw string) (Identity, bool) {
	var info struct {
		User   string   `json:"user"`
		Groups []string `json:"groups"`
	}
	unfit := func(name string) bool {
		return len(name) > maxIdentityName || strings.ContainsFunc(name, unicode.IsControl)
	}
	if len(raw) > maxUserInfo || json.Unmarshal([]byte(raw), &info) != nil || info.User == "" || info.User == wildcard ||
		unfit(info.User) || len(info.Groups) > maxUserGroups || slices.ContainsFunc(info.Groups, unfit) {
		return Identity{}, false
	}
	if len(info.Groups) == 0 {
		info.Groups = []string{info.User}
	}
	return Identity(info), true
}

// Allows reports whether id may submit to the queue: whether a submitacl or adminacl admits it, here or above.
func (s *Spec) Allows(id Identity) bool {
	for ; s != nil; s = s.Parent {
		if s.acl.admits(id) {
			return true
		}
	}
	return false
}

// acl is a queue's submitacl and adminacl together.
type acl struct {
	everyone      bool
	users, groups map[string]bool
}

func (a acl) admits(id Identity) bool {
	return a.everyone || a.users[id.User] ||
		len(a.groups) > 0 && slices.ContainsFunc(id.Groups, func(group string) bool { return a.groups[group] })
}

// readACL adds "users groups" to a.
func (r *reader) readACL(a *acl, f field) {
	text := r.text(f)
	r.sawACL = r.sawACL || f.set()
	halves := strings.Fields(text)
	switch {
	case len(halves) == 0:
		return
	case len(halves) > 2:
		r.fail(f.line, `%s %s has more than two parts: write users, one space, then groups, as in "ann,bob ops,dev"`, f.key, quoted(text))
		return
	case len(halves) == 1 && text[0] == ' ':
		halves = []string{"", halves[0]}
	case len(halves) == 1:
		halves = append(halves, "")
	case strings.HasSuffix(halves[0], ","):
		r.warn(f.line, "in %s, what follows the space is groups: remove the space if %s means users", f.key, shown(halves[1]))
	}
	if strings.Count(text, " ") > 1 {
		r.note(f.line, "spare blanks in an ACL are ignored here; YuniKorn fails to apply such a file")
	}
	a.everyone = a.everyone || slices.Contains(halves, wildcard)
	a.users = r.aclNames(f, a.users, halves[0], narrowUserName)
	a.groups = r.aclNames(f, a.groups, halves[1], narrowGroupName)
	for name := range strings.SplitSeq(halves[0], ",") {
		if strings.HasPrefix(name, "system:serviceaccounts") {
			r.warn(f.line, "%s lists the group %s as a user: groups go after a space, which starts the ACL if it has no users", f.key, shown(name))
		}
	}
}

func (r *reader) aclNames(f field, names map[string]bool, half string, narrow *regexp.Regexp) map[string]bool {
	if half == wildcard {
		return names
	}
	for name := range strings.SplitSeq(half, ",") {
		switch {
		case name == "":
			continue
		case strings.Contains(name, wildcard):
			r.warn(f.line, "%s in %s matches nobody: * works only alone, as all the users or all the groups", shown(name), f.key)
			continue
		case !narrow.MatchString(name):
			r.note(f.line, "ACL entries with characters such as : count here, service accounts among them; YuniKorn drops them")
		}
		if names == nil {
			names = map[string]bool{}
		}
		names[name] = true
	}
	return names
}

// judgeAccess opens a file that has no ACL, and otherwise warns of the queues that admit nobody.
func (r *reader) judgeAccess(root *declared) {
	if !r.sawACL {
		root.acl.everyone = true
		r.note(root.line, "the file has no ACL, so everyone may submit; YuniKorn would reject every application")
		return
	}
	r.judgeClosed(root, false, false)
}

func (r *reader) judgeClosed(q *declared, someone, everyone bool) {
	names := len(q.acl.users)+len(q.acl.groups) > 0
	if everyone && names {
		r.warn(q.line, `the ACL of %s keeps nobody out, since a queue above it admits "*": remove that one to restrict this queue`, shown(q.Path))
	}
	everyone = everyone || q.acl.everyone
	someone = someone || everyone || names
	if !someone && len(q.Children) == 0 {
		r.warn(q.line, "nobody may submit to %s: give it, or a queue above it, a submitacl", shown(q.Path))
	}
	for _, child := range q.Children {
		r.judgeClosed(q.below[child.Name], someone, everyone)
	}
}
