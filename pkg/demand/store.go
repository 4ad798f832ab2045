package demand

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"
)

const (
	inFlight       = 4
	perSecond      = 100
	requestTimeout = 30 * time.Second
)

var (
	errUnwanted    = errors.New("the gang no longer asks")
	errSchedulable = errors.New("an admission webhook gives demand pods a scheduler or a node: exempt Muster's namespace from it")
)

// store makes the API calls, and mirrors their results.
type store struct {
	client    kubernetes.Interface
	namespace string
	limiter   *rate.Limiter
	gangs     map[string]*standing // by owner name
	// account owns the owners, so that uninstalling Muster removes them. It is nil until it has been looked up.
	account []metav1.OwnerReference

	mu sync.Mutex // guards every standing.pods during a round of writes
}

// standing is what exists for one gang. Its owner is a PodTemplate, which no controller acts on.
type standing struct {
	owner types.UID
	pods  map[string]podState
}

type podState uint8

const (
	created podState = iota + 1
	marked
	// spoiled is a pod that no autoscaler would act on, or that the garbage collector is about to take.
	spoiled
)

func newStore(client kubernetes.Interface, namespace string) *store {
	return &store{client: client, namespace: namespace, limiter: rate.NewLimiter(perSecond, 2*perSecond), gangs: map[string]*standing{}}
}

func (s *store) gang(name string) *standing {
	if s.gangs[name] == nil {
		s.gangs[name] = &standing{pods: map[string]podState{}}
	}
	return s.gangs[name]
}

func (s *store) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	ours := metav1.ListOptions{LabelSelector: LabelGang}
	owners, err := s.client.CoreV1().PodTemplates(s.namespace).List(ctx, ours)
	if err != nil {
		return err
	}
	pods, err := s.client.CoreV1().Pods(s.namespace).List(ctx, ours)
	if err != nil {
		return err
	}
	clear(s.gangs)
	for i := range owners.Items {
		s.gang(owners.Items[i].Name).owner = owners.Items[i].UID
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		g := s.gang(pod.Labels[LabelGang])
		switch owner := metav1.GetControllerOf(pod); {
		case owner == nil || owner.UID != g.owner || schedulable(pod) || pod.Status.Phase != corev1.PodPending:
			g.pods[pod.Name] = spoiled
		case slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable }):
			g.pods[pod.Name] = marked
		default:
			g.pods[pod.Name] = created
		}
	}
	return nil
}

func schedulable(pod *corev1.Pod) bool {
	return pod.Spec.SchedulerName != SchedulerName || pod.Spec.NodeName != ""
}

// apply leaves a gang with exactly these pods. It marks none until all exist, so that an autoscaler sees them together.
func (s *store) apply(ctx context.Context, name string, batches []batch, wanted func() bool) error {
	g := s.gang(name)
	want := map[string]*corev1.Pod{}
	for _, b := range batches {
		for i := range b.count {
			want[b.pod.GenerateName+strconv.Itoa(i)] = b.pod
		}
	}
	which := func(pods []string, keep func(string) bool) []string {
		return slices.DeleteFunc(pods, func(pod string) bool { return !keep(pod) })
	}
	extra := which(slices.Collect(maps.Keys(g.pods)), func(pod string) bool { return want[pod] == nil || g.pods[pod] == spoiled })
	if err := s.remove(ctx, g, extra); err != nil {
		return err
	}
	if g.owner == "" {
		if err := s.createOwner(ctx, name, batches[0].pod); err != nil {
			return err
		}
	}
	owner := []metav1.OwnerReference{{APIVersion: "v1", Kind: "PodTemplate", Name: name, UID: g.owner, Controller: new(true)}}
	missing := which(slices.Sorted(maps.Keys(want)), func(pod string) bool { return g.pods[pod] == 0 })
	err := s.each(ctx, g, missing, created, func(ctx context.Context, podName string) error {
		if !wanted() {
			return errUnwanted
		}
		pod := want[podName].DeepCopy()
		pod.GenerateName, pod.Name, pod.OwnerReferences = "", podName, owner
		_, err := s.client.CoreV1().Pods(s.namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return err
	}
	unmarked := which(slices.Sorted(maps.Keys(want)), func(pod string) bool { return g.pods[pod] == created })
	return s.each(ctx, g, unmarked, marked, func(ctx context.Context, pod string) error {
		if !wanted() {
			return errUnwanted
		}
		return s.mark(ctx, pod)
	})
}

// createOwner first has the server rehearse one pod, to be sure that nothing would schedule it.
func (s *store) createOwner(ctx context.Context, name string, sample *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := s.limiter.WaitN(ctx, 2); err != nil {
		return err
	}
	admitted, err := s.client.CoreV1().Pods(s.namespace).Create(ctx, sample, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return err
	}
	if schedulable(admitted) {
		return errSchedulable
	}
	if err := s.findAccount(ctx); err != nil {
		return err
	}
	owner, err := s.client.CoreV1().PodTemplates(s.namespace).Create(ctx, &corev1.PodTemplate{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{LabelGang: name}, Annotations: sample.Annotations, OwnerReferences: s.account},
		Template:   corev1.PodTemplateSpec{Spec: sample.Spec},
	}, metav1.CreateOptions{})
	if err == nil {
		s.gangs[name].owner = owner.UID
	}
	return err
}

// findAccount asks who we are, which every user may. Only a service account of our own namespace can be an owner.
func (s *store) findAccount(ctx context.Context) error {
	if s.account != nil {
		return nil
	}
	review, err := s.client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("looking up the scheduler's service account: %w", err)
	}
	s.account = []metav1.OwnerReference{}
	user := review.Status.UserInfo
	if namespace, name, err := serviceaccount.SplitUsername(user.Username); err == nil && namespace == s.namespace && user.UID != "" {
		s.account = append(s.account, metav1.OwnerReference{APIVersion: "v1", Kind: "ServiceAccount", Name: name, UID: types.UID(user.UID)})
	}
	return nil
}

func (s *store) mark(ctx context.Context, pod string) error {
	patch, err := json.Marshal(map[string]any{"status": corev1.PodStatus{Conditions: []corev1.PodCondition{{
		Type:               corev1.PodScheduled,
		Status:             corev1.ConditionFalse,
		Reason:             corev1.PodReasonUnschedulable,
		Message:            "This pod never runs. It shows the autoscaler the room needed by the application in its annotation " + AnnotationFor,
		LastTransitionTime: metav1.Now(),
	}}}})
	if err == nil {
		_, err = s.client.CoreV1().Pods(s.namespace).Patch(ctx, pod, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

// withdraw deletes a gang's pods itself, since an autoscaler would act on them for as long as the garbage collector took.
func (s *store) withdraw(ctx context.Context, name string) error {
	g := s.gang(name)
	if err := s.remove(ctx, g, slices.Collect(maps.Keys(g.pods))); err != nil {
		return err
	}
	if g.owner != "" {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if err := s.client.CoreV1().PodTemplates(s.namespace).Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	delete(s.gangs, name)
	return nil
}

func (s *store) remove(ctx context.Context, g *standing, pods []string) error {
	return s.each(ctx, g, pods, 0, func(ctx context.Context, pod string) error {
		if err := s.client.CoreV1().Pods(s.namespace).Delete(ctx, pod, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	})
}

// each makes one write per pod and records the state that it leads to, zero being gone. After an error it starts no
// more, but lets those in flight finish, so that their outcome is known.
func (s *store) each(ctx context.Context, g *standing, pods []string, next podState, write func(context.Context, string) error) error {
	var writes errgroup.Group
	var failed atomic.Bool
	writes.SetLimit(inFlight)
	for _, pod := range pods {
		if failed.Load() || s.limiter.Wait(ctx) != nil {
			break
		}
		writes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			if err := write(ctx, pod); err != nil {
				failed.Store(true)
				return err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			if g.pods[pod] = next; next == 0 {
				delete(g.pods, pod)
			}
			return nil
		})
	}
	return errors.Join(writes.Wait(), ctx.Err())
}
