package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/status"
)

// quiet is how long a test watches to see that something does not happen.
const quiet = 1500 * time.Millisecond

// cluster is a control plane, its stand-ins and one scheduler at a time. The scheduler recounts its books all the
// while, and the test fails if they ever drift.
type cluster struct {
	*sandboxtest.Story
	t         *testing.T
	scheduler *sandbox.Scheduler
}

// newCluster starts everything but the scheduler.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	return &cluster{Story: sandboxtest.NewStory(t), t: t}
}

// start runs a scheduler, and returns once it leads.
func (c *cluster) start(flags ...string) {
	c.t.Helper()
	scheduler := c.StartScheduler(append([]string{"--self-check-interval=200ms"}, flags...)...)
	c.scheduler = scheduler
	c.t.Cleanup(func() { checkDrift(c.t, scheduler) })
	c.Eventually("the scheduler to lead", func() bool { return read[status.Overview](scheduler, "/api/v1/overview").Leader })
}

// restart kills the scheduler and starts another.
func (c *cluster) restart(flags ...string) {
	c.t.Helper()
	c.scheduler.Kill()
	c.start(flags...)
}

// checkDrift reads the log as well as the metric, since a scheduler that was killed serves nothing.
func checkDrift(t *testing.T, scheduler *sandbox.Scheduler) {
	t.Helper()
	repairs := regexp.MustCompile(`.*The self-check repaired.*`).FindAllString(scheduler.Log(), 5)
	if n := metric(scheduler, "muster_drift_repairs_total"); n > 0 || len(repairs) > 0 {
		t.Errorf("the books drifted (muster_drift_repairs_total is %v):\n%s", n, strings.Join(repairs, "\n"))
	}
}

// fetch returns the body of a good answer from the status server, or nothing.
func fetch(scheduler *sandbox.Scheduler, path string) []byte {
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get(scheduler.URL + path)
	if err != nil {
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return nil
	}
	return body
}

// read decodes an answer of the status API. It is the zero value when there is none, which suits polling.
func read[T any](scheduler *sandbox.Scheduler, path string) (answer T) {
	_ = json.Unmarshal(fetch(scheduler, path), &answer)
	return answer
}

// metric returns one series, written as in the exposition, or -1 if it is not served.
func metric(scheduler *sandbox.Scheduler, series string) float64 {
	for line := range strings.Lines(string(fetch(scheduler, "/metrics"))) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
			return value
		}
	}
	return -1
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) queueFile() status.QueueFile {
	return read[status.QueueFile](c.scheduler, "/api/v1/queuefile")
}

// applyQueues returns once the file is in force.
func (c *cluster) applyQueues(text string) {
	c.t.Helper()
	c.SetQueues(text)
	c.Eventually("the queue file to apply", func() bool { return c.queueFile().Text == text })
}

// queue is the zero value if there is no such queue.
func (c *cluster) queue(path string) status.Queue {
	for _, queue := range read[status.Page[status.Queue]](c.scheduler, "/api/v1/queues").Items {
		if queue.Path == path {
			return queue
		}
	}
	return status.Queue{}
}

func (c *cluster) applications() []status.Application {
	return read[status.Page[status.Application]](c.scheduler, "/api/v1/applications?limit=100000").Items
}

func (c *cluster) nodes() []status.Node {
	return read[status.Page[status.Node]](c.scheduler, "/api/v1/nodes").Items
}

// awaitNothingHeld waits until every application in the namespace has finished, and the nodes whose names have the
// prefix hold no slot.
func (c *cluster) awaitNothingHeld(namespace, nodePrefix string) {
	c.t.Helper()
	c.awaitNone(func() string {
		if !read[status.Overview](c.scheduler, "/api/v1/overview").Leader {
			return "the scheduler does not answer"
		}
		for _, a := range c.applications() {
			if a.Namespace == namespace && (a.State != status.Finished || !a.Held.IsZero() || !a.Used.IsZero()) {
				return fmt.Sprintf("application %s is still %s, uses %s and holds %s", a.Name, a.State, a.Used, a.Held)
			}
		}
		for _, node := range c.nodes() {
			if strings.HasPrefix(node.Name, nodePrefix) && !node.Held.IsZero() {
				return fmt.Sprintf("node %s still holds %s", node.Name, node.Held)
			}
		}
		return ""
	})
}

// awaitNone waits until nothing is wrong, and fails with what last was.
func (c *cluster) awaitNone(wrong func() string) {
	c.t.Helper()
	for deadline := time.Now().Add(world.Patience); ; c.Pause(100 * time.Millisecond) {
		if what := wrong(); what == "" {
			return
		} else if time.Now().After(deadline) {
			c.t.Fatal(what)
		}
	}
}

// events returns the events of a namespace that have a reason, or all of them for "".
func (c *cluster) events(namespace, reason string) []corev1.Event {
	c.t.Helper()
	list, err := c.Client.CoreV1().Events(namespace).List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	return slices.DeleteFunc(list.Items, func(e corev1.Event) bool { return reason != "" && e.Reason != reason })
}

// pairs builds a map from keys and values in turn.
func pairs(words ...string) map[string]string {
	m := map[string]string{}
	for pair := range slices.Chunk(words, 2) {
		m[pair[0]] = pair[1]
	}
	return m
}
