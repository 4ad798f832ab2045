// Package demand asks a node autoscaler for whole gangs, through pods that stand for their members and are never
// bound. Its caller says which gangs ask; this package caps them, and keeps the pods in step.
//
// RBAC, in Muster's namespace: list, create and delete on pods and podtemplates; patch pods/status.
// Cluster-wide, in auto mode: list configmaps, with resourceNames [cluster-autoscaler-status].
// It reads volumes from the scheduler's own informers.
package demand

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"muster.dev/muster/pkg/gang"
)

// Gang is the room that one application wants: Count pods of each group's shape, a driver being a group of one.
type Gang struct {
	ID                     types.UID
	Namespace, Name, Queue string
	Groups                 []gang.Group
	// Topology is what holds once the queue's default is applied. The key defaults to the zone.
	Topology gang.Topology
	// Mirror marks unclaimed slots, which ask for no nodes but are room that an autoscaler must not count as free.
	// They get pods only while some gang asks, or if they have pods already.
	Mirror bool
}

// size is the number of pods that stand for a gang. It is zero if pods cannot: a shape is unknown, or has device
// claims, which do not cross namespaces.
func (g *Gang) size() (pods int) {
	for _, group := range g.Groups {
		if group.Count <= 0 {
			continue
		}
		if group.Shape == nil || !g.Mirror && len(group.Shape.Pod.Spec.ResourceClaims) > 0 {
			return 0
		}
		pods += group.Count
	}
	return pods
}

// Mode says when demand pods are made. A pointer to it is a flag value.
type Mode string

// The modes. Auto is on where a Cluster Autoscaler or Karpenter is found.
const (
	Auto Mode = "auto"
	On   Mode = "on"
	Off  Mode = "off"
)

func (m *Mode) String() string { return string(*m) }

// Type names the flag's values in help.
func (*Mode) Type() string { return "auto|on|off" }

// Set parses a flag.
func (m *Mode) Set(text string) error {
	if !slices.Contains([]Mode{Auto, On, Off}, Mode(text)) {
		return errors.New("must be auto, on or off")
	}
	*m = Mode(text)
	return nil
}

// Defaults of Options.
const (
	// DefaultImage is never pulled. An admission policy may insist on another.
	DefaultImage   = "registry.k8s.io/pause:3.10"
	DefaultMaxPods = 5000
)

// Options configure a Controller. Only Namespace is required.
type Options struct {
	Mode      Mode
	Namespace string
	Image     string
	// MaxPods caps the demand pods of all gangs together.
	MaxPods int
	// OnChange is called from Run, with no lock held, when Active or Covers changed for another reason than a Set.
	OnChange func()
	// Settle is how long a gang must last before it is worth any pod. The default is 1 s.
	Settle time.Duration
	// Resync is how often existing pods are checked, and how long a former leader's pods wait to be wanted again.
	// Autoscalers are looked for every fourth time. The default is 30 s.
	Resync time.Duration
}

// Controller keeps demand pods. Its methods are safe for concurrent use, and only Run blocks.
type Controller struct {
	client  kubernetes.Interface
	options Options
	volumes volumes
	wake    chan struct{}

	mu     sync.Mutex
	active bool
	wish   []Gang
	// chosen is the part of the wish that gets pods, in its order. Its index is keyed by ownerName.
	chosen []*Gang
	index  map[string]*Gang
	// present and refused hold the gangs that have pods, and those whose pods the API server would not take.
	present, refused map[string]bool
}

// New returns a Controller that does nothing until Run. Call it before the informer factory is started.
func New(client kubernetes.Interface, factory informers.SharedInformerFactory, options Options) *Controller {
	options.Mode = cmp.Or(options.Mode, Auto)
	options.Image = cmp.Or(options.Image, DefaultImage)
	options.MaxPods = cmp.Or(options.MaxPods, DefaultMaxPods)
	options.Settle = cmp.Or(options.Settle, time.Second)
	options.Resync = cmp.Or(options.Resync, 30*time.Second)
	return &Controller{
		client:  client,
		options: options,
		volumes: newVolumes(factory),
		wake:    make(chan struct{}, 1),
		active:  options.Mode == On,
		present: map[string]bool{},
		refused: map[string]bool{},
	}
}

// Set replaces the wish. Earlier gangs come first under the cap. Nobody may change the gangs afterwards.
func (c *Controller) Set(gangs []Gang) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wish = gangs
	c.choose()
}

// Active reports whether demand pods are made at all.
func (c *Controller) Active() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.active
}

// Covers reports whether demand pods stand for a gang, or soon will. It follows a Set at once.
func (c *Controller) Covers(id types.UID) bool {
	name := ownerName(id)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.index[name] != nil && !c.refused[name]
}

// choose applies the cap, to whole gangs. Mirrors come last: without them an autoscaler adds too little only until
// the slots are claimed. The caller holds the lock.
func (c *Controller) choose() {
	c.chosen, c.index = nil, map[string]*Gang{}
	room, asking := c.options.MaxPods, false
	for _, mirrors := range []bool{false, true} {
		for i := 0; c.active && i < len(c.wish) && room > 0; i++ {
			g := &c.wish[i]
			size := g.size()
			if g.Mirror != mirrors || size == 0 || size > room || g.Mirror && !asking && len(c.present) == 0 {
				continue
			}
			if name := ownerName(g.ID); c.index[name] == nil && (!g.Mirror || asking || c.present[name]) {
				c.chosen, c.index[name] = append(c.chosen, g), g
				room -= size
				asking = asking || !g.Mirror && !c.refused[name]
			}
		}
	}
	if len(c.chosen)+len(c.present)+len(c.refused) > 0 {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

// change applies an edit under the lock and, if it reports a difference, chooses again and tells the caller.
func (c *Controller) change(edit func() bool) {
	c.mu.Lock()
	changed := edit()
	if changed {
		c.choose()
	}
	c.mu.Unlock()
	if changed && c.options.OnChange != nil {
		c.options.OnChange()
	}
}

// Run keeps the pods until ctx ends, and leaves them for the next leader.
func (c *Controller) Run(ctx context.Context) {
	var detector sync.WaitGroup
	defer detector.Wait()
	if c.options.Mode == Auto {
		detector.Go(func() { c.watchForAutoscaler(ctx) })
	}
	r := newReconciler(c)
	for {
		var due <-chan time.Time
		if delay := r.pass(ctx); delay > 0 {
			due = time.After(delay)
		}
		// The pause gathers a burst of wishes into one pass.
		select {
		case <-time.After(c.options.Settle / 4):
		case <-ctx.Done():
		}
		select {
		case <-c.wake:
		case <-due:
		case <-ctx.Done():
			return
		}
	}
}
