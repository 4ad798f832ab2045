package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"muster.dev/muster/pkg/status"
)

type appColumn = column[status.Application]

var namespaceColumn = appColumn{title: "NAMESPACE", cell: func(a *status.Application) string { return a.Namespace }}

var appColumns = []appColumn{
	{title: "NAME", cell: appName},
	{title: "STATE", cell: func(a *status.Application) string { return string(a.State) }},
	{title: "QUEUE", cell: func(a *status.Application) string { return a.Queue }},
	{title: "EXECUTORS", cell: executorsOf},
	{title: "WAITED", cell: waitOf},
	{title: "PLACE", cell: func(a *status.Application) string {
		if a.Position == 0 {
			return ""
		}
		return strconv.Itoa(a.Position)
	}},
	{title: "REASON", cell: func(a *status.Application) string { return cmp.Or(a.Reason, &status.Reason{}).Kind }},
	{title: "AGE", cell: func(a *status.Application) string { return elapsed(a.Submitted, time.Time{}) }},
	{title: "ID", wide: true, cell: func(a *status.Application) string { return a.ID }},
	{title: "POD", wide: true, cell: func(a *status.Application) string { return a.Pod }},
	{title: "USER", wide: true, cell: func(a *status.Application) string { return a.User }},
	{title: "USED", wide: true, cell: func(a *status.Application) string { return briefAmount(a.Used) }},
	{title: "HELD", wide: true, cell: func(a *status.Application) string { return briefAmount(a.Held) }},
	{title: "MESSAGE", wide: true, cell: func(a *status.Application) string { return cmp.Or(a.Reason, &status.Reason{}).Message }},
}

func appName(a *status.Application) string { return cmp.Or(a.Name, a.ID) }

// executorsOf gives bound of wanted. A waiting driver's pod does not show how many it wants.
func executorsOf(a *status.Application) string {
	if a.Wanted == 0 && a.Bound == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", a.Bound, a.Wanted)
}

func waitOf(a *status.Application) string {
	if a.State != status.Waiting && a.Admitted.IsZero() && a.Ended.IsZero() {
		return ""
	}
	return elapsed(a.Submitted, cmp.Or(a.Admitted, a.Ended))
}

func newAppsCommand(env *Env) *cobra.Command {
	var (
		d          display
		query      status.Query
		states     []string
		everywhere bool
		s          = session{env: env}
	)
	cmd := &cobra.Command{
		Use:               "apps [WORD...]",
		Aliases:           []string{"app", "applications"},
		Short:             "List applications: their state, executors, wait and place in line",
		Long:              "List applications. Each WORD must be part of the id, name, pod, namespace, queue or user.",
		Example:           "  muster apps\n  muster apps -A --queue root.ads --state waiting\n  muster apps nightly --watch",
		ValidArgsFunction: completeApplications(&s),
		RunE: func(cmd *cobra.Command, words []string) (err error) {
			query.Search, query.Queue = strings.Join(words, " "), qualified(query.Queue)
			for _, name := range states {
				state, err := status.ParseState(name)
				if err != nil {
					return err
				}
				query.States = append(query.States, state)
			}
			list := listing[status.Application]{display: &d, columns: appColumns,
				key: func(a *status.Application) string {
					return a.Namespace + "/" + a.ID + "/" + a.Pod + a.Submitted.String()
				}}
			if everywhere {
				list.columns = slices.Concat([]appColumn{namespaceColumn}, appColumns)
			} else if query.Namespace, err = env.userNamespace(); err != nil {
				return err
			}
			return s.run(cmd.Context(), d.watch, func() error {
				source, err := s.source(cmd.Context())
				if err != nil {
					return err
				}
				applications, err := source.applications(cmd.Context(), query)
				if err != nil {
					return err
				}
				if len(applications) == 0 && !d.structured() && !d.watch {
					_, _ = fmt.Fprintln(env.ErrOut, noneFound(query.Namespace))
				}
				return list.print(env.Out, applications)
			})
		},
	}
	d.addFlags(cmd, true)
	s.addFlags(cmd.Flags())
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "List the applications of every namespace")
	cmd.Flags().StringVarP(&query.Queue, "queue", "q", "", "Only those in this queue or below it")
	cmd.Flags().StringVar(&query.User, "submitter", "", "Only those that run as this user (--user is kubectl's, and picks your credentials)")
	cmd.Flags().StringSliceVar(&states, "state", nil, fmt.Sprintf("Only those in these states: %v", status.States))
	completeFlag(cmd, "queue", completeQueues(env))
	completeFlag(cmd, "state", completeStates)
	return cmd
}

func noneFound(namespace string) string {
	if namespace == "" {
		return "No applications found."
	}
	return fmt.Sprintf("No applications found in %s namespace.", oneLine(namespace))
}
