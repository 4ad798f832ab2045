package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in a release. Other builds take what Go read from the repository.
var version string

func newVersionCommand(env *Env) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this program's version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			stamped := "(devel)"
			if info, ok := debug.ReadBuildInfo(); ok {
				stamped = cmp.Or(info.Main.Version, stamped)
			}
			_, err := fmt.Fprintf(env.Out, "muster %s %s %s/%s\n", cmp.Or(version, stamped), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
