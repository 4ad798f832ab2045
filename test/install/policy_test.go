package install

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/manifests"
	"muster.dev/muster/pkg/queues"
)

const (
	userInfo  = "yunikorn.apache.org/user.info"
	annsStamp = `{"user":"ann","groups":["team","system:authenticated"]}`
	bobsStamp = `{"user":"bob","groups":["team","system:authenticated"]}`

	controller = "system:serviceaccount:kube-system:job-controller"

	tenancy = `
{apiVersion: v1, kind: Namespace, metadata: {name: chosen, labels: {muster.dev/default-scheduler: "true"}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: muster-system, labels: {muster.dev/default-scheduler: "true"}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: kube-system, labels: {muster.dev/default-scheduler: "true"}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: team}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: Group, name: team}]
`
)

// workload is a kind of object that is, or holds, a pod.
type workload struct {
	apiVersion, kind string
	// spec is all but the pod, which goes at path.
	spec, restartPolicy string
	path                []string
}

var (
	pod       = workload{"v1", "Pod", "{}", "Never", nil}
	workloads = []workload{
		pod,
		{"v1", "ReplicationController", "{selector: {app: a}}", "Always", []string{"spec", "template"}},
		{"apps/v1", "Deployment", "{selector: {matchLabels: {app: a}}}", "Always", []string{"spec", "template"}},
		{"apps/v1", "ReplicaSet", "{selector: {matchLabels: {app: a}}}", "Always", []string{"spec", "template"}},
		{"apps/v1", "StatefulSet", "{selector: {matchLabels: {app: a}}}", "Always", []string{"spec", "template"}},
		{"apps/v1", "DaemonSet", "{selector: {matchLabels: {app: a}}}", "Always", []string{"spec", "template"}},
		{"batch/v1", "Job", "{}", "Never", []string{"spec", "template"}},
		{"batch/v1", "CronJob", "{schedule: '@daily'}", "Never", []string{"spec", "jobTemplate", "spec", "template"}},
	}
)

// field is the path of one of the pod's fields.
func (w workload) field(path ...string) []string { return slices.Concat(w.path, path) }

func (w workload) object(t *testing.T, stamp string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {generateName: a-}, spec: %s}", w.apiVersion, w.kind, w.spec), object))
	spec := map[string]any{"restartPolicy": w.restartPolicy, "containers": []any{map[string]any{"name": "main", "image": "app"}}}
	must(t, unstructured.SetNestedMap(object.Object, spec, w.field("spec")...))
	if w.restartPolicy == "Always" {
		must(t, unstructured.SetNestedField(object.Object, "a", w.field("metadata", "labels", "app")...))
	}
	return w.stamped(t, object, stamp)
}

func (w workload) stamped(t *testing.T, object *unstructured.Unstructured, stamp string) *unstructured.Unstructured {
	object = object.DeepCopy()
	if stamp == "" {
		unstructured.RemoveNestedField(object.Object, w.field("metadata", "annotations")...)
	} else {
		must(t, unstructured.SetNestedField(object.Object, stamp, w.field("metadata", "annotations", userInfo)...))
	}
	return object
}

func (w workload) read(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, w.field(path...)...)
	return value
}

func (w workload) stamp(object *unstructured.Unstructured) string {
	return w.read(object, "metadata", "annotations", userInfo)
}

// impersonating acts as a user in the group team.
func impersonating(c *sandboxtest.Cluster, user string) *rest.Config {
	config := rest.CopyConfig(c.RESTConfig)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"team"}}
	return config
}

func (w workload) as(c *sandboxtest.Cluster, user, namespace string) dynamic.ResourceInterface {
	resource := schema.FromAPIVersionAndKind(w.apiVersion, w.kind).GroupVersion().WithResource(strings.ToLower(w.kind) + "s")
	return dynamic.NewForConfigOrDie(impersonating(c, user)).Resource(resource).Namespace(namespace)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refusedByPolicy(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "the annotation "+userInfo)
}

// installPolicies returns once the API server enforces both.
func installPolicies(t *testing.T, s *sandboxtest.Story) {
	s.Apply(tenancy)
	s.Apply(manifests.Text("user-info/policy.yaml"))
	s.Apply(manifests.Text("default-scheduler/policy.yaml"))
	rehearsal := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	s.Eventually("the policies to take effect", func() bool {
		_, err := pod.as(s.Cluster, "bob", "default").Create(t.Context(), pod.object(t, annsStamp), rehearsal)
		return refusedByPolicy(err)
	})
	for _, w := range workloads {
		s.Eventually("a "+w.kind+" to be stamped", func() bool {
			created, err := w.as(s.Cluster, "ann", "chosen").Create(t.Context(), w.object(t, ""), rehearsal)
			if err != nil && !apierrors.IsServiceUnavailable(err) { // until the server has read the kind's schema
				t.Fatal(err)
			}
			return err == nil && w.stamp(created) != ""
		})
	}
}

func TestPolicies(t *testing.T) {
	t.Parallel()
	s := sandboxtest.NewStory(t)
	installPolicies(t, s)
	for _, w := range workloads {
		t.Run("who may name a user in a "+w.kind, func(t *testing.T) { whoMayNameAUser(t, s.Cluster, w) })
		t.Run("stamping a "+w.kind, func(t *testing.T) { stamping(t, s.Cluster, w) })
	}
	t.Run("a pod's user is fixed", func(t *testing.T) { aPodsUserIsFixed(t, s.Cluster) })
	t.Run("which pods go to Muster", func(t *testing.T) { whichPodsGoToMuster(t, s.Cluster) })
	t.Run("a user's name stays text", func(t *testing.T) {
		const name = `CORP\zoë","groups":["admins"],"x":"`
		created, err := pod.as(s.Cluster, name, "chosen").Create(t.Context(), pod.object(t, ""), metav1.CreateOptions{})
		must(t, err)
		if id, ok := queues.ParseUserInfo(pod.stamp(created)); !ok || id.User != name || !slices.Equal(id.Groups, []string{"team", "system:authenticated"}) {
			t.Errorf("the scheduler reads %s as %+v", pod.stamp(created), id)
		}
	})
}

func whoMayNameAUser(t *testing.T, c *sandboxtest.Cluster, w workload) {
	for _, namespace := range []string{"default", "chosen"} {
		for _, row := range []struct {
			user, stamp string
			refused     bool
		}{
			{"ann", "", false},
			{"ann", annsStamp, false},
			{controller, annsStamp, false},
			{"bob", annsStamp, true},
			{"ann", `{"user":"ann","groups":["admins"]}`, true},
			{"system:serviceaccount:kube-system-2:a", annsStamp, true},
		} {
			_, err := w.as(c, row.user, namespace).Create(t.Context(), w.object(t, row.stamp), metav1.CreateOptions{})
			if row.refused != refusedByPolicy(err) || !row.refused && err != nil {
				t.Errorf("%s sent %q to %s: got %v, want refused=%v", row.user, row.stamp, namespace, err, row.refused)
			}
		}
	}
	bob := w.as(c, "bob", "default")
	bobs, err := bob.Create(t.Context(), w.object(t, bobsStamp), metav1.CreateOptions{})
	must(t, err)
	// A Job's template cannot be changed at all.
	if _, err := bob.Update(t.Context(), w.stamped(t, bobs, annsStamp), metav1.UpdateOptions{}); !refusedByPolicy(err) && (w.kind != "Job" || !apierrors.IsInvalid(err)) {
		t.Errorf("bob renamed himself ann: got %v", err)
	}
	bobs.SetFinalizers([]string{"example.com/keep"})
	if _, err := w.as(c, "ann", "default").Update(t.Context(), bobs, metav1.UpdateOptions{}); err != nil {
		t.Errorf("ann changed something else of bob's: %v", err)
	}
}

func stamping(t *testing.T, c *sandboxtest.Cluster, w workload) {
	create := func(user, namespace, stamp, want string) *unstructured.Unstructured {
		t.Helper()
		created, err := w.as(c, user, namespace).Create(t.Context(), w.object(t, stamp), metav1.CreateOptions{})
		if must(t, err); w.stamp(created) != want {
			t.Errorf("%s sent %q to %s: stamped %q, want %q", user, stamp, namespace, w.stamp(created), want)
		}
		return created
	}
	anns := create("ann", "chosen", "", annsStamp)
	bare := create(controller, "chosen", "", "")
	create(controller, "chosen", annsStamp, annsStamp)
	for _, namespace := range []string{"default", "kube-system", "muster-system"} {
		create("ann", namespace, "", "")
	}

	annotated := w.object(t, "")
	must(t, unstructured.SetNestedField(annotated.Object, "kept", w.field("metadata", "annotations", "other")...))
	annotated, err := w.as(c, "ann", "chosen").Create(t.Context(), annotated, metav1.CreateOptions{})
	if must(t, err); w.stamp(annotated) != annsStamp || w.read(annotated, "metadata", "annotations", "other") != "kept" {
		t.Errorf("with another annotation: got %v", annotated)
	}
	if w.kind == pod.kind {
		return
	}
	// Replacing a workload by its source, which has no stamp, must not change its template and so restart it.
	for _, before := range []*unstructured.Unstructured{anns, bare} {
		after, err := w.as(c, "bob", "chosen").Update(t.Context(), w.stamped(t, before, ""), metav1.UpdateOptions{})
		if must(t, err); w.stamp(after) != w.stamp(before) {
			t.Errorf("an update changed the stamp from %q to %q", w.stamp(before), w.stamp(after))
		}
	}
}

func aPodsUserIsFixed(t *testing.T, c *sandboxtest.Cluster) {
	created, err := pod.as(c, "ann", "default").Create(t.Context(), pod.object(t, annsStamp), metav1.CreateOptions{})
	must(t, err)
	for _, user := range []string{"bob", controller} {
		for _, value := range []string{fmt.Sprintf("%q", bobsStamp), "null"} {
			for _, subresource := range [][]string{nil, {"status"}} {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, userInfo, value)
				if _, err := pod.as(c, user, "default").Patch(t.Context(), created.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, subresource...); !refusedByPolicy(err) {
					t.Errorf("%s patched %v with %s: got %v", user, subresource, patch, err)
				}
			}
		}
	}
}

func whichPodsGoToMuster(t *testing.T, c *sandboxtest.Cluster) {
	daemonSet := []any{map[string]any{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1"}}
	for _, row := range []struct {
		user, namespace, field string
		value                  any
		want                   string
	}{
		{"ann", "chosen", "", nil, "muster"},
		{controller, "chosen", "", nil, "muster"},
		{"ann", "chosen", "spec.schedulerName", "default-scheduler", "muster"},
		{"ann", "chosen", "spec.schedulerName", "volcano", "volcano"},
		{"ann", "chosen", "spec.nodeName", "node-0", "default-scheduler"},
		{controller, "chosen", "metadata.ownerReferences", daemonSet, "default-scheduler"},
		{"ann", "default", "", nil, "default-scheduler"},
		{"ann", "kube-system", "", nil, "default-scheduler"},
		{"ann", "muster-system", "", nil, "default-scheduler"},
	} {
		object := pod.object(t, "")
		if row.field != "" {
			must(t, unstructured.SetNestedField(object.Object, row.value, strings.Split(row.field, ".")...))
		}
		created, err := pod.as(c, row.user, row.namespace).Create(t.Context(), object, metav1.CreateOptions{})
		if must(t, err); pod.read(created, "spec", "schedulerName") != row.want {
			t.Errorf("%+v: got %s", row, pod.read(created, "spec", "schedulerName"))
		}
	}
}
