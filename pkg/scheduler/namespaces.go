package scheduler

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"muster.dev/muster/pkg/admission"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/nsquota"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/resources"
)

func (e *engine) namespace() func(string) *corev1.Namespace {
	namespaces := e.config.InformerFactory.Core().V1().Namespaces().Lister()
	return func(name string) *corev1.Namespace {
		namespace, _ := namespaces.Get(name) // a cache fails only to find it
		return namespace
	}
}

func (e *engine) namespaceQuota() func(string, iter.Seq[gang.Group], []gang.Group) *reason.Limit {
	quotas := e.feed.quotas
	return func(namespace string, promised iter.Seq[gang.Group], asked []gang.Group) *reason.Limit {
		if !quotas.Has(namespace) {
			return nil
		}
		s := quotas.Check(namespace, slices.Collect(promised), asked)
		if s == nil {
			return nil
		}
		label := string(s.Resource)
		name := resources.Name(strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(label, "requests."), "limits."), "count/"))
		hard := resources.Units(name, s.Hard)
		return &reason.Limit{Owner: "ResourceQuota " + s.Quota + " of namespace " + namespace, Resource: name, Label: label,
			Max: hard, Used: hard - resources.Units(name, s.Free), Need: resources.Units(name, s.Need)}
	}
}

// watchNamespaces has waiting applications judged again when a quota, or an annotation that placement reads, changes.
func (e *engine) watchNamespaces() error {
	core := e.config.InformerFactory.Core().V1()
	read := func(object any) map[string]string {
		annotations := map[string]string{}
		if namespace, ok := object.(*corev1.Namespace); ok {
			maps.Copy(annotations, namespace.Annotations)
			maps.DeleteFunc(annotations, isForeignKey)
		}
		return annotations
	}
	ending := func(namespace any) {
		if name, err := cache.DeletionHandlingMetaNamespaceKeyFunc(namespace); err == nil {
			e.feed.post(func(a *admission.Admission) { a.NamespaceEnding(name) })
		}
	}
	compare := func(old, namespace any) {
		if n, ok := namespace.(*corev1.Namespace); ok && n.DeletionTimestamp != nil {
			ending(n)
		}
		if !maps.Equal(read(old), read(namespace)) {
			e.feed.post((*admission.Admission).NamespacesChanged)
		}
	}
	_, err := core.Namespaces().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(namespace any) { compare(nil, namespace) }, UpdateFunc: compare, DeleteFunc: ending})
	return errors.Join(err, nsquota.OnChange(core.ResourceQuotas(), func(namespace string) {
		e.feed.post(func(a *admission.Admission) { a.QuotaChanged(namespace) })
	}))
}
