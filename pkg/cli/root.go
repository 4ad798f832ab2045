package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// subcommands lists the constructors, one to a line.
var subcommands = []func(*Env) *cobra.Command{
}

// NewCommand builds the muster command.
func NewCommand(streams genericiooptions.IOStreams) *cobra.Command {
	env := &Env{IOStreams: streams, Kube: genericclioptions.NewConfigFlags(true)}
	root := &cobra.Command{Use: "muster", Short: "Look into Muster, the gang scheduler for Spark", SilenceUsage: true}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	env.Kube.AddFlags(root.PersistentFlags())
	for _, build := range subcommands {
		root.AddCommand(build(env))
	}
	return root
}
