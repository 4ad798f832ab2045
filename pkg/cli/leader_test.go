package cli

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/pkg/status/statustest"
)

// forwardingKubelet answers port-forwards to port 9080 of pod muster-1 by connecting them to target. It returns its own port.
func forwardingKubelet(t *testing.T, target string) int {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/portForward/muster-system/muster-1" {
			http.NotFound(w, r)
			return
		}
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
			go func() {
				<-accepted
				defer func() { _ = stream.Close() }()
				if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData || stream.Headers().Get(corev1.PortHeader) != "9080" {
					return
				}
				if pod, err := net.Dial("tcp", target); err == nil {
					go func() { _, _ = io.Copy(pod, stream); _ = pod.Close() }()
					_, _ = io.Copy(stream, pod)
				}
			}()
			return nil
		})
		if connection != nil {
			<-connection.CloseChan()
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

const leaderAndTenant = `
{apiVersion: v1, kind: Pod, metadata: {name: muster-1}, spec: {nodeName: node-0, containers: [{name: muster, image: muster}]}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: muster}, spec: {holderIdentity: muster-1_5f2e}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pods, namespace: ads}
rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pods, namespace: ads}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pods}
subjects: [{kind: ServiceAccount, name: tenant, namespace: ads}, {kind: ServiceAccount, name: lease-reader, namespace: ads}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lease}
rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lease}
subjects: [{kind: ServiceAccount, name: lease-reader, namespace: ads}]
`

func addTenantPods(t *testing.T, cluster *sandboxtest.Cluster) {
	const record = `{"v":1,"queue":"root.ads","admitted":"2026-01-02T03:04:05Z","groups":[{"name":"executor","count":3,"min":3,"requests":{"cpu":2000,"pods":1}}]}`
	for _, p := range []struct{ name, role, scheduler, node, record, status string }{
		{"etl-driver", "driver", "renamed", "node-0", record, `{}`},
		{"etl-exec-1", "executor", "renamed", "node-0", record, `{}`},
		{"etl-exec-2", "executor", "renamed", "", "", `{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable","message":"no node has 2 cores"}]}`},
		{"big-driver", "driver", "muster", "", "", `{"conditions":[{"type":"PodScheduled","status":"False","reason":"QueueFull","message":"needs 101\u001b[2J"}]}`},
		{"old-driver", "driver", "muster", "node-0", `{"v":`, `{"phase":"Succeeded"}`},
		{"foreign-driver", "driver", corev1.DefaultSchedulerName, "", "", `{}`},
	} {
		app, _, _ := strings.Cut(p.name, "-")
		cluster.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: ads, annotations: {muster.dev/admission: %q},
			labels: {spark-role: %s, spark-app-selector: spark-%s, spark-app-name: %[4]s}},
			spec: {schedulerName: %s, nodeName: %q, containers: [{name: spark, image: spark, resources: {requests: {cpu: 2}}}]}}`,
			p.name, p.record, p.role, app, p.scheduler, p.node))
		if _, err := cluster.Client.CoreV1().Pods("ads").Patch(t.Context(), p.name, types.MergePatchType,
			[]byte(`{"status":`+p.status+`}`), metav1.PatchOptions{}, "status"); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTheUsersRBACDecidesWhatTheySee(t *testing.T) {
	target := strings.TrimPrefix(statusFlag(t, statustest.NewSource(statustest.Cluster(8, 4))), "--status-url=http://")
	cluster := sandboxtest.Start(t)
	cluster.Namespace("ads")
	cluster.Apply(leaderAndTenant)
	addTenantPods(t, cluster)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-0"}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(forwardingKubelet(t, target))
	if _, err := cluster.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}

	admin := "--kubeconfig=" + cluster.Kubeconfig
	t.Run("an operator reaches the leader", func(t *testing.T) {
		wantOnScreen(t, typed("muster", admin, "queues"), "root.ads.stream Paused")
		wantOnScreen(t, typed("muster", admin, "apps", "-A"), "ml job-2 Starting")
	})
	t.Run("with no leader the pods still tell their story", func(t *testing.T) {
		wantOnScreen(t, typed("muster", admin, "apps", "-n", "ads", "--scheduler-namespace=elsewhere"),
			"Warning: no scheduler has led in namespace elsewhere", "big Waiting")
	})
	for _, account := range []string{"tenant", "lease-reader"} {
		t.Run(account+" sees only their own pods", func(t *testing.T) {
			as := "--kubeconfig=" + cluster.KubeconfigFor(cluster.As("ads", account))
			apps := typed("muster", as, "apps", "-n", "ads")
			wantOnScreen(t, apps, "you may not port-forward", "etl Starting root.ads 1/3 ", " NodesFull ", "big Waiting - - ", " QueueFull ", "old Finished")
			if strings.Contains(apps, "job-") || strings.Contains(apps, "foreign") {
				t.Error(apps)
			}
			wantOnScreen(t, typed("muster", as, "explain", "-n", "ads", "big"), `Why it waits (QueueFull):`, `needs 101\u001b[2J`)
			wantOnScreen(t, typed("muster", as, "explain", "-n", "ads", "etl-exec-2"), "no node has 2 cores", "3 x executor: 2 cores", "node-0: 2 bound")
			wantOnScreen(t, typed("muster", as, "explain", "-n", "ads", "job-1"), `has no application or pod "job-1"`)
			wantOnScreen(t, typed("muster", as, "apps", "-A"), "Error: pods is forbidden")
			wantOnScreen(t, typed("muster", as, "queues"), "is forbidden")
		})
	}
}
