// Package manifests lets the CLI and the tests read the generated manifests, so that what the scheduler may do and
// how it is started are written down once, in the chart.
package manifests

import (
	"embed"
	"errors"
	"io"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/component-helpers/auth/rbac/validation"
)

//go:embed namespace.yaml rbac.yaml deployment.yaml */policy.yaml examples
var files embed.FS

// Text returns one file, such as "rbac.yaml". It panics if there is none.
func Text(name string) string {
	text, err := files.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// Grant is one verb on one resource.
type Grant struct {
	Verb, Group, Resource, Subresource string
	// Name is empty for every object.
	Name string
	// Local confines it to Muster's namespace.
	Local bool
}

// String has the form "update leases.coordination.k8s.io muster".
func (g Grant) String() string {
	resource := strings.TrimSuffix(g.Resource+"."+g.Group, ".")
	return strings.TrimSpace(g.Verb + " " + strings.TrimSuffix(resource+"/"+g.Subresource, "/") + " " + g.Name)
}

// Grants lists all that rbac.yaml lets the scheduler do.
func Grants() (grants []Grant) {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(Text("rbac.yaml")))
	for {
		var role struct {
			metav1.TypeMeta
			Rules []rbacv1.PolicyRule
		}
		if err := decoder.Decode(&role); errors.Is(err, io.EOF) {
			return grants
		} else if err != nil {
			panic(err)
		}
		for _, rule := range role.Rules {
			for _, single := range validation.BreakdownRule(rule) {
				resource, subresource, _ := strings.Cut(single.Resources[0], "/")
				grants = append(grants, Grant{Verb: single.Verbs[0], Group: single.APIGroups[0], Resource: resource, Subresource: subresource,
					Name: strings.Join(single.ResourceNames, ""), Local: role.Kind == "Role"})
			}
		}
	}
}
