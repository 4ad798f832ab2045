package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// shownPlaces is how many nodes an explanation names. JSON and YAML have them all.
const shownPlaces = 10

func newExplainCommand(env *Env) *cobra.Command {
	var d display
	s := session{env: env}
	cmd := &cobra.Command{
		Use:               "explain APP-OR-POD",
		Aliases:           []string{"why"},
		Short:             "Say why an application waits, and what would let it start",
		Long:              "Say why an application waits, and what would let it start. Name it by its id, its name or one of its pods.",
		Example:           "  muster explain nightly-report -n ads\n  muster explain pod/nightly-report-driver --watch",
		ValidArgsFunction: completeApplications(&s),
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || strings.TrimPrefix(args[0], "pod/") == "" {
				return errors.New("name one application or pod; `muster apps` lists them")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, err := env.userNamespace()
			if err != nil {
				return err
			}
			var last *status.Explanation
			return s.run(cmd.Context(), d.watch, func() error {
				source, err := s.source(cmd.Context())
				if err != nil {
					return err
				}
				e, err := source.explain(cmd.Context(), namespace, strings.TrimPrefix(args[0], "pod/"))
				if err != nil || reflect.DeepEqual(e, last) {
					return err
				}
				previous := last
				if last = e; d.structured() {
					return d.encode(env.Out, e)
				}
				text := tell(e)
				if previous != nil {
					text = "\n---\n" + text
				}
				_, err = io.WriteString(env.Out, text)
				return err
			})
		},
	}
	d.addFlags(cmd, false)
	s.addFlags(cmd.Flags())
	return cmd
}

// story is an explanation for people: titled sections, each left out when it has nothing to say.
type story struct{ text strings.Builder }

func (s *story) String() string { return s.text.String() }

func (s *story) field(name, value string) {
	if value != "" {
		fmt.Fprintf(&s.text, "%-13s%s\n", name+":", oneLine(value))
	}
}

func (s *story) section(title string, lines ...string) {
	if len(lines) > 0 {
		fmt.Fprintf(&s.text, "\n%s:\n", oneLine(title))
	}
	for _, line := range lines {
		fmt.Fprintf(&s.text, "  %s\n", oneLine(line))
	}
}

func tell(e *status.Explanation) string {
	var s story
	s.field("Application", e.Namespace+"/"+appName(&e.Application))
	if e.ID != appName(&e.Application) {
		s.field("ID", e.ID)
	}
	s.field("Pod", e.Pod)
	s.field("Queue", e.Queue)
	s.field("User", e.User)
	s.field("State", stateLine(&e.Application))
	s.field("Executors", executorsOf(&e.Application))
	s.field("Using", briefAmount(e.Used))
	s.field("Holding", briefAmount(e.Held))
	if e.Reason != nil {
		s.section(fmt.Sprintf("Why it waits (%s)", e.Reason.Kind), e.Reason.Message)
	}
	s.section("What would let it start", bulleted(e.Suggestions)...)
	s.section("Needs", needsOf(e)...)
	s.section("Ahead of it", neighbours(e.Ahead, appColumn{title: "WAITED", cell: waitOf})...)
	s.section("Holding the room", neighbours(e.Holders, appColumn{title: "ROOM", cell: func(a *status.Application) string {
		return briefAmount(a.Used.Add(a.Held))
	}})...)
	s.section("Sizing advice", bulleted(e.Advice)...)
	s.section("Nodes", placesOf(e.Places)...)
	var timeline []string
	for _, moment := range e.Timeline {
		timeline = append(timeline, moment.At.Local().Format(time.DateTime)+"  "+moment.What)
	}
	s.section("Timeline", timeline...)
	return s.String()
}

func stateLine(a *status.Application) string {
	switch wait := waitOf(a); {
	case a.State == status.Waiting && a.Position > 0:
		return fmt.Sprintf("Waiting for %s, number %d in its queue's line", wait, a.Position)
	case a.State == status.Waiting:
		return "Waiting for " + wait
	case wait != "":
		return fmt.Sprintf("%s, after a wait of %s", a.State, wait)
	}
	return string(a.State)
}

func bulleted(items []string) (lines []string) {
	for _, item := range items {
		lines = append(lines, "- "+item)
	}
	return lines
}

func needsOf(e *status.Explanation) (lines []string) {
	var total resources.Amount
	if !e.Driver.IsZero() {
		lines, total = append(lines, "1 x driver: "+e.Driver.String()), e.Driver
	}
	for _, g := range e.Groups {
		line := fmt.Sprintf("%d x %s: %s", g.Count, cmp.Or(g.Name, "pod"), g.Requests)
		if g.Min < g.Count {
			line += fmt.Sprintf(" (at least %d)", g.Min)
		}
		lines, total = append(lines, line), total.Add(g.Requests.Times(g.Count))
	}
	if len(lines) > 1 {
		lines = append(lines, "In all: "+total.String())
	}
	if e.Source != "" {
		lines = append(lines, "Forecast: "+e.Source)
	}
	return lines
}

// neighbours lays other applications out as a table.
func neighbours(applications []status.Application, last appColumn) []string {
	var text strings.Builder
	list := listing[status.Application]{display: &display{}, columns: slices.Concat([]appColumn{namespaceColumn}, appColumns[:4], []appColumn{last})}
	_ = list.table(&text, applications) // a Builder takes every write
	return strings.FieldsFunc(text.String(), func(r rune) bool { return r == '\n' })
}

func placesOf(places []status.Place) (lines []string) {
	for _, p := range places[:min(len(places), shownPlaces)] {
		lines = append(lines, fmt.Sprintf("%s: %d bound, %d held", p.Node, p.Pods, p.Slots))
	}
	if len(places) > shownPlaces {
		lines = append(lines, fmt.Sprintf("and %d more", len(places)-shownPlaces))
	}
	return lines
}
