package scheduler

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func trimmedExecutor(t *testing.T, tr *trimmer, cpu string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{UID: "driver"}}},
		Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "spot"}}, Containers: []corev1.Container{{
			Env:       []corev1.EnvVar{{Name: "PASSWORD", Value: "secret"}},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse(cpu)}}}}},
	}
	if _, err := tr.trimPod(pod); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestExecutorsShareOnlyWhatIsTheSame(t *testing.T) {
	tr := newTrimmer()
	first, second, larger := trimmedExecutor(t, tr, "1"), trimmedExecutor(t, tr, "1"), trimmedExecutor(t, tr, "2")
	if &first.Spec.Containers[0] != &second.Spec.Containers[0] || &first.Spec.Tolerations[0] != &larger.Spec.Tolerations[0] {
		t.Error("equal parts are kept twice")
	}
	for pod, want := range map[*corev1.Pod]int64{first: 1, second: 1, larger: 2} {
		if c := pod.Spec.Containers[0]; c.Resources.Requests.Cpu().Value() != want || c.Env != nil {
			t.Errorf("got %+v, want %d cores and no environment", c, want)
		}
	}
}

func TestASecondTrimWritesNothing(t *testing.T) {
	tr := newTrimmer()
	pod := trimmedExecutor(t, tr, "1")
	pod.Spec.Containers[0].Args = []string{"untouched"}
	if _, err := tr.trimPod(pod); err != nil || pod.Spec.Containers[0].Args == nil {
		t.Errorf("it wrote to a container that other pods may share (error %v)", err)
	}
}
