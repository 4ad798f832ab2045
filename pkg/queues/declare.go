package queues

import (
	"cmp"
	"regexp"
	"strings"

	"muster.dev/muster/pkg/resources"
)

const (
	maxNameLength = 64
	nameRule      = "1 to 64 letters, digits and _ : # / @ -"
)

var (
	queueKeys = []string{"name", "parent", "queues", "resources", "maxapplications", "properties",
		"submitacl", "adminacl", "limits", "childtemplate"}
	queueName = regexp.MustCompile(`^[a-zA-Z0-9_:#/@-]+$`)
)

func validName(name string) bool { return len(name) <= maxNameLength && queueName.MatchString(name) }

// declared is a queue as the file has it: its Spec, and what only the checks need.
type declared struct {
	*Spec
	line, depth     int
	up              *declared
	below           map[string]*declared
	guaranteed, max amounts
	// promised is the queue's guarantee or, when it has none, the sum of its children's.
	promised map[resources.Name]int64
	// saysParent and capitals are how the queue was written, which YuniKorn's check of fixed rules goes by.
	saysParent, capitals bool
}

// root reads a partition's queues. Unless they are a single queue named root, one is put above them.
func (r *reader) root(line int, partition object) *declared {
	root := &declared{Spec: &Spec{Name: rootName, Path: rootName}, line: line, saysParent: true}
	o := object{partition.get("queues")}
	if top := r.list(o[0], "a queue"); len(top) == 1 {
		if only := r.object(top[0], queueKeys...); strings.EqualFold(r.text(only.get("name")), rootName) {
			o, root.line = only, top[0].line
		}
	}
	for _, f := range r.object(o.get("resources"), "guaranteed", "max") {
		if f.set() {
			r.fail(f.line, "root may not have resources.%s, since it is the whole cluster: set it on a queue below root", f.key)
		}
	}
	r.settings(root, o)
	own, shared := r.limits(o.get("limits")), r.limits(partition.get("limits"))
	if len(own) == 0 {
		own = shared
	} else if len(shared) > 0 && !sameLimits(own, shared) {
		r.fail(partition.get("limits").line, "the partition and root both have limits, and they differ: keep one list")
	}
	r.applyLimits(root, own)
	r.children(root, r.list(o.get("queues"), "a queue"))
	return root
}

func (r *reader) children(parent *declared, items []field) {
	if len(items) == 0 {
		return
	}
	if parent.depth == MaxDepth {
		r.fail(items[0].line, "queues are nested more than %d levels below root: flatten the tree", MaxDepth)
		return
	}
	parent.below = make(map[string]*declared, len(items))
	sum := map[resources.Name]int64{}
	for _, item := range items {
		if r.queues++; r.queues > MaxQueues {
			if r.queues == MaxQueues+1 {
				r.fail(item.line, "the file has more than 10,000 queues: let placement rules create them instead")
			}
			return
		}
		q := r.queue(parent, item)
		if q == nil {
			continue
		}
		for name, value := range q.promised {
			sum[name] = saturatingAdd(sum[name], value)
		}
		switch twin := parent.below[q.Name]; {
		case twin != nil && q.Name != "":
			r.fail(q.line, "queue %s is already defined %s (letter case does not count): merge or rename them", shown(q.Path), linesAbove(q.line-twin.line))
		case q.Path == rootPrefix+recoveryName:
			r.warn(q.line, "%s is reserved for running pods that no queue takes, so this entry is ignored: rename it", q.Path)
		default:
			parent.below[q.Name] = q
			parent.Children = append(parent.Children, q.Spec)
		}
	}
	r.checkPromises(parent, sum)
}

func (r *reader) queue(parent *declared, item field) *declared {
	o := r.object(item, queueKeys...)
	if o == nil {
		return nil
	}
	written, line := r.text(o.get("name")), cmp.Or(o.get("name").line, item.line)
	name := strings.ToLower(written)
	switch {
	case written == "":
		r.fail(line, `a queue under %s has no name: add "name:"`, shown(parent.Path))
	case strings.Contains(written, "."):
		r.fail(line, `queue name %s has a dot, which separates levels: nest it under its parent's "queues:"`, shown(written))
	case !validName(written):
		r.fail(line, "queue name %s is not valid: use %s", shown(written), nameRule)
	case name == rootName && parent.up == nil:
		r.warn(line, "root has siblings, so it becomes the queue root.root: indent the others under it")
	}
	name = name[:min(len(name), maxNameLength)] // a refused name still starts every path below it
	q := &declared{Spec: &Spec{Name: name, Path: parent.Path + "." + name, Parent: parent.Spec},
		line: line, depth: parent.depth + 1, up: parent, saysParent: r.flag(o.get("parent")), capitals: name != written}
	items := r.list(o.get("queues"), "a queue")
	q.Leaf = !q.saysParent && len(items) == 0

	q.guaranteed, q.max = r.resources(o.get("resources"))
	q.Guaranteed, q.Max = q.guaranteed.positive(), q.max.limits()
	if len(q.Guaranteed) > 0 {
		q.promised = q.guaranteed.values()
	}
	r.settings(q, o)
	r.checkCaps(q, cmp.Or(o.get("maxapplications").line, line))
	r.applyLimits(q, r.limits(o.get("limits")))
	r.children(q, items)
	return q
}

// settings reads what root and the other queues have in common.
func (r *reader) settings(q *declared, o object) {
	r.flag(o.get("parent"))
	q.MaxApplications = r.count(o.get("maxapplications"))
	r.readACL(&q.acl, o.get("submitacl"))
	r.readACL(&q.acl, o.get("adminacl"))
	q.Policy = defaultPolicy
	if q.Parent != nil {
		q.Policy, q.template = q.Parent.Policy.forChild(), q.Parent.template
	}
	q.Policy = q.Policy.with(r.properties(o.get("properties")))

	f, wasIdle := o.get("childtemplate"), r.idle
	r.idle, r.inTemplate = r.idle || q.Leaf, true
	own := r.childTemplate(f)
	r.idle, r.inTemplate = wasIdle, false
	if own != nil && q.Leaf {
		r.warn(f.line, `childtemplate does nothing on the leaf %s: add "parent: true" to let rules create queues under it`, shown(q.Path))
	} else if own != nil {
		q.template = own
	}
}

func (r *reader) resources(f field) (guaranteed, most amounts) {
	o := r.object(f, "guaranteed", "max")
	guaranteed, most = r.amounts(o.get("guaranteed")), r.amounts(o.get("max"))
	if len(most) > 0 && len(most.positive()) == 0 {
		r.warn(o.get("max").line, "a max of 0 allows none, so pods that need it will wait; YuniKorn reads a max of only zeros as unlimited: remove it for no limit")
	}
	return guaranteed, most
}

// childTemplate returns nil for a template that sets nothing, which leaves the ancestor's in force.
func (r *reader) childTemplate(f field) *template {
	o := r.object(f, "maxapplications", "properties", "resources")
	guaranteed, most := r.resources(o.get("resources"))
	t := &template{guaranteed: guaranteed.positive(), max: most.limits(),
		maxApplications: r.count(o.get("maxapplications")), properties: r.properties(o.get("properties"))}
	if t.maxApplications == 0 && len(guaranteed)+len(most)+len(r.pairs(o.get("properties"))) == 0 {
		return nil
	}
	return t
}
