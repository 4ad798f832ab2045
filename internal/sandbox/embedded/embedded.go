// Package embedded links etcd and kube-apiserver into the program that imports it. That link is slow and large,
// so only cmd/muster-sandbox does, and everything else runs that program as a child.
package embedded

import (
	"go.etcd.io/etcd/server/v3/etcdmain"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the metrics of the stock binary
	_ "k8s.io/component-base/metrics/prometheus/version"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
)

// Etcd runs etcd with the given flags until the process is stopped.
func Etcd(flags []string) {
	etcdmain.Main(append([]string{"etcd"}, flags...))
}

// APIServer runs kube-apiserver with the given flags and returns its exit code.
func APIServer(flags []string) int {
	command := app.NewAPIServerCommand()
	command.SetArgs(flags)
	return cli.Run(command)
}
