package queues

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func from(namespace string) Request {
	return Request{Identity: ServiceAccountIdentity(namespace, "spark"), Namespace: namespace}
}

func (r Request) labelled(queue string) Request { r.Queue, r.Strict = queue, true; return r }
func (r Request) asking(queue string) Request   { r.Queue = queue; return r }

func (r Request) as(user string, groups ...string) Request {
	r.Identity = Identity{user, groups}
	return r
}

func (r Request) annotated(pairs ...string) Request {
	r.NamespaceAnnotations = map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		r.NamespaceAnnotations[pairs[i]] = pairs[i+1]
	}
	return r
}

const noRulesFile = `
queues:
- {name: default, submitacl: "*"}
- {name: search, submitacl: "*"}
- name: ads
  submitacl: " system:serviceaccounts:ads,system:serviceaccounts:reports"
  queues: [{name: batch}, {name: reports}]
- {name: payroll, adminacl: "system:serviceaccount:hr:spark"}
`

const rulesFile = `
placementrules:
- {name: fixed, value: root.jail, filter: {users: ["^system:serviceaccount:guest-"]}}
- {name: provided, create: true, parent: {name: fixed, value: adhoc}, filter: {groups: [analysts]}}
- {name: provided, filter: {type: Deny, users: [intern, temp]}}
- {name: User, create: true, parent: {name: fixed, value: root.people}, filter: {groups: [staff]}}
- {name: tag, value: Namespace, create: true, parent: {name: tag, value: namespace.parentqueue}}
- {name: tag, value: namespace}
queues: [{name: jail}, {name: adhoc, parent: true}, {name: people, parent: true}, {name: etl}, {name: prod, queues: [{name: web}]}]
`

func TestPlace(t *testing.T) {
	const (
		byNamespace = "{placementrules: [{name: tag, value: namespace, create: true}], queues: [{name: gold}]}"
		underUser   = "placementrules: [{name: provided, create: true, parent: {name: user, create: true}}]"
		userUnder   = "{placementrules: [{name: user, create: true, parent: {name: provided}}], queues: [{name: lab, parent: true}]}"
		rootParent  = "placementrules: [{name: user, create: true, parent: {name: fixed, value: root}}]"
	)
	analyst := from("x").as("ann", "analysts")
	for _, c := range []struct {
		story, file string
		request     Request
		// path is empty if the pod waits. says is part of the reason, or of the note.
		path, says string
	}{
		{"no file", "", from("ads"), "root.ads", ""},
		{"no file ignores our label", "", from("ads").labelled("root.x.y"), "root.ads", ""},
		{"no file ignores YuniKorn's label", "", from("ads").asking("root.x"), "root.ads", "no queue file"},

		{"full path", noRulesFile, from("ads").labelled("Root.Ads.Batch"), "root.ads.batch", ""},
		{"path without root", noRulesFile, from("ads").labelled("ads.batch"), "root.ads.batch", ""},
		{"top-level name", noRulesFile, from("ads").labelled("search"), "root.search", ""},
		{"last name alone", noRulesFile, from("ads").labelled("batch"), "", "did you mean root.ads.batch?"},
		{"slip", noRulesFile, from("ads").labelled("ads.bacth"), "", "queue root.ads.bacth does not exist: did you mean root.ads.batch?"},
		{"no closed queue is suggested", noRulesFile, from("ads").labelled("payrol"), "", "did you mean root.search?"},
		{"parent", noRulesFile, from("ads").labelled("ads"), "", "is a parent, and only a leaf holds applications: name a queue under it, such as root.ads.batch"},
		{"ACL", noRulesFile, from("web").labelled("ads.batch"), "", "user system:serviceaccount:web:spark may not submit to queue root.ads.batch"},
		{"service account in adminacl", noRulesFile, from("hr").labelled("payroll"), "root.payroll", ""},
		{"YuniKorn's label falls through", noRulesFile, from("search").asking("root.serch"), "root.default", "did you mean root.search?"},
		{"and so does a refusal", noRulesFile, from("web").asking("root.payroll"), "root.default", "may not submit"},
		{"its dots are not levels", noRulesFile, from("ads").asking("ads.batch"), "root.default", "root.ads_dot_batch does not exist"},
		{"unlabelled", noRulesFile, from("search"), "root.search", ""},
		{"unlabelled, nested leaf", noRulesFile, from("reports"), "root.ads.reports", ""},
		{"unlabelled, closed leaf", noRulesFile, from("payroll"), "root.default", ""},
		{"unlabelled, parent", noRulesFile, from("ads"), "root.default", ""},
		{"unlabelled, nowhere", "queues: [{name: a}]", from("b"), "", "set the label muster.dev/queue"},
		{"unlabelled, two leaves", "queues: [{name: a, queues: &q [{name: x}]}, {name: b, queues: *q}]", from("x"), "", "no single leaf"},
		{"unlabelled, closed default", "queues: [{name: default, submitacl: ann}]", from("b"), "", "may not submit to queue root.default"},

		{"an earlier rule wins", rulesFile, from("guest-1").labelled("etl"), "", "in queue root.jail, not in etl"},
		{"over YuniKorn's label too", rulesFile, from("guest-1").asking("etl"), "root.jail", "instead of etl"},
		{"the label agrees with the rule", rulesFile, from("guest-1").labelled("jail"), "root.jail", ""},
		{"a name goes under the parent rule", rulesFile, analyst.labelled("try"), "root.adhoc.try", ""},
		{"a path skips it", rulesFile, analyst.labelled("prod.web"), "root.prod.web", ""},
		{"under a leaf", rulesFile, analyst.asking("root.etl.x"), "", "root.etl is a leaf"},
		{"bad name", rulesFile, analyst.asking("a b"), "", `"a b" cannot be a queue's name`},
		{"reserved", rulesFile, analyst.asking("root.@recovery@"), "", "reserved"},
		{"too deep", rulesFile, analyst.asking("root" + strings.Repeat(".q", 33)), "", "32 levels"},
		{"filtered out", rulesFile, from("x").as("intern").labelled("etl"), "", "no placement rule lets user intern"},
		{"a slip is not swapped for a later rule's queue", rulesFile, from("etl").labelled("prod.wbe"), "", "did you mean root.prod.web?"},
		{"user", rulesFile, from("x").as("Ann.Lee@corp", "staff"), "root.people.ann_dot_lee@corp", ""},
		{"parent queue annotation", rulesFile, from("shop").annotated(annotationParentQueue, "root.prod"), "root.prod.shop", ""},
		{"which must exist", rulesFile, from("etl").annotated(annotationParentQueue, "root.none"), "root.etl", ""},
		{"and not be a leaf", rulesFile, from("etl").annotated(annotationParentQueue, "jail"), "", "root.jail is a leaf"},
		{"no rule matches", rulesFile, from("x"), "", "root.x does not exist"},

		{"no provided rule", byNamespace, from("ads").labelled("gold"), "", "in queue root.ads, not in gold"},
		{"no provided rule, own queue", byNamespace, from("ads").labelled("root.ads"), "root.ads", ""},
		{"a namespace named root", byNamespace, from("root"), "root.root", ""},
		{"service account as a queue", underUser, from("ads").labelled("q"), "root.system:serviceaccount:ads:spark.q", ""},
		{"provided as the parent", userUnder, from("x").as("ann").labelled("lab"), "root.lab.ann", ""},
		{"root as the parent", rootParent, from("x").as("ann"), "root.ann", ""},
		{"a name that starts like root", "placementrules: [{name: fixed, value: rootless, create: true}]", from("x"), "root.rootless", ""},
		{"an empty deny filter", "{placementrules: [{name: user, create: true, filter: {type: deny}}], queues: [{name: default}]}", from("x"), "root.default", ""},
	} {
		placed, err := parsed(t, c.file).Place(c.request)
		path, says := "", placed.Note
		if err != nil {
			says = err.Error()
		} else {
			path = placed.Spec.Path
		}
		if path != c.path || !strings.Contains(says, c.says) || c.says == "" && says != "" {
			t.Errorf("%s: got %q, %q; want %q, %q", c.story, path, says, c.path, c.says)
		}
	}
}

func TestLongServiceAccountsGetQueuesOfTheirOwn(t *testing.T) {
	c, namespace := parsed(t, "placementrules: [{name: user, create: true}]"), strings.Repeat("n", 63)
	paths := map[string]bool{}
	for _, name := range []string{"one", "two"} {
		placed, err := c.Place(Request{Identity: ServiceAccountIdentity(namespace, name)})
		if err != nil || !validName(placed.Spec.Name) {
			t.Fatalf("got %+v, %v", placed.Spec, err)
		}
		paths[placed.Spec.Path] = true
	}
	if len(paths) != 2 {
		t.Errorf("two accounts share %v", paths)
	}
}

func TestDynamicQuotas(t *testing.T) {
	c := parsed(t, `
placementrules: [{name: provided, create: true}]
queues:
- name: root
  childtemplate: {maxapplications: 4, resources: {guaranteed: {vcore: 1}, max: {vcore: 2}}}
  queues:
  - {name: inherits, parent: true, childtemplate: {resources: {}}}
  - {name: own, parent: true, childtemplate: {resources: {max: {memory: 1Gi}}}}
  - {name: fixed}
`)
	for _, row := range []struct {
		path        string
		annotations []string
		want        string
	}{
		{"root.inherits.a.b", nil, "1 core|2 cores|4|"},
		{"root.own.a", nil, "|1Gi of memory|0|"},
		{"root.fixed", []string{annotationQuota, `{"cpu":"9"}`}, "||0|"},
		{"root.a", []string{annotationQuota, `{"cpu":"500m","nvidia.com/gpu":1}`, annotationMaxPrefix + "memory", "1Gi"}, "|0.5 cores, 1 nvidia.com/gpu|4|"},
		{"root.a", []string{annotationMaxPrefix + "cpu", "3", annotationGuaranteed, `{"cpu":"2"}`, annotationMaxApps, "9"}, "2 cores|3 cores|9|"},
		{"root.a", []string{annotationQuota, `{"cpu":"1","memory":"lots"}`}, "1 core|2 cores|4|namespace x has a malformed " + annotationQuota},
	} {
		placed, err := c.Place(from("x").asking(row.path).annotated(row.annotations...))
		if err != nil {
			t.Fatal(err)
		}
		s := placed.Spec
		note, _, _ := strings.Cut(placed.Note, ",")
		if got := fmt.Sprintf("%v|%v|%d|%s", s.Guaranteed, s.Max, s.MaxApplications, note); got != row.want {
			t.Errorf("%s with %q: got %q, want %q", row.path, row.annotations, got, row.want)
		}
		if p := s.Parent; p.Dynamic && (p.Leaf || p.Max != nil || p.Parent != c.Find("root.inherits")) {
			t.Errorf("the dynamic parent is %+v", p)
		}
	}
}

func TestResume(t *testing.T) {
	c := parsed(t, noRulesFile)
	for path, want := range map[string]string{
		"root.ads.batch": "configured", "root.ads": "configured", "root.ads.removed": "dynamic", "root.search.was-a-child": "dynamic",
		"root.payroll": "", "root.removed": "", "root": "", "ads.batch": "", "root.ads..x": "", "": "",
	} {
		got := ""
		if s, ok := c.Resume(path, from("ads")); ok && s.Dynamic && s.Leaf && s.Path == path {
			got = "dynamic"
		} else if ok && s == c.Find(path) {
			got = "configured"
		} else if ok {
			got = "something else"
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", path, got, want)
		}
	}
	open := Default()
	if _, ok := open.Resume(open.Recovery().Path, from("ads")); ok {
		t.Error("a record reached the recovery queue")
	}
}

func TestACLs(t *testing.T) {
	people := []Identity{{"ann", nil}, {"bob", []string{"ops"}}, {"ops", []string{"ann"}}}
	for text, want := range map[string]string{
		"*": "ann bob ops ", " *": "ann bob ops ", "ann *": "ann bob ops ", "ann": "ann ", "ann ": "ann ", " ops": "bob ",
		"ops": "ops ", "ann,cy ops": "ann bob ", "Ann": "", "": "", " ": "",
	} {
		leaf, got := parsed(t, fmt.Sprintf("queues: [{name: a, submitacl: %q, queues: [{name: b}]}]", text)).Find("root.a.b"), ""
		for _, id := range people {
			if leaf.Allows(id) {
				got += id.User + " "
			}
		}
		if got != want {
			t.Errorf("%q admits %q, want %q", text, got, want)
		}
	}
}

const limitsFile = `
limits:
- {users: [ann, "system:serviceaccount:ads:spark"], maxapplications: 9}
- {groups: [dev, ops], maxapplications: 8}
- {users: ["*"], groups: ["*"], maxapplications: 7}
queues:
- name: team
  limits: [{groups: [ops, "system:serviceaccounts:ads"], maxapplications: 3}, {users: [ann], maxapplications: 2}]
  queues: [{name: etl}]
`

func TestAllowances(t *testing.T) {
	leaf := parsed(t, limitsFile).Find("root.team.etl")
	for want, id := range map[string]Identity{
		"ann root.team 2, ann root 9, +ops root.team 3, +ops root 8":                      {"ann", []string{"dev", "ops"}},
		"bob root 7, +dev root 8":                                                         {"bob", []string{"x", "dev"}},
		"cy root 7, +* root 7":                                                            {"cy", []string{"x"}},
		"di root 7, +ops root.team 3, +ops root 8":                                        {"di", []string{"system:serviceaccounts:ads", "ops"}},
		"system:serviceaccount:ads:spark root 9, +system:serviceaccounts:ads root.team 3": ServiceAccountIdentity("ads", "spark"),
	} {
		var got []string
		for _, a := range leaf.Allowances(id) {
			got = append(got, fmt.Sprintf("%s%s %s %d", map[bool]string{true: "+"}[a.Group], a.Holder, a.Queue, a.MaxApplications))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%v: got %q, want %q", id, got, want)
		}
	}
}

func TestParseUserInfo(t *testing.T) {
	for raw, want := range map[string]Identity{
		`{"user":"ann","groups":["dev"]}`: {"ann", []string{"dev"}},
		`{"user":"ann"}`:                  {"ann", []string{"ann"}},
		`{"groups":["dev"]}`:              {},
		`{"user":"a\nb"}`:                 {},
		`ann`:                             {},
		`{"user":"ann","groups":[` + strings.Repeat(`"g",`, maxUserGroups) + `"g"]}`: {},
	} {
		if got, ok := ParseUserInfo(raw); !reflect.DeepEqual(got, want) || ok != (want.User != "") {
			t.Errorf("%.40s: got %v, %t", raw, got, ok)
		}
	}
}

// Our label opens no door that the rules keep shut, and is never swapped.
func TestStrictLabelsObeyTheRules(t *testing.T) {
	rule := rapid.SampledFrom([]string{"{name: provided}", "{name: provided, create: true, filter: {users: [ann]}}",
		"{name: tag, value: namespace}", "{name: user, create: true, parent: {name: fixed, value: a}}",
		"{name: fixed, value: b, filter: {type: deny, users: [ann]}}", "{name: provided, create: true, parent: {name: user, create: true}}"})
	rapid.Check(t, func(rt *rapid.T) {
		c := parsed(t, "placementrules: ["+strings.Join(rapid.SliceOfN(rule, 0, 4).Draw(rt, "rules"), ", ")+`]
queues: [{name: a, submitacl: ann, queues: [{name: x}]}, {name: b, submitacl: "*"}, {name: default, submitacl: bob}]`)
		r := from(rapid.SampledFrom([]string{"a", "b", "c"}).Draw(rt, "namespace")).as(rapid.SampledFrom([]string{"ann", "bob"}).Draw(rt, "user"))
		label := rapid.SampledFrom([]string{"a", "x", "b", "default", "root.a.x", "root.a.ann", "root.a.new", "root.b.x", "root.c"}).Draw(rt, "label")
		strict, err := c.Place(r.labelled(label))
		if err != nil {
			return
		}
		if s := strict.Spec; !s.Leaf || !s.Allows(r.Identity) || !strings.HasSuffix("."+s.Path, "."+label) {
			rt.Fatalf("%s was placed in %+v", label, s)
		}
		if loose, err := c.Place(r.asking(label)); err != nil || loose.Spec.Path != strict.Spec.Path {
			rt.Fatalf("%s reached %s, and the rules give %+v, %v", label, strict.Spec.Path, loose.Spec, err)
		}
	})
}

func TestSuggestionsInALargeFile(t *testing.T) {
	c := parsed(t, wideFile(MaxQueues))
	for _, label := range []string{"taem-42.project-4217", "team-42.projetc-4217", "team-42.project-4217x", "project-4217"} {
		if _, err := c.Place(from("x").labelled(label)); err == nil || !strings.Contains(err.Error(), "root.team-42.project-4217?") {
			t.Errorf("%s: %v", label, err)
		}
	}
}

// After an edit, every waiting application is placed again. The worst case is that each has a slip of its own.
func BenchmarkPlace10000Applications(b *testing.B) {
	c := parsed(b, wideFile(MaxQueues))
	for name, form := range map[string]string{"found": "team-%d.project-%d", "misspelt": "team-%d.projetc-%d"} {
		b.Run(name, func(b *testing.B) {
			r := from("x")
			for b.Loop() {
				for i := range 10_000 {
					_, _ = c.Place(r.labelled(fmt.Sprintf(form, i/100, i|1)))
				}
			}
		})
	}
}
