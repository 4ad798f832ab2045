package plugins

import (
	"slices"

	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// Install adds the plugin to a profile, and removes those that would work against it: DefaultPreemption evicts drivers
// and knows no queues, DefaultBinder would drop the record, and GangScheduling would hold pods by rules of its own.
func Install(profile *config.KubeSchedulerProfile) {
	p := profile.Plugins
	for _, set := range []*config.PluginSet{&p.MultiPoint, &p.PreEnqueue, &p.PreFilter, &p.Filter, &p.PostFilter, &p.Permit, &p.Bind} {
		set.Enabled = slices.DeleteFunc(set.Enabled, func(plugin config.Plugin) bool {
			return slices.Contains([]string{Name, names.DefaultPreemption, names.DefaultBinder, names.GangScheduling}, plugin.Name)
		})
	}
	// The stock ones would make room for a pod that found no node. Here such a pod is planned again instead.
	p.PostFilter.Disabled = []config.Plugin{{Name: "*"}}
	// Each point by name, since a profile may disable "*" at any of them.
	for _, set := range []*config.PluginSet{&p.PreFilter, &p.Filter, &p.Permit, &p.Bind} {
		set.Enabled = append(set.Enabled, config.Plugin{Name: Name})
	}
}
