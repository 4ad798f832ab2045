package queues

import (
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// reader turns YAML nodes into a Config. It goes on after a fault, so that one run reports them all.
type reader struct {
	report
	queues int
	// propertyFixes remembers suggestions, since an alias can repeat an unknown property in every queue.
	propertyFixes map[string]string
	sawACL        bool
	// idle is set within a part of the file that is checked but never used.
	idle       bool
	inTemplate bool
	// sawCPU and sawVcore record the spellings in use, and excesses wait for them: see judgeExcesses.
	sawCPU, sawVcore bool
	cpuExcesses      []Finding
}

// field is a key and its value. The zero field is a key that is absent.
type field struct {
	key   string
	line  int
	value *yaml.Node
}

// set reports whether the key is there with a value that is not null.
func (f field) set() bool {
	return f.value != nil && (f.value.Kind != yaml.ScalarNode || f.value.ShortTag() != "!!null")
}

// unquoted lets a number or a flag be written in quotes, as templates often write them.
func (f field) unquoted() *yaml.Node {
	if f.value.Kind != yaml.ScalarNode {
		return f.value
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: f.value.Value}
}

// faultInUse reports what YuniKorn only trips over when it uses a setting, and so accepts where it is idle.
func (r *reader) faultInUse(line int, format string, args ...any) {
	if r.idle {
		r.warn(line, format, args...)
	} else {
		r.fail(line, format, args...)
	}
}

func (r *reader) is(f field, kind yaml.Kind, want string) bool {
	if !f.set() {
		return false
	}
	if f.value.Kind != kind {
		r.fail(f.line, "%s must be %s", shown(f.key), want)
	}
	return f.value.Kind == kind
}

// pairs lists a mapping's entries, those merged in with << included.
func (r *reader) pairs(f field) []field {
	if !r.is(f, yaml.MappingNode, "a mapping of key: value lines") {
		return nil
	}
	content := f.value.Content
	pairs := make([]field, 0, len(content)/2)
	lines := make(map[string]int, len(content)/2)
	var merged []field
	for i := 0; i+1 < len(content); i += 2 {
		key := unalias(content[i])
		pair := field{key.Value, content[i].Line, unalias(content[i+1])}
		switch first, repeated := lines[pair.key]; {
		case key.Kind != yaml.ScalarNode:
			r.fail(pair.line, "a key must be a plain word: if this is a template, render it first")
		case repeated:
			r.fail(pair.line, "duplicate key %s: it is already set %s; keep one", shown(pair.key), linesAbove(pair.line-first))
		case key.ShortTag() == "!!merge" && pair.value.Kind == yaml.SequenceNode:
			merged = r.list(pair, "<<")
		case key.ShortTag() == "!!merge":
			merged = []field{pair}
		default:
			pairs = append(pairs, pair)
		}
		lines[pair.key] = pair.line
	}
	for _, source := range merged {
		for _, pair := range r.pairs(source) {
			if _, overridden := lines[pair.key]; !overridden {
				lines[pair.key] = pair.line
				pairs = append(pairs, pair)
			}
		}
	}
	return pairs
}

// object is a mapping with fixed keys.
type object []field

func (o object) get(key string) field {
	for _, f := range o {
		if f.key == key {
			return f
		}
	}
	return field{key: key}
}

func (r *reader) object(f field, keys ...string) object {
	pairs := r.pairs(f)
	known := pairs[:0]
	for _, pair := range pairs {
		if !slices.Contains(keys, pair.key) {
			meant := closest(pair.key, keys)
			r.fail(pair.line, "unknown key %s: %s", shown(pair.key), keyFix(pair.key, meant, f.key, keys))
			// Reading on under the intended key finds the faults inside, and spares those that its absence would cause.
			if pair.key = meant; meant == "" || slices.ContainsFunc(known, func(k field) bool { return k.key == meant }) {
				continue
			}
		}
		known = append(known, pair)
	}
	return known
}

func keyFix(key, meant, within string, keys []string) string {
	switch {
	case meant != "":
		return "did you mean " + meant + "?"
	case (key == "max" || key == "guaranteed") && slices.Contains(keys, "resources"):
		return "put it under resources"
	}
	return within + " takes " + strings.Join(keys, ", ")
}

// list returns a sequence's items, each called what. Null items are dropped, as YuniKorn drops them.
func (r *reader) list(f field, what string) []field {
	if !r.is(f, yaml.SequenceNode, `a list: start each item with "- "`) {
		return nil
	}
	items := make([]field, 0, len(f.value.Content))
	for _, n := range f.value.Content {
		if item := (field{what, n.Line, unalias(n)}); item.set() {
			items = append(items, item)
		}
	}
	return items
}

func (r *reader) text(f field) string {
	if !r.is(f, yaml.ScalarNode, "a single value, not a list or a mapping") {
		return ""
	}
	return f.value.Value
}

func (r *reader) flag(f field) (value bool) {
	if f.set() && f.unquoted().Decode(&value) != nil {
		r.fail(f.line, "%s must be true or false", f.key)
	}
	return value
}

func (r *reader) count(f field) int {
	var value uint64
	if f.set() && (f.unquoted().Decode(&value) != nil || value != 0 && strings.HasPrefix(f.value.Value, "-")) {
		r.fail(f.line, "%s must be a whole number, 0 or more", f.key)
		return 0
	}
	var written float64
	if f.set() && f.unquoted().Decode(&written) == nil && written != math.Trunc(written) { // YuniKorn runs such a file
		r.warn(f.line, "%s: %s loses its fraction and counts as %d, where 0 is no cap: write a whole number", f.key, shown(f.value.Value), value)
	}
	return int(min(value, math.MaxInt32))
}
