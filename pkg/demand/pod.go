package demand

import (
	"crypto/sha256"
	"encoding/hex"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// What marks a demand pod.
const (
	// SchedulerName is served by nobody.
	SchedulerName = "muster-demand"
	// LabelGang holds the name of the pod's owner, which is one per gang.
	LabelGang = "muster.dev/demand"
	// AnnotationFor holds the namespace and the name of the application.
	AnnotationFor = "muster.dev/demand-for"

	labelGroup      = "muster.dev/demand-group"
	labelPortPrefix = "muster.dev/demand-port-"
	annotationQueue = "muster.dev/demand-queue"
)

// batch is a number of like pods. Each is named by the pod's GenerateName and an index.
type batch struct {
	pod   *corev1.Pod
	count int
}

func digest(text string, bytes int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:bytes])
}

func ownerName(id types.UID) string { return "demand-" + digest(string(id), 10) }

// groupLabel is a digest because a tenant's name for a group need not be a label value.
func groupLabel(group gang.Group) string { return digest(group.Name, 6) }

// batches names pods by their content, so that a new leader finds the same names and a new shape gets new pods.
func (c *Controller) batches(g *Gang) (batches []batch) {
	seen := map[string]int{}
	for _, group := range g.Groups {
		if group.Count <= 0 {
			continue
		}
		pod := c.standIn(g, group)
		content, _ := pod.Marshal() // generated code that cannot fail, and that sorts map keys
		pod.GenerateName = ownerName(g.ID) + "-" + digest(string(content), 4) + "-"
		pod.Annotations = map[string]string{AnnotationFor: g.Namespace + "/" + g.Name, annotationQueue: g.Queue}
		if i, ok := seen[pod.GenerateName]; ok {
			batches[i].count += group.Count
			continue
		}
		seen[pod.GenerateName] = len(batches)
		batches = append(batches, batch{pod, group.Count})
	}
	return batches
}

// standIn builds a pod that needs the same of a node as a member does. It lives in our namespace, so it takes nothing
// of the tenant's but what is named here. It sets no priority, since the server would refuse any but the cluster's default.
func (c *Controller) standIn(g *Gang, group gang.Group) *corev1.Pod {
	member := group.Shape.Pod
	room := corev1.ResourceList{}
	for name, value := range group.Shape.Requests.All() {
		if name != resources.Pods && value > 0 {
			room[name] = resources.Quantity(name, value)
		}
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{LabelGang: ownerName(g.ID), labelGroup: groupLabel(group)}},
		Spec: corev1.PodSpec{
			SchedulerName:                 SchedulerName,
			NodeSelector:                  member.Spec.NodeSelector,
			Tolerations:                   member.Spec.Tolerations,
			Affinity:                      &corev1.Affinity{NodeAffinity: c.volumes.nodeAffinity(g.Namespace, member)},
			RestartPolicy:                 corev1.RestartPolicyNever,
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name:    "demand",
				Image:   c.options.Image,
				Command: []string{"/never-runs"},
				// The server insists on limits for extended resources and huge pages, and a LimitRange could default the rest too low.
				Resources: corev1.ResourceRequirements{Requests: room, Limits: room},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					ReadOnlyRootFilesystem:   new(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
	relate(pod, g, member)
	return pod
}
