package queues

import (
	"encoding/json"
	"strconv"
	"strings"

	"muster.dev/muster/pkg/resources"
)

// The namespace annotations that placement reads.
const (
	annotationParentQueue = "yunikorn.apache.org/parentqueue"
	annotationQuota       = "yunikorn.apache.org/namespace.quota"
	annotationGuaranteed  = "yunikorn.apache.org/namespace.guaranteed"
	annotationMaxApps     = "yunikorn.apache.org/namespace.maxApps"
	annotationMaxPrefix   = "yunikorn.apache.org/namespace.max."
)

// template is the settings of the dynamic leaves under a parent.
type template struct {
	guaranteed, max resources.Limits
	maxApplications int
	properties      []assignment
}

// Resume returns the queue of a running application whose record names path: the configured one, even if it is now a
// parent, or else a dynamic one. The record is not trusted, so the path must be valid and the identity must have access.
func (c *Config) Resume(path string, r Request) (*Spec, bool) {
	if !validPath(path) {
		return nil, false
	}
	path = strings.ToLower(path)
	if !strings.HasPrefix(path, rootPrefix) || !usable(path) || !c.nearest(path).Allows(r.Identity) {
		return nil, false
	}
	return c.placeAt(path, r).Spec, true
}

// placeAt returns the configured queue at path, or makes the dynamic ones that lead to it.
func (c *Config) placeAt(path string, r Request) Placement {
	s := c.nearest(path)
	if s.Path == path {
		return Placement{Spec: s}
	}
	for name := range strings.SplitSeq(path[len(s.Path)+1:], ".") {
		s = &Spec{Name: name, Path: path[:len(s.Path)+1+len(name)], Parent: s, Dynamic: true,
			Policy: s.Policy.forDynamicChild(), template: s.template}
	}
	s.Leaf = true
	if t := s.template; t != nil {
		s.Guaranteed, s.Max, s.MaxApplications, s.Policy = t.guaranteed, t.max, t.maxApplications, s.Policy.with(t.properties)
	}
	if malformed := s.applyNamespace(r.NamespaceAnnotations); len(malformed) > 0 {
		return Placement{s, "namespace " + r.Namespace + " has a malformed " + strings.Join(malformed, " and ") +
			", which is ignored: ask an operator to mend it"}
	}
	return Placement{Spec: s}
}

// applyNamespace gives a dynamic leaf its namespace's quota, and returns the annotations that it could not read.
func (s *Spec) applyNamespace(annotations map[string]string) (malformed []string) {
	read := func(key string, parse func(string) bool) {
		if text := annotations[key]; text != "" && !parse(text) {
			malformed = append(malformed, key)
		}
	}
	most, guaranteed := map[resources.Name]int64{}, map[resources.Name]int64{}
	read(annotationQuota, func(text string) bool { return parseQuota(text, most) })
	read(annotationGuaranteed, func(text string) bool { return parseQuota(text, guaranteed) })
	if annotations[annotationQuota] == "" {
		for _, name := range []resources.Name{resources.CPU, resources.Memory} {
			read(annotationMaxPrefix+string(name), func(text string) bool {
				value, ok := parseQuantity(name, text)
				if ok {
					most[name] = value
				}
				return ok
			})
		}
	}
	// As in YuniKorn, the two replace the template's resources as a pair.
	if len(most)+len(guaranteed) > 0 {
		s.Max, s.Guaranteed = resources.LimitsOf(most), withoutZeros(resources.LimitsOf(guaranteed))
	}
	read(annotationMaxApps, func(text string) bool {
		n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
		if err == nil && n > 0 {
			s.MaxApplications = int(n)
		}
		return err == nil && n > 0
	})
	return malformed
}

// parseQuota fills values from a JSON object of quantities, or leaves it empty.
func parseQuota(text string, values map[resources.Name]int64) bool {
	var written map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &written) != nil || len(written) > maxResourceTypes {
		return false
	}
	for key, raw := range written {
		name := canonicalResource(key)
		value, ok := parseQuantity(name, strings.Trim(string(raw), `"`))
		if _, twice := values[name]; !ok || twice || shown(key) != key {
			clear(values)
			return false
		}
		values[name] = value
	}
	return true
}
