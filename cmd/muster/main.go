// Command muster shows queues and applications, explains waits, and checks files and clusters.
package main

import (
	"context"
	"os"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // kubectl accepts kubeconfigs that name this provider

	"muster.dev/muster/pkg/cli"
)

func main() {
	if cli.Run(context.Background(), os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}) != nil {
		os.Exit(1)
	}
}
