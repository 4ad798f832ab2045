package plugins

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/placement"
)

// Refusals of the probe's own. Each completes "3 node(s) ...".
const (
	refusedGone   = "are gone"
	refusedVolume = "are not where its volumes or devices are"
	refusedSpread = "would break its topology spread"
)

// maxSpread bounds the gangs for which PreFilter is run again every few members, so that no plan stalls the loop.
const maxSpread = 2000

// Probe runs the stock filters for a plan. It may only be used between scheduling cycles, on their goroutine, since it
// works on their snapshot.
type Probe struct {
	Context  context.Context //nolint:containedctx // placement, which calls the probe, has no use for one
	Cache    cache.Cache
	Snapshot *cache.Snapshot
	Claims   corelisters.PersistentVolumeClaimLister
	// Framework returns the profile for a scheduler name, or any profile for a name that is not ours.
	Framework func(schedulerName string) framework.Framework
	// Promised yields the slots that matter, which the cache does not show.
	Promised func(entangledOnly bool, matters func(*gang.Shape) bool) iter.Seq2[*gang.Shape, *placement.Node]
	// Absent yields the pods that a plan would evict.
	Absent func() iter.Seq[*corev1.Pod]
}

var _ placement.Filters = &Probe{}

// trial is one plan's view of the cluster: the snapshot, with stand-ins for the slots and the plan's own pods.
type trial struct {
	*Probe
	err       error
	entangled bool
	standIns  []*corev1.Pod
	hidden    []fwk.PodInfo

	want      placement.Want
	pod       *corev1.Pod
	framework framework.Framework
	state     fwk.CycleState
	allowed   *fwk.PreFilterResult
	// spreadKeys are the labels that the shape is spread over. A domain that has had a pod since PreFilter is used:
	// for the others, PreFilter's counts still hold and its minimum can only be too low, so it need not be run again.
	spreadKeys []string
	used       map[[2]string]bool
}

type probeMark struct{}

// Clone has nothing to copy.
func (m probeMark) Clone() fwk.StateData { return m }

// Begin starts a trial.
func (p *Probe) Begin(wants []placement.Want) placement.Trial {
	t := &trial{Probe: p, entangled: placement.Entangled(wants)}
	if t.err = p.Cache.UpdateSnapshot(klog.FromContext(p.Context), p.Snapshot); t.err != nil {
		return t
	}
	for pod := range p.Absent() {
		if slices.ContainsFunc(wants, func(w placement.Want) bool { return placement.Conflict(w.Shape, pod) }) {
			t.hide(pod)
		}
	}
	matters := func(other *gang.Shape) bool {
		return slices.ContainsFunc(wants, func(w placement.Want) bool {
			return constrains(w.Shape, other) || placement.Conflict(w.Shape, other.Pod)
		})
	}
	for shape, node := range p.Promised(!t.entangled, matters) {
		t.standIn(shape.Pod, node.Name)
	}
	return t
}

// constrains reports whether a rule of one shape could be about the other. It errs towards yes.
func constrains(shape, other *gang.Shape) bool {
	if !shape.Entangled {
		return false
	}
	selectors := []*metav1.LabelSelector{}
	for _, c := range shape.Pod.Spec.TopologySpreadConstraints {
		selectors = append(selectors, c.LabelSelector)
	}
	for _, term := range affinityTerms(shape.Pod) {
		selectors = append(selectors, term.LabelSelector)
	}
	return len(gang.HostPorts(shape.Pod)) > 0 && len(gang.HostPorts(other.Pod)) > 0 ||
		slices.ContainsFunc(selectors, func(s *metav1.LabelSelector) bool { return placement.MaySelect(s, other.Pod) })
}

func affinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	return slices.Concat(fwk.GetPodAffinityTerms(pod.Spec.Affinity), fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity))
}

// standIn puts a copy of a pod on a node of the snapshot.
func (t *trial) standIn(like *corev1.Pod, node string) *framework.PodInfo {
	pod := *like
	pod.UID, pod.Spec.NodeName, pod.Spec.Volumes, pod.DeletionTimestamp = types.UID("slot-"+strconv.Itoa(len(t.standIns))), node, nil, nil
	info, _ := framework.NewPodInfo(&pod) // terms that do not parse are refused by PreFilter
	if t.Snapshot.AssumePod(info) == nil {
		t.standIns = append(t.standIns, &pod)
	}
	return info
}

// hide takes a pod off its node in the snapshot.
func (t *trial) hide(pod *corev1.Pod) {
	node, err := t.Snapshot.Get(pod.Spec.NodeName)
	if err != nil {
		return
	}
	if i := slices.IndexFunc(node.GetPods(), func(info fwk.PodInfo) bool { return info.GetPod().UID == pod.UID }); i >= 0 {
		if info := node.GetPods()[i]; node.RemovePod(klog.FromContext(t.Context), info.GetPod()) == nil {
			t.hidden = append(t.hidden, info)
		}
	}
}

// End leaves the snapshot as it was. It needs the last stand-in to go first.
func (t *trial) End() {
	logger := klog.FromContext(t.Context)
	for _, pod := range slices.Backward(t.standIns) {
		if err := t.Snapshot.ForgetPod(logger, pod); err != nil {
			logger.Error(err, "Could not take a planned pod out of the snapshot")
		}
	}
	for _, info := range t.hidden {
		if node, err := t.Snapshot.Get(info.GetPod().Spec.NodeName); err == nil {
			node.AddPodInfo(info)
		}
	}
}

// Start runs PreFilter for a shape.
func (t *trial) Start(want placement.Want) string {
	if t.err != nil {
		return t.err.Error()
	}
	if want != t.want {
		t.want, t.pod, t.spreadKeys = want, t.podFor(want), nil
		t.framework = t.Framework(t.pod.Spec.SchedulerName)
		for _, c := range t.pod.Spec.TopologySpreadConstraints {
			if c.WhenUnsatisfiable == corev1.DoNotSchedule {
				t.spreadKeys = append(t.spreadKeys, c.TopologyKey)
			}
		}
	}
	if len(t.spreadKeys) > 0 && want.Count > maxSpread {
		return fmt.Sprintf("a gang can have at most %d members with a DoNotSchedule topology spread: use ScheduleAnyway, or a smaller minimum", maxSpread)
	}
	t.state, t.used = framework.NewCycleState(), nil
	t.state.Write(probeKey, probeMark{})
	allowed, status, _ := t.framework.RunPreFilterPlugins(t.Context, t.state, t.pod)
	if !status.IsSuccess() {
		return status.Message()
	}
	t.allowed = allowed
	t.state.GetSkipFilterPlugins().Insert(names.NodeResourcesFit) // placement counts room itself, with slots and without victims
	return ""
}

// podFor strips from a group's example the claims that each member will have for itself. Shared volumes stay.
func (t *trial) podFor(want placement.Want) *corev1.Pod {
	if want.Own || !want.Shape.Claims {
		return want.Shape.Pod
	}
	pod := *want.Shape.Pod
	pod.Spec.ResourceClaims = nil
	pod.Spec.Volumes = slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(v corev1.Volume) bool {
		if v.PersistentVolumeClaim == nil {
			return v.Ephemeral != nil
		}
		claim, err := t.Claims.PersistentVolumeClaims(pod.Namespace).Get(v.PersistentVolumeClaim.ClaimName)
		return err != nil || !slices.ContainsFunc(claim.Spec.AccessModes, func(mode corev1.PersistentVolumeAccessMode) bool {
			return mode == corev1.ReadWriteMany || mode == corev1.ReadOnlyMany
		})
	})
	return &pod
}

// Check runs Filter on one node.
func (t *trial) Check(n *placement.Node) string {
	for _, key := range t.spreadKeys {
		if t.used[[2]string{key, n.Label(key)}] {
			return refusedSpread
		}
	}
	info, err := t.Snapshot.Get(n.Name)
	if err != nil {
		return refusedGone
	}
	if !t.allowed.AllNodes() && !t.allowed.NodeNames.Has(n.Name) {
		return refusedVolume
	}
	status := t.framework.RunFilterPlugins(t.Context, t.state, t.pod, info)
	if status.IsSuccess() {
		return ""
	}
	if status.Plugin() == names.PodTopologySpread && len(t.spreadKeys) == 1 {
		t.use(n) // its domain's other nodes would fare no better
		return refusedSpread
	}
	return strings.TrimPrefix(cmp.Or(status.Message(), "are refused by "+status.Plugin()), "node(s) ")
}

func (t *trial) use(n *placement.Node) {
	if t.used == nil {
		t.used = map[[2]string]bool{}
	}
	for _, key := range t.spreadKeys {
		t.used[[2]string{key, n.Label(key)}] = true
	}
}

// Place shows the filters one more pod of the plan.
func (t *trial) Place(n *placement.Node) {
	if !t.entangled {
		return
	}
	placed := t.standIn(t.pod, n.Name)
	node, err := t.Snapshot.Get(n.Name)
	switch affine := len(affinityTerms(t.pod)) > 0; {
	case err != nil:
	case len(t.spreadKeys) == 0 && affine:
		t.framework.RunPreFilterExtensionAddPod(t.Context, t.state, t.pod, placed, node)
	case affine: // AddPod would also update the spread, and gets its minimum wrong across nodes
		t.Start(t.want)
	default:
		t.use(n)
	}
}
