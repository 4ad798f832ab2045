package install

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/manifests"
	"muster.dev/muster/pkg/demand"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

// tour takes the installed scheduler through everything that makes it call the API server.
type tour struct {
	*sandboxtest.Story
	t     *testing.T
	proxy *faultproxy.Proxy
}

func TestTheSchedulerNeedsEveryGrantAndNoOther(t *testing.T) {
	t.Parallel()
	log, flags := newAuditLog(t)
	// Without streamed lists, as in Kubernetes 1.33, an informer lists before it watches.
	flags = append(flags, "--feature-gates=WatchList=false", "--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
	s := tour{Story: sandboxtest.Start(t, flags...).Story(world.Options{}), t: t}
	installation := s.Install()
	s.proxy, _ = s.Proxy()
	installation.RESTConfig.Host = s.proxy.RESTConfig.Host
	defer func() {
		if _, forbidden := log.read(t); len(forbidden) > 0 {
			t.Errorf("the chart's RBAC forbade:\n%s", strings.Join(forbidden, "\n"))
		}
	}()

	s.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster-autoscaler-status, namespace: kube-system}}`)
	s.AddNodes(world.Nodes{CPU: "8"})
	first := s.startReplica(installation)
	leader := s.awaitLeaderOtherThan("")
	s.startReplica(installation)

	s.queueEdits()
	s.reclaim()
	s.deadline()
	s.demand()
	s.volumes()
	s.devices()
	s.operators()

	if code := first.Terminate(); code != 0 {
		t.Errorf("the leader left with code %d", code)
	}
	s.awaitLeaderOtherThan(leader)
	s.run(world.App{Name: "after-failover", Executors: 1})

	needs, _ := log.read(t)
	if spare := spare(manifests.Grants(), needs); len(spare) > 0 {
		t.Errorf("the chart's RBAC grants more than the scheduler used:\n%s", strings.Join(spare, "\n"))
	}
}

// startReplica returns once the Deployment's probes pass, which a rolling update needs of a standby too.
func (s tour) startReplica(installation *sandboxtest.Installation) *sandbox.Scheduler {
	flags, probes := installation.Flags()
	scheduler := s.StartScheduler(flags...)
	container := installation.Spec.Template.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		s.Eventually(probe.HTTPGet.Path+" to pass", func() bool {
			response, err := http.Get(probes + probe.HTTPGet.Path)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}
	return scheduler
}

func (s tour) awaitLeaderOtherThan(former string) (holder string) {
	s.Eventually("a new leader", func() bool {
		if lease, err := s.Client.CoordinationV1().Leases(sandbox.SystemNamespace).Get(s.t.Context(), "muster", metav1.GetOptions{}); err == nil {
			holder = ptr.Deref(lease.Spec.HolderIdentity, "")
		}
		return holder != "" && holder != former
	})
	return holder
}

func (s tour) run(app world.App) {
	s.t.Helper()
	s.Submit(app)
	s.finish(app.Name)
}

func (s tour) finish(name string) {
	s.t.Helper()
	s.Await(name, world.Completed.Is(1))
	s.Finish(name)
	s.Await(name, world.Bound.Is(0))
}

// interfere annotates an object just before the scheduler's first write to a path, so that the write meets a conflict.
func (s tour) interfere(path string) func(*http.Request) {
	var once sync.Once
	return func(r *http.Request) {
		if r.URL.Path != path {
			return
		}
		once.Do(func() {
			patch := []byte(`{"metadata":{"annotations":{"example.com/edited":"meanwhile"}}}`)
			request := s.Client.CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath(strings.TrimSuffix(path, "/status")).Body(patch)
			if err := request.Do(context.Background()).Error(); err != nil {
				s.t.Error(err)
			}
		})
	}
}

const twoTeams = `
queues:
  - name: default
  - {name: a, resources: {guaranteed: {cpu: 4}}}
  - {name: b, resources: {guaranteed: {cpu: 4}}, properties: {preemption.delay: 1s}}
  - {name: small, resources: {max: {cpu: %d}}}
`

func (s tour) queueEdits() {
	s.SetQueues(fmt.Sprintf(twoTeams, 1))
	s.Eventually("the queue file to be saved", func() bool {
		state, err := s.Client.CoreV1().ConfigMaps(sandbox.SystemNamespace).Get(s.t.Context(), "muster-queues-state", metav1.GetOptions{})
		return err == nil && state.Data["origin"] != ""
	})
	conflict := s.interfere("/api/v1/namespaces/spark/pods/capped-driver/status")
	s.proxy.Set(faultproxy.Faults{Match: func(r *http.Request) bool { conflict(r); return false }})
	s.Submit(world.App{Name: "capped", Queue: "root.small", Executors: 2})
	s.Await("capped", world.Bound.Is(0), world.WaitsFor(reason.QueueFull, "root.small"))
	s.SetQueues(fmt.Sprintf(twoTeams, 3))
	s.finish("capped")
}

func (s tour) reclaim() {
	s.Submit(world.App{Name: "borrower", Queue: "root.a", Executors: 1, MaxExecutors: 7})
	s.Await("borrower", world.Completed.Is(1))
	s.Scale("borrower", 7)
	s.Await("borrower", world.Running.Is(7))
	s.run(world.App{Name: "owner", Queue: "root.b", Executors: 3})
	s.Await("borrower", world.ExecutorsLost.AtLeast(4))
	s.finish("borrower")
}

func (s tour) deadline() {
	s.Submit(world.App{Name: "hasty", Queue: "root.small", Executors: 5, Annotations: map[string]string{gang.AnnotationDeadline: "1s"}})
	s.Await("hasty", world.DriversLost.Is(1))
}

func (s tour) demand() {
	awaitDemand := func(pods, owners int) {
		s.Eventually(fmt.Sprint(pods, " demand pods"), func() bool {
			ours := metav1.ListOptions{LabelSelector: demand.LabelGang}
			havePods, err := s.Client.CoreV1().Pods(sandbox.SystemNamespace).List(s.t.Context(), ours)
			must(s.t, err)
			haveOwners, err := s.Client.CoreV1().PodTemplates(sandbox.SystemNamespace).List(s.t.Context(), ours)
			must(s.t, err)
			return len(havePods.Items) == pods && len(haveOwners.Items) == owners
		})
	}
	s.Submit(world.App{Name: "large", Executors: 9})
	awaitDemand(10, 1)
	s.AddNodes(world.Nodes{Name: "scaled", CPU: "8"})
	s.finish("large")
	awaitDemand(0, 0)
}

const staticVolume = `
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: static}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {storageClassName: static, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /data}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: disk, namespace: spark}
spec: {storageClassName: static, resources: {requests: {storage: 1Gi}}, accessModes: [ReadWriteOnce]}
`

func (s tour) volumes() {
	s.AddStorageClass("local")
	s.run(world.App{Name: "spills", Executors: 2, Volume: "local"})

	// The test plays the volume controller for a volume that exists already.
	s.Apply(staticVolume)
	volumes := s.Client.CoreV1().PersistentVolumes()
	_, err := volumes.Patch(s.t.Context(), "disk", types.MergePatchType, []byte(`{"status":{"phase":"Available"}}`), metav1.PatchOptions{}, "status")
	must(s.t, err)
	s.AddPods(world.Pod{Name: "stateful", CPU: "1", Edit: func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "disk", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}}}}
	}})
	s.Eventually("the volume to be claimed", func() bool {
		volume, err := volumes.Get(s.t.Context(), "disk", metav1.GetOptions{})
		return err == nil && volume.Spec.ClaimRef != nil
	})
	_, err = s.Client.CoreV1().PersistentVolumeClaims(world.DefaultNamespace).Patch(s.t.Context(), "disk", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"pv.kubernetes.io/bind-completed":"yes"}},"spec":{"volumeName":"disk"}}`), metav1.PatchOptions{})
	must(s.t, err)
	s.Await("stateful", world.Bound.Is(1))
}

const device = `
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpus}
spec: {driver: gpu.example.com, nodeName: node-0, pool: {name: node-0, generation: 1, resourceSliceCount: 1}, devices: [{name: gpu-0}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpu, namespace: spark}
spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}
`

// devices meets a conflict on the claim and then a refused binding, after which the claim has to be given back.
func (s tour) devices() {
	s.Apply(device)
	conflict := s.interfere("/apis/resource.k8s.io/v1/namespaces/spark/resourceclaims/gpu/status")
	givenBack := false // the proxy matches one request at a time
	s.proxy.Set(faultproxy.Faults{Fail: 1, Match: func(r *http.Request) bool {
		conflict(r)
		givenBack = givenBack || r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/resourceclaims/")
		return faultproxy.Bindings(r) && !givenBack
	}})
	s.AddPods(world.Pod{Name: "accelerated", CPU: "1", Edit: func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("gpu")}}
	}})
	s.Await("accelerated", world.Bound.Is(1))
}

const operatorObjects = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sparkapplications.sparkoperator.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: sparkoperator.k8s.io
  scope: Namespaced
  names: {kind: SparkApplication, plural: sparkapplications}
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podgroups.scheduling.x-k8s.io}
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups}
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: operated, namespace: spark}
spec: {executor: {gpu: {name: nvidia.com/gpu, quantity: 1}}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: grouped, namespace: spark}
spec: {minMember: 5}
`

// operators installs two CRDs late, and submits work that only their objects show not to fit.
func (s tour) operators() {
	s.Apply(operatorObjects)
	s.Submit(world.App{Name: "operated", Executors: 1, Labels: map[string]string{"sparkoperator.k8s.io/app-name": "operated"}})
	s.Await("operated", world.Bound.Is(0), world.Says("nvidia.com/gpu"))
	s.AddPods(world.Pod{Name: "grouped", Queue: "root.small", CPU: "1", Edit: func(pod *corev1.Pod) {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, "scheduling.x-k8s.io/pod-group", "grouped")
	}})
	s.Await("grouped", world.Bound.Is(0), world.WaitsFor(reason.QueueFull, "root.small"))
}
