package cli

import (
	"encoding/base64"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/queuefile"
	"muster.dev/muster/pkg/queues"
)

// manifestConfigMap is a ConfigMap with the place of each of its values in the input.
type manifestConfigMap struct {
	corev1.ConfigMap
	line   int
	values map[string]*yaml.Node
	// faults count only if the ConfigMap turns out to be one of ours.
	faults queues.Findings
}

// manifestConfigMaps are in the order of the input.
type manifestConfigMaps []*manifestConfigMap

func (all manifestConfigMaps) where(keep func(*manifestConfigMap) bool) manifestConfigMaps {
	return slices.DeleteFunc(slices.Clone(all), func(cm *manifestConfigMap) bool { return !keep(cm) })
}

func (all manifestConfigMaps) named(name string) manifestConfigMaps {
	return all.where(func(cm *manifestConfigMap) bool { return cm.Name == name })
}

// valueOf finds where a setting was written.
func (all manifestConfigMaps) valueOf(s queuefile.Setting) *yaml.Node {
	return all[slices.IndexFunc(all, func(cm *manifestConfigMap) bool { return &cm.ConfigMap == s.ConfigMap })].values[s.Key]
}

// validateInput checks a bare queue file, or the queue files in a manifest.
func validateInput(text []byte, name string) *validation {
	v := &validation{}
	documents, fault := queues.Documents(text)
	if !slices.ContainsFunc(documents, func(n *yaml.Node) bool { return yamlField(n, "kind").Value != "" }) {
		if fault != nil && len(documents) == 0 {
			v.findings = queues.Findings{*fault}
		} else {
			v.check("", text, func(f queues.Finding) queues.Finding { return f })
		}
		return v
	}
	if fault != nil {
		v.findings = append(v.findings, *fault)
	}

	all := findConfigMaps(documents)
	own, yunikorn := all.named(name), slices.Concat(all.named(queuefile.YuniKornDefaults), all.named(queuefile.YuniKornConfigs))
	if len(own)+len(yunikorn) == 0 {
		// Helm and Kustomize add prefixes and suffixes to names.
		own = all.where(func(cm *manifestConfigMap) bool { return queuefile.Merge(&cm.ConfigMap)[queuefile.Key].Key != "" })
		for _, cm := range own {
			v.add(queues.SeverityNote, cm.line, fmt.Sprintf("the scheduler reads ConfigMap %s only with --queues-configmap=%[1]s", cm.Name))
		}
	}
	for _, cm := range own {
		if setting, found := queuefile.Merge(&cm.ConfigMap)[queuefile.Key]; len(cm.faults) > 0 {
			v.findings = append(v.findings, cm.faults...)
		} else if found {
			v.checkSetting(setting, cm.values[setting.Key])
		} else {
			v.add(queues.SeverityError, cm.line, queuefile.Lacks(&cm.ConfigMap))
		}
	}
	switch {
	case len(yunikorn) > 0:
		v.checkYuniKorn(yunikorn, own)
	case len(own) == 0 && fault == nil:
		v.add(queues.SeverityError, 1, fmt.Sprintf("the manifest has no ConfigMap named %s, and none with the key %s: add it, or give the queue file itself", name, queuefile.Key))
	}
	return v
}

func (v *validation) checkSetting(setting queuefile.Setting, value *yaml.Node) {
	text, err := setting.Text()
	if err != nil {
		v.add(queues.SeverityError, value.Line, err.Error())
		return
	}
	_, encoded := setting.ConfigMap.BinaryData[setting.Key]
	v.check(setting.ConfigMap.Name, []byte(text), func(f queues.Finding) queues.Finding {
		if value.Style&yaml.LiteralStyle != 0 && !encoded {
			f.Line += value.Line
		} else {
			// A quoted, folded or encoded value has lines of its own that the input does not show.
			f.Line, f.Message = value.Line, fmt.Sprintf("at line %d of %s: %s", f.Line, setting.Key, f.Message)
		}
		return f
	})
}

func findConfigMaps(objects []*yaml.Node) (all manifestConfigMaps) {
	for _, object := range objects {
		switch yamlField(object, "kind").Value {
		case "List", "ConfigMapList":
			all = append(all, findConfigMaps(yamlField(object, "items").Content)...)
		case "ConfigMap":
			all = append(all, readManifestConfigMap(object))
		case "": // the items of a ConfigMapList state no kind
			if yamlField(object, "metadata").Kind == yaml.MappingNode {
				all = append(all, readManifestConfigMap(object))
			}
		}
	}
	return all
}

func readManifestConfigMap(object *yaml.Node) *manifestConfigMap {
	cm := &manifestConfigMap{line: object.Line, values: map[string]*yaml.Node{}}
	cm.Name, cm.Data, cm.BinaryData = yamlField(yamlField(object, "metadata"), "name").Value, map[string]string{}, map[string][]byte{}
	fault := func(line int, format string, args ...any) {
		cm.faults = append(cm.faults, queues.Finding{Severity: queues.SeverityError, Line: line, Message: fmt.Sprintf(format, args...)})
	}
	for _, section := range []string{"data", "binaryData"} {
		entries := yamlField(object, section)
		for i := 0; entries.Kind == yaml.MappingNode && i+1 < len(entries.Content); i += 2 {
			key, value := entries.Content[i], yamlTarget(entries.Content[i+1])
			if cm.values[key.Value] != nil {
				fault(key.Line, "duplicate key %s: keep one", key.Value)
			}
			cm.values[key.Value] = value
			if value.Kind != yaml.ScalarNode {
				fault(key.Line, `the value of %s must be text: write "%[1]s: |" and indent the text under it`, key.Value)
			}
			if section == "data" {
				cm.Data[key.Value] = value.Value
				continue
			}
			var err error
			if cm.BinaryData[key.Value], err = base64.StdEncoding.DecodeString(value.Value); err != nil {
				fault(key.Line, "the value of %s must be base64, since it is under binaryData", key.Value)
			}
		}
	}
	return cm
}

// yamlField returns the value of a mapping's key, or an empty node.
func yamlField(mapping *yaml.Node, key string) *yaml.Node {
	mapping = yamlTarget(mapping)
	for i := 0; mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return yamlTarget(mapping.Content[i+1])
		}
	}
	return &yaml.Node{}
}

func yamlTarget(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}
