package scheduler

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
)

// trimmer makes pods small for the informer's cache.
type trimmer struct {
	mu sync.Mutex
	// lists are the requests and limits of recent pods, most recent first. Executors are alike, and each such map takes
	// more memory than a pod's labels and volumes together, so they share them.
	lists []corev1.ResourceList
	// siblings is the latest pod of each recent owner. The next one takes from it whatever they have in common.
	siblings *lru.Cache
}

func newTrimmer() *trimmer { return &trimmer{siblings: lru.New(1024)} }

func (t *trimmer) share(list *corev1.ResourceList) {
	const kept = 32
	if len(*list) == 0 {
		return
	}
	if i := slices.IndexFunc(t.lists, func(known corev1.ResourceList) bool { return maps.EqualFunc(known, *list, resource.Quantity.Equal) }); i >= 0 {
		*list = t.lists[i]
	} else {
		t.lists = slices.Insert(t.lists[:min(len(t.lists), kept-1)], 0, *list)
	}
}

// trimmed marks a pod as done. Decoding never gives a list that is empty and not nil.
var trimmed = []metav1.ManagedFieldsEntry{}

// trimPod drops the parts of a pod that no plugin reads. They are most of a Spark pod, and may hold secrets.
func (t *trimmer) trimPod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	// A relist passes each pod through twice. The second pass must not write to what it shares with pods in use.
	if !ok || pod.ManagedFields != nil && len(pod.ManagedFields) == 0 {
		return object, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	pod.ManagedFields, pod.Spec.EphemeralContainers, pod.Spec.ImagePullSecrets = trimmed, nil, nil
	if maps.DeleteFunc(pod.Annotations, isForeignKey); len(pod.Annotations) == 0 {
		pod.Annotations = nil
	}
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil || v.Secret != nil || v.DownwardAPI != nil
	})
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Env, c.EnvFrom, c.Command, c.Args, c.VolumeMounts = nil, nil, nil, nil, nil
			c.LivenessProbe, c.ReadinessProbe, c.StartupProbe, c.Lifecycle = nil, nil, nil, nil
			t.share(&c.Resources.Requests)
			t.share(&c.Resources.Limits)
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			s := &statuses[i]
			s.VolumeMounts, s.User, s.Image, s.ImageID, s.ContainerID = nil, nil, "", "", ""
			if t.share(&s.AllocatedResources); s.Resources != nil {
				t.share(&s.Resources.Requests)
				t.share(&s.Resources.Limits)
			}
		}
	}
	t.shareWithSibling(pod)
	return pod, nil
}

func (t *trimmer) shareWithSibling(pod *corev1.Pod) {
	if len(pod.OwnerReferences) == 0 {
		return
	}
	owner := pod.OwnerReferences[0].UID
	if known, ok := t.siblings.Get(owner); ok {
		sibling := known.(*corev1.Pod)
		reuse(&pod.OwnerReferences, sibling.OwnerReferences)
		reuse(&pod.Annotations, sibling.Annotations)
		reuse(&pod.Spec.Containers, sibling.Spec.Containers)
		reuse(&pod.Spec.InitContainers, sibling.Spec.InitContainers)
		reuse(&pod.Spec.Volumes, sibling.Spec.Volumes)
		reuse(&pod.Spec.Tolerations, sibling.Spec.Tolerations)
		reuse(&pod.Spec.NodeSelector, sibling.Spec.NodeSelector)
		reuse(&pod.Spec.Affinity, sibling.Spec.Affinity)
	}
	t.siblings.Add(owner, pod)
}

func reuse[T any](own *T, known T) {
	if reflect.DeepEqual(*own, known) {
		*own = known
	}
}

func isForeignKey(key, _ string) bool {
	return !strings.HasPrefix(key, "muster.dev/") && !strings.HasPrefix(key, "yunikorn.apache.org/") && key != placeholderMark
}

// trimNode drops the list of images, which only scoring reads.
func trimNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		node.ManagedFields, node.Status.Images = nil, nil
	}
	return object, nil
}
