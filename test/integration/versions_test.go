package integration

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
)

// Real servers of other versions are tested by setting sandbox.APIServerEnv.
func TestVersionsOlderServer(t *testing.T) {
	for name, flag := range map[string]string{
		"emulating 1.34":          "--emulated-version=1.34",
		"with no resource.k8s.io": "--runtime-config=resource.k8s.io/v1=false",
	} {
		t.Run(name, func(t *testing.T) {
			newTrials(t, flag).run("needs no flag", func(c *trial) {
				c.AddNodes(world.Nodes{})
				c.start()
				c.Submit(world.App{Name: "etl", Executors: 3})
				c.Await("etl", world.Completed.Is(1))
			})
		})
	}
}

func TestVersionsServerTooOld(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.HandleFunc("/version", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(version.Info{Major: "1", Minor: "31+", GitVersion: "v1.31.4-hosted"})
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	dir := t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := sandbox.WriteKubeconfig(&rest.Config{Host: server.URL}, kubeconfig); err != nil {
		t.Fatal(err)
	}
	process, err := sandbox.Spawn(filepath.Join(dir, "log"), nil, sandboxtest.Program(t, "muster-scheduler"),
		"--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0", "--status-address=")
	if err != nil {
		t.Fatal(err)
	}
	defer process.Kill()
	select {
	case <-process.Done():
	case <-time.After(world.Patience):
		t.Fatalf("the scheduler keeps running:\n%s", process.LogTail(20))
	}
	if log := process.Log(); process.ExitCode() != 1 || !strings.Contains(log, "1.31") || !strings.Contains(log, "1.32 or later") {
		t.Errorf("want exit code 1 and both versions, got %d and:\n%s", process.ExitCode(), log)
	}
}
