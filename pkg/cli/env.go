// Package cli is the muster command, which also works as `kubectl muster`. It only reads.
package cli

import (
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// Env is what every subcommand shares: the terminal and kubectl's flags.
type Env struct {
	genericiooptions.IOStreams
	Kube *genericclioptions.ConfigFlags
}
