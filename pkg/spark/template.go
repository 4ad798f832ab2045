package spark

import (
	"errors"
	"fmt"
	"regexp"

	yamlv3 "go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// ReadTemplate reads the ConfigMap that holds an executor pod template.
func ReadTemplate(configMap *corev1.ConfigMap) (*corev1.Pod, error) {
	text, ok := configMap.Data[templateKey]
	if !ok {
		return nil, fmt.Errorf("ConfigMap %s has no key %s, which volume %s should hold", configMap.Name, templateKey, templateVolume)
	}
	pod, err := parseTemplate([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("the executor pod template cannot be used: %w", err)
	}
	return pod, nil
}

func parseTemplate(text []byte) (*corev1.Pod, error) {
	if len(text) > MaxTemplateBytes {
		return nil, fmt.Errorf("it is %d KiB and the limit is %d KiB", len(text)>>10, MaxTemplateBytes>>10)
	}
	var root yamlv3.Node
	if err := yamlv3.Unmarshal(text, &root); err != nil {
		return nil, notYAML(err)
	}
	if budget := 2 * MaxTemplateBytes; !expandsWithin(&root, &budget, 0) {
		return nil, fmt.Errorf("it is nested more than %d deep, or its aliases expand to more than %d KiB", maxDepth, 2*MaxTemplateBytes>>10)
	}
	var fields map[string]any
	if err := yaml.Unmarshal(text, &fields); err != nil {
		return nil, notYAML(err)
	}
	// Decoding as YAML takes an unquoted number or boolean for a string, as Spark's client does.
	pod := &corev1.Pod{}
	wanted := map[string]any{"metadata": fields["metadata"], "spec": fields["spec"]}
	return pod, decode(wanted, pod, func(text []byte, target any) error { return yaml.Unmarshal(text, target) })
}

// expandsWithin charges the budget for each node as often as aliases repeat it.
func expandsWithin(node *yamlv3.Node, budget *int, depth int) bool {
	if *budget -= 1 + len(node.Value); *budget < 0 || depth > maxDepth {
		return false
	}
	if node.Alias != nil {
		return expandsWithin(node.Alias, budget, depth+1)
	}
	for _, child := range node.Content {
		if !expandsWithin(child, budget, depth+1) {
			return false
		}
	}
	return true
}

var yamlLine = regexp.MustCompile(`yaml: (line \d{1,7}):`)

// notYAML keeps only the line of a parser's error, which may quote the template.
func notYAML(err error) error {
	if match := yamlLine.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Errorf("it is not valid YAML or JSON, near %s", match[1])
	}
	return errors.New("it is not a pod in YAML or JSON")
}
