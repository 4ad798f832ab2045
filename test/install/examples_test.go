package install

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/manifests"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

func TestTheExampleJobStartsWhole(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t).Story(world.Options{Adopt: true})
	s.AddNodes(world.Nodes{CPU: "2"})
	s.Apply(manifests.Text("examples/queues.yaml"))
	s.Apply(manifests.Text("examples/spark-pi.yaml"))
	flags, _ := s.Install().Flags()
	s.StartScheduler(flags...)
	s.Await("pi", world.Bound.Is(0), world.WaitsFor("", "2 executors"))
	s.AddNodes(world.Nodes{Name: "more", CPU: "1"})
	s.Await("pi", world.Running.Is(2))
}

func TestTheSchedulersPodIsRestricted(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Start(t)
	deployment := c.Install()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "muster-"}, Spec: deployment.Spec.Template.Spec}
	pods := c.Client.CoreV1().Pods(deployment.Namespace)
	_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
	must(t, err)
	pod.Spec.SecurityContext = nil
	if _, err := pods.Create(t.Context(), pod, metav1.CreateOptions{}); err == nil {
		t.Error("the namespace does not enforce the restricted profile")
	}
}

// A driver is stamped with whoever submitted it, and its executors with its service account.
func TestAStampedUserGetsItsQueueForTheWholeGang(t *testing.T) {
	t.Parallel()
	s := sandboxtest.NewStory(t)
	installPolicies(t, s)
	s.AddNodes(world.Nodes{})
	s.SetQueues("queues: [{name: anns, submitacl: ann}]")
	flags, _ := s.Install().Flags()
	s.StartScheduler(append(flags, "--trust-user-info")...)

	submit := func(user string) *corev1.Pod {
		driver := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: user + "-driver", Labels: map[string]string{"spark-role": "driver", "spark-app-name": user,
				"spark-app-selector": user, gang.LabelQueue: "root.anns", gang.AnnotationMinExecutors: "1"}},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "spark", Image: "spark"}}},
		}
		created, err := podsAs(s.Cluster, user).Create(t.Context(), driver, metav1.CreateOptions{})
		must(t, err)
		return created
	}
	submit("bob")
	s.Await("bob", world.Bound.Is(0), world.WaitsFor(reason.NoQueue, "bob"))
	driver := submit("ann")
	s.Await("ann", world.Drivers.Is(1))

	executor := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "ann-exec-1", Labels: map[string]string{"spark-role": "executor", "spark-app-selector": "ann"},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(driver, corev1.SchemeGroupVersion.WithKind("Pod"))}},
		Spec: corev1.PodSpec{Containers: driver.Spec.Containers},
	}
	_, err := podsAs(s.Cluster, "system:serviceaccount:chosen:default").Create(t.Context(), executor, metav1.CreateOptions{})
	must(t, err)
	s.Await("ann", world.Executors.Is(1))
}

func podsAs(c *sandboxtest.Cluster, user string) corev1client.PodInterface {
	return kubernetes.NewForConfigOrDie(impersonating(c, user)).CoreV1().Pods("chosen")
}
