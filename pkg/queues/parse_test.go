package queues

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

func parsed(t testing.TB, text string) *Config {
	t.Helper()
	c, findings := Parse([]byte(text))
	if c == nil {
		t.Fatalf("refused: %q", findings.Errors())
	}
	return c
}

// outline is everything that a Config says, as text.
func outline(c *Config) string {
	var out strings.Builder
	for s := range c.Root.Subtree() {
		fmt.Fprintln(&out, s.Path, s.Leaf, s.Guaranteed, s.Max, s.MaxApplications, s.Settings())
	}
	fmt.Fprintln(&out, c.Rules(), c.NodeSort, c.Reclaim)
	return out.String()
}

func TestFindings(t *testing.T) {
	const e, w, n = SeverityError, SeverityWarning, SeverityNote
	for _, c := range []struct {
		file     string
		severity Severity
		line     int
		says     string
	}{
		// Syntax.
		{"queues:\n- name: a\n\tparent: true\n", e, 3, "indented with a tab"},
		{"queues:\n\t- name: a\n", e, 2, "indented with a tab"},
		{"# top\nqueues:\n  - name: a\n    parent: true\n  - name: b\n   parent: true\n  - name: c\n", e, 6, "check the indentation"},
		{"queues:\n- name: a\n  submitacl: *\n- name: b\n", e, 3, `write "*" in quotes`},
		{"queues:\n- name: a\n- *other\n- name: b\n", e, 3, "define the anchor"},
		{"queues:\n- name: a # caf\xe9\n- name: b\n", e, 2, "UTF-8"},
		{"```yaml\nqueues: []\n```\n", e, 1, "code fence"},
		{"queues:\n- name:\u00a0a\n  parent: true\n", e, 3, "no-break space"},
		{"{\n// ours\n\"queues\": [], \"limits\": []\n}", e, 2, "// comment"},
		{"partitions: [{name: default, queues: [oops", e, 1, "not valid YAML"},
		{"queues:\n- name: a\n  parent: true\n  name: b\n", e, 4, "duplicate key name: it is already set 2 lines above"},
		{"queues:\n- name: a\n  maxApplications: 3\n", e, 3, "unknown key maxApplications: did you mean maxapplications?"},
		{"queues:\n- name: a\n  max: {cpu: 1}\n", e, 3, "put it under resources"},
		{"queues: [{name: a, \"\\e[2J\": 1}]", e, 1, `unknown key "\x1b[2J"`},
		{"queues:\n  name: a\n", e, 1, "must be a list"},
		{"queues: [a]", e, 1, "must be a mapping"},
		{"- name: a", e, 1, `start it with "queues:"`},
		{"queues: [{name: a, parent: maybe}]", e, 1, "true or false"},
		{"queues: [{name: a, maxapplications: -1}]", e, 1, "whole number"},
		{"queues: [{name: a, maxapplications: 0.5}]", w, 1, "counts as 0"},
		{"queues: &q [{name: a, queues: *q}]", e, 1, "contains itself"},
		{"queues: [{name: a}]\n---\nqueues: [{name: b}]\n", w, 3, "only the first YAML document"},
		{"queues: [{name: a}]\n---\n[oops\n", w, 3, "only the first YAML document"},

		// The file and its partitions.
		{"# nothing yet\n", e, 1, "holds no queues"},
		{"partitions: []", e, 1, "holds no queues"},
		{"partitions: [{name: default}]", e, 1, "has no queues"},
		{"partitions: [{queues: []}, {name: DEFAULT, queues: []}]", e, 1, "two partitions named default"},
		{"partitions: [{queues: []}]\nplacementrules: []", e, 2, "outside the partitions"},
		{"partitions: [{name: main, queues: []}]", w, 1, "main is used"},
		{"partitions: [{queues: []}, {name: gpu, queues: []}]", n, 1, "partition gpu is read but not acted on"},
		{"partitions: [{queues: []}, {name: gpu, queues: [{name: a.b}]}]", e, 1, "has a dot"},
		{"{queues: [], nodesortpolicy: {type: Fair}}", e, 1, "did you mean fair?"},
		{"{queues: [], nodesortpolicy: {resourceweights: {vcore: -1}}}", e, 1, "0 or more"},
		{"queues: []", n, 1, "YuniKorn's default is fair"},
		{"{queues: [], preemption: {quotapreemptionenabled: true}}", n, 1, "quotapreemptionenabled is read but not acted on"},
		{"{queues: [], usergroupresolver: {type: ldap}}", n, 1, "usergroupresolver is read but not acted on"},
		{"{queues: [], checksum: AB12}", n, 1, "checksum is read but not acted on"},

		// Queues and quotas.
		{"queues: [{name: root, resources: {max: {}}}]", e, 1, "root may not have resources.max"},
		{"queues:\n- name: Ads\n- name: ads\n", e, 3, "root.ads is already defined on the line above"},
		{"queues: [{name: a b}]", e, 1, "not valid"},
		{"queues: [{name: " + strings.Repeat("x", 65) + "}]", e, 1, "not valid"},
		{"queues: [{parent: true}]", e, 1, "has no name"},
		{"queues: [{name: root}, {name: a}]", w, 1, "root.root"},
		{`queues: [{name: "@recovery@"}]`, w, 1, "reserved"},
		{"queues: [{name: a, resources: {max: {memory: 10GB}}}]", e, 1, `"10GB" is not a quantity`},
		{"queues: [{name: a, resources: {max: {memory: -1}}}]", e, 1, "not a quantity"},
		{"queues: [{name: a, resources: {max: {memory: 1e999999999}}}]", e, 1, "not a quantity"},
		{"queues: [{name: a, resources: {max: {memory: 500}}}]", w, 1, "is 500 bytes"},
		{"queues: [{name: a, resources: {max: {vcore: 50000}}}]", w, 1, "50000m"},
		{"queues: [{name: a, resources: {max: {gpu: 1}}}]", w, 1, "did you mean nvidia.com/gpu?"},
		{"queues: [{name: a, resources: {max: {vcore: 0}}}]", w, 1, "YuniKorn reads a max of only zeros as unlimited"},
		{"queues: [{name: a, resources: {max: {vcore: 1, cpu: 2}}}]", w, 1, "keep one"},
		{"queues: [{name: a, resources: {max: {cpu: 1}, guaranteed: {cpu: 2}}}]", e, 1, "2 cores, above the 1 of its own max"},
		{"queues: [{name: a, resources: {max: {vcore: 1}}, queues: [{name: b, queues: [{name: c, resources: {max: {vcore: 2}}}]}]}]", e, 1, "the max of root.a:"},
		{"queues: [{name: a, resources: {max: {vcore: 1}}, queues: [{name: b, resources: {max: {cpu: 2}}}]}]", w, 1, "the max of root.a:"},
		{"queues: [{name: a, resources: {guaranteed: {vcore: 3}}, queues: [{name: b, resources: &g {guaranteed: {vcore: 2}}}, {name: c, queues: [{name: d, resources: *g}]}]}]", e, 1, "add up to 4 cores"},
		{"queues: [{name: a, resources: {max: {memory: 7Ei}}, queues: [{name: b, resources: &g {guaranteed: {memory: 7Ei}}}, {name: c, resources: *g}]}]", e, 1, "add up to"},
		{"queues: [{name: a, maxapplications: 2, queues: [{name: b, maxapplications: 3}]}]", e, 1, "above its parent's 2"},
		{"queues: [{name: a, maxapplications: 2, queues: [{name: b}]}]", e, 1, "needs maxapplications"},
		{"queues: [{name: a, parent: true, childtemplate: {resources: {max: {memory: lots}}}}]", e, 1, "not a quantity"},
		{"queues: [{name: a, childtemplate: {maxapplications: 1, resources: {max: {memory: lots}}}}]", w, 1, "does nothing on the leaf"},

		// Properties.
		{"queues: [{name: a, properties: {muster.dev/paused: maybe}}]", e, 1, "use true or false"},
		{"queues: [{name: a, properties: {muster.dev/pause: true}}]", e, 1, "did you mean muster.dev/paused?"},
		{"queues: [{name: a, properties: {muster.dev/max-hold: -1m}}]", e, 1, "a duration"},
		{"queues: [{name: a, properties: {muster.dev/topology-key: a b}}]", e, 1, "label's key"},
		{"queues: [{name: a, properties: {preemption.delay: 10}}]", w, 1, "its default applies"},
		{"queues: [{name: a, properties: {priority.ofset: 1}}]", w, 1, "did you mean priority.offset?"},
		{"queues: [{name: a, properties: {application.unschedasks.backoff: 5}}]", n, 1, "backoff is read but not acted on"},
		{"queues: [{name: a, properties: {application.sort.policy: stateaware}}]", n, 1, "retired"},

		// Access and limits.
		{"queues: [{name: a, submitacl: a b c}]", e, 1, "more than two parts"},
		{"queues: [{name: a, submitacl: 'ann, bob'}]", w, 1, "what follows the space is groups"},
		{"queues: [{name: a, submitacl: 'ann,*'}]", w, 1, "matches nobody"},
		{"queues: [{name: a, submitacl: 'system:serviceaccounts:ads'}]", w, 1, "as a user"},
		{"queues: [{name: a, submitacl: 'ann  ops'}]", n, 1, "spare blanks"},
		{"queues: [{name: a, submitacl: ann}, {name: b}]", w, 1, "nobody may submit to root.b"},
		{"queues: [{name: root, submitacl: '*', queues: [{name: a, submitacl: ann}]}]", w, 1, "keeps nobody out"},
		{"{queues: [], limits: [{maxapplications: 1}]}", e, 1, "applies to nobody"},
		{"{queues: [], limits: [{users: [ann]}]}", e, 1, "limits nothing"},
		{"{queues: [], limits: [{users: [ann], maxresources: {vcore: 0}}]}", e, 1, "all zero"},
		{"{queues: [], limits: [{users: ['a,b'], maxapplications: 1}]}", e, 1, "not a valid name"},
		{"{queues: [], limits: [{users: [ann, ann], maxapplications: 1}]}", e, 1, "two limits"},
		{"{queues: [], limits: [{users: ['*', ann], maxapplications: 1}]}", e, 1, "move the"},
		{"{queues: [], limits: [{groups: ['*'], maxapplications: 1}]}", e, 1, "no group is named before it"},
		{"queues: [{name: a, maxapplications: 1, limits: [{users: [ann], maxapplications: 2}]}]", e, 1, "above the 1 of root.a"},
		{"queues: [{name: a, resources: {max: {vcore: 1}}, limits: [{users: [ann], maxresources: {vcore: 2}}]}]", e, 1, "the max of root.a"},
		{"{limits: [{users: ['*'], maxresources: {vcore: 1}}], queues: [{name: a, limits: [{users: [ann], maxresources: {vcore: 2}}]}]}", e, 1, `the limit for "*" in root`},
		{"{limits: [{users: [ann], maxapplications: 1}], queues: [{name: a, limits: [{users: [ann], maxresources: {vcore: 2}}]}]}", e, 1, "needs maxapplications"},
		{"{limits: [{users: [ann], maxapplications: 1}], queues: [{name: root, limits: [{users: [bob], maxapplications: 1}]}]}", e, 1, "they differ"},

		// Rules.
		{"placementrules: [{name: provded}]", e, 1, "did you mean provided?"},
		{"placementrules: [{name: tag}]", e, 1, "needs a value"},
		{"placementrules: [{name: tag, value: team}]", w, 1, "never matches"},
		{"placementrules: [{name: fixed, value: a..b}]", e, 1, "is not one"},
		{"placementrules: [{name: fixed, value: root.a, create: true, parent: {name: user}}]", e, 1, "cannot have a parent rule"},
		{"placementrules: [{name: fixed, value: a}]", e, 1, "root.a, which does not exist"},
		{"placementrules: [{name: Fixed, value: a}]", w, 1, "root.a, which does not exist"},
		{"placementrules: [{name: user, create: true, parent: {name: fixed, value: a}}]", w, 1, "root.a, which does not exist"},
		{"{queues: [{name: a}], placementrules: [{name: user, create: true, parent: {name: fixed, value: a}}]}", e, 1, "which is a leaf"},
		{"{queues: [{name: A}], placementrules: [{name: user, create: true, parent: {name: fixed, value: a}}]}", w, 1, "which is a leaf"},
		{"{queues: [{name: a, parent: true}], placementrules: [{name: fixed, value: a}]}", e, 1, "is a parent"},
		{"{queues: [{name: a, queues: [{name: b}]}], placementrules: [{name: fixed, value: a}]}", w, 1, "is a parent"},
		{"placementrules: [{name: user, filter: {type: block}}]", e, 1, "allow, deny"},
		{"placementrules: [{name: user, filter: {type: Deny}}]", n, 1, "denies here"},
		{"placementrules: [{name: user, filter: {users: ['*']}}]", e, 1, `".*"`},
		{"placementrules: [{name: user, filter: {users: [ann, 'b.*']}}]", w, 1, "left out"},
		{"queues: [{name: a}]", w, 1, "nowhere to go"},
	} {
		config, findings := Parse([]byte(c.file))
		found := false
		for _, f := range findings {
			found = found || f.Severity == c.severity && f.Line == c.line && strings.Contains(f.Message, c.says)
		}
		if !found || (config == nil) != (c.severity == e) {
			t.Errorf("%q\nwant %s at line %d saying %q\ngot (loaded: %t) %q", c.file, c.severity, c.line, c.says, config != nil, findings)
		}
	}
}

func TestEveryErrorIsReportedOnce(t *testing.T) {
	_, findings := Parse([]byte(`queues:
- name: a
  Resources: &shared
    max: {memory: much}
- name: b.c
  resources: *shared
placementrules:
- name: nobody
`))
	var lines []string
	for _, text := range findings.Errors() {
		lines = append(lines, text[:strings.Index(text, ":")])
	}
	if want := []string{"line 3", "line 4", "line 5", "line 8"}; !reflect.DeepEqual(lines, want) {
		t.Errorf("got %q, want errors at %q", findings.Errors(), want)
	}
}

const companyFile = `partitions:
  - name: default
    nodesortpolicy:
      type: fair
      resourceweights: {vcore: 2, nvidia.com/gpu: 4}
    preemption: {enabled: false}
    placementrules:
      - name: provided
    queues:
      - name: root
        queues:
          - name: default
            submitacl: "*"
          - name: Ads
            submitacl: " ads"
            resources:
              guaranteed: {vcore: 500m, memory: 0}
              max: {vcore: 10, memory: 1.5Gi, nvidia.com/gpu: 0}
`

func TestValues(t *testing.T) {
	c, findings := Parse([]byte(companyFile))
	if len(findings) > 0 {
		t.Fatalf("a clean file has findings: %q", findings)
	}
	ads := c.Find("Root.ADS")
	wantMax := resources.LimitsOf(map[resources.Name]int64{"cpu": 10_000, "memory": 3 << 29, "nvidia.com/gpu": 0})
	if !reflect.DeepEqual(ads.Max, wantMax) || ads.Guaranteed.String() != "0.5 cores" || !ads.Leaf || ads.Parent != c.Root {
		t.Errorf("root.ads is %+v", ads)
	}
	if want := (NodeSort{Spread: true, Weights: map[resources.Name]float64{"cpu": 2, "nvidia.com/gpu": 4}}); !reflect.DeepEqual(c.NodeSort, want) || c.Reclaim {
		t.Errorf("got node order %+v and reclaim %t", c.NodeSort, c.Reclaim)
	}
	for text, want := range map[string]int64{"8": 8000, "0.5": 500, "250m": 250, "2 k": 2_000_000, "010": 10_000, "1e2": 100_000} {
		if got, ok := parseQuantity(resources.CPU, text); !ok || got != want {
			t.Errorf("cpu %q is %d millicores, want %d", text, got, want)
		}
	}
}

func TestTheSameFileSavedInOtherWays(t *testing.T) {
	asJSON, err := yaml.YAMLToJSON([]byte(companyFile))
	if err != nil {
		t.Fatal(err)
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(companyFile)
	if err != nil {
		t.Fatal(err)
	}
	want := outline(parsed(t, companyFile))
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(companyFile, "\n", "\r\n"),
		"byte-order mark": "\ufeff# queues\n" + companyFile,
		"UTF-16":          utf16,
		"markers":         "---\n" + companyFile + "---\n",
		"comments":        strings.ReplaceAll(companyFile, "\n", " # why\n\n"),
		"JSON":            string(asJSON),
		"JSON with tabs":  strings.ReplaceAll(string(asJSON), "{", "{\n\t"),
		"JSON's escapes":  strings.ReplaceAll(string(asJSON), "/", `\/`),
		"cpu":             strings.ReplaceAll(companyFile, "vcore", "cpu"),
		"quoted values":   strings.NewReplacer("false", `"false"`, "vcore: 2", `vcore: "2"`).Replace(companyFile),
		"merge key":       strings.Replace(companyFile, "{vcore: 10,", "{<<: [{vcore: 10, memory: 1Ti}, {vcore: 3}],", 1),
		"null values":     companyFile + "            properties:\n            limits:\n          -\n",
	} {
		if c, findings := Parse([]byte(text)); c == nil || outline(c) != want {
			t.Errorf("%s gives another result: %q", name, findings)
		}
	}
}

func TestWrappersAreOptional(t *testing.T) {
	want := outline(parsed(t, "partitions: [{name: default, queues: [{name: root, queues: [{name: a}]}]}]"))
	for _, text := range []string{"queues: [{name: a}]", "queues: [{name: Root, queues: [{name: a}]}]", "partitions: [{queues: [{name: a}]}]"} {
		if got := outline(parsed(t, text)); got != want {
			t.Errorf("%s gives\n%swant\n%s", text, got, want)
		}
	}
	if !parsed(t, "").Builtin() || !parsed(t, "\n").Builtin() {
		t.Error("an empty file is not the default")
	}
}

func TestPolicyInheritance(t *testing.T) {
	c := parsed(t, `
placementrules: [{name: provided, create: true}]
queues:
- name: top
  properties:
    application.sort.policy: fair
    priority.policy: Fence
    priority.offset: -5
    preemption.policy: disabled
    preemption.delay: 1m
    muster.dev/paused: true
    muster.dev/max-hold: 1h
    muster.dev/demand: false
    muster.dev/topology: required
  childtemplate: {properties: {priority.offset: 7, muster.dev/reclaim-drivers: true}}
  queues:
  - name: plain
  - name: own
    properties: {preemption.policy: fence, preemption.delay: soon, application.sort.policy: stateaware, muster.dev/paused: false, muster.dev/demand: true}
`)
	ours := Policy{ReclaimDelay: 30 * time.Second, Paused: true, MaxHold: time.Hour, NoDemand: true, Topology: gang.Topology{Mode: gang.Required}}
	for path, change := range map[string]func(*Policy){
		"root.top.plain":   func(p *Policy) { p.Fair, p.ReclaimDisabled, p.ReclaimDelay = true, true, time.Minute },
		"root.top.own":     func(p *Policy) { p.ReclaimFence, p.NoDemand = true, false },
		"root.top.new.one": func(p *Policy) { p.PriorityOffset, p.ReclaimDrivers = 7, true },
	} {
		want := ours
		change(&want)
		if placed, err := c.Place(Request{Queue: path}); err != nil || placed.Spec.Policy != want {
			t.Errorf("%s: got %+v, %v\nwant %+v", path, placed.Spec, err, want)
		}
	}
	if top := c.Find("root.top").Policy; !top.PriorityFence || top.PriorityOffset != -5 {
		t.Errorf("root.top has %+v", top)
	}
}

// wideFile has that many queues: teams, each with 99 leaves.
func wideFile(queues int) string {
	var text strings.Builder
	text.WriteString("queues:\n")
	for i := range queues {
		if i%100 == 0 {
			fmt.Fprintf(&text, "- name: team-%d\n  queues:\n", i/100)
		} else {
			fmt.Fprintf(&text, "  - name: project-%d\n    resources: {guaranteed: {vcore: 1}, max: {vcore: 8, memory: 32Gi}}\n", i)
		}
	}
	return text.String()
}

func TestFileLimits(t *testing.T) {
	deep := func(levels int) string {
		return strings.Repeat("{name: q, queues: [", levels-1) + "{name: q}" + strings.Repeat("]}", levels-1)
	}
	parsed(t, wideFile(MaxQueues))
	parsed(t, "queues: ["+deep(MaxDepth)+"]")

	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for says, text := range map[string]string{
		"10,000 queues": wideFile(MaxQueues + 1),
		"32 levels":     "queues: [" + deep(MaxDepth+1) + "]",
		"1 MiB":         "queues: []\n#" + strings.Repeat("x", MaxFileSize),
		"aliases":       bomb,
	} {
		if _, findings := Parse([]byte(text)); len(findings.Errors()) != 1 || !strings.Contains(findings.Errors()[0], says) {
			t.Errorf("want one error about %s, got %q", says, findings.Errors())
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(companyFile, "ads")
	f.Add(rulesFile, "root.adhoc.x")
	f.Add(limitsFile, "team.etl")
	f.Add("queues: &q [{name: a, <<: {queues: [{name: b}]}, childtemplate: {maxapplications: 1}}]", "a.c")
	f.Fuzz(func(t *testing.T, text, label string) {
		c, findings := Parse([]byte(text))
		if (c == nil) != (len(findings.Errors()) > 0) {
			t.Fatalf("loaded: %t, with errors %q", c != nil, findings.Errors())
		}
		for _, finding := range findings {
			if finding.Line < 1 || strings.ContainsAny(finding.Message, "\n\x1b") {
				t.Fatalf("finding %q", finding)
			}
		}
		if c == nil {
			return
		}
		outline(c)
		r := Request{Identity: ServiceAccountIdentity("ads", ""), Namespace: "ads", Queue: label, Strict: len(label)%2 == 0,
			NamespaceAnnotations: map[string]string{annotationQuota: label, annotationParentQueue: label}}
		ParseUserInfo(label)
		c.Resume(label, r)
		if placed, err := c.Place(r); err == nil && (!placed.Spec.Leaf || !placed.Spec.Allows(r.Identity)) {
			t.Fatalf("placed in %+v", placed.Spec)
		}
	})
}

func BenchmarkParse10000Queues(b *testing.B) {
	text := wideFile(MaxQueues)
	for b.Loop() {
		parsed(b, text)
	}
}
