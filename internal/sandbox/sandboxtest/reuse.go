package sandboxtest

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Reuse empties the cluster and hands it to a subtest, which is much quicker than starting another. Namespaces and
// RBAC stay. The subtests of one cluster must run one at a time, and stop their own schedulers.
func (c *Cluster) Reuse(t testing.TB) *Cluster {
	t.Helper()
	next := &Cluster{ControlPlane: c.ControlPlane, t: t}
	ctx, core := t.Context(), c.Client.CoreV1()
	now, all := metav1.DeleteOptions{GracePeriodSeconds: new(int64)}, metav1.ListOptions{}
	namespaces, err := core.Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name!=kube-system,metadata.name!=kube-public,metadata.name!=kube-node-lease"})
	next.must(err)
	for _, namespace := range namespaces.Items {
		name := namespace.Name
		next.must(errors.Join(
			core.Pods(name).DeleteCollection(ctx, now, all),
			core.ConfigMaps(name).DeleteCollection(ctx, now, all),
			core.Events(name).DeleteCollection(ctx, now, all),
			core.ResourceQuotas(name).DeleteCollection(ctx, now, all),
			core.LimitRanges(name).DeleteCollection(ctx, now, all),
			core.PersistentVolumeClaims(name).DeleteCollection(ctx, now, all),
			c.Client.CoordinationV1().Leases(name).DeleteCollection(ctx, now, all)))
	}
	next.must(errors.Join(
		core.Nodes().DeleteCollection(ctx, now, all),
		core.PersistentVolumes().DeleteCollection(ctx, now, all),
		c.Client.StorageV1().StorageClasses().DeleteCollection(ctx, now, all)))
	return next
}
