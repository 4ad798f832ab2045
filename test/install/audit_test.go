package install

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/manifests"
)

// A watch is logged when it starts, and everything else when it ends.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, users: ["system:serviceaccount:muster-system:muster"]}
`

// auditLog is the API server's own record of what the scheduler's service account asked of it.
type auditLog string

func newAuditLog(t *testing.T) (log auditLog, apiServerFlags []string) {
	dir := t.TempDir()
	policy, path := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "audit.log")
	must(t, os.WriteFile(policy, []byte(auditPolicy), 0o600))
	return auditLog(path), []string{"--audit-policy-file=" + policy, "--audit-log-path=" + path}
}

// read returns the least grant that each answered request needed, and the requests that were forbidden.
func (l auditLog) read(t *testing.T) (needs map[manifests.Grant]bool, forbidden []string) {
	text, err := os.ReadFile(string(l))
	must(t, err)
	needs = map[manifests.Grant]bool{}
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var event auditv1.Event
		must(t, json.Unmarshal(line, &event))
		code, object := event.ResponseStatus.Code, event.ObjectRef
		if code == http.StatusForbidden {
			forbidden = append(forbidden, event.Verb+" "+event.RequestURI+": "+event.ResponseStatus.Message)
		}
		if object == nil || code >= http.StatusBadRequest && code != http.StatusNotFound {
			continue
		}
		need := manifests.Grant{Verb: event.Verb, Group: object.APIGroup, Resource: object.Resource, Subresource: object.Subresource,
			Name: object.Name, Local: object.Namespace == sandbox.SystemNamespace}
		if need.Verb == "create" && need.Subresource == "" {
			need.Name = "" // it is in the body, where RBAC does not look
		}
		needs[need] = true
		// The server asks RBAC a second question for these two.
		if need.Verb == "patch" && code == http.StatusCreated {
			need.Verb = "create"
		} else if need.Resource == "resourceclaims" && need.Subresource == "status" {
			need.Subresource = "binding"
		}
		needs[need] = true
	}
	return needs, forbidden
}

func allows(grant, need manifests.Grant) bool {
	if grant.Name == "" {
		need.Name = ""
	}
	need.Local = need.Local && grant.Local
	return grant == need
}

// spare lists the grants that could be taken away, or confined to Muster's namespace, with no request refused.
func spare(grants []manifests.Grant, needs map[manifests.Grant]bool) (names []string) {
	needed := map[int]bool{}
	for need := range needs {
		var allowing []int
		for i, grant := range grants {
			if allows(grant, need) {
				allowing = append(allowing, i)
			}
		}
		if len(allowing) == 1 && need.Local == grants[allowing[0]].Local {
			needed[allowing[0]] = true
		}
	}
	for i, grant := range grants {
		if !needed[i] {
			names = append(names, grant.String())
		}
	}
	return names
}
