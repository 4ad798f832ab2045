// Package reason says why something waits: a typed value with its numbers, turned into words in one place.
package reason

// Kind is the sort of thing that blocks a pod. It is the reason of the pod's condition and event.
type Kind string

// The kinds of wait.
const (
	NoQueueFile    Kind = "NoQueueFile"    // the queue file is broken and no good one was ever saved
	NoForecast     Kind = "NoForecast"     // the driver's ConfigMap has not arrived
	BadInput       Kind = "BadInput"       // a label, annotation or setting cannot be used
	NoQueue        Kind = "NoQueue"        // no queue takes the application
	QueuePaused    Kind = "QueuePaused"    // the queue is paused for maintenance
	QueueFull      Kind = "QueueFull"      // a queue's max or maxapplications
	LimitReached   Kind = "LimitReached"   // a user's or a group's limit
	NamespaceQuota Kind = "NamespaceQuota" // a ResourceQuota would refuse the executors
	NodesFull      Kind = "NodesFull"      // the gang does not fit the nodes
	BehindClaim    Kind = "BehindClaim"    // the free room is kept for a gang that has waited longer
	Reclaiming     Kind = "Reclaiming"     // victims are on their way out
	PodRefused     Kind = "PodRefused"     // a stock plugin or the API server refused this one pod
	Gathering      Kind = "Gathering"      // held until the other members have nodes
	DriverGone     Kind = "DriverGone"     // an executor outlived its driver
)

// Kinds lists every kind.
var Kinds = []Kind{NoQueueFile, NoForecast, BadInput, NoQueue, QueuePaused, QueueFull, LimitReached, NamespaceQuota,
	NodesFull, BehindClaim, Reclaiming, PodRefused, Gathering, DriverGone}
