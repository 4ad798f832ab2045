package sandbox

import (
	"encoding/json"
	"os"
)

// Scheduler is a running muster-scheduler.
type Scheduler struct {
	*Process
	// URL is where the console, the status API and the metrics are served, such as http://127.0.0.1:41234.
	URL string
}

// StartScheduler runs muster-scheduler as the administrator, with no leader election and a free status address.
// The flags come last, so they can replace any of that but the address. It does not wait for readiness.
func (cp *ControlPlane) StartScheduler(program string, flags ...string) (*Scheduler, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	argv := append([]string{program, "--kubeconfig=" + cp.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--status-address=" + address}, flags...)
	process, err := cp.Spawn("muster-scheduler", []string{"POD_NAMESPACE=" + SystemNamespace}, argv...)
	if err != nil {
		return nil, err
	}
	return &Scheduler{Process: process, URL: "http://" + address}, nil
}

// StartStockScheduler runs a kube-scheduler binary with its client's rate limit lifted.
func (cp *ControlPlane) StartStockScheduler(program string, flags ...string) (*Process, error) {
	config, err := json.Marshal(map[string]any{
		"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
		"leaderElection":   map[string]any{"leaderElect": false},
		"clientConnection": map[string]any{"kubeconfig": cp.Kubeconfig, "qps": 10000, "burst": 10000},
	})
	if err != nil {
		return nil, err
	}
	path := cp.path("kube-scheduler.json")
	if err := os.WriteFile(path, config, 0o600); err != nil {
		return nil, err
	}
	return cp.Spawn("kube-scheduler", nil, append([]string{program, "--config=" + path, "--secure-port=0"}, flags...)...)
}
