package spark

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelper "k8s.io/component-helpers/resource"

	"muster.dev/muster/pkg/gang"
)

// taskGroup is one entry of muster.dev/groups, or of YuniKorn's annotation, which has the same form.
type taskGroup struct {
	Name                      string
	MinMember                 int
	MinResource               corev1.ResourceList
	Labels, NodeSelector      map[string]string
	Tolerations               []corev1.Toleration
	Affinity                  *corev1.Affinity
	TopologySpreadConstraints []corev1.TopologySpreadConstraint
}

// taskGroups are the groups declared under one key.
type taskGroups struct {
	key  string
	list []taskGroup
}

// readTaskGroups reads the groups of the first of the pods that declares any.
func readTaskGroups(pods ...*corev1.Pod) (taskGroups, error) {
	for _, pod := range pods {
		for _, key := range []string{gang.AnnotationGroups, yunikornGroups} {
			if text := lookup(pod, key); text != "" {
				list, err := parseTaskGroups(text)
				if err != nil {
					return taskGroups{}, fmt.Errorf("%s cannot be used: %w", key, err)
				}
				return taskGroups{key, list}, nil
			}
		}
	}
	return taskGroups{}, nil
}

func parseTaskGroups(text string) (groups []taskGroup, err error) {
	var items []any
	if err := json.Unmarshal([]byte(text), &items); err != nil {
		return nil, errors.New(`it is not a JSON list such as [{"name": "worker", "minMember": 4, "minResource": {"cpu": "2"}}]`)
	}
	if len(items) > gang.MaxGroups {
		return nil, fmt.Errorf("it has %d groups and the limit is %d", len(items), gang.MaxGroups)
	}
	if err := decode(items, &groups, json.Unmarshal); err != nil {
		return nil, err
	}
	for i, g := range groups {
		switch {
		case g.Name == "" || len(g.Name) > maxNameLength:
			return nil, fmt.Errorf("group %d needs a name of 1 to %d characters", i+1, maxNameLength)
		case slices.ContainsFunc(groups[:i], func(other taskGroup) bool { return other.Name == g.Name }):
			return nil, fmt.Errorf("two groups are named %s", quote(g.Name))
		case g.MinMember < 1 || g.MinMember > gang.MaxMembers:
			return nil, fmt.Errorf("group %s needs a minMember from 1 to %d", quote(g.Name), gang.MaxMembers)
		case g.MinResource == nil || len(g.MinResource) > maxResources:
			return nil, fmt.Errorf("group %s needs a minResource, of %d resources at most: the requests of one member", quote(g.Name), maxResources)
		}
		if cores, ok := g.MinResource["vcore"]; ok { // YuniKorn's word for it
			g.MinResource[corev1.ResourceCPU] = cores
			delete(g.MinResource, "vcore")
		}
		delete(g.MinResource, corev1.ResourcePods)
	}
	return groups, nil
}

func (t taskGroups) named(name string) *taskGroup {
	if i := slices.IndexFunc(t.list, func(g taskGroup) bool { return g.Name == name }); i >= 0 {
		return &t.list[i]
	}
	return nil
}

// ofExecutors picks the group that stands for Spark's ordinary executors, given the groups that the two roles name.
func (t taskGroups) ofExecutors(executors, driver string) *taskGroup {
	if g := t.named(executors); g != nil {
		if executors != driver {
			return g
		}
		shared := *g
		shared.MinMember--
		return &shared
	}
	var first *taskGroup
	for i := range t.list {
		switch g, name := &t.list[i], strings.ToLower(t.list[i].Name); {
		case g.Name == driver || strings.HasPrefix(name, profilePrefix):
		case strings.Contains(name, "exec"):
			return g
		case !strings.Contains(name, roleDriver):
			first = cmp.Or(first, g)
		}
	}
	return first
}

// constrain adds the group's constraints to a pod, tolerations aside. Where the two disagree on a label, the pod wins.
func (g *taskGroup) constrain(pod *corev1.Pod) {
	addMissing(pod.Labels, g.Labels)
	addMissing(pod.Spec.NodeSelector, g.NodeSelector)
	pod.Spec.TopologySpreadConstraints = union(pod.Spec.TopologySpreadConstraints, g.TopologySpreadConstraints)
	pod.Spec.Affinity = bothAffinities(pod.Spec.Affinity, g.Affinity)
}

// enlarge raises one container's requests until the whole pod asks for the group's size at least.
func (g *taskGroup) enlarge(pod *corev1.Pod, c *corev1.Container) {
	total := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for name, want := range g.MinResource {
		if want.Cmp(total[name]) <= 0 {
			continue
		}
		want = want.DeepCopy()
		want.Sub(total[name])
		want.Add(c.Resources.Requests[name])
		c.Resources.Requests[name] = want
		if limit, ok := c.Resources.Limits[name]; ok && limit.Cmp(want) < 0 {
			c.Resources.Limits[name] = want
		}
	}
}

func addMissing[M ~map[K]V, K comparable, V any](to, from M) {
	for key, value := range from {
		if _, ok := to[key]; !ok {
			to[key] = value
		}
	}
}

// union returns a with the items of b that it lacks. It changes neither.
func union[T any](a, b []T) []T {
	all := slices.Clip(a)
	for _, item := range b {
		if !slices.ContainsFunc(a, func(have T) bool { return equality.Semantic.DeepEqual(have, item) }) {
			all = append(all, item)
		}
	}
	return all
}

// both merges two optional values, changing neither.
func both[T any](a, b *T, merge func(a, b T) T) *T {
	if a == nil || b == nil || equality.Semantic.DeepEqual(a, b) {
		return cmp.Or(a, b)
	}
	return new(merge(*a, *b))
}

// bothAffinities requires all that a or b requires.
func bothAffinities(a, b *corev1.Affinity) *corev1.Affinity {
	return both(a, b, func(a, b corev1.Affinity) corev1.Affinity {
		a.NodeAffinity = both(a.NodeAffinity, b.NodeAffinity, func(a, b corev1.NodeAffinity) corev1.NodeAffinity {
			a.RequiredDuringSchedulingIgnoredDuringExecution = both(a.RequiredDuringSchedulingIgnoredDuringExecution,
				b.RequiredDuringSchedulingIgnoredDuringExecution, bothSelectors)
			return a
		})
		a.PodAffinity = both(a.PodAffinity, b.PodAffinity, func(a, b corev1.PodAffinity) corev1.PodAffinity {
			a.RequiredDuringSchedulingIgnoredDuringExecution = union(a.RequiredDuringSchedulingIgnoredDuringExecution,
				b.RequiredDuringSchedulingIgnoredDuringExecution)
			return a
		})
		a.PodAntiAffinity = both(a.PodAntiAffinity, b.PodAntiAffinity, func(a, b corev1.PodAntiAffinity) corev1.PodAntiAffinity {
			a.RequiredDuringSchedulingIgnoredDuringExecution = union(a.RequiredDuringSchedulingIgnoredDuringExecution,
				b.RequiredDuringSchedulingIgnoredDuringExecution)
			return a
		})
		return a
	})
}

// bothSelectors pairs the terms, since a node need match only one term of each selector.
// Where there would be too many pairs it keeps a, which is what the real pod has.
func bothSelectors(a, b corev1.NodeSelector) (pairs corev1.NodeSelector) {
	if len(a.NodeSelectorTerms)*len(b.NodeSelectorTerms) > maxListLength {
		return a
	}
	for _, x := range a.NodeSelectorTerms {
		for _, y := range b.NodeSelectorTerms {
			pairs.NodeSelectorTerms = append(pairs.NodeSelectorTerms, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(x.MatchExpressions, y.MatchExpressions),
				MatchFields:      slices.Concat(x.MatchFields, y.MatchFields),
			})
		}
	}
	return pairs
}

// ReadPodGroup returns the minMember of a scheduler-plugins PodGroup. Its minResources is a total, which says nothing of a shape.
func ReadPodGroup(object map[string]any) (int, error) {
	var spec struct{ MinMember int32 }
	fields, _ := object["spec"].(map[string]any)
	if err := decode(map[string]any{"minMember": fields["minMember"]}, &spec, json.Unmarshal); err != nil {
		return 0, fmt.Errorf("the PodGroup cannot be used: %w", err)
	}
	return int(spec.MinMember), nil
}
