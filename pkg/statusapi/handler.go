// Package statusapi serves the status model over HTTP: the versioned API, the console, the metrics and YuniKorn's paths.
// It only reads, and it authenticates nobody: the listener's address decides who may look.
package statusapi

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"muster.dev/muster/pkg/console"
	"muster.dev/muster/pkg/metrics"
	"muster.dev/muster/pkg/status"
)

// DefaultAddress is where the scheduler serves this package unless it is told otherwise.
const DefaultAddress = "127.0.0.1:9080"

// policy lets the console load its own files and nothing else, and makes the browser refuse to parse strings as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Options are the operator's settings.
type Options struct {
	// AllowedHosts are the names that a Host header may carry, beyond localhost and the server's own IP address.
	AllowedHosts []string
}

type server struct {
	source status.Source
	hosts  []string
	cache  cache
	mux    http.ServeMux
}

// NewHandler serves everything that belongs on the status address.
func NewHandler(source status.Source, options Options) http.Handler {
	s := &server{source: source, hosts: []string{"localhost"}}
	for _, host := range options.AllowedHosts {
		s.hosts = append(s.hosts, hostname(host))
	}
	s.routeAPI()
	s.routeYuniKorn()
	scrape := metrics.NewHandler(source)
	s.mux.Handle("/metrics", scrape)
	s.mux.Handle("/ws/v1/metrics", scrape)
	s.mux.Handle("/", console.NewHandler())
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-cache")
	switch {
	case !s.knowsHost(r):
		refuse(r, http.StatusForbidden, "host %q is not this server's: use localhost, or list it in --status-allowed-host", r.Host).send(w, r)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		refuse(r, http.StatusMethodNotAllowed, "the status API only reads: use GET").send(w, r)
	default:
		s.mux.ServeHTTP(w, r)
	}
}

// knowsHost keeps a web page from reading the API by pointing a name of its own at loopback.
func (s *server) knowsHost(r *http.Request) bool {
	host := hostname(r.Host)
	if slices.Contains(s.hosts, host) {
		return true
	}
	address, err := netip.ParseAddr(host)
	if err != nil {
		return false
	}
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return address.IsLoopback() || ok && local.AddrPort().Addr().Unmap() == address
}

func hostname(hostport string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostport}).Hostname()), ".")
}

// view is one endpoint. It returns a value to write as JSON, or a failure.
type view func(*status.Snapshot, *http.Request) (any, *status.Failure)

// shared serves a view of the snapshot alone, which is therefore worked out once for all who ask.
func (s *server) shared(v view) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		snapshot := s.source.Snapshot()
		s.cache.get(snapshot, r.URL.RequestURI(), func() *answer { return v.render(snapshot, r) }).send(w, r)
	}
}

// fresh serves a view that is worked out for each request.
func (s *server) fresh(v view) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { v.render(s.source.Snapshot(), r).send(w, r) }
}

func (v view) render(snapshot *status.Snapshot, r *http.Request) *answer {
	value, failure := v(snapshot, r)
	if failure != nil {
		return refuse(r, failure.Code, "%s", failure.Message)
	}
	return encode(http.StatusOK, value)
}

// ofLeader keeps a standby's empty snapshot from passing for an empty cluster.
func ofLeader(v view) view {
	return func(snapshot *status.Snapshot, r *http.Request) (any, *status.Failure) {
		if !snapshot.Leader {
			return nil, fail(http.StatusServiceUnavailable, "this replica is a standby, not the leader: ask the pod that holds Muster's Lease")
		}
		return v(snapshot, r)
	}
}

func noSuchPath(_ *status.Snapshot, r *http.Request) (any, *status.Failure) {
	return nil, fail(http.StatusNotFound, "Muster does not serve %q", r.URL.Path)
}

func fail(code int, format string, args ...any) *status.Failure {
	return &status.Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

// refuse writes a failure in the form that the callers of the request's path expect.
func refuse(r *http.Request, code int, format string, args ...any) *answer {
	failure := fail(code, format, args...)
	if strings.HasPrefix(r.URL.Path, "/ws/") {
		return encode(code, ykError{code, failure.Message, failure.Message})
	}
	return encode(code, failure)
}
