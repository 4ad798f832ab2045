package main

import (
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/jvm"
	"muster.dev/muster/internal/sandbox/world"
)

func newUpCommand(scheduler *string) *cobra.Command {
	nodes := world.Nodes{Zones: []string{"zone-a", "zone-b"}}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Stay up for kubectl and spark-submit, until Ctrl-C",
		Long: "Stay up for kubectl and spark-submit, until Ctrl-C.\n\n" +
			"With $SPARK_HOME set, the pods of a real spark-submit run as JVMs on this machine. Any other Spark driver\n" +
			"gets a stand-in, which creates the executors that its spark.properties asks for and finishes a minute later.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if nodes.Count < 1 {
				return errors.New("--nodes must be at least 1")
			}
			var spark *jvm.Runtime
			laws := func(cp *sandbox.ControlPlane) (options world.Options, err error) {
				options = world.Options{Adopt: true, PodStartup: 300 * time.Millisecond}
				if home := os.Getenv("SPARK_HOME"); home != "" {
					spark, err = jvm.New(cp, home)
					options.Runtime = spark
				}
				return options, err
			}
			err := runSession(cmd.Context(), cmd.OutOrStdout(), *scheduler, laws, func(s *session) {
				s.AddNodes(nodes)
				s.say("\nThe sandbox is up, with %d nodes of %s cores and %s. Ctrl-C stops it and removes everything.", nodes.Count, nodes.CPU, nodes.Memory)
				s.explain(spark)
				for {
					s.narrate(nil, "")
					s.Pause(200 * time.Millisecond)
				}
			})
			if cmd.Context().Err() != nil {
				return nil // Ctrl-C is how it ends
			}
			return err
		},
	}
	cmd.Flags().IntVar(&nodes.Count, "nodes", 4, "number of stand-in nodes")
	cmd.Flags().StringVar(&nodes.CPU, "cpu", "8", "cores of each node")
	cmd.Flags().StringVar(&nodes.Memory, "memory", "32Gi", "memory of each node")
	cmd.Flags().IntVar(&nodes.GPU, "gpus", 0, "GPUs of each node")
	return cmd
}

func (s *session) explain(spark *jvm.Runtime) {
	submit, note := "spark-submit", "SPARK_HOME is not set, so stand-ins play the Spark pods."
	if spark != nil {
		submit, note = quote(spark.SparkSubmit()), "Its driver and executors run as real JVMs, with their output among the logs."
	}
	s.say(`
  Console     %s/
  Kubeconfig  %s
  Logs        %s

In another terminal:

  export KUBECONFIG=%s
  kubectl apply -f manifests/examples/
  kubectl get pods --all-namespaces --watch

Or submit a job. %s

  %s --master k8s://%s --deploy-mode cluster --name pi \
    --conf spark.kubernetes.scheduler.name=muster \
    --conf spark.kubernetes.container.image=apache/spark:4.1.2 \
    local:///opt/spark/examples/src/main/python/pi.py 10
`, s.scheduler.URL, s.cp.Kubeconfig, s.cp.LogFile("*"), quote(s.cp.Kubeconfig), note, submit, s.cp.RESTConfig.Host)
}

// quote makes one word for a POSIX shell.
func quote(word string) string {
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
