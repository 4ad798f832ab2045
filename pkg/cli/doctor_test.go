package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/manifests"
)

// patient is a cluster with the manifests installed. The test plays the Deployment's controller and kubelet.
type patient struct {
	*sandboxtest.Story
	t            *testing.T
	installation *sandboxtest.Installation
}

func newPatient(t *testing.T) patient {
	t.Parallel()
	s := sandboxtest.NewStory(t)
	return patient{s, t, s.Install()}
}

func (p patient) must(_ any, err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p patient) setStatus(namespace, name, status string) {
	p.t.Helper()
	p.must(p.Client.CoreV1().Pods(namespace).Patch(p.t.Context(), name, types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status"))
}

// replicas replaces the scheduler's pods in a namespace with two that are ready.
func (p patient) replicas(namespace string, flags ...string) {
	p.t.Helper()
	pods := p.Client.CoreV1().Pods(p.Namespace(namespace))
	p.must(nil, pods.DeleteCollection(p.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	for _, name := range []string{"muster-a", "muster-b"} {
		template := p.installation.Spec.Template.DeepCopy()
		template.Name, template.Spec.Containers[0].Args = name, append(template.Spec.Containers[0].Args, flags...)
		p.must(pods.Create(p.t.Context(), &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{}))
		p.setStatus(namespace, name, `{"conditions":[{"type":"Ready","status":"True"}]}`)
	}
}

func (p patient) lease(acquired time.Time) {
	p.Apply(fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: muster},
  spec: {holderIdentity: muster-a_1, leaseDurationSeconds: 3600, acquireTime: %[1]q, renewTime: %[1]q}}`, acquired.Format(metav1.RFC3339Micro)))
}

// shows runs the command until its screen has every piece, since RBAC takes a moment to follow an edit.
func (p patient) shows(flags []string, pieces ...string) string {
	p.t.Helper()
	var screen string
	defer func() {
		if p.t.Failed() {
			p.t.Log(screen)
		}
	}()
	p.Eventually(fmt.Sprintf("the doctor to say %q", pieces), func() bool {
		screen = typed(append([]string{"muster", "doctor", "--kubeconfig", p.Kubeconfig}, flags...)...)
		words := strings.Join(strings.Fields(screen), " ")
		return !slices.ContainsFunc(pieces, func(piece string) bool { return !strings.Contains(words, piece) })
	})
	return screen
}

func (p patient) says(pieces ...string) string {
	p.t.Helper()
	return p.shows(nil, pieces...)
}

func TestDoctorFindsAWorkingClusterHealthy(t *testing.T) {
	p := newPatient(t)
	p.replicas("muster-system")
	p.AddNodes(world.Nodes{})
	p.Apply(manifests.Text("examples/queues.yaml"))
	flags, _ := p.installation.Flags()
	p.StartScheduler(flags...)
	p.Submit(world.App{Name: "first", Executors: 1})
	p.Await("first", world.Completed.Is(1))
	p.Submit(world.App{Name: "second", Executors: 1}, world.App{Name: "waits", Executors: 9})
	p.Await("second", world.Completed.Is(1))
	screen := p.says("ok server Kubernetes 1.", "ok scheduler 2 replicas ready, serving muster", "ok permissions", "ok leader",
		"ok queue file ConfigMap muster-queues is valid", "ok names", "ok Spark pods no fault in 5 pods")
	if lines := strings.Count(screen, "\n"); lines != 7 {
		t.Errorf("it said more:\n%s", screen)
	}

	p.SetQueues("queues: [{name: a, colour: red}]")
	p.says("problem queue file the last edit was refused", "colour", "found 1 problem")
}

func TestDoctorNamesWhatIsWrongWithAnInstallation(t *testing.T) {
	p := newPatient(t)
	p.says("warning scheduler namespace muster-system has no pod", "skipped permissions", "problem leader no scheduler has led", "ok queue file there is none")
	p.shows([]string{"--leader-elect=false"}, "skipped leader")
	p.replicas("muster-system")
	p.lease(time.Now().Add(-3 * time.Hour))
	p.says("problem leader the Lease of muster-a ran out 120m ago")
	p.lease(time.Now())

	const pulling = `{"conditions":null,"containerStatuses":[{"name":"scheduler","state":{"waiting":{"reason":"ImagePullBackOff"}}}]}`
	p.setStatus("muster-system", "muster-a", pulling)
	p.says("warning scheduler 1 of 2 replicas ready: muster-a is in ImagePullBackOff")
	p.setStatus("muster-system", "muster-b", pulling)
	p.says("problem scheduler no replica is ready")
	p.replicas("muster-system", "--leader-elect=false")
	p.says("problem scheduler 2 replicas run with --leader-elect=false")

	p.replicas("muster-system", "-v", "2", "--queues-configmap", "ours")
	p.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: ours}, data: {queues.yml: ""}}`)
	p.says("problem permissions service account muster may not create configmaps ours-state, patch configmaps ours-state:",
		"problem queue file nothing new is admitted", "only queues.yml", "found 2 problems")

	p.replicas("muster-system", "--trust-user-info")
	p.says("problem user.info it is trusted but")
	p.Apply(manifests.Text("user-info/policy.yaml"))
	p.says("ok user.info")

	p.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: yk, namespace: default, labels: {component: yunikorn-scheduler}}, spec: {containers: [{name: a, image: a}]}}`)
	p.says("ok names")
	p.replicas("muster-system", "--scheduler-name=yunikorn")
	p.replicas("other")
	p.says("problem names Muster serves yunikorn while YuniKorn runs as pod default/yk", "problem names the Muster in namespace other serves muster too")

	p.must(nil, p.Client.RbacV1().ClusterRoleBindings().Delete(t.Context(), "muster", metav1.DeleteOptions{}))
	p.says("problem permissions service account muster may not list namespaces")
}

func TestDoctorFollowsSparkPods(t *testing.T) {
	p := newPatient(t)
	p.lease(time.Now().Add(-10 * time.Minute))
	add := func(app, role, scheduler, node string, scheduled time.Time) {
		p.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s-%[2]s, namespace: default, labels: {spark-app-selector: %[1]s, spark-role: %[2]s}},
  spec: {schedulerName: %[3]q, nodeName: %[4]q, containers: [{name: a, image: a}]}}`, app, role, scheduler, node))
		if !scheduled.IsZero() {
			p.setStatus("default", app+"-"+role, fmt.Sprintf(`{"conditions":[{"type":"PodScheduled","status":"True","lastTransitionTime":%q}]}`, scheduled.Format(time.RFC3339)))
		}
	}
	never, long, lately, soon := time.Time{}, time.Now().Add(-time.Hour), time.Now().Add(-time.Minute), time.Now().Add(time.Minute)
	add("typo", "driver", "mustre\x1b[2J", "", never)
	add("queued", "driver", "volcano", "", never)
	add("served", "driver", "volcano", "node", soon)
	add("inherited", "driver", "muster", "node", long)
	add("stolen", "driver", "muster", "node", lately)
	add("inherited", "executor", "default-scheduler", "node", long)
	add("served", "executor", "muster", "node", long)

	screen := p.says("problem Spark pods something other than Muster bound default/stolen-driver, so",
		`warning Spark pods the driver names "muster" and the executors "default-scheduler" in default/inherited-driver,`,
		`warning Spark pods the driver names "volcano" and the executors "muster" in default/served-driver,`)
	if strings.Contains(screen, "typo") {
		t.Errorf("it did not give a scheduler time to answer:\n%s", screen)
	}

	var later strings.Builder
	d := &doctor{client: p.Client, out: &later, now: time.Now().Add(2 * schedulerPatience), settings: schedulerSettings{names: []string{"muster"}}}
	p.must(nil, d.checkSparkPods(t.Context()))
	wantOnScreen(t, later.String(), `nobody seems to serve scheduler "mustre\x1b[2J", which has said nothing of default/typo-driver`, "Muster serves muster")
	if strings.Contains(later.String(), "queued") {
		t.Errorf("it blamed a scheduler that is at work:\n%s", later.String())
	}

	p.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: tenant, namespace: team}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant, namespace: ` + p.Namespace("team") + `},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}, subjects: [{kind: User, name: ann}]}`)
	screen = p.shows([]string{"--as=ann", "-n", "team"}, "skipped scheduler", "skipped leader", "skipped queue file", "skipped names",
		"ok Spark pods no fault in 0 pods in namespace team")
	if strings.Contains(screen, "problem") {
		t.Errorf("a tenant's lack of rights is no problem:\n%s", screen)
	}
}

func TestDoctorReadsTheServersVersion(t *testing.T) {
	for want, info := range map[string]apiversion.Info{
		"ok server Kubernetes 1.33":                 {Major: "1", Minor: "33+", GitVersion: "v1.33.4-eks-1"},
		"problem server Kubernetes 1.30 is too old": {Major: "1", Minor: "30"},
		"problem server Kubernetes 1.31 is too old": {Major: "1", Minor: "34", EmulationMajor: "1", EmulationMinor: "31"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(info) }))
		var screen strings.Builder
		d := &doctor{client: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), out: &screen, check: "server"}
		if err := d.checkServer(); err != nil {
			t.Error(err)
		}
		wantOnScreen(t, screen.String(), want)
		server.Close()
		wantOnScreen(t, typed("muster", "doctor", "--server", server.URL), "asking the API server for its version")
	}
}
