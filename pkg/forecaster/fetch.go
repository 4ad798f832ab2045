package forecaster

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/spark"
)

const attemptTimeout = 15 * time.Second

var (
	configMaps        = corev1.SchemeGroupVersion.WithResource("configmaps")
	sparkApplications = schema.GroupVersionResource{Group: "sparkoperator.k8s.io", Version: "v1beta2", Resource: "sparkapplications"}
	podGroups         = schema.GroupVersionResource{Group: "scheduling.x-k8s.io", Version: "v1alpha1", Resource: "podgroups"}
)

// Clients are the forecaster's ways to the API server.
type Clients struct {
	ConfigMaps corev1client.ConfigMapsGetter
	Metadata   metadata.Interface
	Dynamic    dynamic.Interface
}

// NewClients builds clients with no rate limit: the forecaster bounds the requests that it has in flight.
func NewClients(config *rest.Config) (Clients, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter, config.ContentType = -1, nil, runtime.ContentTypeProtobuf
	core, coreErr := corev1client.NewForConfig(config)
	names, namesErr := metadata.NewForConfig(config)
	custom, customErr := dynamic.NewForConfig(config)
	return Clients{core, names, custom}, errors.Join(coreErr, namesErr, customErr)
}

// watchNames keeps the name of every ConfigMap and nothing else.
func watchNames(client metadata.Interface) cache.SharedIndexInformer {
	informer := metadatainformer.NewFilteredMetadataInformer(client, configMaps, metav1.NamespaceAll, 0, nil, nil).Informer()
	_ = informer.SetTransform(func(object any) (any, error) { // fails only once the informer has started
		if m, ok := object.(*metav1.PartialObjectMetadata); ok {
			m.ObjectMeta = metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, ResourceVersion: m.ResourceVersion}
		}
		return object, nil
	})
	return informer
}

// failure is an attempt that gave no forecast.
type failure struct {
	Wait
	// missing is set when the watch of names will tell when to try again.
	missing bool
}

func badInput(err error) *failure { return &failure{Wait: Wait{reason.BadInput, err.Error()}} }

func missing(name string) *failure {
	return &failure{missing: true, Wait: Wait{reason.NoForecast, fmt.Sprintf("the driver's ConfigMap %s does not exist yet; "+
		"spark-submit creates it just after the pod, so if the submitter died, delete the pod and submit again", name)}}
}

// unreadable keeps the server's words for the log: they change from try to try, and each change would be written to the pod.
func unreadable(ctx context.Context, r *request, kind, name string, err error) *failure {
	klog.FromContext(ctx).V(2).Info("Cannot read the source of a forecast", "pod", klog.KObj(r.lead.Object), "kind", kind, "name", name, "err", err)
	advice := "the API server is failing, and Muster keeps trying"
	if apierrors.IsForbidden(err) {
		advice = "Muster's service account needs permission to get it"
	}
	return &failure{Wait: Wait{reason.NoForecast, fmt.Sprintf("%s %s cannot be read: %s", kind, name, advice)}}
}

// attempt gathers the sources of one forecast, and makes it.
func (f *Forecaster) attempt(ctx context.Context, r *request) (*gang.Forecast, *failure) {
	if fail := f.precheck(r); fail != nil {
		return nil, fail
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	in := spark.Input{Lead: r.lead, Owner: r.owner, Ours: f.ours, RuntimeClass: f.runtimeClass}
	var fail *failure
	if in.Properties, fail = fromConfigMap(ctx, f, r, r.sources.Properties, spark.ReadProperties); fail != nil {
		return nil, fail
	}
	if in.Template, fail = fromConfigMap(ctx, f, r, r.sources.Template, spark.ReadTemplate); fail != nil {
		return nil, fail
	}
	if in.Application, fail = fromCustom(ctx, f, r, sparkApplications, r.sources.Application, spark.ReadApplication); fail != nil {
		return nil, fail
	}
	if in.MinMember, fail = fromCustom(ctx, f, r, podGroups, r.sources.PodGroup, spark.ReadPodGroup); fail != nil {
		return nil, fail
	}
	in.LimitRanges, _ = f.limitRanges.LimitRanges(r.namespace).List(labels.Everything()) // a cache, which cannot fail
	forecast, err := spark.Forecast(in)
	if err != nil {
		return nil, badInput(err)
	}
	return forecast, nil
}

// precheck finds the failures that need no request. Once a ConfigMap is late the server is asked too, in case the watch lags.
func (f *Forecaster) precheck(r *request) *failure {
	trustWatch := r.lead.Role == gang.Driver && f.names.HasSynced() && time.Since(r.made) < patience
	for _, name := range r.configMaps() {
		if len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
			return badInput(fmt.Errorf("a volume of the driver names the ConfigMap %.64q, which is not a valid name", name.Name))
		}
		if _, exists, _ := f.names.GetStore().GetByKey(name.String()); trustWatch && !exists {
			return missing(name.Name)
		}
	}
	return nil
}

func fromConfigMap[T any](ctx context.Context, f *Forecaster, r *request, name string, read func(*corev1.ConfigMap) (*T, error)) (*T, *failure) {
	if name == "" {
		return nil, nil
	}
	configMap, err := f.clients.ConfigMaps.ConfigMaps(r.namespace).Get(unlogged(ctx), name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && r.lead.Role != gang.Driver:
		return nil, nil // the driver is running already, so its ConfigMap is not on its way
	case apierrors.IsNotFound(err):
		return nil, missing(name)
	case err != nil:
		return nil, unreadable(ctx, r, "ConfigMap", name, err)
	}
	value, err := read(configMap)
	if err != nil {
		return nil, badInput(err)
	}
	return value, nil
}

// fromCustom does without an object that is missing or forbidden. It asks each time, so a CRD may be installed at any moment.
func fromCustom[T any](ctx context.Context, f *Forecaster, r *request, kind schema.GroupVersionResource, name string,
	read func(map[string]any) (T, error),
) (value T, _ *failure) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return value, nil
	}
	object, err := f.clients.Dynamic.Resource(kind).Namespace(r.namespace).Get(unlogged(ctx), name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return value, nil
	case err != nil:
		return value, unreadable(ctx, r, kind.GroupResource().String(), name, err)
	}
	if value, err = read(object.Object); err != nil {
		return value, badInput(err)
	}
	return value, nil
}

func (f *Forecaster) runtimeClass(name string) *nodev1.RuntimeClass {
	class, _ := f.runtimeClasses.Get(name) // without it the API server refuses the executors, and says so to the driver
	return class
}

// unlogged keeps a reply out of the log: at high verbosity client-go writes bodies there, and these hold secrets.
func unlogged(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }
