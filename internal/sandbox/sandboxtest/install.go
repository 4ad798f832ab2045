package sandboxtest

import (
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/rest"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/manifests"
)

// Installation is Muster's Deployment on a cluster. Nothing runs its pods: Flags lets a test run one in their place.
type Installation struct {
	*appsv1.Deployment
	// RESTConfig holds a token of the Deployment's service account.
	RESTConfig *rest.Config
	cluster    *Cluster
}

// Install applies the manifests that are generated from the chart.
func (c *Cluster) Install() *Installation {
	c.t.Helper()
	for _, file := range []string{"namespace.yaml", "rbac.yaml", "deployment.yaml"} {
		c.Apply(manifests.Text(file))
	}
	return c.Installed(sandbox.SystemNamespace, "muster")
}

// Installed finds a Deployment that something else installed, and waits until its permissions are in force.
func (c *Cluster) Installed(namespace, name string) *Installation {
	c.t.Helper()
	deployment, err := c.Client.AppsV1().Deployments(namespace).Get(c.t.Context(), name, metav1.GetOptions{})
	c.must(err)
	config := c.As(namespace, deployment.Spec.Template.Spec.ServiceAccountName)
	user := serviceaccount.MakeUsername(namespace, deployment.Spec.Template.Spec.ServiceAccountName)
	// One request that the ClusterRole allows, and one that the Role does.
	for _, request := range []authorizationv1.ResourceAttributes{
		{Verb: "list", Resource: "nodes"},
		{Verb: "create", Resource: "events", Namespace: namespace},
	} {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &request}}
		c.must(wait.PollUntilContextTimeout(c.t.Context(), 20*time.Millisecond, world.Patience, true, func(ctx context.Context) (bool, error) {
			answer, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			return err == nil && answer.Status.Allowed, err
		}))
	}
	return &Installation{Deployment: deployment, RESTConfig: config, cluster: c}
}

// Flags are the Deployment's arguments and credentials, for StartScheduler. The one change is that the probes and
// metrics move to a free loopback port, whose URL is returned too.
func (i *Installation) Flags() (flags []string, probes string) {
	c := i.cluster
	c.t.Helper()
	address, err := sandbox.FreeAddress()
	c.must(err)
	flags = slices.Clone(i.Spec.Template.Spec.Containers[0].Args)
	for n, flag := range flags {
		if strings.HasPrefix(flag, "--metrics-address=") {
			flags[n] = "--metrics-address=" + address
		}
	}
	// StartScheduler would turn leader election off.
	return append(flags, "--leader-elect=true", "--kubeconfig="+c.KubeconfigFor(i.RESTConfig)), "http://" + address
}
