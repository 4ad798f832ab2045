package scheduler

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// trimPod drops the parts of a pod that no plugin reads. They are most of a Spark pod, and may hold secrets.
func trimPod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	pod.ManagedFields, pod.Spec.EphemeralContainers, pod.Spec.ImagePullSecrets = nil, nil, nil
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
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			s := &statuses[i]
			s.VolumeMounts, s.User, s.Image, s.ImageID, s.ContainerID = nil, nil, "", "", ""
		}
	}
	return pod, nil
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
