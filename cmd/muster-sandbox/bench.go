package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"muster.dev/muster/internal/sandbox/scenario"
	"muster.dev/muster/internal/sandbox/world"
)

type bench struct {
	programs scenario.Programs
	dialects []string
	runs     int
	logs     string
}

func newBenchCommand(scheduler *string) *cobra.Command {
	b := &bench{}
	cmd := &cobra.Command{
		Use:   "bench FILE_OR_FOLDER...",
		Short: "Play scenarios against Muster, the stock scheduler and the floor, and print one table",
		Long: "Play scenarios against Muster, the stock scheduler and the floor, and print one table of medians.\n\n" +
			"Each run has a control plane of its own, and prints its figures to standard error as a line of JSON.\n" +
			"The exit code is 1 if one of Muster's runs fails its scenario. A missed target only shows in the table.",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			b.programs.Sandbox, b.programs.Muster = self(), *scheduler
			return b.run(cmd.Context(), paths, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&b.dialects, "dialects", nil, fmt.Sprintf("some of %v (default: those that each scenario lists)", dialectNames()))
	flags.IntVar(&b.runs, "runs", 3, "runs of each scenario and dialect")
	flags.StringVar(&b.logs, "logs", "", "folder that keeps every process's log")
	flags.StringVar(&b.programs.KubeScheduler, "kube-scheduler", beside("kube-scheduler"), "the stock scheduler, for plain and native")
	flags.StringVar(&b.programs.Floor, "floor", beside("floor"), "the binder that checks nothing")
	return cmd
}

func dialectNames() (names []string) {
	for _, dialect := range scenario.Dialects {
		names = append(names, dialect.Name)
	}
	return names
}

// contenders returns the dialects of one scenario, once it is sure that their programs exist.
func (b *bench) contenders(s *scenario.Scenario) (dialects []*world.Dialect, err error) {
	names := b.dialects
	if len(names) == 0 {
		names = s.Dialects
	}
	if len(names) == 0 {
		names = []string{world.Muster.Name}
	}
	for _, name := range names {
		i := slices.Index(dialectNames(), name)
		if i < 0 {
			return nil, fmt.Errorf("unknown dialect %q: use some of %v", name, dialectNames())
		}
		if err := requireProgram(b.programs.For(scenario.Dialects[i]), "hack/bench.sh builds it"); err != nil {
			return nil, err
		}
		dialects = append(dialects, scenario.Dialects[i])
	}
	return dialects, nil
}

func (b *bench) run(ctx context.Context, paths []string, out, progress io.Writer) error {
	if b.runs < 1 {
		return errors.New("--runs must be at least 1")
	}
	scenarios, err := scenario.Load(paths...)
	if err != nil {
		return err
	}
	contenders := make([][]*world.Dialect, len(scenarios))
	for i, s := range scenarios {
		if contenders[i], err = b.contenders(s); err != nil {
			return err
		}
	}
	var results []scenario.Result
	var failures []error
	for i, s := range scenarios {
		result := scenario.Result{Scenario: s, Runs: map[string][]scenario.Figures{}}
		results = append(results, result)
		for run := 1; run <= b.runs; run++ { // the dialects take turns, so that a busy spell hurts them alike
			for _, dialect := range contenders[i] {
				figures, err := b.play(ctx, s, dialect, run, progress)
				if ctx.Err() != nil {
					return errors.Join(scenario.WriteTable(out, results), ctx.Err())
				}
				result.Runs[dialect.Name] = append(result.Runs[dialect.Name], figures)
				if err != nil && b.programs.For(dialect) == b.programs.Muster {
					failures = append(failures, fmt.Errorf("%s failed %s: %w", dialect.Name, s.Name, err))
				}
			}
		}
	}
	return errors.Join(append(failures, scenario.WriteTable(out, results))...)
}

func (b *bench) play(ctx context.Context, s *scenario.Scenario, dialect *world.Dialect, run int, progress io.Writer) (scenario.Figures, error) {
	logs := b.logs
	if logs != "" {
		logs = filepath.Join(logs, fmt.Sprintf("%s-%s-%d", s.Name, dialect.Name, run))
	}
	figures, err := s.Play(ctx, b.programs, dialect, logs)
	line := struct {
		Scenario string           `json:"scenario"`
		Dialect  string           `json:"dialect"`
		Run      int              `json:"run"`
		Failure  string           `json:"failure,omitempty"`
		Figures  scenario.Figures `json:"figures,omitempty"`
	}{Scenario: s.Name, Dialect: dialect.Name, Run: run, Figures: figures}
	if err != nil {
		line.Failure = err.Error()
	}
	return figures, errors.Join(err, json.NewEncoder(progress).Encode(line))
}
