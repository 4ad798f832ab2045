package spark

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"muster.dev/muster/pkg/gang"
)

// yunikornTimeout applies where a job sets YuniKorn's gang style and no timeout.
const yunikornTimeout = 15 * time.Minute

// lookup takes a key as a label or as an annotation, since nothing is gained by refusing the other.
func lookup(pod *corev1.Pod, key string) string {
	if pod == nil {
		return ""
	}
	return strings.TrimSpace(cmp.Or(pod.Labels[key], pod.Annotations[key]))
}

// settings reads a pod's labels and annotations, falling back on its owner's, and keeps the first problem.
type settings struct {
	pod, owner *corev1.Pod
	problem    string
}

func (s *settings) get(key string) string { return cmp.Or(lookup(s.pod, key), lookup(s.owner, key)) }

func (s *settings) refuse(format string, args ...any) {
	if s.problem == "" {
		s.problem = fmt.Sprintf(format, args...)
	}
}

func (s *settings) bad(key, want string) {
	where := ""
	if lookup(s.pod, key) == "" {
		where = " on pod " + s.owner.Name
	}
	s.refuse("%s%s is %s: set it to %s", key, where, quote(s.get(key)), want)
}

func (s *settings) options() gang.Options {
	o := gang.Options{
		UserInfo:   s.pod.Annotations[yunikornUser],
		HoldFor:    s.duration(gang.AnnotationHoldFor),
		Deadline:   s.deadline(),
		JointStart: s.choice(gang.AnnotationJointStart, "true", "false") == "true",
		Topology:   s.topology(),
		Spare:      cmp.Or(s.choice(gang.AnnotationAllowReclaim, "true", "false"), s.pod.Annotations[yunikornPreemption]) == "false",
	}
	if o.Queue, o.StrictQueue = queueOf(s.pod); o.Queue == "" && s.owner != nil {
		o.Queue, o.StrictQueue = queueOf(s.owner)
	}
	if len(o.Queue) > maxQueueLength {
		s.refuse("the queue name %s is longer than %d characters: name a queue that exists", quote(o.Queue), maxQueueLength)
		o.Queue = ""
	}
	s.minimum()
	return o
}

func queueOf(pod *corev1.Pod) (queue string, strict bool) {
	if queue = lookup(pod, gang.LabelQueue); queue != "" {
		return queue, true
	}
	return cmp.Or(lookup(pod, yunikornQueue), pod.Labels["queue"]), false
}

// minimum reads the declared size of the gang.
func (s *settings) minimum() (n int, declared bool) {
	text := s.get(gang.AnnotationMinExecutors)
	if text == "" {
		return 0, false
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > gang.MaxMembers {
		s.bad(gang.AnnotationMinExecutors, fmt.Sprintf("a whole number from 0 to %d", gang.MaxMembers))
		return 0, false
	}
	return n, true
}

func (s *settings) duration(key string) time.Duration {
	text := s.get(key)
	if text == "" {
		return 0
	}
	d, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || d < 0 || d > maxDuration {
		s.bad(key, "a time such as 90s, 5m or 2h, of a year at most")
		return 0
	}
	return d
}

// choice returns one of the values, in the spelling given here, or "" when the key is not set.
func (s *settings) choice(key string, values ...string) string {
	text := s.get(key)
	if text == "" {
		return ""
	}
	for _, value := range values {
		if strings.EqualFold(text, value) {
			return value
		}
	}
	s.bad(key, strings.Join(values, " or "))
	return ""
}

func (s *settings) topology() gang.Topology {
	t := gang.Topology{
		Mode: gang.Nearness(s.choice(gang.AnnotationTopology, string(gang.Preferred), string(gang.Required), string(gang.Anywhere))),
		Key:  s.get(gang.AnnotationTopologyKey),
	}
	if t.Key != "" && len(validation.IsQualifiedName(t.Key)) > 0 {
		s.bad(gang.AnnotationTopologyKey, "the name of a node label, such as "+corev1.LabelTopologyZone)
		t.Key = ""
	}
	return t
}

func (s *settings) deadline() gang.Deadline {
	after, action := s.duration(gang.AnnotationDeadline), s.choice(gang.AnnotationOnDeadline, "fail", "start")
	switch {
	case after > 0:
		return gang.Deadline{After: after, Start: action == "start"}
	case s.get(gang.AnnotationDeadline) != "":
		return gang.Deadline{}
	}
	return yunikornDeadline(s.pod.Annotations[yunikornPolicy])
}

// yunikornDeadline skips what it cannot read, as YuniKorn does, so that jobs which ran there run here.
func yunikornDeadline(parameters string) (d gang.Deadline) {
	for pair := range strings.FieldsSeq(parameters) {
		key, value, _ := strings.Cut(pair, "=")
		isStyle := key == "gangSchedulingStyle"
		if !isStyle && key != "placeholderTimeoutInSeconds" {
			continue
		}
		if d.After == 0 {
			d = gang.Deadline{After: yunikornTimeout, Start: true, NodesOnly: true}
		}
		if isStyle {
			d.Start = value != "Hard"
		} else if seconds, err := strconv.ParseInt(value, 10, 64); err == nil && seconds > 0 {
			d.After = time.Duration(min(seconds, int64(maxDuration/time.Second))) * time.Second
		}
	}
	return d
}
