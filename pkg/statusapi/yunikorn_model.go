package statusapi

import (
	"maps"

	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

// ykResources counts CPU as vcore, in millicores.
type ykResources map[resources.Name]int64

type ykQueue struct {
	Name            string      `json:"queuename"`
	Status          string      `json:"status"`
	Partition       string      `json:"partition"`
	Parent          string      `json:"parent,omitempty"`
	Leaf            bool        `json:"isLeaf"`
	Managed         bool        `json:"isManaged"`
	Max             ykResources `json:"maxResource,omitempty"`
	Guaranteed      ykResources `json:"guaranteedResource,omitempty"`
	Allocated       ykResources `json:"allocatedResource,omitempty"`
	Pending         ykResources `json:"pendingResource,omitempty"`
	Headroom        ykResources `json:"headroom,omitempty"`
	PercentUsed     ykResources `json:"absUsedCapacity,omitempty"`
	MaxApplications int         `json:"maxRunningApps,omitempty"`
	Applications    int         `json:"runningApps,omitempty"`
	ChildNames      []string    `json:"childNames,omitempty"`
	Children        []*ykQueue  `json:"children,omitempty"`
}

// ykApplication has its times in nanoseconds, but for Started, which YuniKorn gives in milliseconds.
type ykApplication struct {
	ID              string      `json:"applicationID"`
	Partition       string      `json:"partition"`
	Queue           string      `json:"queueName"`
	User            string      `json:"user,omitempty"`
	State           string      `json:"applicationState"`
	Used            ykResources `json:"usedResource,omitempty"`
	Submitted       int64       `json:"submissionTime"`
	Started         int64       `json:"startTime,omitempty"`
	Finished        int64       `json:"finishedTime,omitempty"`
	Priority        int32       `json:"maxRequestPriority,omitempty"`
	RejectedMessage string      `json:"rejectedMessage,omitempty"`
}

type ykPartition struct {
	Name     string `json:"name"`
	State    string `json:"state"`
	Capacity struct {
		Capacity    ykResources `json:"capacity,omitempty"`
		Used        ykResources `json:"usedCapacity,omitempty"`
		Utilization ykResources `json:"utilization,omitempty"`
	} `json:"capacity"`
	TotalNodes      int            `json:"totalNodes,omitempty"`
	TotalContainers int64          `json:"totalContainers,omitempty"`
	Applications    map[string]int `json:"applications,omitempty"`
}

type ykHealth struct {
	Healthy      bool
	HealthChecks []ykCheck
}

type ykCheck struct {
	Name             string
	Succeeded        bool
	Description      string
	DiagnosisMessage string `json:",omitempty"`
}

type ykError struct {
	Code        int    `json:"status_code"`
	Message     string `json:"message"`
	Description string `json:"description"`
}

func ykName(name resources.Name) resources.Name {
	if name == resources.CPU {
		return "vcore"
	}
	return name
}

func ykAmount(amount resources.Amount) ykResources {
	out := ykResources{}
	for name, value := range amount.All() {
		out[ykName(name)] = value
	}
	return out
}

func ykLimits(limits resources.Limits) ykResources {
	out := ykResources{}
	for _, e := range limits {
		out[ykName(e.Name)] = e.Value
	}
	return out
}

func percentages(used, of ykResources) ykResources {
	out := ykResources{}
	for name, value := range used {
		if whole := of[name]; whole > 0 {
			out[name] = int64(float64(value) / float64(whole) * 100)
		}
	}
	return out
}

// ykTree converts every queue, and indexes them by path. Slots count as allocated, as YuniKorn's placeholders do.
func ykTree(snapshot *status.Snapshot) map[string]*ykQueue {
	tree := make(map[string]*ykQueue, len(snapshot.Queues))
	for i := range snapshot.Queues {
		q := &snapshot.Queues[i]
		out := &ykQueue{Name: q.Path, Status: q.State, Partition: partition, Parent: q.Parent, Leaf: q.Leaf, Managed: !q.Dynamic,
			Max: ykLimits(q.Max), Guaranteed: ykLimits(q.Guaranteed), Allocated: ykAmount(q.Used.Add(q.Held)), Pending: ykAmount(q.Waiting),
			Headroom: ykResources{}, MaxApplications: q.MaxApplications, Applications: q.RunningApplications}
		if parent := tree[q.Parent]; parent != nil {
			parent.Children, parent.ChildNames = append(parent.Children, out), append(parent.ChildNames, q.Path)
			maps.Copy(out.Headroom, parent.Headroom)
		} else {
			out.Max = ykAmount(snapshot.Capacity)
		}
		for name, most := range out.Max {
			if above, bounded := out.Headroom[name]; !bounded || most-out.Allocated[name] < above {
				out.Headroom[name] = most - out.Allocated[name]
			}
		}
		out.PercentUsed = percentages(out.Allocated, out.Max)
		tree[q.Path] = out
	}
	return tree
}

func ykApplicationOf(a *status.Application) ykApplication {
	out := ykApplication{ID: a.ID, Partition: partition, Queue: a.Queue, User: a.User, State: ykState(a), Used: ykAmount(a.Used),
		Submitted: a.Submitted.UnixNano(), Priority: a.Priority}
	if !a.Admitted.IsZero() {
		out.Started = a.Admitted.UnixMilli()
	}
	if !a.Ended.IsZero() {
		out.Finished = a.Ended.UnixNano()
	}
	if out.State == "Rejected" {
		out.RejectedMessage = a.Reason.Message
	}
	return out
}
