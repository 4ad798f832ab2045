package main

import (
	"time"

	"github.com/spf13/cobra"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
)

const demoQueues = `partitions:
- name: default
  queues:
  - name: root
    queues:
    - name: analytics
      resources: {max: {vcore: 12}}
      queues: [{name: etl}, {name: adhoc}]
    - name: ml
`

func newDemoCommand(scheduler *string) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch applications compete for nested queues, and exit",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			laws := func(*sandbox.ControlPlane) (world.Options, error) {
				return world.Options{PodStartup: 300 * time.Millisecond}, nil
			}
			return runSession(cmd.Context(), cmd.OutOrStdout(), *scheduler, laws, demo)
		},
	}
}

// demo fails unless each thing that it announces happens.
func demo(s *session) {
	const beat = 3 * time.Second // time to read
	await := func(apps string, conditions ...world.Condition) {
		s.Await(apps, append([]world.Condition{s.narrate}, conditions...)...)
		s.narrate(nil, "")
	}
	s.say("Console: %s/", s.scheduler.URL)
	s.say("\nThere are 4 nodes of 8 cores, and these queues:\n\n%s", demoQueues)
	s.AddNodes(world.Nodes{Count: 4, CPU: "8"})
	s.SetQueues(demoQueues)
	s.LimitCores("root.analytics", 12)
	s.Pause(beat)

	s.say("nightly-etl needs 9 cores. Muster reads that from its spark.properties, and holds places for the\n" +
		"driver and all 4 executors before it binds the driver.")
	s.Submit(world.App{Name: "nightly-etl", Queue: "root.analytics.etl", Executors: 4, Cores: 2, Startup: time.Second})
	await("nightly-etl", world.Completed.Is(1))
	s.Pause(beat)

	s.say("\ndashboard needs 6 cores, more than root.analytics has left. training needs 29, more than the nodes have left.\n" +
		"Either driver would fit alone, but neither is bound, and each says why.")
	s.Submit(world.App{Name: "dashboard", Queue: "root.analytics.adhoc", Executors: 5, Startup: time.Second, Run: beat},
		world.App{Name: "training", Queue: "root.ml", Executors: 7, Cores: 4, Startup: time.Second, Run: beat})
	await("dashboard", world.WaitsFor("", `root\.analytics`))
	await("training", world.WaitsFor("", ""))
	s.Hold("*", beat, s.narrate, world.Drivers.Is(1))

	s.say("\nreport needs 3 cores. It fits, so it does not wait behind them.")
	s.Submit(world.App{Name: "report", Queue: "root.analytics.adhoc", Executors: 2, Startup: time.Second, Run: beat})
	await("report", world.Finished.Is(1))

	s.say("\nnightly-etl ends. The other two do not fit together, so they take turns, each starting whole.")
	s.Finish("nightly-etl")
	await("*", world.Unfinished.Is(0), world.Completed.Is(4), world.Bound.Is(0))
	s.say("\nAll 4 applications finished, and no node or queue was ever overfilled.\n" +
		"Run `make sandbox` for a cluster that stays up, for kubectl and spark-submit.")
}
