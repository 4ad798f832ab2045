// Command muster-scheduler is a secondary Kubernetes scheduler that starts Spark applications as gangs.
package main

import (
	"os"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	"k8s.io/component-base/term"

	"muster.dev/muster/internal/version"
	"muster.dev/muster/pkg/scheduler"
)

func main() {
	options := scheduler.NewOptions()
	command := &cobra.Command{
		Use: "muster-scheduler",
		Long: `Muster starts a Spark application only when its driver and all its executors fit, and shares
the cluster through the queues in one ConfigMap. It also takes kube-scheduler's flags.`,
		Version:           version.String(),
		Args:              cobra.NoArgs,
		PersistentPreRunE: func(*cobra.Command, []string) error { return options.Stock.ComponentGlobalsRegistry.Set() },
		RunE: func(*cobra.Command, []string) error {
			if err := logsapi.ValidateAndApply(options.Stock.Logs, utilfeature.DefaultFeatureGate); err != nil {
				return err
			}
			return scheduler.Run(server.SetupSignalContext(), options)
		},
	}
	flags := options.Stock.Flags
	flags.FlagSet("global").Bool("version", false, "Print the version and exit.")
	globalflag.AddGlobalFlags(flags.FlagSet("global"), command.Name(), logs.SkipLoggingConfigurationFlags())
	for _, set := range flags.FlagSets {
		command.Flags().AddFlagSet(set)
	}
	columns, _, _ := term.TerminalSize(command.OutOrStdout())
	cliflag.SetUsageAndHelpFunc(command, *flags, columns)
	os.Exit(cli.Run(command))
}
