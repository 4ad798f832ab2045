package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
	"muster.dev/muster/pkg/status/statustest"
)

// scraper checks each scrape against the collector's descriptions, at the time of the snapshot.
func scraper(source status.Source) http.Handler {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(NewCollector(source, func() time.Time { return source.Snapshot().Taken }))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func scrape(t *testing.T, handler http.Handler) string {
	t.Helper()
	w := httptest.NewRecorder()
	if handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil)); w.Code != http.StatusOK {
		t.Fatal(w.Body)
	}
	return w.Body.String()
}

func TestValues(t *testing.T) {
	snapshot := statustest.Cluster(8, 4)
	snapshot.Nodes[0].Closed = "cordoned"
	snapshot.Queues[1].ResourceSeconds = map[resources.Name]float64{resources.CPU: 90_000}
	snapshot.Counters = status.Counters{Admitted: 6, Victims: 7, Waits: [len(status.WaitBuckets)]uint64{2, 0, 3}, WaitSeconds: 100_000}
	text := scrape(t, scraper(statustest.NewSource(snapshot)))
	for _, want := range []string{
		`leader 1`,
		`cluster_resources{resource="cpu",state="capacity"} 64`,
		`nodes{state="closed"} 1`,
		`applications{state="Waiting"} 2`,
		`blocked_applications{reason="QueueFull"} 2`,
		`blocked_applications{reason="NodesFull"} 0`,
		`queue_resources{queue="root.ads",resource="cpu",state="guaranteed"} 16`,
		`queue_resources{queue="root.ads",resource="cpu",state="used"} 21`,
		`queue_resources{queue="root.ads",resource="cpu",state="held"} 6`,
		`queue_resource_seconds_total{queue="root.ads",resource="cpu"} 90`,
		`queue_longest_wait_seconds{queue="root"} 67`,
		`queue_longest_wait_seconds{queue="root.ml"} 63`,
		`queue_longest_wait_seconds{queue="root.ads.batch"} 0`,
		`admission_wait_seconds_bucket{le="1"} 2`,
		`admission_wait_seconds_bucket{le="86400"} 5`,
		`admission_wait_seconds_bucket{le="+Inf"} 6`,
		`reclaim_victims_total 7`,
		`queue_file_edits_total{result="accepted"} 1`,
	} {
		if !strings.Contains(text, "\nmuster_"+want+"\n") {
			t.Errorf("no line %s", want)
		}
	}
	if strings.Contains(text, `resource="memory",state="max"`) {
		t.Error("a resource with no max reports one")
	}
}

func TestChargebackRunsOnWhileNothingChanges(t *testing.T) {
	snapshot := statustest.Cluster(8, 4)
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(statustest.NewSource(snapshot), func() time.Time { return snapshot.Taken.Add(11 * time.Second) }))
	const want = `muster_queue_resource_seconds_total{queue="root.ads",resource="cpu"} 270` // 21 cores used and 6 held
	if text := scrape(t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})); !strings.Contains(text, want+"\n") {
		t.Errorf("no line %s", want)
	}
}

func TestStandbyReportsOnlyItsRoleAndItsProcess(t *testing.T) {
	text := scrape(t, NewHandler(statustest.NewSource(&status.Snapshot{})))
	if !strings.Contains(text, "\nmuster_leader 0\n") || strings.Count(text, "\nmuster_") != 1 || !strings.Contains(text, "\ngo_goroutines ") {
		t.Error(text)
	}
}

func TestTenantsCannotGrowTheLabelSets(t *testing.T) {
	withQueues := func(prefixes ...string) *status.Snapshot {
		snapshot := statustest.Cluster(0, 1)
		for _, prefix := range prefixes {
			for i := range MaxDynamicQueues {
				snapshot.Queues = append(snapshot.Queues, status.Queue{Path: fmt.Sprintf("root.%s%d", prefix, i), Dynamic: true,
					Waiting: resources.Of(resources.Entry{Name: "made.up/thing", Value: 1})})
			}
		}
		snapshot.Queues = append(snapshot.Queues, status.Queue{Path: "root.configured"})
		return snapshot
	}
	source := statustest.NewSource(withQueues("old"))
	handler := scraper(source)
	scrape(t, handler)

	source.Set(withQueues("new", "old"))
	text := scrape(t, handler)
	if strings.Contains(text, "root.new") || strings.Contains(text, "made.up") || !strings.Contains(text, `"root.old0"`) ||
		!strings.Contains(text, "root.configured") || !strings.Contains(text, fmt.Sprintf("muster_queues_omitted %d\n", MaxDynamicQueues+1)) {
		t.Error("newcomers took the place of queues that had series, or passed the cap")
	}
	source.Set(withQueues("new"))
	if !strings.Contains(scrape(t, handler), `"root.new0"`) {
		t.Error("queues that are gone still keep others out")
	}
}

func TestManualDashboardAndAlertsNameRealMetrics(t *testing.T) {
	var served []string
	for _, match := range regexp.MustCompile(`# TYPE (\S+)`).FindAllStringSubmatch(scrape(t, scraper(statustest.NewSource(statustest.Cluster(4, 1)))), -1) {
		served = append(served, match[1])
	}
	for _, file := range []string{"docs/observing.md", "charts/muster/files/dashboard.json", "charts/muster/files/alerts.yaml"} {
		text, err := os.ReadFile("../../" + file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`\b(muster_[a-z_]+?)(_bucket|_count|_sum)?\b`).FindAllSubmatch(text, -1) {
			if !slices.Contains(served, string(match[1])) {
				t.Errorf("%s names %s, which is not served", file, match[0])
			}
		}
		for _, name := range served {
			if strings.HasPrefix(file, "docs/") && !strings.Contains(string(text), "`"+name+"`") {
				t.Errorf("%s leaves out %s", file, name)
			}
		}
	}
}
