// Package status is the one model that the status API, the CLI, the console and the metrics show.
// Its values are copies: reading them never touches scheduling state, and nobody may change them.
package status

import (
	"time"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
)

// Source is the running scheduler, as its observers see it.
type Source interface {
	// Snapshot returns the same pointer for as long as nothing has changed, and is at most a second old.
	Snapshot() *Snapshot
	// Explain judges an application again, now. The name is its id, its name or the name of one of its pods.
	Explain(namespace, name string) (*Explanation, bool)
}

// Snapshot is the whole state at one moment. A standby's is empty.
type Snapshot struct {
	Taken    time.Time        `json:"taken"`
	Leader   bool             `json:"leader"`
	Capacity resources.Amount `json:"capacity"`
	// Queues lists parents before their children, from root.
	Queues []Queue `json:"queues"`
	// Applications holds the live ones and the last few that ended, oldest first.
	Applications []Application `json:"applications"`
	Nodes        []Node        `json:"nodes"`
	QueueFile    QueueFile     `json:"queueFile"`
	Counters     Counters      `json:"-"`
}

// Queue is one queue. Its figures cover its whole subtree.
type Queue struct {
	Path   string `json:"path"`
	Parent string `json:"parent,omitempty"`
	Leaf   bool   `json:"leaf"`
	// State is Active, Paused or Draining.
	State           string           `json:"state"`
	Dynamic         bool             `json:"dynamic,omitempty"`
	Guaranteed      resources.Limits `json:"guaranteed,omitempty"`
	Max             resources.Limits `json:"max,omitempty"`
	MaxApplications int              `json:"maxApplications,omitempty"`
	// Used is taken by bound pods, Held by slots, and Waiting is asked for by what has no place yet.
	Used                resources.Amount `json:"used"`
	Held                resources.Amount `json:"held"`
	Waiting             resources.Amount `json:"waiting"`
	RunningApplications int              `json:"runningApplications"`
	WaitingApplications int              `json:"waitingApplications"`
	// Share is the dominant share of the guarantee, which orders siblings.
	Share float64 `json:"share"`
	// ResourceSeconds sums used and held room over time, in each resource's unit, since this leader took over.
	ResourceSeconds map[resources.Name]float64 `json:"resourceSeconds,omitempty"`
}

// State is where an application is in its life.
type State string

// The states, in the order of a life.
const (
	Waiting  State = "Waiting"  // not admitted: it holds nothing
	Starting State = "Starting" // admitted, and not all of its gang is bound yet
	Running  State = "Running"
	Holding  State = "Holding" // ended, and its room is kept for a successor
	Finished State = "Finished"
)

// Application is one driver with its members, a gang with no driver, or a single pod.
type Application struct {
	Namespace string `json:"namespace"`
	ID        string `json:"id"`
	Name      string `json:"name"`
	// Pod is the pod that leads the application and carries its reason: the driver, where there is one.
	Pod      string `json:"pod"`
	Queue    string `json:"queue,omitempty"`
	User     string `json:"user"`
	Priority int32  `json:"priority,omitempty"`
	State    State  `json:"state"`

	Submitted time.Time `json:"submitted"`
	Admitted  time.Time `json:"admitted,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`

	// Wanted is the gang's members, the driver aside. Bound passes it with surplus. Pending exist but are not bound.
	Wanted  int `json:"wanted"`
	Bound   int `json:"bound"`
	Pending int `json:"pending"`
	// Position is the place in its queue's line, from 1, while it is Waiting.
	Position int              `json:"position,omitempty"`
	Used     resources.Amount `json:"used"`
	Held     resources.Amount `json:"held"`
	Reason   *Reason          `json:"reason,omitempty"`
}

// Reason is why something waits.
type Reason struct {
	// Kind is one of the constants of package reason.
	Kind    string `json:"kind"`
	Message string `json:"message"`
}

// Explanation is everything about one application.
type Explanation struct {
	Application
	// Driver is the driver's requests, and zero where there is none.
	Driver resources.Amount `json:"driver,omitzero"`
	Groups []Group          `json:"groups"`
	// Source says where the forecast came from.
	Source string `json:"source,omitempty"`
	// FitsWith is the most members with which a gang that waits for room would start now, or -1 if none would do.
	FitsWith int `json:"fitsWith"`
	// Suggestions are the changes, any one of which would let it start.
	Suggestions []string `json:"suggestions,omitempty"`
	// Ahead lists the first few waiting applications that go before it, and Holders those with most of the room it needs.
	Ahead    []Application `json:"ahead,omitempty"`
	Holders  []Application `json:"holders,omitempty"`
	Timeline []Moment      `json:"timeline"`
	Places   []Place       `json:"places,omitempty"`
	Evidence Evidence      `json:"evidence"`
	// Advice is filled in from Evidence by whoever serves the explanation.
	Advice []string `json:"advice,omitempty"`
}

// Group is a number of members of one shape.
type Group struct {
	Name     string           `json:"name"`
	Count    int              `json:"count"`
	Min      int              `json:"min"`
	Requests resources.Amount `json:"requests"`
}

// Moment is one step in an application's life.
type Moment struct {
	At   time.Time `json:"at"`
	What string    `json:"what"`
}

// Place is what an application has on one node.
type Place struct {
	Node  string `json:"node"`
	Pods  int    `json:"pods"`
	Slots int    `json:"slots"`
}

// Evidence is what sizing advice may rest on.
type Evidence struct {
	gang.Facts
	OOMKilled        int `json:"oomKilled,omitempty"`
	StorageEvictions int `json:"storageEvictions,omitempty"`
	// PreviousShufflePartitions is the setting of the streaming job whose hold this one took.
	PreviousShufflePartitions int `json:"previousShufflePartitions,omitempty"`
	// NodeSizes is each distinct allocatable among the nodes that the first group could use.
	NodeSizes []resources.Amount `json:"nodeSizes,omitempty"`
}

// Node is one node's room. Used counts every scheduler's pods.
type Node struct {
	Name        string           `json:"name"`
	Zone        string           `json:"zone,omitempty"`
	Allocatable resources.Amount `json:"allocatable"`
	Used        resources.Amount `json:"used"`
	Held        resources.Amount `json:"held"`
	// Closed says why the node takes no new pods, if it does not.
	Closed string `json:"closed,omitempty"`
}

// QueueFile is the file in force and the outcome of the last edit.
type QueueFile struct {
	// Text is empty when there is no file and each namespace has a queue.
	Text string `json:"text"`
	// Origin names the ConfigMap that the text came from.
	Origin  string    `json:"origin,omitempty"`
	Applied time.Time `json:"applied,omitzero"`
	// Edited is when the last edit was judged. It was refused if it has Errors.
	Edited   time.Time `json:"edited,omitzero"`
	Errors   []string  `json:"errors,omitempty"`
	Warnings []string  `json:"warnings,omitempty"`
	// Accepted and Refused count edits since this process began.
	Accepted uint64 `json:"accepted"`
	Refused  uint64 `json:"refused"`
}

// WaitBuckets are the upper bounds of Counters.Waits, in seconds.
var WaitBuckets = [...]float64{0.1, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600}

// Counters only ever grow.
type Counters struct {
	Admitted, Bound uint64
	// Reclaims counts plans carried out, and Victims the pods that they evicted.
	Reclaims, Victims uint64
	// ForecastMisses counts applications whose real executors differed from the forecast.
	ForecastMisses                   uint64
	Claims, LapsedSlots, BrokenPlans uint64
	// Drift counts the differences that the self-check found and repaired.
	Drift uint64
	// Waits counts admissions by the first bucket that their wait fits; longer ones are in Admitted alone.
	Waits       [len(WaitBuckets)]uint64
	WaitSeconds float64
}
