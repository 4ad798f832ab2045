package queues

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"muster.dev/muster/pkg/resources"
)

const (
	maxResourceTypes = 256
	// Less memory or more cores than these were most likely written in another unit.
	littleMemory = 10 << 20
	manyCores    = 10_000
)

// quantityForm is a Kubernetes quantity, with the blanks that YuniKorn allows before the suffix. Its lengths are
// bounded because resource.ParseQuantity takes time in proportion to the number's value in digits.
var quantityForm = regexp.MustCompile(`^\+?([0-9.]{1,40})\s*([a-zA-Z]{0,2}|[eE][-+]?[0-9]{1,2})$`)

// parseQuantity reads a quantity, 0 or more, in its resource's unit.
func parseQuantity(name resources.Name, text string) (int64, bool) {
	parts := quantityForm.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil || parts[1] == "." {
		return 0, false
	}
	q, err := resource.ParseQuantity(parts[1] + parts[2])
	if err != nil {
		return 0, false
	}
	return resources.Units(name, q), true
}

func canonicalResource(key string) resources.Name {
	if key == "vcore" {
		return resources.CPU
	}
	return resources.Name(key)
}

func saturatingAdd(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

// amounts is a map of resources as the file has it.
type amounts map[resources.Name]amountAt

type amountAt struct {
	value int64
	line  int
	key   string // as it is spelt
}

func (a amounts) values() map[resources.Name]int64 {
	values := make(map[resources.Name]int64, len(a))
	for name, at := range a {
		values[name] = at.value
	}
	return values
}

func (a amounts) limits() resources.Limits {
	if len(a) == 0 {
		return nil
	}
	return resources.LimitsOf(a.values())
}

func (a amounts) positive() resources.Limits { return withoutZeros(a.limits()) }

func withoutZeros(l resources.Limits) resources.Limits {
	if l = slices.DeleteFunc(l, func(e resources.Entry) bool { return e.Value == 0 }); len(l) == 0 {
		return nil
	}
	return l
}

func (r *reader) amounts(f field) amounts {
	pairs := r.pairs(f)
	if len(pairs) == 0 {
		return nil
	}
	if len(pairs) > maxResourceTypes {
		r.fail(f.line, "%s names more than %d resources: list only those that pods ask for", f.key, maxResourceTypes)
		return nil
	}
	a := make(amounts, len(pairs))
	for _, pair := range pairs {
		name, text := r.resourceName(pair), r.text(pair)
		value, ok := parseQuantity(name, text)
		switch {
		case !ok && r.inTemplate:
			r.faultInUse(pair.line, notQuantity, shown(pair.key), quoted(text))
		case !ok:
			r.fail(pair.line, notQuantity, shown(pair.key), quoted(text))
		case pair.key == "cpu" && object(pairs).get("vcore").set():
			r.warn(pair.line, "cpu and vcore are the same resource, and vcore is the one used here: keep one")
		default:
			a[name] = amountAt{value, pair.line, pair.key}
			r.judgeUnit(pair, name, text, value)
		}
	}
	return a
}

const notQuantity = "%s: %s is not a quantity: write a number, 0 or more, such as 8, 0.5, 500m, 10G or 1.5Gi"

func (r *reader) judgeUnit(pair field, name resources.Name, text string, value int64) {
	r.sawVcore = r.sawVcore || pair.key == "vcore"
	if pair.key == "cpu" {
		r.sawCPU = true
		r.note(pair.line, "cpu means vcore here; YuniKorn limits nothing by that name")
	}
	switch {
	case (name == resources.Memory || name == resources.Storage) && value > 0 && value < littleMemory:
		r.warn(pair.line, "%s: %s is %d bytes, too little for any pod: use a unit such as Mi or Gi", name, shown(text), value)
	case name == resources.CPU && value >= manyCores*1000 && strings.Trim(text, "0123456789") == "":
		r.warn(pair.line, "%s: %s is that many whole cores: write %[2]sm if you mean millicores", pair.key, text)
	}
}

var commonResources = []string{"vcore", "cpu", "memory", "pods", "ephemeral-storage", "nvidia.com/gpu"}

func (r *reader) resourceName(pair field) resources.Name {
	key := pair.key
	switch {
	case shown(key) != key:
		r.warn(pair.line, "no pod can ask for a resource named %s, so it is left without effect: remove it", quoted(key))
		return resources.Name(quoted(key))
	case !slices.Contains(commonResources, key) && !strings.Contains(key, "/") && !strings.HasPrefix(key, corev1.ResourceHugePagesPrefix):
		r.warn(pair.line, "no pod can ask for a resource named %s, so it has no effect: %s", key,
			choose(key, commonResources...))
	}
	return canonicalResource(key)
}

// excess reports a sum above its bound. One of cpu waits for judgeExcesses.
func (r *reader) excess(name resources.Name, line int, format string, args ...any) {
	if name != resources.CPU {
		r.fail(line, format, args...)
		return
	}
	r.cpuExcesses = append(r.cpuExcesses, Finding{Severity: SeverityError, Line: line, Message: fmt.Sprintf(format, args...)})
}

// judgeExcesses only warns where a file has both cpu and vcore, which YuniKorn never adds together.
func (r *reader) judgeExcesses() {
	for _, f := range r.cpuExcesses {
		if r.sawCPU && r.sawVcore {
			f.Severity = SeverityWarning
		}
		r.keep(f)
	}
}

// within reports each of a's values that is above its bound.
func (r *reader) within(a amounts, what string, bounds amounts, bound string) {
	if len(a) == 0 || len(bounds) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if b, bounded := bounds[name]; bounded && a[name].value > b.value {
			severity := SeverityError
			if a[name].key != b.key {
				severity = SeverityWarning // YuniKorn never compares cpu with vcore, so it runs such a file
			}
			r.add(severity, a[name].line, "%s is %s, above the %s of %s: lower the one or raise the other",
				what, resources.Words(name, a[name].value), resources.Number(name, b.value), bound)
		}
	}
}

// checkCaps compares a queue's own numbers with each other and with its ancestors'.
func (r *reader) checkCaps(q *declared, applicationsLine int) {
	path := shown(q.Path)
	r.within(q.guaranteed, "the guarantee of "+path, q.max, "its own max")
	for above := q.up; above != nil && len(q.max) > 0; above = above.up {
		if len(above.max) > 0 {
			r.within(q.max, "the max of "+path, above.max, "the max of "+shown(above.Path))
		}
	}
	switch most := q.up.MaxApplications; {
	case most > 0 && q.MaxApplications == 0:
		r.fail(applicationsLine, "%s needs maxapplications, since its parent has it: set it to %d or less", path, most)
	case most > 0 && q.MaxApplications > most:
		r.fail(applicationsLine, "maxapplications of %s is %d, above its parent's %d: lower the one or raise the other", path, q.MaxApplications, most)
	}
}

// checkPromises compares the sum of the children's guarantees with what their parent has to give.
func (r *reader) checkPromises(q *declared, sum map[resources.Name]int64) {
	const format = "the guarantees under %s add up to %s, above the %s of %s: lower them or raise that"
	for _, name := range slices.Sorted(maps.Keys(sum)) {
		if own, set := q.guaranteed[name]; set && sum[name] > own.value {
			r.excess(name, own.line, format, shown(q.Path), resources.Words(name, sum[name]), resources.Number(name, own.value), "its own guarantee")
			continue
		}
		for above := q; above != nil; above = above.up {
			if most, set := above.max[name]; set && sum[name] > most.value {
				r.excess(name, most.line, format, shown(q.Path), resources.Words(name, sum[name]), resources.Number(name, most.value), "the max of "+shown(above.Path))
				break
			}
		}
	}
	if q.promised == nil {
		q.promised = sum
	}
}
