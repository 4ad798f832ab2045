package sandbox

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
