package scenario

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"muster.dev/muster/internal/sandbox/world"
)

// Target is one row of the table: a figure, and optionally a bound for Muster's.
type Target struct {
	Figure  Figure
	AtLeast float64 `yaml:"atLeast"`
	AtMost  float64 `yaml:"atMost"`
	// Of makes the bound a multiple of another dialect's figure.
	Of string
}

// Result is every run of one scenario, by dialect. A run that failed is nil.
type Result struct {
	Scenario *Scenario
	Runs     map[string][]Figures
}

// median is a figure over a dialect's runs, or else the word that stands in its cell.
func (r Result) median(dialect string, figure Figure) (value float64, instead string) {
	var values []float64
	for _, run := range r.Runs[dialect] {
		if run == nil {
			return 0, "failed"
		}
		if value, measured := run[figure]; measured {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return 0, "-"
	}
	return quantile(values, 0.5), ""
}

// judge returns the cells for the ratio, the bound and the verdict.
func (r Result) judge(t Target) (ratio, bound, verdict string) {
	value, instead := r.median(world.Muster.Name, t.Figure)
	if t.Of != "" {
		base, noBase := r.median(t.Of, t.Figure)
		if instead = cmp.Or(instead, noBase); instead == "" && base > 0 {
			value /= base
			ratio = fmt.Sprintf("%.2f x %s", value, t.Of)
		} else {
			instead = "-"
		}
	}
	var met bool
	switch {
	case t.AtLeast > 0:
		bound, met = fmt.Sprintf(">= %g", t.AtLeast), value >= t.AtLeast
	case t.AtMost > 0:
		bound, met = fmt.Sprintf("<= %g", t.AtMost), value <= t.AtMost
	default:
		return ratio, "", ""
	}
	switch {
	case instead != "":
		return ratio, bound, "not judged"
	case met:
		return ratio, bound, "met"
	}
	return ratio, bound, "MISSED"
}

// WriteTable prints the median of each figure that the scenarios have a target for, with Muster's ratio and verdict.
func WriteTable(out io.Writer, results []Result) error {
	var columns []string
	for _, dialect := range Dialects {
		if slices.ContainsFunc(results, func(r Result) bool { return len(r.Runs[dialect.Name]) > 0 }) {
			columns = append(columns, dialect.Name)
		}
	}
	rows := [][]string{slices.Concat([]string{"scenario", "figure"}, columns, []string{"ratio", "target", "verdict"})}
	for _, r := range results {
		targets := r.Scenario.Targets
		if len(targets) == 0 {
			targets = []Target{{Figure: Seconds}}
		}
		for _, target := range targets {
			row := []string{r.Scenario.Name, string(target.Figure)}
			for _, dialect := range columns {
				value, instead := r.median(dialect, target.Figure)
				row = append(row, cmp.Or(instead, number(value)))
			}
			ratio, bound, verdict := r.judge(target)
			rows = append(rows, append(row, ratio, bound, verdict))
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		if _, err := fmt.Fprintln(table, strings.Join(row, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// number keeps three digits, and never uses an exponent for a large value.
func number(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
