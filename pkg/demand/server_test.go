package demand

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"muster.dev/muster/internal/sandbox/autoscaler"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/pkg/gang"
)

// home is a namespace under the restricted profile, with no more rights than the package comment lists.
const home = `
apiVersion: v1
kind: Namespace
metadata: {name: HOME, labels: {pod-security.kubernetes.io/enforce: restricted}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: demand, namespace: HOME}
rules:
- {apiGroups: [""], resources: [pods, podtemplates], verbs: [list, create, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: demand, namespace: HOME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: demand}
subjects: [{kind: ServiceAccount, namespace: HOME, name: muster}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: detect}
rules: [{apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: HOME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: detect}
subjects: [{kind: ServiceAccount, namespace: HOME, name: muster}]
`

const zonalVolumes = `
apiVersion: v1
kind: Namespace
metadata: {name: team}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: only-b}
provisioner: disks
allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [b]}]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: in-b}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  csi: {driver: disks, volumeHandle: one}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [b]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: team}
spec: {volumeName: in-b, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}
`

const karpenter = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodepools.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodePool, plural: nodepools}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

// hijack gives new pods to another scheduler, as some schedulers' webhooks do.
const hijack = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: hijack}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: HOME}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{spec: Object.spec{schedulerName: "other"}}'}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: hijack}
spec: {policyName: hijack}
`

type tripper func(*http.Request) (*http.Response, error)

func (f tripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// story is one leader after another, in a namespace of their own.
type story struct {
	*testing.T
	*Controller
	cluster   *sandboxtest.Cluster
	namespace string
	stop      func()

	writes, lists, changes atomic.Int32
	// flaky makes every third write seem to fail, although it went through.
	flaky atomic.Bool
}

func (s *story) apply(manifests string) {
	s.cluster.Apply(strings.ReplaceAll(manifests, "HOME", s.namespace))
}

// lead stops the leader, if there is one, and starts another with a wish.
func (s *story) lead(mode Mode, wish ...Gang) {
	s.stop()
	config := s.cluster.As(s.namespace, "muster")
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return tripper(func(r *http.Request) (*http.Response, error) {
			reply, err := next.RoundTrip(r)
			if r.Method == http.MethodGet {
				s.lists.Add(1)
			} else if s.writes.Add(1)%3 == 0 && s.flaky.Load() && err == nil {
				_ = reply.Body.Close()
				return nil, http.ErrHandlerTimeout
			}
			return reply, err
		})
	})
	ctx, cancel := context.WithCancel(s.Context())
	factory := informers.NewSharedInformerFactory(s.cluster.Client, 0)
	c := New(kubernetes.NewForConfigOrDie(config), factory, Options{
		Mode: mode, Namespace: s.namespace, Settle: time.Millisecond, Resync: 100 * time.Millisecond, OnChange: func() { s.changes.Add(1) },
	})
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	c.Set(wish)
	var running sync.WaitGroup
	running.Go(func() { c.Run(ctx) })
	s.Controller, s.stop = c, func() { cancel(); running.Wait(); factory.Shutdown() }
}

func (s *story) until(what string, happened func() bool) {
	s.Helper()
	if wait.PollUntilContextTimeout(s.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return happened(), nil }) != nil {
		s.Fatalf("waited in vain for %s; the pods are: %s", what, s.standing())
	}
}

func (s *story) pods() []corev1.Pod {
	return must(s.cluster.Client.CoreV1().Pods(s.namespace).List(s.Context(), metav1.ListOptions{})).Items
}

func (s *story) owners() []corev1.PodTemplate {
	return must(s.cluster.Client.CoreV1().PodTemplates(s.namespace).List(s.Context(), metav1.ListOptions{})).Items
}

// standing counts each gang's marked pods, as in "a=2 b=3". Pods that are not marked, or have no owner, count under "?".
func (s *story) standing() string {
	counts, names := map[string]int{}, map[types.UID]string{}
	for _, owner := range s.owners() {
		names[owner.UID] = strings.TrimPrefix(owner.Annotations[AnnotationFor], "team/")
		counts[names[owner.UID]] = 0
	}
	for _, pod := range s.pods() {
		if name := names[metav1.GetControllerOf(&pod).UID]; name != "" && len(pod.Status.Conditions) == 1 {
			counts[name]++
		} else {
			counts["?"]++
		}
	}
	var words []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		words = append(words, fmt.Sprint(name, "=", counts[name]))
	}
	return strings.Join(words, " ")
}

func (s *story) await(want string) {
	s.Helper()
	s.until(fmt.Sprintf("%q", want), func() bool { return s.standing() == want })
}

// rest waits for a few rounds of reads, and expects no write meanwhile.
func (s *story) rest() {
	s.Helper()
	writes, lists := s.writes.Load(), s.lists.Load()
	s.until("a few resyncs", func() bool { return s.lists.Load() >= lists+6 })
	if made := s.writes.Load() - writes; made != 0 {
		s.Errorf("made %d writes at rest", made)
	}
}

// scale runs one step of an autoscaler with nodes of 4 cores: up to 2 in zone a, then 9 in zone b, then 9 with GPUs.
func (s *story) scale(want string) {
	s.Helper()
	room := corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("16Gi")}
	withGPU := corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1"), "hugepages-2Mi": resource.MustParse("1Gi")}
	maps.Copy(withGPU, room)
	a := autoscaler.Autoscaler{Client: s.cluster.Client, Pools: []autoscaler.Pool{
		{Name: "a", Max: 2, Room: room, Labels: map[string]string{corev1.LabelTopologyZone: "a"}},
		{Name: "b", Max: 9, Room: room, Labels: map[string]string{corev1.LabelTopologyZone: "b"}},
		{Name: "gpu", Max: 9, Room: withGPU, Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}},
	}}
	if got := strings.Join(must(a.Step(s.Context())), " "); got != want {
		s.Errorf("the autoscaler added %q, want %q", got, want)
	}
}

// shrink has an autoscaler remove the nodes that it finds no use for, and expects so many to stay.
func (s *story) shrink(want int) {
	s.Helper()
	a := autoscaler.Autoscaler{Client: s.cluster.Client, Unneeded: time.Nanosecond}
	for range 2 { // one step finds a node empty, and the next removes it
		must(a.Step(s.Context()))
	}
	if got := len(must(s.cluster.Client.CoreV1().Nodes().List(s.Context(), metav1.ListOptions{})).Items); got != want {
		s.Errorf("the autoscaler kept %d nodes, want %d", got, want)
	}
}

func (s *story) tidy() {
	s.stop()
	ctx, core := context.WithoutCancel(s.Context()), s.cluster.Client.CoreV1()
	must(0, core.Pods(s.namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	must(0, core.Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}

func tell(t *testing.T, cluster *sandboxtest.Cluster, name string, body func(*story)) {
	t.Run(name, func(t *testing.T) {
		s := &story{T: t, cluster: cluster, namespace: name, stop: func() {}}
		s.apply(home)
		defer s.tidy()
		body(s)
	})
}

func TestWhatAnAutoscalerAdds(t *testing.T) {
	cluster := sandboxtest.Start(t)
	cluster.Apply(zonalVolumes)
	driver := group("driver", 1, "cpu: 1", "")
	const executors = "labelSelector: {matchLabels: {role: executor}}, matchLabelKeys: [app]"
	oneZone := gangOf("pi", group("executor", 3, "cpu: 4", ""))
	oneZone.Topology.Mode = gang.Required
	rather := oneZone
	rather.Topology.Mode = gang.Preferred

	for name, row := range map[string]struct {
		gang  Gang
		nodes string
	}{
		"the-whole-gang-at-once": {gangOf("pi", driver, group("executor", 7, "cpu: 2, memory: 4915Mi", "")), "a-0 a-1 b-0 b-1"},
		"gpus-for-executors-only": {gangOf("pi", driver, group("executor", 2, "cpu: 4, nvidia.com/gpu: 1, hugepages-2Mi: 4Mi",
			"tolerations: [{key: gpu, operator: Exists}]")), "gpu-0 gpu-1 a-0"},
		"a-node-selector": {gangOf("pi", group("executor", 2, "cpu: 4", "nodeSelector: {topology.kubernetes.io/zone: b}")), "b-0 b-1"},
		"anti-affinity": {gangOf("pi", driver, group("executor", 3, "cpu: 1",
			"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, "+executors+"}]}}")), "a-0 a-1 b-0"},
		"affinity-to-the-driver": {gangOf("pi", group("driver", 1, "cpu: 1", "nodeSelector: {topology.kubernetes.io/zone: b}"), group("executor", 2, "cpu: 4",
			"affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {role: driver}}}]}}")), "b-0 b-1 b-2"},
		"spread": {gangOf("pi", group("executor", 2, "cpu: 1",
			"topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, minDomains: 2, whenUnsatisfiable: DoNotSchedule, "+executors+"}]")), "a-0 b-0"},
		"host-ports":       {gangOf("pi", group("executor", 2, "cpu: 1", "containers: [{name: c, ports: [{hostPort: 7079}]}]")), "a-0 a-1"},
		"a-required-zone":  {oneZone, "a-0 a-1"},
		"a-preferred-zone": {rather, "a-0 a-1 b-0"},
		"a-bound-volume":   {gangOf("pi", group("executor", 1, "cpu: 1", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")), "b-0"},
		"a-volume-to-make": {gangOf("pi", group("executor", 1, "cpu: 1", "volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: only-b}}}}]")), "b-0"},
	} {
		tell(t, cluster, name, func(s *story) {
			s.lead(On, row.gang)
			s.await(fmt.Sprint("pi=", row.gang.size()))
			s.scale(row.nodes)
			s.scale("")
		})
	}
}

func TestTheLifeOfDemand(t *testing.T) {
	cluster := sandboxtest.Start(t)
	sized := func(name string, executors int) Gang { return gangOf(name, group("executor", executors, "cpu: 4", "")) }

	tell(t, cluster, "pods-stay-until-members-come", func(s *story) {
		s.lead(On, sized("a", 2), sized("never", DefaultMaxPods))
		s.await("a=2")
		s.scale("a-0 a-1")
		if owners := s.owners()[0].OwnerReferences; len(owners) != 1 || owners[0].Kind != "ServiceAccount" || !s.Covers("a") || s.Covers("never") {
			s.Errorf("the owner's owners are %v; covers a: %t, never: %t", owners, s.Covers("a"), s.Covers("never"))
		}
		s.Set([]Gang{mirror(sized("a", 2)), mirror(sized("had-room", 1))})
		s.rest()
		s.shrink(2)
		s.Set([]Gang{mirror(sized("a", 1))})
		s.await("a=1")
		s.shrink(1)
		s.Set(nil)
		s.await("")
	})
	tell(t, cluster, "slots-are-not-free-room", func(s *story) {
		s.lead(On, sized("old", 2))
		s.await("old=2")
		s.scale("a-0 a-1")
		s.Set([]Gang{mirror(sized("admitted", 2)), sized("asks", 1)})
		s.await("admitted=2 asks=1")
		s.scale("b-0")
	})
	tell(t, cluster, "a-new-shape-gets-new-pods", func(s *story) {
		s.lead(On, sized("a", 3))
		s.await("a=3")
		s.Set([]Gang{gangOf("a", group("executor", 4, "cpu: 1", ""))})
		s.await("a=4")
		s.scale("a-0")
	})
	tell(t, cluster, "a-new-leader-adopts-and-cleans-up", func(s *story) {
		s.lead(On, sized("a", 2), sized("b", 1))
		s.await("a=2 b=1")
		uids := func() (uids []types.UID) {
			for _, pod := range s.pods() {
				if pod.Labels[LabelGang] == ownerName("a") {
					uids = append(uids, pod.UID)
				}
			}
			return uids
		}
		before := uids()
		s.lead(On, mirror(sized("a", 2)))
		if s.await("a=2"); !slices.Equal(before, uids()) {
			s.Error("the pods were made again")
		}
		s.lead(Off, sized("a", 2))
		s.await("")
	})
	tell(t, cluster, "lost-pods-and-replies-are-made-good", func(s *story) {
		s.flaky.Store(true)
		s.lead(On, sized("a", 6))
		s.await("a=6")
		must(0, cluster.Client.CoreV1().Pods(s.namespace).Delete(s.Context(), s.pods()[0].Name, metav1.DeleteOptions{}))
		s.await("a=6")
		s.Set(nil)
		s.await("")
	})
	tell(t, cluster, "a-refused-gang-leaves-no-part", func(s *story) {
		s.apply(`---
{apiVersion: v1, kind: LimitRange, metadata: {name: small, namespace: HOME}, spec: {limits: [{type: Container, max: {cpu: 2}}]}}`)
		s.lead(On, gangOf("large", group("driver", 1, "cpu: 1", ""), group("executor", 2, "cpu: 4", "")), gangOf("small", group("driver", 1, "cpu: 1", "")))
		s.until("the refusal", func() bool { return !s.Covers("large") && s.changes.Load() > 0 })
		s.await("small=1")
		must(0, cluster.Client.CoreV1().LimitRanges(s.namespace).Delete(s.Context(), "small", metav1.DeleteOptions{}))
		s.await("large=3 small=1")
		s.until("the cover", func() bool { return s.Covers("large") })
	})
	tell(t, cluster, "no-pod-is-made-that-would-be-scheduled", func(s *story) {
		if _, err := cluster.Client.AdmissionregistrationV1().MutatingAdmissionPolicies().List(s.Context(), metav1.ListOptions{}); err != nil {
			s.Skip("this API server has no mutating admission policies")
		}
		s.apply(hijack)
		g := sized("a", 2)
		sample := offline(Options{}).batches(&g)[0].pod
		s.until("the policy", func() bool {
			pod, err := cluster.Client.CoreV1().Pods(s.namespace).Create(s.Context(), sample, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err == nil && schedulable(pod)
		})
		s.lead(On, g)
		if s.until("the refusal", func() bool { return !s.Covers("a") }); s.standing() != "" {
			s.Errorf("the pods are: %s", s.standing())
		}
	})
	tell(t, cluster, "auto-follows-the-autoscaler", func(s *story) {
		s.apply(`---
{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster-autoscaler-status, namespace: HOME,
 annotations: {cluster-autoscaler.kubernetes.io/last-updated: "2020-01-02 15:04:05.9 +0000 UTC"}}}`)
		s.lead(Auto, sized("a", 1))
		if s.rest(); s.Active() || s.Covers("a") {
			s.Error("active with only a long-gone autoscaler")
		}
		must(0, (&autoscaler.Autoscaler{Client: cluster.Client}).Announce(s.Context()))
		s.await("a=1")
		must(0, cluster.Client.CoreV1().ConfigMaps("kube-system").Delete(s.Context(), statusName, metav1.DeleteOptions{}))
		s.await("")
		s.apply(karpenter)
		if s.await("a=1"); s.changes.Load() != 3 {
			s.Errorf("told of %d changes, want 3", s.changes.Load())
		}
	})
}
