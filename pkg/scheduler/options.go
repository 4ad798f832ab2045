// Package scheduler runs Muster inside the stock scheduler's machinery. It feeds admission from the scheduler's cache,
// stands in for its queue, and hands admission's effects to the packages that do I/O. It decides nothing itself.
package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	stock "k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/pkg/admission"
	"muster.dev/muster/pkg/demand"
	"muster.dev/muster/pkg/plugins"
	"muster.dev/muster/pkg/queuefile"
	"muster.dev/muster/pkg/statusapi"
)

const (
	defaultName      = "muster"
	defaultNamespace = "muster-system"
	// leaseRetry is short so that a standby takes a released lease within about a second.
	leaseRetry = 500 * time.Millisecond
	// unlimited leaves the pace to the bound on bindings in flight, and to the server's priority and fairness.
	unlimited = -1
)

// Options are the scheduler's flags: kube-scheduler's, and Muster's own.
type Options struct {
	Stock *stock.Options

	namespace      string
	names          []string
	configMap      string
	trustUserInfo  bool
	statusAddress  string
	allowedHosts   []string
	metricsAddress string
	demand         demand.Mode
	demandImage    string
	timers         admission.Timers
	selfCheck      time.Duration
	own            *pflag.FlagSet
}

// NewOptions returns the defaults, with all flags in Stock.Flags.
func NewOptions() *Options {
	o := &Options{Stock: stock.NewOptions(), namespace: cmp.Or(os.Getenv("POD_NAMESPACE"), defaultNamespace),
		demand: demand.Auto, timers: admission.DefaultTimers}
	flags := o.Stock.Flags
	o.own = flags.FlagSet("muster")
	o.own.StringSliceVar(&o.names, "scheduler-name", []string{defaultName}, "A spec.schedulerName to serve. It may repeat: all names share one state.")
	o.own.StringVar(&o.configMap, "queues-configmap", queuefile.DefaultName, "The ConfigMap in $POD_NAMESPACE that holds queues.yaml.")
	o.own.BoolVar(&o.trustUserInfo, "trust-user-info", false,
		"Take identities from the annotation yunikorn.apache.org/user.info. Safe only with the admission policy that guards it.")
	o.own.StringVar(&o.statusAddress, "status-address", statusapi.DefaultAddress,
		"Where to serve the status API, the console and the metrics, with no authentication. Empty turns it off.")
	o.own.StringSliceVar(&o.allowedHosts, "status-allowed-host", nil, "A Host header that the status server accepts, beyond localhost and its own address.")
	o.own.StringVar(&o.metricsAddress, "metrics-address", "", "Where to serve only the metrics and the health checks, for Prometheus and probes.")
	o.own.Var(&o.demand, "demand", "Whether to ask node autoscalers for whole gangs through demand pods; auto does where one is found.")
	o.own.StringVar(&o.demandImage, "demand-image", demand.DefaultImage, "The image named by demand pods. It is never pulled.")

	timers, t := flags.FlagSet("muster timer"), &o.timers
	timers.DurationVar(&t.ClaimAfter, "claim-after", t.ClaimAfter, "How long a gang is overtaken before freed room is kept for it. 0 turns claims off.")
	timers.DurationVar(&t.ClaimPatience, "claim-patience", t.ClaimPatience, "How long a claim may gain nothing before it lapses. Each renewal doubles it.")
	timers.DurationVar(&t.Slots, "slot-timeout", t.Slots, "How long unclaimed slots are kept after an application's last progress.")
	timers.DurationVar(&t.DriverStart, "driver-start-timeout", t.DriverStart, "How long slots are kept while the driver has not started.")
	timers.DurationVar(&t.Replacement, "replacement-timeout", t.Replacement, "How long a lost member's place is kept for its replacement.")
	timers.DurationVar(&t.BrokenPlan, "broken-plan-timeout", t.BrokenPlan, "How long a bound driver waits for its whole gang before it starts with what fits.")
	timers.DurationVar(&t.Terminating, "terminating-timeout", t.Terminating, "How long past its grace period a pod counts against its queue.")
	timers.DurationVar(&t.Demand, "demand-timeout", t.Demand, "How long autoscalers are asked for one gang.")
	timers.DurationVar(&t.NodeBackoff, "node-backoff", t.NodeBackoff, "How long a node that fails its pods is first avoided. Each repeat doubles it.")
	timers.DurationVar(&o.selfCheck, "self-check-interval", 5*time.Minute, "How often the books are recounted.")
	flags.Order = slices.Concat(flags.Order[len(flags.Order)-2:], flags.Order[:len(flags.Order)-2])

	election := flags.FlagSet("leader election")
	election.Lookup("leader-elect-resource-name").DefValue = defaultName
	election.Lookup("leader-elect-resource-namespace").DefValue = "$POD_NAMESPACE"
	election.Lookup("leader-elect-retry-period").DefValue = leaseRetry.String()
	flags.FlagSet("deprecated").Lookup("kube-api-qps").DefValue = fmt.Sprint(unlimited)
	return o
}

func (o *Options) validate() error {
	var errs []error
	o.Stock.Flags.FlagSet("muster timer").VisitAll(func(f *pflag.Flag) {
		if d, _ := time.ParseDuration(f.Value.String()); d < 0 || d == 0 && f.Name != "claim-after" {
			errs = append(errs, fmt.Errorf("--%s must be above zero", f.Name))
		}
	})
	for _, name := range slices.Concat(o.names, []string{o.configMap}) {
		if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
			errs = append(errs, fmt.Errorf("%q cannot name a scheduler or a ConfigMap: %s", name, faults[0]))
		}
	}
	if len(o.names) == 0 {
		errs = append(errs, errors.New("--scheduler-name needs a name"))
	}
	return errors.Join(errs...)
}

// load reads --config, or kube-scheduler's defaults, and puts Muster's defaults wherever the user has set nothing.
func (o *Options) load(logger klog.Logger) (*config.KubeSchedulerConfiguration, error) {
	var written configv1.KubeSchedulerConfiguration // as in the file, without defaults
	cfg, err := latest.Default()
	if path := o.Stock.ConfigFile; path != "" && err == nil {
		var text []byte
		if cfg, err = stock.LoadConfigFromFile(logger, path); err == nil {
			text, err = os.ReadFile(path) //nolint:gosec // the operator's own flag
			err = errors.Join(err, yaml.Unmarshal(text, &written))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading the scheduler's configuration: %w", err)
	}
	if written.ClientConnection.QPS == 0 {
		cfg.ClientConnection.QPS = unlimited
	}
	lease := &cfg.LeaderElection
	if written.LeaderElection.ResourceName == "" || lease.ResourceNamespace == "kube-system" && lease.ResourceName == "kube-scheduler" {
		lease.ResourceName = defaultName
	}
	lease.ResourceNamespace = cmp.Or(written.LeaderElection.ResourceNamespace, o.namespace)
	lease.RetryPeriod.Duration = cmp.Or(written.LeaderElection.RetryPeriod.Duration, leaseRetry)

	first, named := cfg.Profiles[0], len(written.Profiles) > 0 && written.Profiles[0].SchedulerName != nil
	if !named {
		cfg.Profiles = nil
	}
	for _, name := range o.names {
		served := slices.ContainsFunc(cfg.Profiles, func(p config.KubeSchedulerProfile) bool { return p.SchedulerName == name })
		if !served && (!named || o.own.Changed("scheduler-name")) {
			profile := first.DeepCopy()
			profile.SchedulerName = name
			cfg.Profiles = append(cfg.Profiles, *profile)
		}
	}
	for i := range cfg.Profiles {
		plugins.Install(&cfg.Profiles[i])
	}
	return cfg, nil
}

// adopt hands a configuration to the stock options, as if it were their default.
func (o *Options) adopt(cfg *config.KubeSchedulerConfiguration) {
	if o.Stock.ConfigFile != "" { // kube-scheduler ignores these flags when it has a file
		o.Stock.Flags.FlagSet("deprecated").VisitAll(func(f *pflag.Flag) {
			f.Changed = f.Changed && f.Name == "kubeconfig" && cfg.ClientConnection.Kubeconfig == ""
		})
	}
	unset := true
	o.Stock.Flags.FlagSet("metrics").VisitAll(func(f *pflag.Flag) { unset = unset && !f.Changed })
	if unset { // applying the defaults does nothing but log an error
		o.Stock.Metrics = nil
	}
	o.Stock.ConfigFile, o.Stock.ComponentConfig = "", cfg
}
