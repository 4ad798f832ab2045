package compat

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	versioninfo "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/featuregate"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
)

// need is a resource that the framework watches while a feature is on.
type need struct {
	feature  featuregate.Feature
	resource schema.GroupVersionResource
}

var (
	apps    = schema.GroupVersion{Group: "apps", Version: "v1"}
	policy  = schema.GroupVersion{Group: "policy", Version: "v1"}
	storage = schema.GroupVersion{Group: "storage.k8s.io", Version: "v1"}
	devices = schema.GroupVersion{Group: "resource.k8s.io", Version: "v1"}

	// essential is what the framework always watches, the core group aside.
	essential = []schema.GroupVersionResource{
		apps.WithResource("replicasets"), apps.WithResource("statefulsets"),
		policy.WithResource("poddisruptionbudgets"),
		storage.WithResource("csidrivers"), storage.WithResource("csinodes"), storage.WithResource("csistoragecapacities"),
		storage.WithResource("storageclasses"), storage.WithResource("volumeattachments"),
	}
	optional = []need{
		{features.DynamicResourceAllocation, devices.WithResource("resourceclaims")},
		{features.DynamicResourceAllocation, devices.WithResource("resourceslices")},
		{features.DynamicResourceAllocation, devices.WithResource("deviceclasses")},
		{features.DRADeviceTaintRules, devices.WithResource("devicetaintrules")},
		{features.GenericWorkload, schema.GroupVersionResource{Group: "scheduling.k8s.io", Version: "v1beta1", Resource: "podgroups"}},
		{features.CompositePodGroup, schema.GroupVersionResource{Group: "scheduling.k8s.io", Version: "v1alpha3", Resource: "compositepodgroups"}},
	}
)

func describe(resource schema.GroupVersionResource) string {
	return resource.GroupVersion().String() + " " + resource.Resource
}

// server is what an API server offers.
type server struct {
	version *version.Version
	serves  map[schema.GroupVersionResource]bool
}

func (s *server) lacks() []need {
	return slices.DeleteFunc(slices.Clone(optional), func(n need) bool { return s.serves[n.resource] })
}

// discover asks the server until it answers, or turns out to be one that waiting will not mend.
func discover(ctx context.Context, config *rest.Config) (*server, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 10 * time.Second
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("connecting to the API server at %s: %w", config.Host, err)
	}
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, 5*time.Second) {
		found, err := ask(ctx, client)
		if err == nil {
			return found, nil
		}
		var untrusted *tls.CertificateVerificationError
		if apierrors.IsUnauthorized(err) || errors.As(err, &untrusted) {
			return nil, fmt.Errorf("connecting to the API server at %s: %w: check the kubeconfig or the service account", config.Host, err)
		}
		klog.FromContext(ctx).Info("Waiting for the API server", "host", config.Host, "err", err)
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the API server at %s: %w", config.Host, errors.Join(ctx.Err(), err))
		}
	}
}

// ask reads only the groups that matter, so that a broken aggregated API is no obstacle.
func ask(ctx context.Context, client *discovery.DiscoveryClient) (*server, error) {
	info, err := client.ServerVersionWithContext(ctx)
	if err != nil {
		return nil, err
	}
	found := &server{serves: map[schema.GroupVersionResource]bool{}}
	if found.version, err = behavesAs(info); err != nil {
		return nil, err
	}
	groups := map[schema.GroupVersion]bool{}
	for _, resource := range essential {
		groups[resource.GroupVersion()] = true
	}
	for _, n := range optional {
		groups[n.resource.GroupVersion()] = true
	}
	for group := range groups {
		list, err := client.ServerResourcesForGroupVersionWithContext(ctx, group.String())
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, resource := range list.APIResources {
			found.serves[group.WithResource(resource.Name)] = true
		}
	}
	return found, nil
}

// behavesAs is the release that a server emulates, or else its own. Hosted ones report a minor such as "33+".
func behavesAs(info *versioninfo.Info) (*version.Version, error) {
	text := info.Major + "." + info.Minor
	if info.EmulationMinor != "" {
		text = info.EmulationMajor + "." + info.EmulationMinor
	}
	return version.ParseGeneric(text)
}
