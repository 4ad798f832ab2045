package admission

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func benchWorld(b *testing.B, file string, nodes int) *world {
	w := newWorld(b, file)
	w.audited = false
	for _, zone := range []string{"x", "y", "z", "w"} {
		w.addNodes(zone, nodes/4, 16, corev1.LabelTopologyZone, zone)
	}
	return w
}

// BenchmarkPlace takes pods from creation to binding, on a cluster that ends up three quarters full.
// The time includes the simulated cluster's own.
func BenchmarkPlace(b *testing.B) {
	for _, c := range []struct{ nodes, executors int }{{1000, 49}, {10_000, 2}, {10_000, 49}, {10_000, 999}} {
		b.Run(fmt.Sprintf("nodes=%d/executors=%d", c.nodes, c.executors), func(b *testing.B) {
			pods := 0
			for b.Loop() {
				b.StopTimer()
				w := benchWorld(b, twoQueues, c.nodes)
				b.StartTimer()
				for i := 0; w.binds < 6*c.nodes; i++ {
					w.submit(job{id: fmt.Sprint("job", i), queue: "root.a", executors: c.executors, cores: 2})
					w.pass(0)
				}
				pods += w.binds
			}
			b.ReportMetric(float64(pods)/b.Elapsed().Seconds(), "pods/s")
		})
	}
}

// BenchmarkTurnover ends one gang on a full cluster, and admits the next from a line of gangs of many sizes.
func BenchmarkTurnover(b *testing.B) {
	for _, c := range []struct{ queues, waiting int }{{1, 1000}, {1, 10_000}, {100, 1000}, {1000, 10_000}, {10_000, 10_000}} {
		b.Run(fmt.Sprintf("queues=%d/waiting=%d", c.queues, c.waiting), func(b *testing.B) {
			var file strings.Builder
			file.WriteString("queues:\n")
			for i := range c.queues {
				fmt.Fprintf(&file, "- {name: q%d}\n", i)
			}
			w, serial := benchWorld(b, file.String(), 1000), 0
			submit := func() {
				serial++
				w.submit(job{id: fmt.Sprint("job", serial), queue: fmt.Sprint("root.q", serial%c.queues), executors: 10 + serial%13,
					run: time.Duration(1000+serial%1000) * time.Second})
			}
			for range 1000 + c.waiting {
				submit()
			}
			w.pass(1000 * time.Second)
			for b.Loop() {
				submit()
				for before := len(w.jobs); len(w.jobs) == before; {
					w.pass(time.Second)
				}
			}
		})
	}
}

// BenchmarkSnapshot is what observers cost the scheduling loop, at most once a second.
func BenchmarkSnapshot(b *testing.B) {
	w := benchWorld(b, twoQueues, 5000)
	w.stream(job{id: "job", queue: "root.a", executors: 15}, 0, 10_000)
	w.pass(time.Second)
	for b.Loop() {
		w.a.Snapshot()
	}
}
