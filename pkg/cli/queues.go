package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"muster.dev/muster/pkg/status"
)

// queueColumns indents each queue below the top one.
func queueColumns(top string) []column[status.Queue] {
	return []column[status.Queue]{
		{title: "QUEUE", cell: func(q *status.Queue) string {
			return strings.Repeat("  ", strings.Count(q.Path[len(top):], ".")) + q.Path
		}},
		{title: "STATE", cell: func(q *status.Queue) string { return q.State }},
		{title: "GUARANTEED", cell: func(q *status.Queue) string { return briefLimits(q.Guaranteed) }},
		{title: "USED", cell: func(q *status.Queue) string { return briefAmount(q.Used) }},
		{title: "HELD", cell: func(q *status.Queue) string { return briefAmount(q.Held) }},
		{title: "MAX", cell: func(q *status.Queue) string { return briefLimits(q.Max) }},
		{title: "RUNNING", cell: func(q *status.Queue) string {
			if q.MaxApplications > 0 {
				return fmt.Sprintf("%d/%d", q.RunningApplications, q.MaxApplications)
			}
			return strconv.Itoa(q.RunningApplications)
		}},
		{title: "WAITING", cell: func(q *status.Queue) string { return strconv.Itoa(q.WaitingApplications) }},
		{title: "WAITING-FOR", cell: func(q *status.Queue) string { return briefAmount(q.Waiting) }},
		{title: "PODS", wide: true, cell: func(q *status.Queue) string { return strconv.FormatInt(q.Used.Pods, 10) }},
		{title: "SHARE", wide: true, cell: func(q *status.Queue) string { return strconv.FormatFloat(q.Share, 'g', 3, 64) }},
		{title: "DYNAMIC", wide: true, cell: func(q *status.Queue) string { return strconv.FormatBool(q.Dynamic) }},
	}
}

func newQueuesCommand(env *Env) *cobra.Command {
	var d display
	cmd := &cobra.Command{
		Use:               "queues [QUEUE]",
		Aliases:           []string{"queue"},
		Short:             "Show the queue tree, with what each queue is promised, uses and waits for",
		Example:           "  muster queues\n  muster queues root.ads --watch",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeQueues(env),
		RunE: func(cmd *cobra.Command, args []string) error {
			top := "root"
			if len(args) > 0 {
				top = qualified(args[0])
			}
			s := session{env: env}
			list := listing[status.Queue]{display: &d, columns: queueColumns(top), key: func(q *status.Queue) string { return q.Path }}
			return s.run(cmd.Context(), d.watch, func() error {
				client, err := s.status(cmd.Context())
				if err != nil {
					return err
				}
				queues, err := client.queues(cmd.Context())
				if err != nil {
					return err
				}
				if queues = subtree(queues, top); len(queues) == 0 {
					return fmt.Errorf("there is no queue %q", top)
				}
				for i := range queues {
					if d.watch {
						queues[i].ResourceSeconds = nil // it grows all the time, and would make every row news
					}
				}
				return list.print(env.Out, queues)
			})
		},
	}
	d.addFlags(cmd, true)
	return cmd
}

// qualified lets people leave out "root.".
func qualified(path string) string {
	if path = strings.ToLower(path); path == "" || status.Within(path, "root") {
		return path
	}
	return "root." + path
}

// subtree keeps top and what lies below it, each queue followed by its own descendants.
func subtree(queues []status.Queue, top string) []status.Queue {
	queues = slices.DeleteFunc(queues, func(q status.Queue) bool { return !status.Within(q.Path, top) })
	slices.SortFunc(queues, func(a, b status.Queue) int {
		return slices.Compare(strings.Split(a.Path, "."), strings.Split(b.Path, "."))
	})
	return queues
}
