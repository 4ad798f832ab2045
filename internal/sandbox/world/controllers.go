package world

import (
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	podresources "k8s.io/component-helpers/resource"
	volumes "k8s.io/component-helpers/storage/volume"

	"muster.dev/muster/internal/sandbox"
)

// SetQueues replaces the queue file. It does not wait for the scheduler to read it.
func (w *World) SetQueues(text string) {
	w.t.Helper()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "muster-queues"}, Data: map[string]string{"queues.yaml": text}}
	configMaps := w.client.CoreV1().ConfigMaps(sandbox.SystemNamespace)
	_, err := configMaps.Update(w.ctx, object, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(w.ctx, object, metav1.CreateOptions{})
	}
	w.must(err)
}

// serveNamespace gives a new namespace its default service account, and empties one that is being deleted.
func (w *World) serveNamespace(namespace *corev1.Namespace, gone bool) {
	if gone {
		return
	}
	core := w.client.CoreV1()
	w.tasks.Go(func() {
		// A refusal means that the namespace is on its way out, or that a later event will come.
		_ = w.persist(func() error {
			if namespace.DeletionTimestamp == nil {
				_, err := core.ServiceAccounts(namespace.Name).Create(w.ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
				return err
			}
			now, all := metav1.DeleteOptions{GracePeriodSeconds: new(int64)}, metav1.ListOptions{}
			if err := errors.Join(core.Pods(namespace.Name).DeleteCollection(w.ctx, now, all),
				core.ConfigMaps(namespace.Name).DeleteCollection(w.ctx, now, all),
				core.ResourceQuotas(namespace.Name).DeleteCollection(w.ctx, now, all)); err != nil {
				return err
			}
			emptied := namespace.DeepCopy()
			emptied.Spec.Finalizers = nil
			_, err := core.Namespaces().Finalize(w.ctx, emptied, metav1.UpdateOptions{})
			return err
		})
	})
}

// collectGarbage deletes the pods, claims and mounted ConfigMaps that a deleted driver owned.
func (w *World) collectGarbage(driver *corev1.Pod) error {
	var errs []error
	for _, p := range w.podsWhere(func(p *pod) bool { return metav1.IsControlledBy(p.Pod, driver) }) {
		errs = append(errs, w.delete(p))
	}
	core := w.client.CoreV1()
	claims, err := w.claims.PersistentVolumeClaims(driver.Namespace).List(labels.Everything())
	for _, claim := range claims {
		if metav1.IsControlledBy(claim, driver) {
			errs = append(errs, ignoreGone(w.persist(func() error {
				return core.PersistentVolumeClaims(claim.Namespace).Delete(w.ctx, claim.Name, metav1.DeleteOptions{})
			})))
		}
	}
	for _, volume := range driver.Spec.Volumes {
		if volume.ConfigMap == nil {
			continue
		}
		errs = append(errs, ignoreGone(w.persist(func() error {
			configMap, err := core.ConfigMaps(driver.Namespace).Get(w.ctx, volume.ConfigMap.Name, metav1.GetOptions{})
			if err != nil || !metav1.IsControlledBy(configMap, driver) {
				return err
			}
			return core.ConfigMaps(driver.Namespace).Delete(w.ctx, configMap.Name, *metav1.NewPreconditionDeleteOptions(string(configMap.UID)))
		})))
	}
	return errors.Join(append(errs, err)...)
}

const provisioner = "sandbox.muster.dev/local"

// AddStorageClass adds a class whose volumes are made on the node that the scheduler picks.
func (w *World) AddStorageClass(name string) {
	w.t.Helper()
	w.addStorageClass(name, provisioner)
}

// AddStuckStorageClass adds a class whose volumes never come.
func (w *World) AddStuckStorageClass(name string) {
	w.t.Helper()
	w.addStorageClass(name, "sandbox.muster.dev/absent")
}

func (w *World) addStorageClass(name, provisioner string) {
	w.t.Helper()
	_, err := w.client.StorageV1().StorageClasses().Create(w.ctx, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name},
		Provisioner: provisioner, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}, metav1.CreateOptions{})
	w.must(err)
}

// serveClaim provisions and binds a claim once a scheduler has picked its node.
func (w *World) serveClaim(claim *corev1.PersistentVolumeClaim, gone bool) {
	node, className := claim.Annotations[volumes.AnnSelectedNode], volumes.GetPersistentVolumeClaimClass(claim)
	if gone || node == "" || claim.Spec.VolumeName != "" {
		return
	}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID)}, Spec: corev1.PersistentVolumeSpec{
		Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: className,
		PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/data"}},
		ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}}}}}},
	}}
	bound := claim.DeepCopy()
	bound.Spec.VolumeName, bound.Annotations[volumes.AnnBindCompleted] = volume.Name, "yes"
	w.tasks.Go(func() {
		w.check(ignoreGone(w.persist(func() error {
			class, err := w.client.StorageV1().StorageClasses().Get(w.ctx, className, metav1.GetOptions{})
			if err != nil || class.Provisioner != provisioner {
				return err
			}
			if err := sandbox.IgnoreExists(w.client.CoreV1().PersistentVolumes().Create(w.ctx, volume, metav1.CreateOptions{})); err != nil {
				return err
			}
			_, err = w.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(w.ctx, bound, metav1.UpdateOptions{})
			return err
		})))
	})
}

// SetQuota creates or replaces a namespace's ResourceQuota, and returns once it has a status.
func (w *World) SetQuota(namespace string, hard corev1.ResourceList) {
	w.t.Helper()
	w.must(w.ensureNamespace(namespace))
	quotas := w.client.CoreV1().ResourceQuotas(namespace)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "quota"}, Spec: corev1.ResourceQuotaSpec{Hard: hard}}
	_, err := quotas.Update(w.ctx, quota, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = quotas.Create(w.ctx, quota, metav1.CreateOptions{})
	}
	w.must(err)
	w.Eventually("the quota of "+namespace+" to get a status", func() bool {
		quota, err := quotas.Get(w.ctx, quota.Name, metav1.GetOptions{})
		return err == nil && equality.Semantic.DeepEqual(quota.Status.Hard, hard)
	})
}

// serveQuotas recounts what pods use of each ResourceQuota. The API server only ever adds to that. Scopes are ignored.
func (w *World) serveQuotas(lister corelisters.ResourceQuotaLister) {
	for w.sleep(200 * time.Millisecond) {
		quotas, _ := lister.List(labels.Everything()) // a cache cannot fail
		for _, quota := range quotas {
			status := corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: corev1.ResourceList{}}
			pods := w.podsWhere(func(p *pod) bool { return p.Namespace == quota.Namespace && !p.over })
			for name := range quota.Spec.Hard {
				var sum resource.Quantity
				for _, p := range pods {
					sum.Add(quotaUse(w.latest(p), string(name)))
				}
				status.Used[name] = sum
			}
			if !equality.Semantic.DeepEqual(status, quota.Status) {
				quota = quota.DeepCopy()
				quota.Status = status
				_, _ = w.client.CoreV1().ResourceQuotas(quota.Namespace).UpdateStatus(w.ctx, quota, metav1.UpdateOptions{}) // or next round
			}
		}
	}
}

func quotaUse(pod *corev1.Pod, name string) resource.Quantity {
	if name == "pods" || name == "count/pods" {
		return *resource.NewQuantity(1, resource.DecimalSI)
	}
	if name, ok := strings.CutPrefix(name, "limits."); ok {
		return podresources.PodLimits(pod, podresources.PodResourcesOptions{})[corev1.ResourceName(name)]
	}
	return podresources.PodRequests(pod, podresources.PodResourcesOptions{})[corev1.ResourceName(strings.TrimPrefix(name, "requests."))]
}
