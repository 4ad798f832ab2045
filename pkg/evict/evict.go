// Package evict removes the victims of one reclaim together, or not at all. It chooses no victim.
//
// RBAC, cluster-wide: create pods/eviction; list poddisruptionbudgets.policy.
package evict

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	inFlight = 8
	attempts = 4
	// requestTimeout outlasts the 10 s for which the server retries a failed UID precondition on a pending pod.
	requestTimeout = 15 * time.Second
	// phaseTimeout bounds the rehearsal, and then the evictions.
	phaseTimeout = time.Minute
)

// All evicts the victims, and blocks until it knows the outcome. A victim that is already gone counts as evicted.
//
// It rehearses first, and evicts nobody if any victim would be refused. Where a disruption budget covers only some of
// the victims, the later ones in the list are the refused. Should an eviction fail after all, the rest are called off.
// A victim in neither result was left alone through no fault of its own.
func All(ctx context.Context, client kubernetes.Interface, victims []*corev1.Pod) (evicted, refused []types.UID) {
	all := make([]*victim, len(victims))
	for i, pod := range victims {
		all[i] = &victim{pod: pod}
	}
	if batches, ok := rehearse(ctx, client, all); ok {
		perform(ctx, client, batches)
	}
	for _, v := range all {
		switch {
		case v.gone:
			evicted = append(evicted, v.pod.UID)
		case v.refusal != nil:
			klog.FromContext(ctx).Info("Eviction refused", "pod", klog.KObj(v.pod), "err", v.refusal)
			refused = append(refused, v.pod.UID)
		}
	}
	return evicted, refused
}

// One evicts a single pod. It is no error if the pod is already gone.
func One(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) error {
	_, err := request(ctx, client, pod, nil)
	return err
}

type victim struct {
	pod     *corev1.Pod
	gone    bool
	refusal error
}

// rehearse finds the victims that would be refused. If there are none, it returns the evictions to make.
func rehearse(ctx context.Context, client kubernetes.Interface, all []*victim) (batches [][]*victim, ok bool) {
	limited, cancel := context.WithTimeout(ctx, phaseTimeout)
	defer cancel()
	// Every victim needs a verdict, so the workers go on after the time is up, and fail at once.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), inFlight, len(all), func(i int) {
		all[i].gone, all[i].refusal = request(limited, client, all[i].pod, []string{metav1.DryRunAll})
	})
	batches = charge(limited, client, all)
	for _, v := range all {
		if v.refusal != nil {
			return nil, false
		}
	}
	return batches, true
}

// perform evicts the batches side by side, and the victims of each one after another.
func perform(ctx context.Context, client kubernetes.Interface, batches [][]*victim) {
	limited, cancel := context.WithTimeout(ctx, phaseTimeout)
	defer cancel()
	var failed atomic.Bool
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), inFlight, len(batches), func(i int) {
		for _, v := range batches[i] {
			if failed.Load() {
				return
			}
			v.refusal = One(limited, client, v.pod)
			if v.gone = v.refusal == nil; !v.gone {
				failed.Store(true)
			}
		}
	})
}

// request asks for one eviction, and tries again while the server is busy or out of reach.
func request(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, dryRun []string) (alreadyGone bool, err error) {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), DryRun: dryRun},
	}
	for attempt := 1; ; attempt++ {
		// A budget refuses with the same 429 and Retry-After as a busy server, and client-go would sit out ten of them.
		err = client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
			SubResource("eviction").MaxRetries(0).Timeout(requestTimeout).Body(eviction).Do(ctx).Error()
		if isGone(err, pod) {
			return true, nil
		}
		if err == nil || attempt == attempts || !isPassing(err) {
			return false, err
		}
		seconds, _ := apierrors.SuggestsClientDelay(err)
		select {
		case <-time.After(max(time.Duration(seconds)*time.Second, 100*time.Millisecond<<attempt)):
		case <-ctx.Done():
			return false, err
		}
	}
}

func isGone(err error, pod *corev1.Pod) bool {
	var status *apierrors.StatusError
	if !errors.As(err, &status) {
		return false
	}
	if apierrors.IsNotFound(err) {
		details := status.ErrStatus.Details
		return details != nil && (details.Kind == "pods" || details.Kind == "namespaces")
	}
	// Of the server's conflicts, only that of the precondition quotes our UID: the name now belongs to another pod.
	return apierrors.IsConflict(err) && strings.Contains(status.ErrStatus.Message, string(pod.UID))
}

func isPassing(err error) bool {
	var status *apierrors.StatusError
	if !errors.As(err, &status) {
		return true
	}
	if apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
		return false
	}
	return apierrors.IsTooManyRequests(err) || apierrors.IsConflict(err) || status.ErrStatus.Code >= 500
}
