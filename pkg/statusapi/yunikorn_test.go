package statusapi

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"muster.dev/muster/pkg/status"
	"muster.dev/muster/pkg/status/statustest"
)

// dig follows keys and indexes, as a script with jq would. "#" is the length of a list.
func dig(value any, path string) string {
	for step := range strings.SplitSeq(path, "/") {
		switch v := value.(type) {
		case map[string]any:
			value = v[step]
		case []any:
			if index, err := strconv.Atoi(step); err == nil {
				value = v[index]
			} else {
				value = len(v)
			}
		}
	}
	return fmt.Sprint(value)
}

func TestYuniKornPaths(t *testing.T) {
	snapshot := statustest.Cluster(8, 4)
	snapshot.Applications[0].Submitted, snapshot.Applications[0].Admitted = time.Unix(0, 1234), time.Unix(5, 0)
	snapshot.Applications[5].Reason = &status.Reason{Kind: "NoQueue", Message: "no queue takes it"}
	handler := serve(snapshot)
	const p = "/ws/v1/partition/default"
	first := "/application/" + snapshot.Applications[0].ID
	for _, c := range []struct{ path, field, want string }{
		{p + "/queues", "maxResource/vcore", "64000"},
		{p + "/queues", "children/0/children/1/queuename", "root.ads.stream"},
		{p + "/queues", "children/1/isManaged", "false"},
		{p + "/queue/root.ads", "allocatedResource/vcore", "27000"}, // two that run, and one that starts with its slots
		{p + "/queue/root.ads", "pendingResource/vcore", "9000"},
		{p + "/queue/root.ads", "absUsedCapacity/vcore", "67"},
		{p + "/queue/ROOT.ads", "children", "<nil>"},
		{p + "/queue/root.ads?subtree", "children/#", "2"},
		{p + "/queue/root.ads.batch", "headroom/vcore", "13000"}, // its parent's max is the tighter one
		{p + "/queue/root.ads.batch/applications", "#", "2"},
		{p + "/queue/root.ads/applications", "#", "0"},
		{p + "/applications/active", "#", "5"},
		{p + "/applications/Active?status=running", "#", "2"},
		{p + "/applications/completed", "0/applicationState", "Completed"},
		{p + "/applications/rejected", "0/rejectedMessage", "no queue takes it"},
		{p + first, "submissionTime", "1234"},
		{p + first, "startTime", "5000"},
		{p + "/queue/root.ads.batch" + first, "usedResource/vcore", "9000"},
		{"/ws/v1/partitions", "0/applications/total", "6"},
		{"/ws/v1/scheduler/healthcheck", "Healthy", "true"},
	} {
		if got := dig(read[any](t, handler, c.path), c.field); got != c.want {
			t.Errorf("%s, %s: got %s, want %s", c.path, c.field, got, c.want)
		}
	}
	for path, code := range map[string]int{"/ws/v1/partition/gpu/queues": 404, p + "/queue/root.none": 404, p + "/queue/root.ml" + first: 404,
		p + "/applications/asleep": 400, p + "/applications/active?status=asleep": 400, "/ws/v1/fullstatedump": 404} {
		if w := get(handler, path); w.Code != code || !strings.Contains(w.Body.String(), fmt.Sprintf(`"status_code":%d`, code)) {
			t.Errorf("%s: got %d %s", path, w.Code, w.Body)
		}
	}
}

func TestYuniKornHealthFailsOnlyWithNoQueues(t *testing.T) {
	for want, file := range map[string]status.QueueFile{
		"true":  {Errors: []string{"line 3: bad"}, Applied: time.Now()},
		"false": {Errors: []string{"line 3: bad"}},
	} {
		health := read[any](t, serve(&status.Snapshot{Leader: true, QueueFile: file}), "/ws/v1/scheduler/healthcheck")
		if dig(health, "Healthy") != want || !strings.Contains(fmt.Sprint(health), "line 3: bad") {
			t.Errorf("got %v, want Healthy %s", health, want)
		}
	}
}
