// Command muster shows queues and applications, explains waits, and checks files and clusters.
package main

import (
	"os"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"muster.dev/muster/pkg/cli"
)

func main() {
	if cli.NewCommand(genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}).Execute() != nil {
		os.Exit(1)
	}
}
