// Package gang is the vocabulary that the rest of Muster shares: pods, their shapes and the gangs that they form.
// It holds values only, and knows nothing of Spark's settings.
package gang

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The labels and annotations that users set, and the record that Muster sets.
const (
	LabelQueue = "muster.dev/queue"
	LabelAppID = "muster.dev/app-id"

	AnnotationMinExecutors = "muster.dev/min-executors"
	AnnotationGroups       = "muster.dev/groups"
	AnnotationGroup        = "muster.dev/group"
	AnnotationHoldFor      = "muster.dev/hold-for"
	AnnotationDeadline     = "muster.dev/deadline"
	AnnotationOnDeadline   = "muster.dev/on-deadline"
	AnnotationJointStart   = "muster.dev/joint-start"
	AnnotationTopology     = "muster.dev/topology"
	AnnotationTopologyKey  = "muster.dev/topology-key"
	AnnotationAllowReclaim = "muster.dev/allow-reclaim"
	AnnotationRecord       = "muster.dev/admission"
)

// Bounds on what a tenant may ask for. Together they keep a gang's total within an int64.
const (
	MaxMembers = 50_000
	MaxGroups  = 64
	MaxRequest = 1 << 45 // of any one resource, by one pod
)

// ExecutorGroup names the group of a Spark application's ordinary executors.
const ExecutorGroup = "executor"

// Role is a pod's part in its application.
type Role uint8

const (
	// Single is a gang of one.
	Single Role = iota
	// Driver creates the members once it runs. Its application ends with it.
	Driver
	// Member is an executor, or a pod of a declared group.
	Member
)

// Pod is what admission needs to know of a pod that names one of Muster's scheduler names.
type Pod struct {
	Object *corev1.Pod
	Role   Role
	// AppID joins the pods of one application within a namespace. AppName stays the same from run to run.
	AppID, AppName string
	// Driver is the UID of the driver that owns this member, if Muster schedules that driver. It outranks AppID.
	Driver types.UID
	// Orphan marks a member whose owning pod has finished or is gone.
	Orphan bool
	// Group is the group that a member belongs to.
	Group string
	// Executor marks a Spark executor: its application survives losing it.
	Executor bool
	// Exited is set once the pod's main container has ended for good, even if a sidecar lives on.
	Exited bool
	// Options count on the pod that leads the application; only Spare counts on every pod.
	Options Options
	// Problem says what is wrong with the pod's labels or annotations, and how to mend it. The pod is not scheduled.
	Problem string
}

// Options is what the author of an application asked for.
type Options struct {
	// Queue is the queue named on the pod. StrictQueue is set when it came from LabelQueue and so may not be swapped.
	Queue       string
	StrictQueue bool
	// UserInfo is the raw identity annotation of YuniKorn, to be believed only where the operator opts in.
	UserInfo string
	HoldFor  time.Duration
	Deadline Deadline
	// JointStart binds no member until all of them exist and have a node.
	JointStart bool
	Topology   Topology
	// Spare moves the pod to the back of its rank of victims.
	Spare bool
}

// Deadline bounds the wait of a gang. The zero value waits for ever.
type Deadline struct {
	After time.Duration
	// Start starts what fits instead of failing the application.
	Start bool
	// NodesOnly leaves out the time spent waiting for quota.
	NodesOnly bool
}

// Nearness says how much a gang needs to be in one topology domain.
type Nearness string

// The values of AnnotationTopology. The empty one leaves the choice to the queue.
const (
	Preferred Nearness = "preferred"
	Required  Nearness = "required"
	Anywhere  Nearness = "none"
)

// Topology keeps a gang within one value of a node label.
type Topology struct {
	Mode Nearness `json:"mode,omitempty"`
	Key  string   `json:"key,omitempty"`
}

// Group is a number of members of one shape.
type Group struct {
	Name string
	// Count must fit for the gang to start. Min is the lasting floor: lower than Count only under dynamic allocation.
	Count, Min int
	// Shape is nil when only a real member can tell it, which is so for applications with no driver.
	Shape *Shape
}

// Forecast is the gang that an application is expected to need, its driver aside.
type Forecast struct {
	Groups []Group
	// Source says, for people, where the count and the shape came from.
	Source string
	// Declared is set when the user stated the minimum, rather than Muster inferring it.
	Declared bool
	// MaxPending is how many members can exist before any of them runs. Zero is no limit.
	MaxPending int
	// FailureLimit is how many executor failures the application survives. Zero is no limit.
	FailureLimit int
	// ServiceAccount is the members' own, where it is not the driver's.
	ServiceAccount string
	Facts          Facts
}

// Facts are the settings that sizing advice rests on. They are never secret.
type Facts struct {
	ExecutorCores     int     `json:"executorCores,omitempty"`
	HeapMiB           int64   `json:"heapMiB,omitempty"`
	OverheadMiB       int64   `json:"overheadMiB,omitempty"`
	OverheadFactor    float64 `json:"overheadFactor,omitempty"` // zero when the overhead is given as a size
	ShufflePartitions int     `json:"shufflePartitions,omitempty"`
	// SpillVolume is the name of an emptyDir that executors spill to, and SpillBytes its size limit, if it has one.
	SpillVolume string `json:"spillVolume,omitempty"`
	SpillBytes  int64  `json:"spillBytes,omitempty"`
}
