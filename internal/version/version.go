// Package version names the release that a program was built from.
package version

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// release is set by the linker. Other builds take what Go read from the repository.
var release string

// String is the release, the Go version and the platform.
func String() string {
	stamped := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		stamped = cmp.Or(info.Main.Version, stamped)
	}
	return fmt.Sprintf("%s %s %s/%s", cmp.Or(release, stamped), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
