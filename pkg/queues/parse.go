package queues

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"muster.dev/muster/pkg/resources"
)

var partitionKeys = []string{"name", "queues", "placementrules", "limits", "nodesortpolicy", "preemption", "usergroupresolver"}

// Parse checks a whole queue file. The Config is nil if any finding is an error. Empty text gives Default.
func Parse(text []byte) (*Config, Findings) {
	r := &reader{report: report{seen: map[Finding]bool{}}, propertyFixes: map[string]string{}}
	config := r.file(text)
	r.judgeExcesses()
	slices.SortStableFunc(r.findings, func(a, b Finding) int { return cmp.Compare(a.Line, b.Line) })
	if r.refused {
		return nil, r.findings
	}
	return config, r.findings
}

func (r *reader) file(text []byte) *Config {
	if len(text) > MaxFileSize {
		r.fail(1, "the file is larger than 1 MiB, the most that a ConfigMap holds: let placement rules create queues instead of listing them")
		return nil
	}
	if strings.Trim(string(text), " \t\r\n\ufeff") == "" {
		return Default()
	}
	documents, fault := Documents(text)
	if len(documents) == 0 && fault != nil {
		r.keep(*fault)
		return nil
	}
	top := field{key: "the file", line: 1}
	for i, document := range documents {
		if f := (field{top.key, document.Line, document}); i == 0 {
			top = f
		} else if f.set() {
			r.warn(f.line, "only the first YAML document is read: remove the --- above this line, or what follows it")
		}
	}
	if fault != nil {
		r.warn(fault.Line, "only the first YAML document is read, and what follows it is %s", fault.Message)
	}
	if top.set() && top.value.Kind != yaml.MappingNode {
		r.fail(top.line, `the file must be a mapping: start it with "queues:" and list the queues under that`)
		return nil
	}
	config := r.partitions(top)
	if config == nil && !r.refused {
		r.fail(1, `the file holds no queues: list them under "queues:", or make it empty to give each namespace an unlimited queue`)
	}
	return config
}

// partitions checks every partition and returns the one in use. A file without the wrapper is itself the partition.
func (r *reader) partitions(top field) *Config {
	o := r.object(top, append([]string{"partitions", "checksum"}, partitionKeys...)...)
	if checksum := o.get("checksum"); r.text(checksum) != "" {
		r.unused(checksum.line, "checksum", "it is never verified")
	}
	bare := slices.DeleteFunc(slices.Clone(o), func(f field) bool { return !slices.Contains(partitionKeys, f.key) })
	if o.get("partitions").value == nil {
		if !bare.get("queues").set() && !bare.get("placementrules").set() {
			return nil
		}
		return r.partition(top.line, bare)
	}
	for _, stray := range bare {
		r.fail(stray.line, "%s is outside the partitions: indent it into one, or drop the partitions wrapper", stray.key)
	}

	items := r.list(o.get("partitions"), "a partition")
	objects, names, seen := make([]object, len(items)), make([]string, len(items)), map[string]bool{}
	for i, item := range items {
		objects[i] = r.object(item, partitionKeys...)
		names[i] = strings.ToLower(cmp.Or(r.text(objects[i].get("name")), "default"))
		if seen[names[i]] {
			r.fail(item.line, "there are two partitions named %s: merge them", shown(names[i]))
		}
		seen[names[i]] = true
		if !objects[i].get("queues").set() {
			r.fail(item.line, `partition %s has no queues: add "queues:" with at least "- name: root"`, shown(names[i]))
		}
	}
	if len(items) == 0 {
		return nil
	}
	used := slices.Index(names, "default")
	if used < 0 {
		used = 0
		r.warn(items[0].line, "no partition is named default, so %s is used; YuniKorn would schedule nothing: rename it", shown(names[0]))
	}
	// The one in use goes last, as it needs to know whether the file has an ACL anywhere.
	for i, item := range items {
		if i != used {
			r.unused(item.line, "partition "+shown(names[i]), "every pod and node belongs to partition "+shown(names[used]))
			r.idle = true
			r.partition(item.line, objects[i])
			r.idle = false
		}
	}
	return r.partition(items[used].line, objects[used])
}

func (r *reader) partition(line int, o object) *Config {
	root := r.root(line, o)
	c := newConfig(root.Spec)
	c.rules = r.rules(o.get("placementrules"), root)
	c.NodeSort = r.nodeSort(line, o.get("nodesortpolicy"))

	preemption := r.object(o.get("preemption"), "enabled", "quotapreemptionenabled")
	if enabled := preemption.get("enabled"); enabled.set() {
		c.Reclaim = r.flag(enabled)
	}
	if quota := preemption.get("quotapreemptionenabled"); r.flag(quota) {
		r.unused(quota.line, "preemption.quotapreemptionenabled", loweredMax)
	}
	if resolver := r.object(o.get("usergroupresolver"), "type").get("type"); r.text(resolver) != "" {
		r.unused(resolver.line, "usergroupresolver", "groups come from the service account or from the user.info annotation")
	}
	if !r.idle {
		r.judgeAccess(root)
		r.judgeUnlabelled(cmp.Or(o.get("placementrules").line, line), c)
	}
	return c
}

func (r *reader) nodeSort(line int, f field) NodeSort {
	o := r.object(f, "type", "resourceweights")
	order := NodeSort{Weights: map[resources.Name]float64{}}
	switch kind := r.text(o.get("type")); kind {
	case "fair":
		order.Spread = true
	case "binpacking":
	case "":
		if !r.idle {
			r.note(line, "with no nodesortpolicy.type, Muster packs nodes to keep room for large gangs; YuniKorn's default is fair, which spreads")
		}
	default:
		r.fail(o.get("type").line, "unknown nodesortpolicy.type %s: %s", shown(kind), choose(kind, "fair", "binpacking"))
	}
	weights := r.pairs(o.get("resourceweights"))
	for _, pair := range weights {
		var weight float64
		switch name := r.resourceName(pair); {
		case pair.unquoted().Decode(&weight) != nil || weight < 0:
			r.fail(pair.line, "the weight of %s must be a number, 0 or more", shown(pair.key))
		case math.IsNaN(weight) || math.IsInf(weight, 0):
			r.warn(pair.line, "the weight of %s is not a finite number, so it is left out", shown(pair.key))
		case weight > 0:
			order.Weights[name] = weight
		}
	}
	if len(order.Weights) == 0 {
		order.Weights = defaultWeights()
		if len(weights) > 0 && !r.refused {
			r.warn(weights[0].line, "no resource has a weight above 0, so cpu and memory weigh 1 each")
		}
	}
	return order
}
