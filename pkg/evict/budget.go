package evict

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// budget is a PodDisruptionBudget and the victims charged to it.
type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
	charged  []*victim
}

// charge counts the victims against their disruption budgets, which a dry run does not, and refuses the excess.
// Victims that share a budget come back as one batch: evicted side by side, they would collide on its status.
func charge(ctx context.Context, client kubernetes.Interface, all []*victim) (batches [][]*victim) {
	byNamespace := map[string][]*victim{}
	for _, v := range all {
		switch {
		case v.gone || v.refusal != nil:
		case v.pod.Status.Phase == corev1.PodPending || v.pod.DeletionTimestamp != nil:
			batches = append(batches, []*victim{v})
		default:
			byNamespace[v.pod.Namespace] = append(byNamespace[v.pod.Namespace], v)
		}
	}
	for namespace, victims := range byNamespace {
		budgets, err := listBudgets(ctx, client, namespace)
		for _, v := range victims {
			i := slices.IndexFunc(budgets, func(b *budget) bool { return b.selector.Matches(labels.Set(v.pod.Labels)) })
			switch {
			case err != nil:
				v.refusal = err
			case i < 0 || budgets[i].waives(v.pod):
				batches = append(batches, []*victim{v})
			case len(budgets[i].charged) < int(budgets[i].Status.DisruptionsAllowed):
				budgets[i].charged = append(budgets[i].charged, v)
			default:
				v.refusal = fmt.Errorf("disruption budget %s allows only %d evictions", budgets[i].Name, budgets[i].Status.DisruptionsAllowed)
			}
		}
		for _, b := range budgets {
			batches = append(batches, b.charged)
		}
	}
	return batches
}

func listBudgets(ctx context.Context, client kubernetes.Interface, namespace string) ([]*budget, error) {
	list, err := client.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing disruption budgets: %w", err)
	}
	var budgets []*budget
	for i := range list.Items {
		// To the server, an invalid selector matches nothing.
		if selector, err := metav1.LabelSelectorAsSelector(list.Items[i].Spec.Selector); err == nil {
			budgets = append(budgets, &budget{PodDisruptionBudget: &list.Items[i], selector: selector})
		}
	}
	return budgets, nil
}

// waives reports whether the server evicts this pod free of charge, as it may one that is not ready.
func (b *budget) waives(pod *corev1.Pod) bool {
	if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}) {
		return false
	}
	return ptr.Deref(b.Spec.UnhealthyPodEvictionPolicy, policyv1.IfHealthyBudget) == policyv1.AlwaysAllow ||
		b.Status.DesiredHealthy > 0 && b.Status.CurrentHealthy >= b.Status.DesiredHealthy
}
