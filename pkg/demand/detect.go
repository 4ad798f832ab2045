package demand

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	karpenterAPI = "/apis/karpenter.sh"

	// The Cluster Autoscaler rewrites this ConfigMap, in its own namespace, on every loop.
	statusName       = "cluster-autoscaler-status"
	statusUpdated    = "cluster-autoscaler.kubernetes.io/last-updated"
	statusTimeLayout = "2006-01-02 15:04:05.999999999 -0700 MST"
	statusLife       = time.Hour

	// patience is how many looks in a row must miss an autoscaler, so that its restart withdraws nothing.
	patience = 3
)

func (c *Controller) watchForAutoscaler(ctx context.Context) {
	logger := klog.FromContext(ctx)
	misses, complained := 0, false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		name, err := c.findAutoscaler(ctx)
		switch {
		case name != "":
			misses = 0
		case err != nil:
			if !complained && ctx.Err() == nil {
				logger.Error(err, "Cannot tell whether the cluster has an autoscaler; set --demand=on if it has")
			}
			complained = true
			return
		default:
			misses++
		}
		c.change(func() bool {
			was := c.active
			if c.active = name != "" || was && misses < patience; c.active != was {
				logger.Info("Demand pods switched", "on", c.active, "autoscaler", name)
			}
			return c.active != was
		})
	}, 4*c.options.Resync)
}

// findAutoscaler returns the name of the cluster's node autoscaler, or nothing.
func (c *Controller) findAutoscaler(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	karpenterErr := c.client.Discovery().RESTClient().Get().AbsPath(karpenterAPI).Do(ctx).Error()
	if karpenterErr == nil {
		return "Karpenter", nil
	}
	if apierrors.IsNotFound(karpenterErr) {
		karpenterErr = nil
	}
	statuses, err := c.client.CoreV1().ConfigMaps(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector(metav1.ObjectNameField, statusName).String(),
		ResourceVersion: "0", // from the server's cache
	})
	if err != nil {
		return "", errors.Join(karpenterErr, err)
	}
	for i := range statuses.Items {
		// A hosted autoscaler may write its time another way, or not at all.
		updated, err := time.Parse(statusTimeLayout, statuses.Items[i].Annotations[statusUpdated])
		if err != nil || time.Since(updated) < statusLife {
			return "Cluster Autoscaler", nil
		}
	}
	return "", karpenterErr
}
