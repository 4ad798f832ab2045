// Package queues owns the queue file and the tree that it describes: placement, access, usage and fair order.
// It makes no API call, starts no goroutine and reads no clock.
package queues

import (
	"iter"
	"strings"
	"sync"
	"time"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// Config is one checked queue file. It never changes once it is built.
type Config struct {
	Root     *Spec
	NodeSort NodeSort
	// Reclaim is the partition's preemption.enabled.
	Reclaim bool

	byPath map[string]*Spec
	// byName holds the leaves by their last element, and nil for a name that several share.
	byName map[string]*Spec
	rules  []*rule
	// builtin marks the configuration that stands in for a missing file.
	builtin  bool
	recovery *Spec
	spelling func() *speller
}

// NodeSort is the order in which a plan tries nodes.
type NodeSort struct {
	// Spread tries the least used node first (type fair). Otherwise the most used goes first, which keeps large holes.
	Spread  bool
	Weights map[resources.Name]float64
}

// Spec is the settings of one queue, with everything that it inherits filled in.
type Spec struct {
	Name, Path string
	Parent     *Spec
	Children   []*Spec
	Leaf       bool
	// Dynamic marks a queue that a placement rule made. Its Parent does not list it.
	Dynamic         bool
	Guaranteed, Max resources.Limits
	// MaxApplications is zero for no cap.
	MaxApplications int
	Policy          Policy

	acl      acl
	users    limitSet
	groups   limitSet
	template *template
}

// Policy is a queue's properties.
type Policy struct {
	Fair           bool  // application.sort.policy
	IgnorePriority bool  // application.sort.priority: disabled
	PriorityFence  bool  // priority.policy
	PriorityOffset int32 // priority.offset

	ReclaimFence    bool          // preemption.policy: fence
	ReclaimDisabled bool          // preemption.policy: disabled
	ReclaimDelay    time.Duration // preemption.delay

	ReclaimDrivers   bool // muster.dev/reclaim-drivers
	ReclaimPriority  bool // muster.dev/reclaim-priority
	ReclaimFairShare bool // muster.dev/reclaim-fair-share

	Paused   bool          // muster.dev/paused
	MaxHold  time.Duration // muster.dev/max-hold
	NoDemand bool          // muster.dev/demand: "false"
	Topology gang.Topology // muster.dev/topology and muster.dev/topology-key
}

// Identity is who an application runs as.
type Identity struct {
	User   string
	Groups []string
}

// Request is what placement goes by.
type Request struct {
	Identity
	Namespace            string
	NamespaceAnnotations map[string]string
	// Queue is the queue named on the pod. A Strict one is never swapped for another.
	Queue  string
	Strict bool
}

// Allowance is one user's or one group's limit within a queue.
type Allowance struct {
	// Group tells a pool that a group shares from a user's own allowance.
	Group bool
	// Holder is the user or the group; "*" is the pool of those in no named group.
	Holder string
	// Queue is the path of the queue whose subtree the limit covers.
	Queue           string
	Max             resources.Limits
	MaxApplications int
}

// The limits on a queue file.
const (
	MaxFileSize = 1 << 20
	MaxQueues   = 10_000 // root aside
	MaxDepth    = 32     // levels below root
)

const (
	rootName     = "root"
	rootPrefix   = rootName + "."
	defaultPath  = rootPrefix + "default"
	recoveryName = "@recovery@"
)

// Default is the configuration when there is no file: each namespace gets an unlimited queue, whatever a pod names.
func Default() *Config {
	c := newConfig(&Spec{Name: rootName, Path: rootName, Policy: defaultPolicy, acl: acl{everyone: true}})
	c.rules = []*rule{{kind: ruleTag, value: tagNamespace, create: true}}
	c.builtin = true
	return c
}

func newConfig(root *Spec) *Config {
	c := &Config{Root: root, NodeSort: NodeSort{Weights: defaultWeights()}, Reclaim: true,
		byPath: map[string]*Spec{}, byName: map[string]*Spec{}}
	for s := range root.Subtree() {
		c.byPath[s.Path] = s
		if !s.Leaf {
			continue
		}
		if _, shared := c.byName[s.Name]; shared {
			c.byName[s.Name] = nil
		} else {
			c.byName[s.Name] = s
		}
	}
	c.recovery = &Spec{Name: recoveryName, Path: rootPrefix + recoveryName, Parent: root, Leaf: true, Dynamic: true,
		Policy: root.Policy.forDynamicChild()}
	c.spelling = sync.OnceValue(func() *speller { return newSpeller(root) })
	return c
}

func defaultWeights() map[resources.Name]float64 {
	return map[resources.Name]float64{resources.CPU: 1, resources.Memory: 1}
}

// Builtin reports whether c stands in for a missing or empty file.
func (c *Config) Builtin() bool { return c.builtin }

// Find returns the configured queue with a full path, in any letter case, or nil.
func (c *Config) Find(path string) *Spec { return c.byPath[strings.ToLower(path)] }

// Recovery is the unlimited queue for running pods that no other queue takes. Nothing new is ever placed in it.
func (c *Config) Recovery() *Spec { return c.recovery }

// Subtree yields s and the configured queues below it, parents first, in the file's order.
func (s *Spec) Subtree() iter.Seq[*Spec] {
	return func(yield func(*Spec) bool) { s.visit(yield) }
}

func (s *Spec) visit(yield func(*Spec) bool) bool {
	if !yield(s) {
		return false
	}
	for _, child := range s.Children {
		if !child.visit(yield) {
			return false
		}
	}
	return true
}
