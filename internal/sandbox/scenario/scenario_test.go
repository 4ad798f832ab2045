package scenario

import (
	"strings"
	"testing"
)

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"about: nothing": "no steps",
		"steps: [{submit: {name: a, executor: 1}}]":        "field executor not found",
		"steps: [{finish: a, cancel: b}]":                  "step 1: a step does one thing",
		"steps: [{sleep: 1s}, {scheduler: stop}]":          "step 2: scheduler is",
		"steps: [{await: {apps: a, that: {bund: 1}}}]":     `unknown tally "bund"`,
		"steps: [{await: {apps: a, that: {bound: '>1'}}}]": "want N, >=N or <=N",
		"steps: [{hold: {apps: a, that: {bound: 1}}}]":     "hold needs a time",
		"{steps: [{sleep: 1s}], targets: [{figure: x}]}":   "unknown figure",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestTableJudgesMedians(t *testing.T) {
	s := &Scenario{Name: "s", Targets: []Target{
		{Figure: Seconds, AtMost: 1.5, Of: "floor"},
		{Figure: PodsPerSecond, AtLeast: 0.8, Of: "floor"},
		{Figure: Seconds, AtMost: 1, Of: "plain"},
		{Figure: Seconds, AtMost: 25},
	}}
	var out strings.Builder
	if err := WriteTable(&out, []Result{{s, map[string][]Figures{
		"floor":  {{Seconds: 2, PodsPerSecond: 2000}},
		"plain":  {{Seconds: 9}, nil},
		"muster": {{Seconds: 90, PodsPerSecond: 1000}, {Seconds: 2.5, PodsPerSecond: 1500}, {Seconds: 1, PodsPerSecond: 3000}},
	}}}); err != nil {
		t.Fatal(err)
	}
	const want = `scenario  figure         floor  plain   muster  ratio         target  verdict
s         seconds        2      failed  2.5     1.25 x floor  <= 1.5  met
s         podsPerSecond  2000   failed  1500    0.75 x floor  >= 0.8  MISSED
s         seconds        2      failed  2.5                   <= 1    not judged
s         seconds        2      failed  2.5                   <= 25   met
`
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}
