//go:build chaos

package chaos

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	extender "k8s.io/kube-scheduler/extender/v1"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
)

// An extender that does not answer holds up the loop, which takes a minute to count as stuck.
func TestStuckLoopFailsItsProbes(t *testing.T) {
	s := sandboxtest.NewStory(t)
	released := make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked extender.ExtenderArgs
		_ = json.NewDecoder(r.Body).Decode(&asked) // no nodes is an answer too
		<-released
		_ = json.NewEncoder(w).Encode(extender.ExtenderFilterResult{Nodes: asked.Nodes})
	}))
	defer server.Close()
	defer release()
	config := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
extenders: [{urlPrefix: %q, filterVerb: filter, httpTimeout: 10m}]`, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	s.AddNodes(world.Nodes{})
	scheduler := s.StartScheduler("--config=" + config)
	probesGive := func(code int) func() bool {
		return func() bool {
			return get(scheduler.URL+"/livez", nil) == code && get(scheduler.URL+"/readyz", nil) == code
		}
	}
	s.Eventually("the probes to pass", probesGive(http.StatusOK))
	s.Submit(world.App{Name: "etl", Executors: 1})
	s.Eventually("the probes to fail", probesGive(http.StatusInternalServerError))
	release()
	s.Await("etl", world.Completed.Is(1))
	s.Eventually("the probes to pass again", probesGive(http.StatusOK))
}
