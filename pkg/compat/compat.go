// Package compat fits the scheduler framework to the API server that it finds. The framework waits for ever on an
// informer whose resource is not served, so the features that start such informers must be off before it is built.
//
// RBAC: none beyond discovery, which every authenticated user has.
package compat

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/featuregate"
	"k8s.io/klog/v2"
)

// Oldest is the oldest API server that Muster works with.
var Oldest = version.MajorMinor(1, 32)

// The flags by which a user overrides the choice of version.
const (
	flagEmulated   = "emulated-version"
	flagCompatible = "min-compatibility-version"
)

// Fit sets the registry's emulated version and feature gates to suit the server, and waits for one that is out of
// reach. What the user set in flags, which may be nil, stays: if that cannot work, the error says why.
//
// Call it after registry.Set, and before anything defaults a scheduler configuration, since gates choose the plugins.
func Fit(ctx context.Context, config *rest.Config, registry compatibility.ComponentGlobalsRegistry, flags *pflag.FlagSet) error {
	found, err := discover(ctx, config)
	if err != nil {
		return err
	}
	effective, ok := registry.EffectiveVersionFor(compatibility.DefaultKubeComponent).(compatibility.MutableEffectiveVersion)
	gates, alsoOK := registry.FeatureGateFor(compatibility.DefaultKubeComponent).(featuregate.MutableVersionedFeatureGate)
	if !ok || !alsoOK {
		return fmt.Errorf("component %s is not registered", compatibility.DefaultKubeComponent)
	}
	changed := func(name string) bool { return flags != nil && flags.Changed(name) }

	if found.version.LessThan(Oldest) {
		return fmt.Errorf("the API server at %s is Kubernetes %s, and Muster needs %s or later: upgrade the cluster", config.Host, found.version, Oldest)
	}
	for _, resource := range essential {
		if !found.serves[resource] {
			return fmt.Errorf("the API server at %s does not serve %s, which the scheduler needs: check its --runtime-config", config.Host, describe(resource))
		}
	}
	if !changed(flagEmulated) {
		if err := emulate(chooseVersion(found, effective, gates), effective, gates, changed(flagCompatible)); err != nil {
			return err
		}
	}
	off, err := turnOff(found, gates)
	if err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Fitted the scheduler to the API server", "server", found.version.String(),
		"emulating", effective.EmulationVersion().String(), "featuresTurnedOff", off)
	return nil
}

// chooseVersion returns the newest version that is no newer than the server and lets every feature that the server
// lacks be turned off, or else the oldest that the framework can emulate.
func chooseVersion(found *server, effective compatibility.EffectiveVersion, gates featuregate.MutableVersionedFeatureGate) *version.Version {
	const reach = 3 // Kubernetes emulates this many releases back
	binary := effective.BinaryVersion()
	candidate := version.MajorMinor(binary.Major(), binary.Minor())
	specs := gates.GetAllVersioned()
	for range reach {
		stuck := slices.ContainsFunc(found.lacks(), func(n need) bool {
			return slices.ContainsFunc(withDependants(n.feature, gates), func(f featuregate.Feature) bool { return lockedOn(specs[f], candidate) })
		})
		if !stuck && found.version.AtLeast(candidate) {
			break
		}
		candidate = candidate.SubtractMinor(1)
	}
	return candidate
}

func lockedOn(specs featuregate.VersionedSpecs, at *version.Version) bool {
	return slices.ContainsFunc(specs, func(s featuregate.FeatureSpec) bool { return s.LockToDefault && s.Default && at.AtLeast(s.Version) })
}

func emulate(target *version.Version, effective compatibility.MutableEffectiveVersion, gates featuregate.MutableVersionedFeatureGate, keepCompatible bool) error {
	compatible := effective.MinCompatibilityVersion()
	effective.SetEmulationVersion(target)
	if keepCompatible {
		if compatible.GreaterThan(target) {
			return fmt.Errorf("this API server needs the scheduler to emulate %s, which --%s=%s forbids: remove the flag", target, flagCompatible, compatible)
		}
		effective.SetMinCompatibilityVersion(compatible)
	}
	if err := gates.SetEmulationVersionAndMinCompatibilityVersion(target, effective.MinCompatibilityVersion()); err != nil {
		return fmt.Errorf("this API server needs the scheduler to emulate %s, which --feature-gates forbids: %w", target, err)
	}
	return nil
}

// turnOff turns off the features whose resources the server lacks, with those that depend on them, and lists them.
func turnOff(found *server, gates featuregate.MutableVersionedFeatureGate) (off []featuregate.Feature, err error) {
	for _, n := range found.lacks() {
		settings := map[string]bool{}
		for _, feature := range withDependants(n.feature, gates) {
			switch {
			case !gates.Enabled(feature):
				continue
			case gates.ExplicitlySet(feature):
				return nil, fmt.Errorf("feature %s needs %s, which the API server does not serve: remove it from --feature-gates", feature, describe(n.resource))
			case gates.GetAll()[feature].LockToDefault:
				return nil, fmt.Errorf("the API server does not serve %s, which a scheduler emulating %s needs: remove --%s", describe(n.resource), gates.EmulationVersion(), flagEmulated)
			}
			settings[string(feature)] = false
			off = append(off, feature)
		}
		if err := gates.SetFromMap(settings); err != nil {
			return nil, fmt.Errorf("turning off %s, since the API server does not serve %s: %w", n.feature, describe(n.resource), err)
		}
	}
	return off, nil
}

// withDependants lists a feature and all that need it, directly or not.
func withDependants(feature featuregate.Feature, gates featuregate.MutableVersionedFeatureGate) []featuregate.Feature {
	dependencies := gates.Dependencies()
	all := []featuregate.Feature{feature}
	for i := 0; i < len(all); i++ {
		for dependant, needs := range dependencies {
			if slices.Contains(needs, all[i]) && !slices.Contains(all, dependant) {
				all = append(all, dependant)
			}
		}
	}
	slices.Sort(all[1:])
	return all
}
