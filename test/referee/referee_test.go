// Package referee judges the scheduler from outside, by the scenarios in this folder.
package referee

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/scenario"
	"muster.dev/muster/internal/sandbox/world"
)

func TestBehaviours(t *testing.T) {
	scenarios, err := scenario.Load("scenarios/behaviour")
	if err != nil {
		t.Fatal(err)
	}
	programs := scenario.Programs{Sandbox: sandboxtest.Program(t, "muster-sandbox"), Muster: sandboxtest.Program(t, "muster-scheduler")}
	for _, s := range scenarios {
		for _, dialect := range []*world.Dialect{world.Muster, world.YuniKorn} {
			t.Run(s.Name+"/"+dialect.Name, func(t *testing.T) {
				t.Parallel()
				logs := t.TempDir()
				if _, err := s.Play(t.Context(), programs, dialect, logs); err != nil {
					log, _ := os.ReadFile(filepath.Join(logs, "muster-scheduler.log")) // there is none if it never started
					t.Errorf("%s\n%v\n%s", s.About, err, log[max(0, len(log)-4000):])
				}
			})
		}
	}
}

func TestBenchmarksAreWellFormed(t *testing.T) {
	scenarios, err := scenario.Load("scenarios/speed", "scenarios/wide")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range scenarios {
		for _, target := range s.Targets {
			if target.Of != "" && !slices.Contains(s.Dialects, target.Of) {
				t.Errorf("%s compares %s with %s, which does not play", s.Name, target.Figure, target.Of)
			}
		}
		if len(s.Targets) == 0 || !slices.ContainsFunc(s.Steps, func(step scenario.Step) bool { return step.Measure }) {
			t.Errorf("%s lacks a target or a measure step", s.Name)
		}
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	demo := exec.CommandContext(t.Context(), sandboxtest.Program(t, "muster-sandbox"), "demo", "--scheduler", sandboxtest.Program(t, "muster-scheduler"))
	if out, err := demo.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
