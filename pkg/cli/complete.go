package cli

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/pkg/status"
)

// completionTimeout is as long as anybody waits on the tab key.
const completionTimeout = 3 * time.Second

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete)) // fails only when the flag is not defined
}

// completing offers the names that list returns, and none when it fails.
func completing(list func(context.Context) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		names, _ := list(ctx)
		// A name may be any tenant's text, and completion scripts pass it through the shell.
		names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) || !isPlainWord(name) })
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

func isPlainWord(name string) bool {
	return name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:/@") == ""
}

var completeStates = completing(func(context.Context) (names []string, _ error) {
	for _, state := range status.States {
		names = append(names, strings.ToLower(string(state)))
	}
	return names, nil
})

func completeQueues(env *Env) cobra.CompletionFunc {
	return completing(func(ctx context.Context) (names []string, _ error) {
		client, err := env.openStatus(ctx)
		if err != nil {
			return nil, err
		}
		defer client.close()
		queues, err := client.queues(ctx)
		for i := range queues {
			names = append(names, queues[i].Path)
		}
		return names, err
	})
}

func completeApplications(s *session) cobra.CompletionFunc {
	return completing(func(ctx context.Context) (names []string, _ error) {
		s.env.ErrOut = io.Discard
		defer s.close()
		namespace, err := s.env.userNamespace()
		if err != nil {
			return nil, err
		}
		source, err := s.source(ctx)
		if err != nil {
			return nil, err
		}
		applications, err := source.applications(ctx, status.Query{Namespace: namespace})
		for i := range applications {
			names = append(names, appName(&applications[i]))
		}
		return names, err
	})
}

func completeNamespaces(env *Env) cobra.CompletionFunc {
	return completing(func(ctx context.Context) (names []string, _ error) {
		client, err := env.clientset()
		if err != nil {
			return nil, err
		}
		list, err := client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			names = append(names, list.Items[i].Name)
		}
		return names, nil
	})
}

func completeContexts(env *Env) cobra.CompletionFunc {
	return completing(func(context.Context) ([]string, error) {
		config, err := env.Kube.ToRawKubeConfigLoader().RawConfig()
		return slices.Collect(maps.Keys(config.Contexts)), err
	})
}
