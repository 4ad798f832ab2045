//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

const (
	chart        = "../../charts/muster"
	manifestsDir = "../../manifests"
	someImage    = "--set=image.repository=registry.example.com/muster"

	monitoringCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`
	everyValue = `
image: {digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
imagePullSecrets: [{name: pull}]
schedulerNames: [yunikorn, muster]
queues:
  configMap: ours
  file: {queues: [{name: default, resources: {max: {cpu: 3, memory: 100000000000}}}]}
demand: off
userInfo: {trust: true, delegateUsers: ['system:serviceaccount:airflow:\w+'], delegateGroups: [portals]}
defaultScheduler: {enabled: true, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true}
extraArgs: [--logging-format=json]
extraEnv: [{name: GOMEMLIMIT, value: 1GiB}]
config: {parallelism: 4}
priorityClassName: system-cluster-critical
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
podLabels: {team: platform}
podAnnotations: {example.com/note: "1"}
`
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeTemp(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.yaml")
	succeed(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// tryHelm runs helm with none of the user's settings, and with no cluster unless the arguments name one.
func tryHelm(t *testing.T, args ...string) (string, error) {
	home := t.TempDir()
	cmd := exec.CommandContext(t.Context(), program(t, "helm"), args...)
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none")}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func helm(t *testing.T, c *sandboxtest.Cluster, args ...string) {
	t.Helper()
	if out, err := tryHelm(t, append(args, "--kubeconfig", c.Kubeconfig, "--namespace", sandbox.SystemNamespace)...); err != nil {
		t.Fatalf("helm %s: %v\n%s", args[0], err, out)
	}
}

// chartVersions lists the core objects that carry the release's labels, which a GitOps tool takes for its own.
func chartVersions(t *testing.T, c *sandboxtest.Cluster) (versions string) {
	for _, resource := range []string{"configmaps", "pods", "podtemplates", "serviceaccounts"} {
		list, err := c.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource(resource)).List(t.Context(),
			metav1.ListOptions{LabelSelector: "app.kubernetes.io/instance"})
		succeed(t, err)
		for _, item := range list.Items {
			versions += fmt.Sprintln(resource, item.GetName(), item.GetResourceVersion())
		}
	}
	return versions
}

func TestHelmInstallsUpgradesAndUninstalls(t *testing.T) {
	s := sandboxtest.NewStory(t)
	s.AddNodes(world.Nodes{CPU: "8"})
	s.SetQueues("queues: [{name: default, resources: {max: {cpu: 2}}}]")
	helm(t, s.Cluster, "install", "muster", chart, someImage)
	flags, _ := s.Installed(sandbox.SystemNamespace, "muster").Flags()
	scheduler := s.RunScheduler(flags...)
	s.Submit(world.App{Name: "fits", Executors: 1}, world.App{Name: "waits", Executors: 2})
	s.Await("fits", world.Completed.Is(1))
	s.Await("waits", world.Bound.Is(0), world.WaitsFor(reason.QueueFull, "root.default"))

	s.Apply(fmt.Sprintf(monitoringCRD, "ServiceMonitor", "servicemonitors") + "---" + fmt.Sprintf(monitoringCRD, "PrometheusRule", "prometheusrules"))
	s.Eventually("the CRDs to be served", func() bool {
		served, err := s.Client.Discovery().ServerResourcesForGroupVersion("monitoring.coreos.com/v1")
		return err == nil && len(served.APIResources) == 2
	})
	s.Apply(`{apiVersion: v1, kind: PodTemplate, metadata: {name: demand-left, labels: {muster.dev/demand: demand-left}},
  template: {spec: {containers: [{name: demand, image: pause}]}}}`)
	helm(t, s.Cluster, "upgrade", "muster", chart, someImage, "--values", writeTemp(t, everyValue))
	applied := chartVersions(t, s.Cluster)
	scheduler.Terminate()
	flags, _ = s.Installed(sandbox.SystemNamespace, "muster").Flags()
	mounted := writeTemp(t, configMapValue(t, s.Cluster, "muster-config", "config.yaml"))
	s.RunScheduler(append(flags, "--config="+mounted)...)
	s.Finish("fits")
	s.Await("waits", world.Completed.Is(1))
	s.Eventually("the scheduler to save its state", func() bool {
		_, err := s.Client.CoreV1().ConfigMaps(sandbox.SystemNamespace).Get(t.Context(), "ours-state", metav1.GetOptions{})
		return err == nil
	})
	s.Eventually("demand from before it was turned off to be withdrawn", func() bool {
		_, err := s.Client.CoreV1().PodTemplates(sandbox.SystemNamespace).Get(t.Context(), "demand-left", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	if now := chartVersions(t, s.Cluster); now != applied {
		t.Errorf("the release drifted from\n%s\nto\n%s", applied, now)
	}
	checkMonitoring(t, s.Cluster)
	checkPolicyValues(t, s)

	helm(t, s.Cluster, "uninstall", "muster")
	if left := chartVersions(t, s.Cluster); left != "" {
		t.Errorf("uninstalling left\n%s", left)
	}
	if file := configMapValue(t, s.Cluster, "muster-queues", "queues.yaml"); !strings.Contains(file, "cpu: 2") {
		t.Errorf("the operator's own queue file became %q", file)
	}
}

func configMapValue(t *testing.T, c *sandboxtest.Cluster, name, key string) string {
	configMap, err := c.Client.CoreV1().ConfigMaps(sandbox.SystemNamespace).Get(t.Context(), name, metav1.GetOptions{})
	succeed(t, err)
	return configMap.Data[key]
}

func checkMonitoring(t *testing.T, c *sandboxtest.Cluster) {
	dashboard, err := os.ReadFile(chartFiles + "/dashboard.json")
	succeed(t, err)
	if strings.TrimSpace(configMapValue(t, c, "muster-dashboard", "muster.json")) != strings.TrimSpace(string(dashboard)) {
		t.Error("the dashboard changed on its way")
	}
	resource := schema.GroupVersionResource{Group: "monitoring.coreos.com", Version: "v1", Resource: "prometheusrules"}
	rules, err := c.Dynamic.Resource(resource).Namespace(sandbox.SystemNamespace).Get(t.Context(), "muster", metav1.GetOptions{})
	succeed(t, err)
	spec, err := json.Marshal(rules.Object["spec"])
	succeed(t, err)
	if rules.GetLabels()["release"] != "prometheus" || !strings.Contains(string(spec), "{{ $labels.queue }}") {
		t.Errorf("the alert rules changed on their way: %v", rules)
	}
}

func checkPolicyValues(t *testing.T, s *sandboxtest.Story) {
	s.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: team},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: team}]}`)
	// claim has a user create a pod in ann's name, and returns the scheduler that it is given to.
	claim := func(user string, groups ...string) (string, error) {
		config := rest.CopyConfig(s.RESTConfig)
		config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: append(groups, "team")}
		pod, err := kubernetes.NewForConfigOrDie(config).CoreV1().Pods("default").Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "pod", Annotations: map[string]string{"yunikorn.apache.org/user.info": `{"user":"ann"}`}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "app"}}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return pod.Spec.SchedulerName, err
	}
	s.Eventually("a user who is only like a delegate to be refused", func() bool {
		_, err := claim("not-system:serviceaccount:airflow:worker")
		return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "user.info")
	})
	s.Eventually("delegates' pods to go to the first scheduler name", func() bool {
		byUser, _ := claim("system:serviceaccount:airflow:worker")
		byGroup, _ := claim("bob", "portals")
		return byUser == "yunikorn" && byGroup == "yunikorn"
	})
}

func TestTheChartRefusesValuesThatCannotWork(t *testing.T) {
	for values, want := range map[string]string{
		"image: {repository: ''}":                   "make image IMAGE=",
		"image: {repository: example.com/muster:1}": "repository",
		"replica: 3":                     "replica",
		"demand: sometimes":              "demand",
		"schedulerNames: []":             "schedulerNames",
		"extraArgs: [--trust-user-info]": "userInfo.trust",
	} {
		out, err := tryHelm(t, "template", "muster", chart, "--values", writeTemp(t, "image: {repository: example.com:5000/muster}"), "--values", writeTemp(t, values))
		if err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v, %.300s", values, err, out)
		}
	}
}

func TestTheManualsValuesRender(t *testing.T) {
	blocks := 0
	for _, page := range []string{"installing.md", "yunikorn.md"} {
		text, err := os.ReadFile("../../docs/" + page)
		succeed(t, err)
		for _, block := range regexp.MustCompile("(?s)```yaml\n( *# values.yaml\n.*?)```").FindAllSubmatch(text, -1) {
			blocks++
			if out, err := tryHelm(t, "template", "muster", chart, someImage, "--values", writeTemp(t, string(block[1]))); err != nil {
				t.Errorf("%s: %s\n%s", page, out, block[1])
			}
		}
	}
	if blocks == 0 {
		t.Error("the manual has no values")
	}
}

func TestTheManifestsAreCurrent(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "../../hack/manifests.sh", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	succeed(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		want, err := os.ReadFile(filepath.Join(dir, name))
		if got, _ := os.ReadFile(filepath.Join(manifestsDir, name)); string(got) != string(want) {
			t.Errorf("manifests/%s is not what the chart gives: run make manifests", name)
		}
		return err
	}))
}

// This is what kubectl apply -k does, after the edits that the kustomization invites.
func TestTheKustomizationApplies(t *testing.T) {
	dir := t.TempDir()
	succeed(t, os.CopyFS(dir, os.DirFS(manifestsDir)))
	path := filepath.Join(dir, "kustomization.yaml")
	text, err := os.ReadFile(path)
	succeed(t, err)
	edit := strings.NewReplacer("newName: registry.example.com/", "newName: ours.example.com/", "# components:", "components:", "#   - ", "  - ")
	succeed(t, os.WriteFile(path, []byte(edit.Replace(string(text))), 0o600))
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	succeed(t, err)
	text, err = built.AsYaml()
	succeed(t, err)

	c := sandboxtest.Start(t)
	c.Apply(string(text))
	container := c.Installed(sandbox.SystemNamespace, "muster").Spec.Template.Spec.Containers[0]
	if !strings.HasPrefix(container.Image, "ours.") || !slices.Contains(container.Args, "--demand-image="+container.Image) ||
		!slices.Contains(container.Args, "--trust-user-info") {
		t.Errorf("got image %s and arguments %v", container.Image, container.Args)
	}
	_, err = c.Client.AdmissionregistrationV1().MutatingAdmissionPolicyBindings().Get(t.Context(), "muster-default-scheduler", metav1.GetOptions{})
	succeed(t, err)
}
