// Package plugins joins admission to the scheduler framework. The plugin carries a pod through the extension points to
// the node that admission chose, and the probe lets a plan ask the stock filters. Neither decides anything.
package plugins

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"muster.dev/muster/pkg/admission"
)

// Name is the plugin's name in a scheduler profile.
const Name = "Muster"

// Why the plugin refuses a pod.
const (
	ReasonNoTurn    = "it has not been admitted"
	ReasonOtherNode = "node(s) do not hold its slot"
	ReasonNodeLost  = "its node lost the room for it while it waited to be bound"
	ReasonEnded     = "its application has ended"
)

const (
	turnKey  fwk.StateKey = Name + "/turn"
	probeKey fwk.StateKey = Name + "/probe"
	// longestHold is the framework's own cap. Admission's timers end a wait well before it.
	longestHold = 15 * time.Minute
	// stale is the age at which what the filters found is checked again: a volume can take minutes.
	stale = time.Second
)

// Admitter is the scheduler's side of the plugin.
type Admitter interface {
	// Turn returns the turn of the pod that is in the scheduling cycle.
	Turn(uid types.UID) (admission.Turn, bool)
	Permit(uid types.UID) admission.Verdict
	Honoured(uid types.UID) bool
}

// Plugin is shared by all profiles, as is the state behind it.
type Plugin struct {
	Admitter Admitter
	Binder   *Binder
}

var (
	_ fwk.PreFilterPlugin = &Plugin{}
	_ fwk.FilterPlugin    = &Plugin{}
	_ fwk.PermitPlugin    = &Plugin{}
	_ fwk.BindPlugin      = &Plugin{}
)

type turnState struct {
	admission.Turn
	began time.Time
}

// Clone shares the turn, which never changes.
func (s *turnState) Clone() fwk.StateData { return s }

func turnOf(state fwk.CycleState) (*turnState, error) {
	data, err := state.Read(turnKey)
	if err != nil {
		return nil, fmt.Errorf("reading the pod's turn: %w", err)
	}
	return data.(*turnState), nil
}

// Factory is the plugin's entry in the framework's registry.
func (p *Plugin) Factory(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) {
	return p, nil
}

// Name returns Name.
func (*Plugin) Name() string { return Name }

// PreFilter names the one node that holds the pod's slot, so that no other is filtered and none is scored.
func (p *Plugin) PreFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if _, err := state.Read(probeKey); err == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	turn, ok := p.Admitter.Turn(pod.UID)
	if !ok {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, ReasonNoTurn)
	}
	state.Write(turnKey, &turnState{turn, time.Now()})
	return &fwk.PreFilterResult{NodeNames: sets.New(turn.Node)}, nil
}

// PreFilterExtensions is nil: other pods do not change which node holds the slot.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter keeps the pod on its slot's node, since a nominated node bypasses what PreFilter names.
func (*Plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, node fwk.NodeInfo) *fwk.Status {
	turn, err := turnOf(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if node.Node().Name != turn.Node {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, ReasonOtherNode)
	}
	return nil
}

// Permit holds a member until its fellows have nodes, where the plan could not prove that they will.
func (p *Plugin) Permit(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ string) (*fwk.Status, time.Duration) {
	switch p.Admitter.Permit(pod.UID) {
	case admission.Hold:
		return fwk.NewStatus(fwk.Wait), longestHold
	case admission.Deny:
		return fwk.NewStatus(fwk.Unschedulable, ReasonEnded), 0
	default:
		return nil, 0
	}
}

// Bind writes the binding.
func (p *Plugin) Bind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) *fwk.Status {
	turn, err := turnOf(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if time.Since(turn.began) > stale && !p.Admitter.Honoured(pod.UID) {
		return fwk.NewStatus(fwk.Unschedulable, ReasonNodeLost)
	}
	return fwk.AsStatus(p.Binder.Bind(ctx, turn.Turn))
}
