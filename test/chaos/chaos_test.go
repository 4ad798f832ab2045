//go:build chaos

package chaos

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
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
	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/status"
)

var seed = flag.Uint64("seed", 1, "Chooses the gangs, the moments of the kills and the writes that fail.")

const (
	kills, appsPerKill   = 50, 10
	killsPerLostNode     = 5
	workers, workerCores = 8, 4
	// The queues could take more than the nodes have, so that both limits are met.
	queues, queueCores = 3, 16
	labelSize          = "executors"
)

// chaos is a cluster with two replicas behind a sick API server.
type chaos struct {
	*sandboxtest.Story
	t        *testing.T
	through  string
	replicas [2]*sandbox.Scheduler
}

func TestChaos(t *testing.T) {
	random := rand.New(rand.NewPCG(*seed, 0))
	c := &chaos{Story: sandboxtest.NewStory(t), t: t}
	c.AddNodes(world.Nodes{Name: "head", CPU: "48", Memory: "256Gi", Labels: map[string]string{"pool": "head"}})
	for i := range workers {
		c.addWorker(i)
	}
	file := "queues:\n"
	for i := range queues {
		file += fmt.Sprintf("- {name: q%d, resources: {max: {cpu: %d}}}\n", i, queueCores)
		c.LimitCores(fmt.Sprint("root.q", i), queueCores)
	}
	c.SetQueues(file)
	proxy, through := c.Proxy()
	c.through = through
	proxy.Set(faultproxy.Faults{Seed: *seed, Match: func(*http.Request) bool { return true }, Delay: 200 * time.Millisecond,
		Fail: 0.015, FailAfter: 0.015, Timeout: 0.005, TimeoutAfter: 0.005, Throttle: 0.01})

	lostNodes := 0
	for round := range kills {
		for i := range appsPerKill {
			c.Submit(job(fmt.Sprintf("job-%d-%d", round, i), random))
		}
		leader := c.awaitLeader()
		c.Pause(time.Duration(random.Int64N(int64(1500 * time.Millisecond))))
		if round%killsPerLostNode == 0 {
			c.addWorker(workers + lostNodes)
			c.RemoveNodes(fmt.Sprintf("work%d-0", lostNodes))
			lostNodes++
		}
		leader.Kill()
		c.checkWholeGangsFit()
	}
	t.Logf("%d applications had finished by the last kill", c.Count("*", world.Finished))
	for left := kills * appsPerKill; left > 0; left = c.Count("*", world.Unfinished) {
		c.Eventually("another application to finish", func() bool {
			c.reviveReplicas()
			return c.Count("*", world.Unfinished) < left
		})
		c.checkWholeGangsFit()
	}
	c.Await("*", world.Finished.Is(kills*appsPerKill), world.Incomplete.Is(0), world.DriversLost.Is(0), world.ExecutorsLost.AtMost(lostNodes*workerCores))
	c.Eventually("nothing to be used or held", func() bool {
		var page status.Page[status.Queue]
		get(c.awaitLeader().URL+"/api/v1/queues", &page)
		return len(page.Items) > 0 && page.Items[0].Used.IsZero() && page.Items[0].Held.IsZero() && page.Items[0].RunningApplications == 0
	})
	for _, replica := range c.replicas {
		c.checkLog(replica)
	}
	writes := proxy.Writes()
	t.Logf("%d nodes and %d executors were lost; of %d writes, %d met a fault", lostNodes, c.Count("*", world.ExecutorsLost), len(writes),
		len(slices.DeleteFunc(writes, func(w faultproxy.Write) bool { return w.Fault == "" })))
}

func (c *chaos) addWorker(i int) {
	c.AddNodes(world.Nodes{Name: fmt.Sprint("work", i), CPU: strconv.Itoa(workerCores), Labels: map[string]string{"pool": "work"}})
}

// job keeps its driver off the nodes that are lost: no scheduler could finish it otherwise.
func job(name string, random *rand.Rand) world.App {
	executors := 1 + random.IntN(7)
	return world.App{Name: name, Namespace: fmt.Sprint("team-", random.IntN(4)), Queue: fmt.Sprint("root.q", random.IntN(queues)),
		Executors: executors, Labels: map[string]string{labelSize: strconv.Itoa(executors)},
		Startup: time.Duration(random.IntN(500)) * time.Millisecond, Run: time.Duration(1+random.IntN(500)) * time.Millisecond,
		Conf: map[string]string{"spark.kubernetes.driver.node.selector.pool": "head", "spark.kubernetes.executor.node.selector.pool": "work"}}
}

// reviveReplicas does a Deployment's work. A replica may also have left because it lost its lease.
func (c *chaos) reviveReplicas() {
	for i, replica := range c.replicas {
		if replica != nil && !replica.Exited() {
			continue
		}
		if replica != nil {
			c.checkLog(replica)
		}
		next, err := c.ControlPlane.StartScheduler(sandboxtest.Program(c.t, "muster-scheduler"), c.through, "--self-check-interval=200ms",
			"--leader-elect=true", "--leader-elect-lease-duration=3s", "--leader-elect-renew-deadline=2500ms", "--leader-elect-retry-period=200ms")
		if err != nil {
			c.t.Fatal(err)
		}
		c.replicas[i] = next
	}
}

func (c *chaos) awaitLeader() (leader *sandbox.Scheduler) {
	c.Eventually("a leader", func() bool {
		c.reviveReplicas()
		return slices.ContainsFunc(c.replicas[:], func(replica *sandbox.Scheduler) bool {
			var overview status.Overview
			get(replica.URL+"/api/v1/overview", &overview)
			leader = replica
			return overview.Leader
		})
	})
	return leader
}

var wrongInLog = regexp.MustCompile(`.*(self-check repaired|starting with what fits|panic|DATA RACE).*`)

func (c *chaos) checkLog(replica *sandbox.Scheduler) {
	log := replica.Log()
	if line := wrongInLog.FindString(log); line != "" {
		c.t.Errorf("a replica logged: %s", line)
	}
	if replica.Crashed() && !strings.Contains(strings.ToLower(replica.LogTail(20)), "lease") {
		c.t.Error(replica.ExitError())
	}
}

// checkWholeGangsFit adds up the whole gang of every bound driver, which catches a slot that was promised twice.
func (c *chaos) checkWholeGangsFit() {
	drivers, err := c.Client.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{
		LabelSelector: "spark-role=driver", FieldSelector: "spec.nodeName!=,status.phase!=" + string(corev1.PodSucceeded)})
	if err != nil {
		c.t.Fatal(err)
	}
	byQueue, executors := map[string]int{}, 0
	for _, driver := range drivers.Items {
		size, _ := strconv.Atoi(driver.Labels[labelSize])
		queue := driver.Labels[gang.LabelQueue]
		executors += size
		if byQueue[queue] += 1 + size; byQueue[queue] > queueCores {
			c.t.Fatalf("the bound drivers of %s need %d cores of its %d", queue, byQueue[queue], queueCores)
		}
	}
	if most := (workers + 1) * workerCores; executors > most { // a node's replacement comes before it goes
		c.t.Fatalf("the bound drivers need %d executors, and the nodes never had room for more than %d", executors, most)
	}
}

// get returns the status code, or 0 if there was no answer. It decodes a good answer unless into is nil.
func get(url string, into any) int {
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get(url)
	if err != nil {
		return 0
	}
	defer func() { _ = response.Body.Close() }()
	if into != nil && response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(into) != nil {
		return 0
	}
	return response.StatusCode
}
