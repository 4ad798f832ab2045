package cli

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
)

func runValidate(input string, args ...string) (tree, remarks string, err error) {
	var out, errOut strings.Builder
	cmd := NewCommand(genericiooptions.IOStreams{In: strings.NewReader(input), Out: &out, ErrOut: &errOut})
	cmd.SetArgs(append([]string{"validate"}, args...))
	err = cmd.Execute()
	return out.String(), errOut.String(), err
}

// validateManifest has its queue file from line 11.
func validateManifest(name, file string) string {
	return "apiVersion: v1\nkind: Namespace\nmetadata: {name: muster-system}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " +
		name + "\ndata:\n  queues.yaml: |\n    " + strings.ReplaceAll(file, "\n", "\n    ") + "\n"
}

func TestValidate(t *testing.T) {
	const good, bad = "queues:\n- name: default\n  resources: {max: {cpu: 1.5}}", "queues:\n\n- name: a\n  maxApplications: 2\n- name: b.c"
	var packed bytes.Buffer
	archive := gzip.NewWriter(&packed)
	_, _ = io.WriteString(archive, "queues: [{name: packed, resources: {max: {memory: 500}}}]")
	_ = archive.Close()
	yunikorn := `apiVersion: v1
kind: List
items:
- kind: ConfigMap
  metadata: {name: yunikorn-configs}
  data:
    service.disableGangScheduling: "true"
    service.enableConfigHotRefresh: "true"
  binaryData:
    queues.yaml.gz: ` + base64.StdEncoding.EncodeToString(packed.Bytes()) + `
- kind: ConfigMap
  metadata: {name: yunikorn-defaults}
  data:
    admissionController.filtering.bypassNamespaces: ^kube-
    queues.yaml: "broken: and replaced"
`
	for _, c := range []struct {
		story, input string
		// tree is empty for an input that is refused.
		tree    string
		remarks []string
	}{
		{"bare", good, "1.5 cores", nil},
		{"empty", "", "root.<namespace>", []string{"warning: the queue file is empty"}},
		{"every error", bad, "", []string{"line 4: error: unknown key maxApplications: did you mean maxapplications?", "line 5: error", "2 errors"}},
		{"manifest", validateManifest("muster-queues", good), "1.5 cores", nil},
		{"lines of the manifest", validateManifest("muster-queues", bad), "", []string{"line 14: error", "line 15: error"}},
		{"with CRLF", "\ufeff" + strings.ReplaceAll(validateManifest("muster-queues", bad), "\n", "\r\n"), "", []string{"line 14: error"}},
		{"a tab in the file", validateManifest("muster-queues", "queues:\n\t- name: a"), "", []string{"line 12: error", "tab"}},
		{"another name", validateManifest("prod-queues-7f9", good), "root.default", []string{"--queues-configmap=prod-queues-7f9"}},
		{"ours among others", validateManifest("other", bad) + "---\n" + validateManifest("muster-queues", good), "root.default", nil},
		{"a broken later document", validateManifest("muster-queues", good) + "---\nkind: [\n", "", []string{"line 15: error: not valid YAML"}},
		{"JSON", `{"kind": "ConfigMap", "metadata": {"name": "muster-queues"},` + "\n" + `"data": {"queues.yaml": "queues:\n- nmae: a"}}`, "",
			[]string{"line 2: error: at line 2 of queues.yaml: unknown key nmae"}},
		{"no ConfigMap", "kind: Pod", "", []string{"no ConfigMap named muster-queues"}},
		{"another key", strings.Replace(validateManifest("muster-queues", good), ".yaml", ".yml", 1), "", []string{"only queues.yml"}},
		{"a forgotten bar", strings.Replace(validateManifest("muster-queues", good), " |", "", 1), "", []string{`line 10: error: the value of queues.yaml must be text`}},
		{"YuniKorn", yunikorn, "root.packed", []string{"line 7: note: service.disableGangScheduling", "line 10: warning: at line 1 of queues.yaml.gz: memory: 500 is 500 bytes",
			"line 14: note: admissionController.filtering.bypassNamespaces"}},
		{"ours outranks YuniKorn's", yunikorn + "---\n" + validateManifest("muster-queues", good), "root.default", []string{"not read while muster-queues exists"}},
		{"terminal codes", `queues: [{name: a, submitacl: "\e[2J", properties: {"\e[2J": 1}}]`, "root.a", nil},
		{"too large", strings.Repeat("#", maxValidateInput+1), "", []string{"larger than 16 MiB"}},
	} {
		tree, remarks, err := runValidate(c.input, "-")
		ok := (err != nil) == (c.tree == "") && (tree == "") == (c.tree == "") && strings.Contains(tree, c.tree) &&
			!strings.Contains(tree+remarks, "\x1b") && !strings.Contains(remarks, "HotRefresh")
		for _, want := range c.remarks {
			ok = ok && strings.Contains(remarks, want)
		}
		if !ok {
			t.Errorf("%s: got %v\n%s%s", c.story, err, remarks, tree)
		}
	}
}

func TestValidateNamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "queues.yaml")
	if _, _, err := runValidate("", path); !os.IsNotExist(err) {
		t.Errorf("a missing file gave %v", err)
	}
	if err := os.WriteFile(path, []byte("queues: 3"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, remarks, err := runValidate("", path); err == nil || !strings.Contains(remarks, path+": line 1: error") {
		t.Errorf("got %v, %s", err, remarks)
	}
}

func FuzzValidate(f *testing.F) {
	f.Add(validateManifest("muster-queues", "queues: [{name: a}]"))
	f.Add("kind: List\nitems: [&a {kind: ConfigMap, metadata: {name: yunikorn-configs}, data: {log.level: a}, binaryData: {queues.yaml.gz: AAAA}}, *a]")
	f.Fuzz(func(t *testing.T, input string) {
		if tree, remarks, err := runValidate(input, "-"); (tree == "") == (err == nil) {
			t.Fatalf("got %v\n%s%s", err, remarks, tree)
		}
	})
}

func BenchmarkValidate10000Queues(b *testing.B) {
	var file strings.Builder
	file.WriteString("queues:")
	for i := range 10_000 {
		fmt.Fprintf(&file, "\n- name: team-%d\n  resources: {guaranteed: {vcore: 1}, max: {vcore: 8, memory: 32Gi}}", i)
	}
	for b.Loop() {
		if _, remarks, err := runValidate(file.String(), "-"); err != nil {
			b.Fatal(remarks)
		}
	}
}
