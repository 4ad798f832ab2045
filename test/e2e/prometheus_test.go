//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheusv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
)

const chartFiles = "../../charts/muster/files"

func TestAlertRules(t *testing.T) {
	if out, err := exec.CommandContext(t.Context(), program(t, "promtool"), "test", "rules", "testdata/alerts_test.yaml").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func startPrometheus(t *testing.T, target string) prometheusv1.API {
	address, err := sandbox.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yaml")
	text := fmt.Sprintf("scrape_configs: [{job_name: muster, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", strings.TrimPrefix(target, "http://"))
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	process, err := sandbox.Spawn(filepath.Join(dir, "log"), nil, program(t, "prometheus"),
		"--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(process.Kill)
	client, err := api.NewClient(api.Config{Address: "http://" + address})
	if err != nil {
		t.Fatal(err)
	}
	return prometheusv1.NewAPI(client)
}

// dashboardQueries fills the variables in as Grafana does.
func dashboardQueries(t *testing.T) (queries []string) {
	text, err := os.ReadFile(chartFiles + "/dashboard.json")
	if err != nil {
		t.Fatal(err)
	}
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct{ Targets []struct{ Expr string } }
	}
	text = []byte(strings.NewReplacer("$job", "muster", "$queue", ".+", "$__rate_interval", "5m", "$__range", "1h").Replace(string(text)))
	if err := json.Unmarshal(text, &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, variable := range dashboard.Templating.List {
		if rest, ok := strings.CutPrefix(variable.Query, "label_values("); ok {
			queries = append(queries, rest[:strings.LastIndex(rest, ",")])
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func TestEveryDashboardQueryReturnsData(t *testing.T) {
	w, scheduler := startTwoTeams(t)
	prometheus := startPrometheus(t, scheduler.URL)
	returnsData := func(query string) {
		t.Helper()
		eventually(t, func() string {
			value, _, err := prometheus.Query(t.Context(), query, time.Now())
			vector, _ := value.(model.Vector)
			if slices.ContainsFunc(vector, func(s *model.Sample) bool { return !math.IsNaN(float64(s.Value)) }) {
				return ""
			}
			return fmt.Sprintf("%s returns %v (%v)", query, value, err)
		})
	}
	returnsData(`muster_queue_resources{queue="root.research", resource="cpu", state="used"} == 16`)

	w.Submit(world.App{Name: "billing", Queue: "root.ads", Executors: 5}, world.App{Name: "huge", Queue: "root.ads", Executors: 50})
	w.Await("billing", world.Completed.Is(1))
	for _, query := range append(dashboardQueries(t),
		`muster_reclaim_victims_total >= 6`,
		`muster_blocked_applications{reason="QueueFull"} == 1`,
		`muster_queue_resource_seconds_total{queue="root.ads", resource="cpu"} > 0`,
		`rest_client_requests_total`) {
		returnsData(query)
	}
}
