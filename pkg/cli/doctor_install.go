package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/manifests"
	"muster.dev/muster/pkg/queuefile"
	"muster.dev/muster/pkg/queues"
)

const (
	yunikornName = "yunikorn"

	musterPods      = "app.kubernetes.io/name=muster"
	yunikornPods    = "component=yunikorn-scheduler"
	userInfoBinding = "app.kubernetes.io/name=muster,app.kubernetes.io/component=user-info"
	livePods        = "status.phase!=Succeeded,status.phase!=Failed"
)

// schedulerSettings are the scheduler's flags that the checks depend on.
type schedulerSettings struct {
	names             []string
	configMap, demand string
	elects, trusts    bool
}

func (s *schedulerSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.names, "scheduler-name", []string{"muster"}, "The names that the scheduler serves")
	flags.StringVar(&s.configMap, "queues-configmap", queuefile.DefaultName, "The ConfigMap that holds its queue file")
	flags.BoolVar(&s.elects, "leader-elect", true, "Whether it elects a leader")
	flags.BoolVar(&s.trusts, "trust-user-info", false, "Whether it trusts yunikorn.apache.org/user.info")
}

func (s *schedulerSettings) serves(name string) bool { return slices.Contains(s.names, name) }

func settingsOf(pod *corev1.Pod) (s schedulerSettings, err error) {
	flags := pflag.NewFlagSet(pod.Name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	s.addFlags(flags)
	flags.StringVar(&s.demand, "demand", "", "")
	// A sidecar may have been put ahead of the scheduler.
	containers := pod.Spec.Containers
	container := containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "scheduler" }))]
	if err = flags.Parse(slices.Concat(container.Command, container.Args)); err != nil {
		err = fmt.Errorf("the arguments of pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return s, err
}

// pods lists those that have not ended and are not on their way out.
func (d *doctor) pods(ctx context.Context, namespace, selector string) ([]corev1.Pod, error) {
	list, err := d.client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector, FieldSelector: livePods})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), nil
}

func (d *doctor) checkReplicas(ctx context.Context) error {
	pods, err := d.pods(ctx, d.namespace, musterPods)
	if err != nil {
		return err
	}
	if len(pods) == 0 {
		d.say(doubtful, "namespace %s has no pod labelled %s; if Muster runs in another, set --scheduler-namespace", d.namespace, musterPods)
		return nil
	}
	newest := slices.MaxFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	settings, err := settingsOf(&newest)
	if err != nil {
		return err
	}
	d.settings, d.account = settings, cmp.Or(newest.Spec.ServiceAccountName, "default")

	var unready []string
	for i := range pods {
		if conditionOf(&pods[i], corev1.PodReady).Status != corev1.ConditionTrue {
			unready = append(unready, pods[i].Name+" is "+stateOf(&pods[i]))
		}
	}
	switch len(unready) {
	case 0:
		d.say(healthy, "%s ready, serving %s", counted(len(pods), "replica"), strings.Join(settings.names, ", "))
	case len(pods):
		d.say(broken, "no replica is ready: %s", examples(unready, ", "))
	default:
		d.say(doubtful, "%d of %d replicas ready: %s", len(pods)-len(unready), len(pods), examples(unready, ", "))
	}
	if len(pods) > 1 && !settings.elects {
		d.say(broken, "%d replicas run with --leader-elect=false, and each gives away the same room: remove that flag", len(pods))
	}
	return nil
}

func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func stateOf(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return "in " + waiting.Reason
		}
	}
	return string(pod.Status.Phase)
}

// needs are the chart's grants, as these settings use them.
func (s *schedulerSettings) needs() (grants []manifests.Grant) {
	unused := map[string]bool{"pods": s.demand == "off", "podtemplates": s.demand == "off", "leases": !s.elects, "events": !s.elects}
	for _, grant := range manifests.Grants() {
		if grant.Local && unused[grant.Resource] {
			continue
		}
		grant.Name = strings.Replace(grant.Name, queuefile.DefaultName, s.configMap, 1)
		grants = append(grants, grant)
	}
	return grants
}

func (d *doctor) checkPermissions(ctx context.Context) error {
	if d.account == "" {
		d.say(skipped, "no pod shows the scheduler's service account")
		return nil
	}
	var missing []string
	identity := queues.ServiceAccountIdentity(d.namespace, d.account)
	for _, need := range d.settings.needs() {
		request := &authorizationv1.ResourceAttributes{Verb: need.Verb, Group: need.Group, Resource: need.Resource, Subresource: need.Subresource, Name: need.Name}
		if need.Local {
			request.Namespace = d.namespace
		}
		review, err := d.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: identity.User, Groups: identity.Groups, ResourceAttributes: request}}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		if !review.Status.Allowed {
			missing = append(missing, need.String())
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("service account %s may not %s: apply this release's chart or manifests", d.account, examples(missing, ", "))
	}
	d.say(healthy, "service account %s has all that it needs", d.account)
	return nil
}

func (d *doctor) checkUserInfo(ctx context.Context) error {
	if !d.settings.trusts {
		return nil
	}
	api := d.client.AdmissionregistrationV1()
	bindings, err := api.ValidatingAdmissionPolicyBindings().List(ctx, metav1.ListOptions{LabelSelector: userInfoBinding})
	if err != nil {
		return err
	}
	for _, binding := range bindings.Items {
		if _, err := api.ValidatingAdmissionPolicies().Get(ctx, binding.Spec.PolicyName, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		if slices.Contains(binding.Spec.ValidationActions, admissionv1.Deny) {
			d.say(healthy, "it is trusted, and ValidatingAdmissionPolicy %s guards it", binding.Spec.PolicyName)
			return nil
		}
	}
	return errors.New("it is trusted but Muster's policy does not guard it, so anyone can claim to be anyone: " +
		"set the chart's userInfo.trust, or apply manifests/user-info/policy.yaml")
}

// checkNames looks for the schedulers that it can recognise. checkSparkPods finds others by what they bind.
func (d *doctor) checkNames(ctx context.Context) error {
	before := d.problems
	if d.settings.serves(corev1.DefaultSchedulerName) {
		d.say(doubtful, "Muster serves %s: unless kube-scheduler is stopped, both bind the same pods", corev1.DefaultSchedulerName)
	}
	musters, err := d.pods(ctx, metav1.NamespaceAll, musterPods)
	if err != nil {
		return err
	}
	told := map[string]bool{d.namespace: true}
	for i := range musters {
		other, err := settingsOf(&musters[i])
		// Without a pod of our own, that other namespace is more likely to be where Muster runs.
		if n := slices.IndexFunc(other.names, d.settings.serves); err == nil && n >= 0 && d.account != "" && !told[musters[i].Namespace] {
			told[musters[i].Namespace] = true
			d.say(broken, "the Muster in namespace %s serves %s too, so both bind the same pods: remove or rename one", musters[i].Namespace, other.names[n])
		}
	}
	if d.settings.serves(yunikornName) {
		yunikorns, err := d.pods(ctx, metav1.NamespaceAll, yunikornPods)
		if err != nil {
			return err
		}
		if len(yunikorns) > 0 {
			d.say(broken, "Muster serves %s while YuniKorn runs as pod %s/%s, so both bind the same pods: stop YuniKorn",
				yunikornName, yunikorns[0].Namespace, yunikorns[0].Name)
		}
	}
	if d.problems == before {
		d.say(healthy, "no other Muster or YuniKorn serves %s", strings.Join(d.settings.names, " or "))
	}
	return nil
}
