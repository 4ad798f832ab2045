// Package cli is the muster command, which also works as `kubectl muster`. It only reads.
package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes"
)

const (
	defaultSchedulerNamespace = "muster-system"
	defaultStatusPort         = 9080
)

// Env is what every subcommand shares: the terminal, kubectl's flags, and where the scheduler is.
type Env struct {
	genericiooptions.IOStreams
	Kube *genericclioptions.ConfigFlags

	SchedulerNamespace string
	// StatusURL, where it is set, is used instead of a port-forward to StatusPort on the leader.
	StatusURL  string
	StatusPort uint16
}

func (env *Env) addFlags(flags *pflag.FlagSet) {
	env.Kube.AddFlags(flags)
	flags.StringVar(&env.SchedulerNamespace, "scheduler-namespace", defaultSchedulerNamespace, "The namespace that Muster runs in")
	flags.StringVar(&env.StatusURL, "status-url", "", "The status API's address, to use instead of a port-forward to the leader")
	flags.Uint16Var(&env.StatusPort, "status-port", defaultStatusPort, "The port of the leader's --status-address")
}

func (env *Env) schedulerNamespace() string {
	return cmp.Or(env.SchedulerNamespace, defaultSchedulerNamespace)
}

// userNamespace is the one that -n or the kubeconfig's context names.
func (env *Env) userNamespace() (string, error) {
	namespace, _, err := env.Kube.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}

func (env *Env) clientset() (kubernetes.Interface, error) {
	config, err := env.Kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// readInput reads a file, or standard input for -, and gives its name for messages. Fix is for one that is too large.
func (env *Env) readInput(path string, most int, fix string) (name string, text []byte, err error) {
	name, in := "standard input", env.In
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", nil, err
		}
		defer func() { _ = file.Close() }()
		name, in = path, file
	}
	if text, err = io.ReadAll(io.LimitReader(in, int64(most)+1)); len(text) > most {
		err = fmt.Errorf("%s is larger than %d MiB: %s", name, most>>20, fix)
	}
	return name, text, err
}
