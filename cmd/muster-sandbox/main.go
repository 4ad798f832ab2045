// Command muster-sandbox runs Muster on a private control plane on loopback, with stand-in nodes.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"muster.dev/muster/internal/sandbox/embedded"
)

func main() {
	root := &cobra.Command{
		Use:           "muster-sandbox",
		Short:         "Run Muster on a private control plane with stand-in nodes",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.CompletionOptions.DisableDefaultCmd = true
	scheduler := root.PersistentFlags().String("scheduler", beside("muster-scheduler"), "the muster-scheduler to run")
	root.AddCommand(
		newDemoCommand(scheduler),
		newUpCommand(scheduler),
		newBenchCommand(scheduler),
		child("etcd", embedded.Etcd),
		child("kube-apiserver", func(flags []string) { os.Exit(embedded.APIServer(flags)) }),
	)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "muster-sandbox:", err)
		os.Exit(1)
	}
}

// child is a program that the sandbox starts by running itself again.
func child(name string, run func(flags []string)) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, Run: func(_ *cobra.Command, flags []string) { run(flags) }}
}
