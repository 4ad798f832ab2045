package admission

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/gang"
)

var soak = flag.Bool("soak", false, "play a million pods on 10,000 nodes, instead of 20,000 on 200")

func heapMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// TestSoak overloads a cluster in rounds, with lost nodes and restarts, and lets it drain after each.
// Memory must follow what is alive, not what has been.
func TestSoak(t *testing.T) {
	nodes, pods, rounds := 200, 20_000, 5
	if *soak {
		nodes, pods = 10_000, 1_000_000
	}
	random := rand.New(rand.NewPCG(2, 0))
	w := newWorld(t, fmt.Sprintf(`
queues:
- {name: a, resources: {guaranteed: {cpu: %d}}}
- {name: b, resources: {guaranteed: {cpu: %[1]d}}}
- {name: c}`, 5*nodes))
	w.audited = false
	for _, zone := range []string{"x", "y"} {
		w.addNodes(zone, nodes/2, 16, corev1.LabelTopologyZone, zone)
	}
	var heaps []float64
	for round := range rounds {
		for submitted := 0; submitted < pods/rounds; {
			j := job{id: fmt.Sprint("job", round, "-", submitted), queue: "root." + string(rune('a'+random.IntN(3))), account: fmt.Sprint("user", random.IntN(50)),
				executors: 1 + random.IntN(60), cores: 1 + random.Int64N(4), startup: 8 * time.Second, run: time.Duration(300+random.IntN(1500)) * time.Second}
			switch random.IntN(20) {
			case 0:
				j.appName, j.options = j.id, gang.Options{HoldFor: time.Minute}
			case 1, 2, 3, 4:
				j.least, j.most = 1, j.executors
			}
			submitted += j.executors + 1
			w.after(time.Duration(random.IntN(900))*time.Second, func() { w.submit(j) })
		}
		w.pass(10 * time.Minute)
		if round == 0 { // only here: a restart would hide a leak
			w.restart()
		}
		w.removeNode(fmt.Sprint("x-", round))
		w.addNodes(fmt.Sprint("new", round), 1, 16, corev1.LabelTopologyZone, "x")
		w.pass(10 * time.Minute)
		if drift := w.a.Audit(); len(drift) > 0 {
			t.Fatalf("the books drifted: %v", drift)
		}
		w.pass(24 * time.Hour)
		expect(t, "jobs left", len(w.jobs), 0)
		w.expectNothingHeld()
		heaps = append(heaps, heapMiB())
		t.Logf("round %d: %d pods bound so far", round+1, w.binds)
	}
	t.Logf("%d pods bound and %d evicted; MiB of heap after each round: %.1f", w.binds, w.evictions, heaps)
	if first, last := heaps[1], heaps[rounds-1]; last > 1.15*first+1 {
		t.Errorf("the heap grew from %.1f MiB to %.1f MiB", first, last)
	}
}
