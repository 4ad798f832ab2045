package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/status"
)

// BenchmarkObservingTheScheduler asks the real scheduler, which has 5,000 nodes and 10,000 applications, half of them waiting.
func BenchmarkObservingTheScheduler(b *testing.B) {
	cluster := sandboxtest.Start(b)
	w := world.New(b.Context(), b, cluster.ControlPlane, world.Options{NoKubelet: true})
	b.Cleanup(w.Close)
	w.AddNodes(world.Nodes{Count: 5_000, CPU: "4"})
	w.SetQueues(queueFile(""))
	w.AddPods(world.Pod{Name: "job", Count: 10_000, Queue: "root.a", CPU: "3"})
	scheduler := cluster.StartScheduler()
	get := func(path string) ([]byte, error) {
		request, err := http.NewRequestWithContext(b.Context(), http.MethodGet, scheduler.URL+path, nil)
		if err != nil {
			return nil, err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return nil, err
		}
		defer func() { _ = response.Body.Close() }()
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("%s: %s", path, response.Status)
		}
		return io.ReadAll(response.Body)
	}
	w.Eventually("every node has a pod", func() bool {
		var overview status.Overview
		text, err := get("/api/v1/overview")
		return err == nil && json.Unmarshal(text, &overview) == nil && overview.States[status.Running] == 5_000 && overview.Blocked == 5_000
	})

	added := 0
	for _, c := range []struct{ name, path string }{
		{"snapshot", "/api/v1/queues"},
		{"all-applications", "/api/v1/applications?limit=100000"},
		{"explanation", "/api/v1/applications/" + world.DefaultNamespace + "/job-9999"},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				// A change, and a second for the last snapshot to grow old, make a list pay for a new one.
				b.StopTimer()
				added++
				w.AddPods(world.Pod{Name: fmt.Sprintf("late-%d", added), Queue: "root.a", CPU: "3"})
				w.Pause(time.Second)
				b.StartTimer()
				if _, err := get(c.path); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
