package cli

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// subcommands lists the constructors, one to a line.
var subcommands = []func(*Env) *cobra.Command{
	newQueuesCommand,
	newAppsCommand,
	newExplainCommand,
	newForecastCommand,
	newVersionCommand,
	newValidateCommand,
	newDoctorCommand,
}

// NewCommand builds the muster command.
func NewCommand(streams genericiooptions.IOStreams) *cobra.Command {
	env := &Env{IOStreams: streams, Kube: genericclioptions.NewConfigFlags(true)}
	root := &cobra.Command{Use: "muster", Short: "Look into Muster, the gang scheduler for Spark", SilenceUsage: true}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(escapingWriter{streams.ErrOut})
	env.addFlags(root.PersistentFlags())
	completeFlag(root, "context", completeContexts(env))
	completeFlag(root, "namespace", completeNamespaces(env))
	completeFlag(root, "scheduler-namespace", completeNamespaces(env))
	for _, build := range subcommands {
		root.AddCommand(build(env))
	}
	return root
}

// Run runs a command line, the program's name included. That name says whether kubectl is running it as a plugin,
// or as the plugin's completion helper.
func Run(ctx context.Context, argv []string, streams genericiooptions.IOStreams) error {
	root, program, args := NewCommand(streams), filepath.Base(argv[0]), argv[1:]
	if strings.HasPrefix(program, "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	} else if strings.HasPrefix(program, "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl muster"}
		for _, cmd := range root.Commands() {
			cmd.Example = strings.ReplaceAll(cmd.Example, "  muster ", "  kubectl muster ")
		}
	}
	root.SetArgs(args)
	return root.ExecuteContext(ctx)
}
