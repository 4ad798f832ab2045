package statusapi

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"muster.dev/muster/pkg/status"
	"muster.dev/muster/pkg/status/statustest"
)

func serve(snapshot *status.Snapshot) http.Handler {
	return NewHandler(statustest.NewSource(snapshot), Options{})
}

// get takes headers as pairs of name and value.
func get(handler http.Handler, path string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodGet, "http://localhost:9080"+path, nil), httptest.NewRecorder()
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	handler.ServeHTTP(w, r)
	return w
}

func read[T any](t rapid.TB, handler http.Handler, path string) (value T) {
	t.Helper()
	w := get(handler, path)
	if err := json.Unmarshal(w.Body.Bytes(), &value); err != nil || w.Code != http.StatusOK {
		t.Fatalf("GET %s: %d %s (%v)", path, w.Code, w.Body, err)
	}
	return value
}

func names(page status.Page[status.Application]) string {
	var numbers []string
	for _, a := range page.Items {
		numbers = append(numbers, strings.TrimPrefix(a.Name, "job-"))
	}
	return strings.Join(numbers, " ")
}

func TestFilters(t *testing.T) {
	snapshot := statustest.Cluster(14, 2)
	snapshot.Applications[0].Reason = &status.Reason{Kind: "NodesFull"}
	handler := serve(snapshot)
	for query, want := range map[string]string{
		"namespace=ml":                          "2 5 8 11",
		"queue=root.ads.batch":                  "0 3 6 9 12",
		"queue=ROOT.ads&state=waiting":          "1 9 13",
		"queue=root.ad":                         "",
		"user=system:serviceaccount:ml:spark":   "2 5 8 11",
		"state=Starting,finished&namespace=ml":  "2 11",
		"state=running&state=waiting&limit=3":   "0 1 4",
		"search=JOB-1+stream":                   "1 10 13",
		"reason=NodesFull":                      "0",
		"order=newest&limit=2&offset=1":         "12 11",
		"blocked=true&order=line":               "1 5 9 13 0",
		"offset=99":                             "",
		"namespace=&state=&search=&limit=1":     "0",
		"search=" + url.QueryEscape("<script>"): "",
	} {
		if got := names(read[status.Page[status.Application]](t, handler, "/api/v1/applications?"+query)); got != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
}

func TestPagesMakeUpTheList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count, limit := rapid.IntRange(0, 30).Draw(t, "applications"), rapid.IntRange(1, 12).Draw(t, "limit")
		order := rapid.SampledFrom([]status.Order{status.Oldest, status.Newest, status.Line}).Draw(t, "order")
		handler, path := serve(statustest.Cluster(count, 1)), "/api/v1/applications?order="+string(order)
		var joined status.Page[status.Application]
		for more := true; more; more = joined.Next > 0 {
			page := read[status.Page[status.Application]](t, handler, fmt.Sprintf("%s&limit=%d&offset=%d", path, limit, joined.Next))
			if page.Total != count || page.Items == nil || len(page.Items) > limit {
				t.Fatalf("page %+v", page)
			}
			joined.Items, joined.Next = append(joined.Items, page.Items...), page.Next
		}
		if whole := read[status.Page[status.Application]](t, handler, path); names(joined) != names(whole) || len(whole.Items) != count {
			t.Fatalf("pages hold %q, the list %q", names(joined), names(whole))
		}
	})
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	handler := serve(statustest.Cluster(4, 1))
	for path, want := range map[string]string{
		"/api/v1/applications?stat=waiting": `400 there is no filter "stat"`,
		"/api/v1/applications?state=asleep": `400 state "asleep" is not one of`,
		"/api/v1/applications?order=up":     `400 order "up"`,
		"/api/v1/applications?blocked=very": `400 blocked is "very"`,
		"/api/v1/applications?search=%zz":   `400 invalid URL escape`,
		"/api/v1/applications?limit=0":      `400 limit is "0", not a whole number from 1 to 100000`,
		"/api/v1/nodes?offset=-1":           `400 offset is "-1"`,
		"/api/v1/applications/ml/job-0":     `404 Muster knows no application or pod "job-0" in namespace "ml"`,
		"/api/v2/queues":                    `404 Muster does not serve "/api/v2/queues"`,
	} {
		w := get(handler, path)
		var failure status.Failure
		_ = json.Unmarshal(w.Body.Bytes(), &failure)
		if got := fmt.Sprint(w.Code, " ", failure.Message); !strings.HasPrefix(got, want) || failure.Code != w.Code {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}

func TestExplanationCarriesAdvice(t *testing.T) {
	snapshot := statustest.Cluster(2, 1)
	snapshot.Applications[1].ID = "</script>/../x?y"
	e := read[status.Explanation](t, serve(snapshot), "/api/v1/applications/ads/"+url.PathEscape(snapshot.Applications[1].ID))
	if e.Name != "job-1" || len(e.Advice) == 0 || !strings.Contains(strings.ToLower(e.Advice[0]), "overhead") {
		t.Errorf("got %+v", e)
	}
}

func TestHosts(t *testing.T) {
	handler := NewHandler(statustest.NewSource(statustest.Cluster(1, 1)), Options{AllowedHosts: []string{"Muster.Example:443"}})
	arrival := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP("192.0.2.7")})
	for host, want := range map[string]int{
		"localhost": 200, "LOCALHOST:1234": 200, "127.0.0.1:9080": 200, "[::1]:9080": 200, "192.0.2.7:9080": 200, "muster.example.": 200,
		"": 403, "other.example": 403, "localhost.other.example": 403, "127.0.0.1.other.example": 403, "192.0.2.8": 403,
	} {
		for _, path := range []string{"/", "/metrics", "/api/v1/queues", "/ws/v1/partitions"} {
			r, w := httptest.NewRequestWithContext(arrival, http.MethodGet, path, nil), httptest.NewRecorder()
			r.Host = host
			if handler.ServeHTTP(w, r); w.Code != want || !strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
				t.Errorf("host %q, %s: got %d %v, want %d", host, path, w.Code, w.Header(), want)
			}
		}
	}
}

func TestOnlyReads(t *testing.T) {
	handler := serve(statustest.Cluster(1, 1))
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodOptions} {
		w := httptest.NewRecorder()
		if handler.ServeHTTP(w, httptest.NewRequest(method, "http://localhost/metrics", nil)); w.Code != http.StatusMethodNotAllowed {
			t.Errorf("%s: got %d", method, w.Code)
		}
	}
}

func TestStandbySaysSo(t *testing.T) {
	handler := serve(&status.Snapshot{})
	for _, path := range []string{"/api/v1/queues", "/api/v1/applications", "/api/v1/applications/a/b", "/api/v1/nodes",
		"/api/v1/queuefile", "/ws/v1/partition/default/queues"} {
		if w := get(handler, path); w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "not the leader") {
			t.Errorf("%s: got %d %s", path, w.Code, w.Body)
		}
	}
	if read[status.Overview](t, handler, "/api/v1/overview").Leader {
		t.Error("the overview claims to be the leader's")
	}
}

func TestAnUnchangedPageIsNotSentAgain(t *testing.T) {
	snapshot := statustest.Cluster(4, 2)
	source := statustest.NewSource(snapshot)
	handler := NewHandler(source, Options{})
	nodesTag, appsTag := get(handler, "/api/v1/nodes").Header().Get("ETag"), get(handler, "/api/v1/applications").Header().Get("ETag")

	next := *snapshot
	next.Applications = next.Applications[1:]
	source.Set(&next)
	if w := get(handler, "/api/v1/nodes", "If-None-Match", nodesTag); w.Code != http.StatusNotModified || w.Body.Len() > 0 {
		t.Errorf("the same nodes: got %d %s", w.Code, w.Body)
	}
	if w := get(handler, "/api/v1/applications", "If-None-Match", appsTag); w.Code != http.StatusOK || strings.Contains(w.Body.String(), "job-0") {
		t.Errorf("changed applications: got %d %s", w.Code, w.Body)
	}
}

func TestLargeAnswersAreCompressedOnRequest(t *testing.T) {
	handler := serve(statustest.Cluster(0, 500))
	plain := get(handler, "/api/v1/nodes", "Accept-Encoding", "br, gzip;q=0").Body.String()
	zip, err := gzip.NewReader(get(handler, "/api/v1/nodes", "Accept-Encoding", "br, gzip").Body)
	if err != nil {
		t.Fatal(err)
	}
	if text, err := io.ReadAll(zip); err != nil || string(text) != plain {
		t.Errorf("the compressed answer differs (%v)", err)
	}
}

func TestCacheRendersOnceAndStaysBounded(t *testing.T) {
	var (
		c        cache
		renders  atomic.Int32
		readers  sync.WaitGroup
		snapshot = &status.Snapshot{}
	)
	render := func() *answer { renders.Add(1); return &answer{} }
	for range 10 {
		readers.Go(func() { c.get(snapshot, "same", render) })
	}
	if readers.Wait(); renders.Load() != 1 {
		t.Errorf("ten readers cost %d renderings", renders.Load())
	}
	for i := range 3 * cachedAnswers {
		if c.get(snapshot, fmt.Sprint(i), render); len(c.answers) > cachedAnswers {
			t.Fatalf("%d answers are kept", len(c.answers))
		}
	}
}

// BenchmarkCall gives every call a new snapshot, so that nothing comes from the cache.
func BenchmarkCall(b *testing.B) {
	snapshot := statustest.Cluster(10_000, 5_000)
	source := statustest.NewSource(snapshot)
	handler := NewHandler(source, Options{})
	for name, path := range map[string]string{
		"overview": "/api/v1/overview", "queues": "/api/v1/queues", "metrics": "/metrics",
		"page": "/api/v1/applications?order=line&limit=50", "search": "/api/v1/applications?search=job-99",
		"all-applications": "/api/v1/applications?limit=100000", "all-nodes": "/api/v1/nodes?limit=100000",
		"yunikorn": "/ws/v1/partition/default/applications/active",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				next := *snapshot
				source.Set(&next)
				if w := get(handler, path, "Accept-Encoding", "gzip"); w.Code != http.StatusOK {
					b.Fatal(w.Body)
				}
			}
		})
	}
}

// BenchmarkTenConsoles is one second's work for ten consoles, two on each view, while the snapshot keeps changing.
func BenchmarkTenConsoles(b *testing.B) {
	snapshot := statustest.Cluster(10_000, 5_000)
	source := statustest.NewSource(snapshot)
	handler := NewHandler(source, Options{})
	views := []string{"queues", "applications?blocked=true&order=line&limit=50", "applications?order=newest&limit=50", "nodes?limit=100000", "queuefile"}
	for b.Loop() {
		next := *snapshot
		source.Set(&next)
		for console := range 10 {
			get(handler, "/api/v1/overview", "Accept-Encoding", "gzip")
			get(handler, "/api/v1/"+views[console%len(views)], "Accept-Encoding", "gzip")
		}
	}
}
