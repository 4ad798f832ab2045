// Package sandbox runs a real etcd and kube-apiserver, and schedulers against them, as child processes on loopback.
// It links none of them. The stand-ins for nodes and Spark are in package world.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	// APIServerEnv names a kube-apiserver binary to run in place of the embedded one.
	APIServerEnv = "MUSTER_APISERVER"
	// SystemNamespace is where Muster looks for its queues. It exists from the start.
	SystemNamespace = "muster-system"

	startTimeout = 3 * time.Minute
)

// Options say how to start a control plane.
type Options struct {
	// Program is the path of muster-sandbox, which holds etcd and kube-apiserver.
	Program string
	// APIServerFlags come after the sandbox's own.
	APIServerFlags []string
	// RequireServiceAccounts refuses a pod whose service account does not exist, as a real cluster does.
	RequireServiceAccounts bool
	// LogDir keeps the logs after Stop. By default they go with Dir.
	LogDir string
}

// ControlPlane is a running etcd and kube-apiserver. Its clients act as a cluster administrator, with no rate limit.
type ControlPlane struct {
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface
	RESTConfig *rest.Config
	// Kubeconfig is the path of the administrator's kubeconfig.
	Kubeconfig string
	// Dir is a private folder that Stop removes.
	Dir string
	// CertFile and KeyFile are the API server's certificate for 127.0.0.1, followed by its CA, and the key.
	CertFile, KeyFile string
	Etcd, APIServer   *Process

	options Options

	mu       sync.Mutex
	children []*Process
	started  map[string]int
}

// Start returns once the API server is ready. The caller must call Stop.
func Start(ctx context.Context, options Options) (*ControlPlane, error) {
	dir, err := os.MkdirTemp("", "muster-sandbox-")
	if err != nil {
		return nil, err
	}
	if options.LogDir == "" {
		options.LogDir = dir
	}
	cp := &ControlPlane{Dir: dir, options: options, started: map[string]int{}}
	if err := cp.start(ctx); err != nil {
		cp.Stop()
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	return cp, nil
}

func (cp *ControlPlane) start(ctx context.Context) (err error) {
	if err := errors.Join(os.MkdirAll(cp.options.LogDir, 0o750), cp.makeCredentials()); err != nil {
		return err
	}
	// etcd checks no credentials, so it serves on a socket in the private folder.
	cp.Etcd, err = cp.Spawn("etcd", nil, cp.options.Program, "etcd", "--data-dir="+cp.path("etcd"),
		"--listen-client-urls="+cp.etcdURL(), "--advertise-client-urls="+cp.etcdURL(), "--listen-peer-urls=http://127.0.0.1:0",
		"--unsafe-no-fsync", "--log-level=error", "--quota-backend-bytes=8000000000", "--heartbeat-interval=20", "--election-timeout=200")
	if err != nil {
		return err
	}
	if err := cp.StartAPIServer(ctx); err != nil {
		return err
	}
	return cp.EnsureNamespace(ctx, SystemNamespace)
}

func (cp *ControlPlane) path(name string) string { return filepath.Join(cp.Dir, name) }
func (cp *ControlPlane) etcdURL() string         { return "unix://" + cp.path("etcd.sock") }

func (cp *ControlPlane) makeCredentials() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	address, err := FreeAddress()
	if err != nil {
		return err
	}
	token := rand.Text()
	cp.CertFile, cp.KeyFile = cp.path("serving.crt"), cp.path("serving.key")
	if err := errors.Join(
		os.WriteFile(cp.CertFile, certificate, 0o600),
		os.WriteFile(cp.KeyFile, key, 0o600),
		os.WriteFile(cp.path("signing.key"), signingKey, 0o600),
		os.WriteFile(cp.path("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
	); err != nil {
		return err
	}
	cp.RESTConfig = &rest.Config{Host: "https://" + address, BearerToken: token, QPS: -1, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate}}
	cp.Kubeconfig = cp.path("kubeconfig")
	if err := WriteKubeconfig(cp.RESTConfig, cp.Kubeconfig); err != nil {
		return err
	}
	if cp.Dynamic, err = dynamic.NewForConfig(cp.RESTConfig); err != nil {
		return err
	}
	cp.Client, err = NewClient(cp.RESTConfig)
	return err
}

// NewClient makes a client that speaks protobuf and has no rate limit.
func NewClient(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	return kubernetes.NewForConfig(config)
}

// WriteKubeconfig saves a config's server, CA and token.
func WriteKubeconfig(config *rest.Config, path string) error {
	const name = "muster-sandbox"
	return clientcmd.WriteToFile(clientapi.Config{
		Clusters:       map[string]*clientapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

// StartAPIServer kills the API server if it runs, and starts one on the same port and the same etcd.
func (cp *ControlPlane) StartAPIServer(ctx context.Context) (err error) {
	cp.APIServer.Kill()
	argv := []string{cp.options.Program, "kube-apiserver"}
	if external := os.Getenv(APIServerEnv); external != "" {
		argv = []string{external}
	}
	_, port, err := net.SplitHostPort(cp.RESTConfig.Host[len("https://"):])
	if err != nil {
		return err
	}
	// These plugins leave work for controllers that the sandbox does not run.
	disabled := "TaintNodesByCondition,StorageObjectInUseProtection"
	if !cp.options.RequireServiceAccounts {
		disabled += ",ServiceAccount"
	}
	argv = append(argv, "--etcd-servers="+cp.etcdURL(), "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--secure-port="+port, "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file="+cp.CertFile, "--tls-private-key-file="+cp.KeyFile,
		"--token-auth-file="+cp.path("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+cp.path("signing.key"),
		"--service-account-signing-key-file="+cp.path("signing.key"), "--disable-admission-plugins="+disabled,
		"--http2-max-streams-per-connection=10000") // the stock scheduler binds without bound
	if cp.APIServer, err = cp.Spawn("kube-apiserver", []string{"GOGC=400"}, append(argv, cp.options.APIServerFlags...)...); err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		for _, p := range []*Process{cp.Etcd, cp.APIServer} {
			if p.Exited() {
				return false, p.ExitError()
			}
		}
		return cp.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error() == nil, nil
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("kube-apiserver is not ready after %v; its log ends:\n%s", startTimeout, cp.APIServer.LogTail(20))
	}
	return err
}

// Spawn starts a child that Stop kills, with a log of its own.
func (cp *ControlPlane) Spawn(name string, env []string, argv ...string) (*Process, error) {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	if cp.started[name]++; cp.started[name] > 1 {
		name = fmt.Sprintf("%s-%d", name, cp.started[name])
	}
	p, err := Spawn(cp.LogFile(name), env, argv...)
	if err == nil {
		cp.children = append(cp.children, p)
	}
	return p, err
}

// LogFile is the log of the first child that is spawned under that name.
func (cp *ControlPlane) LogFile(name string) string {
	return filepath.Join(cp.options.LogDir, name+".log")
}

// Stop kills every child, newest first, and removes Dir.
func (cp *ControlPlane) Stop() {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	for i := len(cp.children) - 1; i >= 0; i-- {
		cp.children[i].Kill()
	}
	_ = os.RemoveAll(cp.Dir) // at worst a temporary folder stays
}
