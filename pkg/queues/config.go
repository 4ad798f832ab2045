// Package queues owns the queue file and the tree that it describes: placement, access, usage and fair order.
// It makes no API call, starts no goroutine and reads no clock.
package queues

import (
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
