package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"

	"muster.dev/muster/pkg/compat"
	"muster.dev/muster/pkg/queuefile"
)

const (
	doctorTimeout = 30 * time.Second
	// doctorExamples bounds the names, or the errors, in one finding.
	doctorExamples = 3
	// clockSkew is how far this machine's clock may be from the leader's.
	clockSkew = 30 * time.Second
)

// verdict is how one finding is labelled.
type verdict string

const (
	healthy  verdict = "ok"
	doubtful verdict = "warning"
	broken   verdict = "problem"
	skipped  verdict = "skipped"
)

// doctor is one look at a cluster. Earlier checks leave what later ones need.
type doctor struct {
	client kubernetes.Interface
	out    io.Writer
	// namespace is the scheduler's, and ownNamespace the user's.
	namespace, ownNamespace string
	now                     time.Time

	settings  schedulerSettings
	account   string
	leadSince time.Time

	check    string
	problems int
}

func newDoctorCommand(env *Env) *cobra.Command {
	var assumed schedulerSettings
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a cluster and its installation of Muster",
		Long: `Check the server's version, the scheduler's pods and permissions, the leader, the queue file, other schedulers
under one of Muster's names, and Spark pods that name a scheduler that nobody serves or name Muster for one role only.

It changes nothing, and skips what you may not read. Only a problem makes it exit with 1.
The scheduler's flags are read from its pods. Where it runs outside the cluster, repeat them here.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := newDoctor(env, assumed)
			if err != nil {
				return err
			}
			return d.examine(cmd.Context())
		},
	}
	assumed.addFlags(cmd.Flags())
	return cmd
}

func newDoctor(env *Env, assumed schedulerSettings) (*doctor, error) {
	config, err := env.Kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS, config.Timeout = -1, cmp.Or(config.Timeout, doctorTimeout) // it asks one thing at a time
	d := &doctor{out: env.Out, namespace: env.schedulerNamespace(), now: time.Now(), settings: assumed}
	if d.client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	d.ownNamespace, err = env.userNamespace()
	return d, err
}

func (d *doctor) examine(ctx context.Context) error {
	d.check = "server"
	if err := d.checkServer(); err != nil {
		return fmt.Errorf("asking the API server for its version: %w", err)
	}
	for _, check := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"scheduler", d.checkReplicas},
		{"permissions", d.checkPermissions},
		{"leader", d.checkLeader},
		{"queue file", d.checkQueueFile},
		{"user.info", d.checkUserInfo},
		{"names", d.checkNames},
		{"Spark pods", d.checkSparkPods},
	} {
		d.check = check.name
		if err := check.run(ctx); apierrors.IsForbidden(err) {
			d.say(skipped, "%v", err)
		} else if err != nil {
			d.say(broken, "%v", err)
		}
	}
	if d.problems > 0 {
		return errors.New("found " + counted(d.problems, "problem"))
	}
	return nil
}

func (d *doctor) say(v verdict, format string, args ...any) {
	if v == broken {
		d.problems++
	}
	_, _ = fmt.Fprintf(d.out, "%-8s %-12s %s\n", v, d.check, oneLine(fmt.Sprintf(format, args...)))
}

func (d *doctor) checkServer() error {
	info, err := d.client.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	// A server's gitVersion may be its vendor's, and its minor may end in a plus.
	found, err := utilversion.ParseGeneric(cmp.Or(info.EmulationMajor, info.Major) + "." + cmp.Or(info.EmulationMinor, info.Minor))
	switch {
	case err != nil:
		d.say(doubtful, "cannot read the version of Kubernetes: %v", err)
	case found.LessThan(compat.Oldest):
		d.say(broken, "Kubernetes %s is too old: upgrade to %s or later", found, compat.Oldest)
	default:
		d.say(healthy, "Kubernetes %s", found)
	}
	return nil
}

func (d *doctor) checkLeader(ctx context.Context) error {
	if !d.settings.elects {
		d.say(skipped, "leader election is off")
		return nil
	}
	found, err := findLeader(ctx, d.client, d.namespace)
	if err != nil {
		return err
	}
	if d.now.After(found.Expires.Add(clockSkew)) {
		return fmt.Errorf("the Lease of %s ran out %s ago, so nothing is being scheduled: read the scheduler's log", found.Pod, elapsed(found.Expires, d.now))
	}
	d.leadSince = found.Since
	d.say(healthy, "%s leads", found.Pod)
	return nil
}

// checkQueueFile judges the ConfigMaps as a new leader would.
func (d *doctor) checkQueueFile(ctx context.Context) error {
	// Load would retry a refusal until its time is up.
	if _, err := d.client.CoreV1().ConfigMaps(d.namespace).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	options := queuefile.Options{Namespace: d.namespace, Name: d.settings.configMap, YuniKorn: d.settings.serves(yunikornName)}
	update, _, err := queuefile.New(d.client, options).Load(ctx)
	if err != nil {
		return err
	}
	switch file := update.Status; {
	case update.Config == nil:
		d.say(broken, "nothing new is admitted, since no good file was ever saved: %s", examples(file.Errors, "; "))
	case len(file.Errors) > 0:
		d.say(broken, "the last edit was refused, and the file before it stays in force: %s", examples(file.Errors, "; "))
	case len(file.Warnings) > 0:
		d.say(doubtful, "ConfigMap %s is valid, but: %s", file.Origin, examples(file.Warnings, "; "))
	case update.Config.Builtin():
		d.say(healthy, "there is none, so each namespace has an unlimited queue")
	default:
		d.say(healthy, "ConfigMap %s is valid", file.Origin)
	}
	return nil
}

func examples(items []string, separator string) string {
	if len(items) <= doctorExamples {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:doctorExamples], separator), len(items)-doctorExamples)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
