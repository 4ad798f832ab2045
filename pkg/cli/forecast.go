package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"muster.dev/muster/pkg/advice"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/spark"
	"muster.dev/muster/pkg/status"
)

// forecastReport is what `muster forecast` prints. Executors, MinExecutors and ExecutorRequests repeat the first group.
type forecastReport struct {
	Namespace        string              `json:"namespace,omitempty"`
	Pod              string              `json:"pod"`
	Name             string              `json:"name"`
	Queue            string              `json:"queue,omitempty"`
	Executors        int                 `json:"executors"`
	MinExecutors     int                 `json:"minExecutors"`
	ExecutorRequests corev1.ResourceList `json:"executorRequests"`
	DriverRequests   corev1.ResourceList `json:"driverRequests,omitempty"`
	TotalRequests    corev1.ResourceList `json:"totalRequests"`
	MaxPending       int                 `json:"maxPending,omitempty"`
	Groups           []forecastGroup     `json:"groups"`
	Source           string              `json:"source"`
	Advice           []string            `json:"advice,omitempty"`
}

type forecastGroup struct {
	Name         string              `json:"name"`
	Count        int                 `json:"count"`
	Min          int                 `json:"min"`
	Requests     corev1.ResourceList `json:"requests"`
	NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
	Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
	Affinity     *corev1.Affinity    `json:"affinity,omitempty"`
}

func newForecastCommand(env *Env) *cobra.Command {
	var d display
	var podName string
	cmd := &cobra.Command{
		Use:   "forecast FILE...",
		Short: "Show the gang that Muster would hold for a driver, with no cluster",
		Long: "Show the gang that Muster would hold for a driver, with no cluster.\n\n" +
			"The files hold the driver pod and its ConfigMaps, as JSON or YAML, in any order; - is standard input. " +
			"A SparkApplication, PodGroup, LimitRanges and RuntimeClasses among them sharpen the forecast, and Nodes the advice. " +
			"Other objects are passed over.",
		Example: "  muster forecast driver-pod.json configmap.json -o json\n" +
			"  kubectl get pods,configmaps,limitranges -n ads -o yaml | muster forecast - --pod nightly-report-driver",
		RunE: func(_ *cobra.Command, files []string) error {
			if len(files) == 0 {
				return errors.New("name the files that hold a driver pod and its ConfigMaps, or - for standard input")
			}
			var objects forecastObjects
			for _, file := range files {
				if err := objects.readFile(env, file); err != nil {
					return err
				}
			}
			in, err := objects.input(*env.Kube.Namespace, strings.TrimPrefix(podName, "pod/"))
			if err != nil {
				return err
			}
			forecast, err := spark.Forecast(in)
			if err != nil {
				return fmt.Errorf("pod %s would be refused: %w", in.Lead.Object.Name, err)
			}
			report, explanation := reportForecast(in.Lead, forecast, objects.nodes)
			if d.structured() {
				return d.encode(env.Out, report)
			}
			_, err = io.WriteString(env.Out, tellForecast(report, explanation))
			return err
		},
	}
	d.addFormatFlag(cmd, "json", "yaml")
	cmd.Flags().StringVar(&podName, "pod", "", "The pod to forecast, where the files hold several applications")
	return cmd
}

func reportForecast(lead gang.Pod, f *gang.Forecast, nodes []*corev1.Node) (*forecastReport, *status.Explanation) {
	pod := lead.Object
	r := &forecastReport{Namespace: pod.Namespace, Pod: pod.Name, Name: lead.AppName, Queue: lead.Options.Queue,
		ExecutorRequests: corev1.ResourceList{}, Groups: []forecastGroup{}, MaxPending: f.MaxPending, Source: f.Source}
	e := &status.Explanation{Source: f.Source, Evidence: status.Evidence{Facts: f.Facts}}
	groups := f.Groups
	switch lead.Role {
	case gang.Driver:
		e.Driver = gang.Requests(pod)
		r.DriverRequests = requestList(e.Driver)
	case gang.Single:
		groups = []gang.Group{{Name: "pod", Count: 1, Min: 1}}
	case gang.Member:
	}
	total := e.Driver
	for i, g := range groups {
		if g.Shape == nil {
			g.Shape = gang.ShapeOf(pod)
		}
		spec, each := &g.Shape.Pod.Spec, g.Shape.Requests
		r.Groups = append(r.Groups, forecastGroup{g.Name, g.Count, g.Min, requestList(each), spec.NodeSelector, spec.Tolerations, spec.Affinity})
		e.Groups = append(e.Groups, status.Group{Name: g.Name, Count: g.Count, Min: g.Min, Requests: each})
		total = total.Add(each.Times(g.Count))
		if i == 0 && lead.Role != gang.Single {
			r.Executors, r.MinExecutors, r.ExecutorRequests = g.Count, g.Min, requestList(each)
			e.Evidence.NodeSizes = nodeSizesFor(g.Shape.Pod, nodes)
		}
	}
	r.TotalRequests, r.Advice = total.List(), advice.For(e)
	return r, e
}

// requestList writes one pod's requests as its spec would.
func requestList(each resources.Amount) corev1.ResourceList {
	each.Pods = 0
	return each.List()
}

func tellForecast(r *forecastReport, e *status.Explanation) string {
	var s story
	s.field("Application", strings.TrimPrefix(r.Namespace+"/"+r.Name, "/"))
	s.field("Pod", r.Pod)
	s.field("Queue", r.Queue)
	if len(r.Groups) > 0 {
		s.field("Nodes", labels.Set(r.Groups[0].NodeSelector).String())
	}
	s.section("Needs", needsOf(e)...)
	s.section("Sizing advice", bulleted(r.Advice)...)
	return s.String()
}
