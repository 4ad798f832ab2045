// Package faultproxy stands between one client and the sandbox's API server, and makes that server look sick.
package faultproxy

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"muster.dev/muster/internal/sandbox"
)

// Faults gives the share of writes, from 0 to 1, that meets each fate. The rest pass.
type Faults struct {
	// Seed fixes the sequence of fates. Which write meets which depends on the order in which they arrive.
	Seed uint64
	// Match picks the writes at risk. By default that is all but those to leases.
	Match func(*http.Request) bool
	// Fail answers 500 without asking the server. FailAfter answers 500 although the write went through.
	Fail, FailAfter float64
	// Timeout and TimeoutAfter are the same with a 504, after Delay.
	Timeout, TimeoutAfter float64
	// Throttle answers 429 with a Retry-After of one second.
	Throttle float64
	Delay    time.Duration
	// FailReads picks reads that are answered with 500, and SlowReads those that are passed on after Delay.
	FailReads, SlowReads func(*http.Request) bool
}

// Bindings is a Match for the writes that bind pods.
func Bindings(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/binding") }

// Write is one write that the client tried.
type Write struct {
	Method, Path string
	// Fault is the name of a field of Faults, or empty.
	Fault string
}

// Proxy listens on loopback with the API server's own certificate, and passes the client's token on.
type Proxy struct {
	// RESTConfig is the administrator's, through the proxy. Put another BearerToken in a copy to be somebody else.
	RESTConfig *rest.Config

	server   *httptest.Server
	upstream *httputil.ReverseProxy

	mu       sync.Mutex
	faults   Faults
	random   *rand.Rand
	cut      bool
	writes   []Write
	watches  map[*http.Request]context.CancelFunc
	expired  map[string]int // watches that may not resume, by what they watch
	relisted int
}

// Start begins with no faults. The caller must call Close.
func Start(cp *sandbox.ControlPlane) (*Proxy, error) {
	target, err := url.Parse(cp.RESTConfig.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(cp.RESTConfig))
	if err != nil {
		return nil, err
	}
	certificate, err := tls.LoadX509KeyPair(cp.CertFile, cp.KeyFile)
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0)
	p := &Proxy{watches: map[*http.Request]context.CancelFunc{}, expired: map[string]int{},
		upstream: &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport, ErrorLog: quiet}}
	p.Set(Faults{})
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, quiet
	p.server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	p.server.StartTLS()
	p.RESTConfig = rest.CopyConfig(cp.RESTConfig)
	p.RESTConfig.Host = p.server.URL
	return p, nil
}

// Close ends every connection.
func (p *Proxy) Close() {
	p.Cut()
	p.server.CloseClientConnections()
	p.server.Close()
}

// Set replaces the faults.
func (p *Proxy) Set(faults Faults) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if faults.Match == nil {
		faults.Match = func(r *http.Request) bool { return !strings.Contains(r.URL.Path, "/leases") }
	}
	p.faults, p.random = faults, rand.New(rand.NewPCG(faults.Seed, 0))
}

// DropWatches ends every watch and refuses to resume it, so that the client has to list again.
func (p *Proxy) DropWatches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for request, cancel := range p.watches {
		p.expired[subject(request)]++
		delete(p.watches, request)
		cancel()
	}
}

// Cut drops the watches and answers 503 to everything, until Mend. The client misses what happens meanwhile.
func (p *Proxy) Cut() {
	p.setCut(true)
	p.DropWatches()
}

// Mend undoes Cut.
func (p *Proxy) Mend() { p.setCut(false) }

func (p *Proxy) setCut(cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = cut
}

// Writes lists the client's writes so far, leases included.
func (p *Proxy) Writes() []Write {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.writes)
}

// Relists counts the dropped watches that have since begun again from a fresh list.
func (p *Proxy) Relists() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.relisted
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	r = r.WithContext(ctx)
	fault, delay := p.judge(r, cancel)
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watches, r)
	}()
	if fault == "FailAfter" || fault == "TimeoutAfter" {
		p.upstream.ServeHTTP(httptest.NewRecorder(), r)
	}
	if fault == "Timeout" || fault == "TimeoutAfter" || fault == "Slow" {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	const message = "injected by the sandbox's proxy"
	switch fault {
	case "Fail", "FailAfter":
		refuse(w, apierrors.NewInternalError(errors.New(message)))
	case "Timeout", "TimeoutAfter":
		refuse(w, apierrors.NewTimeoutError(message, 0))
	case "Throttle":
		w.Header().Set("Retry-After", "1")
		refuse(w, apierrors.NewTooManyRequests(message, 1))
	case "Cut":
		refuse(w, apierrors.NewServiceUnavailable(message))
	case "Expired":
		refuse(w, apierrors.NewResourceExpired(message))
	default:
		p.upstream.ServeHTTP(w, r)
	}
}

// judge picks a request's fate.
func (p *Proxy) judge(r *http.Request, cancel context.CancelFunc) (fault string, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut {
		return "Cut", 0
	}
	if r.Method == http.MethodGet {
		return p.judgeRead(r, cancel), p.faults.Delay
	}
	if f := p.faults; f.Match(r) {
		draw := p.random.Float64()
		for _, fate := range []struct {
			name  string
			share float64
		}{{"Fail", f.Fail}, {"FailAfter", f.FailAfter}, {"Timeout", f.Timeout}, {"TimeoutAfter", f.TimeoutAfter}, {"Throttle", f.Throttle}} {
			if draw -= fate.share; draw < 0 {
				fault = fate.name
				break
			}
		}
	}
	p.writes = append(p.writes, Write{r.Method, r.URL.Path, fault})
	return fault, p.faults.Delay
}

func (p *Proxy) judgeRead(r *http.Request, cancel context.CancelFunc) string {
	if fails := p.faults.FailReads; fails != nil && fails(r) {
		return "Fail"
	}
	if slow := p.faults.SlowReads; slow != nil && slow(r) {
		return "Slow"
	}
	query, key := r.URL.Query(), subject(r)
	watch := query.Get("watch") == "true"
	if p.expired[key] > 0 {
		if watch && query.Get("sendInitialEvents") != "true" && query.Get("resourceVersion") != "" {
			return "Expired"
		}
		p.expired[key]--
		p.relisted++
	}
	if watch {
		p.watches[r] = cancel
	}
	return ""
}

// subject is the same for a list and for the watch that follows it.
func subject(r *http.Request) string {
	return r.URL.Path + "?" + r.URL.Query().Get("fieldSelector") + "&" + r.URL.Query().Get("labelSelector")
}

func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // the client may have left
}
