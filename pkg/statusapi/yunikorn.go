package statusapi

import (
	"net/http"
	"slices"
	"strings"

	"muster.dev/muster/pkg/reason"
	"muster.dev/muster/pkg/status"
)

// partition is the only one that YuniKorn gives Kubernetes pods.
const partition = "default"

// routeYuniKorn serves the read-only paths that scripts written for YuniKorn use most.
func (s *server) routeYuniKorn() {
	for path, v := range map[string]view{
		"queues":                             ykRoot,
		"queue/{queue}":                      ykOneQueue,
		"applications/{state}":               ykApplications,
		"application/{id}":                   ykOneApplication,
		"queue/{queue}/applications":         ykApplications,
		"queue/{queue}/applications/{state}": ykApplications,
		"queue/{queue}/application/{id}":     ykOneApplication,
	} {
		s.mux.Handle("/ws/v1/partition/{partition}/"+path, s.shared(ofLeader(inPartition(v))))
	}
	s.mux.Handle("/ws/v1/partitions", s.shared(ofLeader(ykPartitions)))
	s.mux.Handle("/ws/v1/scheduler/healthcheck", s.shared(ykHealthCheck))
	s.mux.Handle("/ws/", s.fresh(noSuchPath))
}

// inPartition refuses a path whose partition or queue does not exist.
func inPartition(v view) view {
	return func(snapshot *status.Snapshot, r *http.Request) (any, *status.Failure) {
		if r.PathValue("partition") != partition {
			return nil, fail(http.StatusNotFound, "Partition not found")
		}
		if path := queuePath(r); path != "" && !slices.ContainsFunc(snapshot.Queues, func(q status.Queue) bool { return q.Path == path }) {
			return nil, fail(http.StatusNotFound, "Queue not found")
		}
		return v(snapshot, r)
	}
}

func queuePath(r *http.Request) string { return strings.ToLower(r.PathValue("queue")) }

func ykRoot(snapshot *status.Snapshot, _ *http.Request) (any, *status.Failure) {
	if len(snapshot.Queues) == 0 {
		return nil, fail(http.StatusServiceUnavailable, "no queue file is in force")
	}
	return ykTree(snapshot)[snapshot.Queues[0].Path], nil
}

func ykOneQueue(snapshot *status.Snapshot, r *http.Request) (any, *status.Failure) {
	queue := ykTree(snapshot)[queuePath(r)]
	if !r.URL.Query().Has("subtree") {
		queue.Children = nil
	}
	return queue, nil
}

func ykApplications(snapshot *status.Snapshot, r *http.Request) (any, *status.Failure) {
	var states []string
	switch list := strings.ToLower(r.PathValue("state")); list {
	case "", "active":
		states = []string{"new", "accepted", "running", "completing", "failing", "resuming"}
		if only := strings.ToLower(r.URL.Query().Get("status")); slices.Contains(states, only) {
			states = []string{only}
		} else if only != "" {
			return nil, fail(http.StatusBadRequest, "status %q is not one of %s", only, strings.Join(states, ", "))
		}
	case "rejected", "completed":
		states = []string{list}
	default:
		return nil, fail(http.StatusBadRequest, "state %q is not one of active, rejected, completed", list)
	}
	list, queue := []ykApplication{}, queuePath(r)
	for i := range snapshot.Applications {
		if a := &snapshot.Applications[i]; (queue == "" || a.Queue == queue) && slices.Contains(states, strings.ToLower(ykState(a))) {
			list = append(list, ykApplicationOf(a))
		}
	}
	return list, nil
}

// ykOneApplication takes the newest of that id: Muster's ids are unique only within a namespace.
func ykOneApplication(snapshot *status.Snapshot, r *http.Request) (any, *status.Failure) {
	id, queue := r.PathValue("id"), queuePath(r)
	for i := range slices.Backward(snapshot.Applications) {
		if a := &snapshot.Applications[i]; a.ID == id && (queue == "" || a.Queue == queue) {
			return ykApplicationOf(a), nil
		}
	}
	return nil, fail(http.StatusNotFound, "Application not found")
}

func ykPartitions(snapshot *status.Snapshot, _ *http.Request) (any, *status.Failure) {
	p := ykPartition{Name: partition, State: "Active", TotalNodes: len(snapshot.Nodes), Applications: map[string]int{}}
	p.Capacity.Capacity = ykAmount(snapshot.Capacity)
	if len(snapshot.Queues) > 0 {
		used := snapshot.Queues[0].Used
		p.TotalContainers, p.Capacity.Used = used.Pods, ykAmount(used)
		p.Capacity.Utilization = percentages(p.Capacity.Used, p.Capacity.Capacity)
	}
	for i := range snapshot.Applications {
		if a := &snapshot.Applications[i]; a.State != status.Finished {
			p.Applications[ykState(a)]++
			p.Applications["total"]++
		}
	}
	return []ykPartition{p}, nil
}

// ykHealthCheck passes on a standby, as probes that were written for YuniKorn's single replica need it to.
func ykHealthCheck(snapshot *status.Snapshot, _ *http.Request) (any, *status.Failure) {
	role := ykCheck{Name: "Role", Succeeded: true, Description: "Whether this replica leads", DiagnosisMessage: "This replica is the leader"}
	if !snapshot.Leader {
		role.DiagnosisMessage = "This replica is a standby, not the leader"
		return ykHealth{Healthy: true, HealthChecks: []ykCheck{role}}, nil
	}
	file := ykCheck{Name: "Queue file", Description: "Whether there are queues to admit applications to",
		Succeeded: len(snapshot.QueueFile.Errors) == 0 || !snapshot.QueueFile.Applied.IsZero()}
	if len(snapshot.QueueFile.Errors) > 0 {
		file.DiagnosisMessage = "The last edit was refused: " + strings.Join(snapshot.QueueFile.Errors, "; ")
	}
	return ykHealth{Healthy: file.Succeeded, HealthChecks: []ykCheck{role, file}}, nil
}

// ykState is the nearest of YuniKorn's states. What it would reject waits in Muster, until its cause is mended.
func ykState(a *status.Application) string {
	switch a.State {
	case status.Waiting:
		if a.Reason != nil && a.Reason.Kind == string(reason.NoQueue) {
			return "Rejected"
		}
		return "Accepted"
	case status.Starting:
		return "Accepted"
	case status.Holding:
		return "Completing"
	case status.Finished:
		return "Completed"
	}
	return "Running"
}
