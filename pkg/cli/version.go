package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"muster.dev/muster/internal/version"
)

func newVersionCommand(env *Env) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this program's version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(env.Out, "muster", version.String())
			return err
		},
	}
}
