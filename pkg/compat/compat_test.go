package compat

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	versioninfo "k8s.io/apimachinery/pkg/version"
	kubecompatibility "k8s.io/apiserver/pkg/util/compatibility"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/compatibility"
	"k8s.io/kubernetes/pkg/features"

	"muster.dev/muster/internal/sandbox/sandboxtest"
)

// fit runs Fit as a scheduler with these flags would, and describes the result.
func fit(ctx context.Context, t *testing.T, config *rest.Config, args ...string) string {
	t.Helper()
	registry, gates, effective := compatibility.NewComponentGlobalsRegistry(), utilfeature.DefaultMutableFeatureGate.DeepCopy(), kubecompatibility.DefaultBuildEffectiveVersion()
	registry.ComponentGlobalsOrRegister(compatibility.DefaultKubeComponent, effective, gates)
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	registry.AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	if err := registry.Set(); err != nil {
		t.Fatal(err)
	}
	if err := Fit(ctx, config, registry, flags); err != nil {
		return err.Error()
	}
	if errs := registry.Validate(); len(errs) > 0 {
		t.Errorf("the scheduler would refuse to start: %v", errs)
	}
	return fmt.Sprintf("%s devices=%t taints=%t", effective.EmulationVersion(), gates.Enabled(features.DynamicResourceAllocation), gates.Enabled(features.DRADeviceTaintRules))
}

// offer answers discovery with everything but the resources that lacks names.
func offer(info versioninfo.Info, lacks string) http.HandlerFunc {
	all := slices.Clone(essential)
	for _, n := range optional {
		all = append(all, n.resource)
	}
	return func(w http.ResponseWriter, r *http.Request) {
		list := metav1.APIResourceList{}
		for _, resource := range all {
			if r.URL.Path == "/apis/"+resource.GroupVersion().String() && (lacks == "" || !strings.Contains(describe(resource), lacks)) {
				list.APIResources = append(list.APIResources, metav1.APIResource{Name: resource.Resource})
			}
		}
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/version":
			_ = json.NewEncoder(w).Encode(info)
		case len(list.APIResources) > 0:
			_ = json.NewEncoder(w).Encode(list)
		default:
			http.NotFound(w, r)
		}
	}
}

func serve(t *testing.T, handler http.HandlerFunc) *rest.Config {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return &rest.Config{Host: s.URL}
}

func TestFit(t *testing.T) {
	for _, story := range []struct{ minor, emulating, lacks, flags, want string }{
		{minor: "38", want: "1.37 devices=true taints=true"},
		{minor: "37", want: "1.37 devices=true taints=true"},
		{minor: "37", lacks: "devicetaintrules", want: "1.37 devices=true taints=false"},
		{minor: "37", lacks: "resource.k8s.io", want: "1.34 devices=false taints=false"},
		{minor: "37", emulating: "35", lacks: "devicetaintrules", want: "1.35 devices=true taints=false"},
		{minor: "36", lacks: "devicetaintrules", want: "1.36 devices=true taints=false"},
		{minor: "35", lacks: "resourceslices", want: "1.34 devices=false taints=false"},
		{minor: "34", lacks: "devicetaintrules", want: "1.34 devices=true taints=false"},
		{minor: "32+", lacks: "resource.k8s.io", want: "1.34 devices=false taints=false"},
		{minor: "31", want: "is Kubernetes 1.31, and Muster needs 1.32 or later"},
		{minor: "37", lacks: "csinodes", want: "does not serve storage.k8s.io/v1 csinodes"},

		{minor: "37", flags: "--emulated-version=1.35", want: "1.35 devices=true taints=false"},
		{minor: "36", lacks: "devicetaintrules", flags: "--emulated-version=1.37", want: "1.37 devices=true taints=false"},
		{minor: "37", flags: "--feature-gates=DRADeviceTaintRules=false", want: "1.37 devices=true taints=false"},
		{minor: "33", lacks: "resource.k8s.io", flags: "--emulated-version=1.36", want: "remove --emulated-version"},
		{minor: "33", lacks: "resource.k8s.io", flags: "--feature-gates=DynamicResourceAllocation=true", want: "remove it from --feature-gates"},
		{minor: "37", lacks: "podgroups", flags: "--feature-gates=GenericWorkload=true", want: "feature GenericWorkload needs scheduling.k8s.io/v1beta1 podgroups"},
		{minor: "34", flags: "--min-compatibility-version=1.36", want: "--min-compatibility-version=1.36 forbids"},
	} {
		config := serve(t, offer(versioninfo.Info{Major: "1", Minor: story.minor, EmulationMajor: "1", EmulationMinor: story.emulating}, story.lacks))
		if got := fit(t.Context(), t, config, strings.Fields(story.flags)...); !strings.Contains(got, story.want) {
			t.Errorf("%+v: got %s", story, got)
		}
	}
}

func TestFitWaitsOnlyForWhatCanMend(t *testing.T) {
	var requests atomic.Int32
	starting := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%5 == 0 && requests.Load() <= 10 {
			http.Error(w, "starting", http.StatusServiceUnavailable)
			return
		}
		offer(versioninfo.Info{Major: "1", Minor: "37"}, "")(w, r)
	})
	if got := fit(t.Context(), t, starting); got != "1.37 devices=true taints=true" {
		t.Errorf("a server that is starting: got %s", got)
	}

	strict := serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusUnauthorized) })
	if got := fit(t.Context(), t, strict); !strings.Contains(got, "check the kubeconfig") {
		t.Errorf("bad credentials: got %s", got)
	}

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	down := serve(t, func(w http.ResponseWriter, _ *http.Request) { stop(); http.Error(w, "down", http.StatusBadGateway) })
	if got := fit(ctx, t, down); !strings.Contains(got, "waiting for the API server") {
		t.Errorf("a signal while waiting: got %s", got)
	}
}

func TestFitOnARealServerWithoutDevices(t *testing.T) {
	cluster := sandboxtest.Start(t, "--runtime-config=resource.k8s.io/v1=false")
	if got := fit(t.Context(), t, cluster.As("muster-system", "no-role")); got != "1.34 devices=false taints=false" {
		t.Errorf("got %s", got)
	}
}
