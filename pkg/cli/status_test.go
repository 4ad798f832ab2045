package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/pkg/status"
	"muster.dev/muster/pkg/status/statustest"
	"muster.dev/muster/pkg/statusapi"
)

// screen collects both of a command's streams, and may be read while the command runs.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(text)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *screen) run(ctx context.Context, argv ...string) error {
	return Run(ctx, argv, genericiooptions.IOStreams{Out: s, ErrOut: s})
}

func (s *screen) await(t *testing.T, want string) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return strings.Contains(s.String(), want), nil
	}) != nil {
		t.Fatalf("no %q in:\n%s", want, s)
	}
}

// typed runs a command line and returns what is on the screen, errors included.
func typed(argv ...string) string {
	var s screen
	_ = s.run(context.Background(), argv...)
	return s.String()
}

// wantOnScreen looks for each piece, in which one space stands for any number.
func wantOnScreen(t *testing.T, got string, pieces ...string) {
	t.Helper()
	for _, piece := range pieces {
		if !strings.Contains(regexp.MustCompile(` +`).ReplaceAllString(got, " "), piece) {
			t.Errorf("no %q in:\n%s", piece, got)
		}
	}
}

// statusFlag serves a source, and keeps the developer's own kubeconfig out of the test.
func statusFlag(t testing.TB, source status.Source) string {
	t.Setenv("KUBECONFIG", os.DevNull)
	server := httptest.NewServer(statusapi.NewHandler(source, statusapi.Options{}))
	t.Cleanup(server.Close)
	return "--status-url=" + server.URL
}

func TestLookingThroughTheStatusAPI(t *testing.T) {
	at := statusFlag(t, statustest.NewSource(statustest.Cluster(8, 4)))
	for line, want := range map[string][]string{
		"queues": {"QUEUE STATE GUARANTEED USED HELD MAX RUNNING WAITING WAITING-FOR\nroot Active",
			" root.ads Active 16 cpu 21 cpu, 84Gi 6 cpu, 24Gi 40 cpu 3 1 9 cpu, 36Gi\n root.ads.batch Active", " 2/8 "},
		"queues ML -o wide":              {"DYNAMIC\nroot.ml Active", "true\n"},
		"queues root.none":               {`Error: there is no queue "root.none"`},
		"apps":                           {"No applications found in default namespace."},
		"apps -o json":                   {`"items": []`},
		"apps -n ml":                     {"NAME STATE QUEUE EXECUTORS WAITED PLACE REASON AGE\njob-2 Starting root.ml 1/4 5s - - "},
		"apps -A -q ads --state waiting": {"AGE\nads job-1 Waiting root.ads.stream 0/4 ", " 1 QueueFull "},
		"apps -A JOB-5 -o wide":          {"job-5-driver system:serviceaccount:ml:spark - - queue root.ml has 5 cores free"},
		"apps --state asleep":            {`state "asleep" is not one of`},
		"apps -o table":                  {`"table" is not one of json, yaml, wide`},
		"explain":                        {"name one application or pod"},
		"explain job-1":                  {`no application or pod "job-1" in namespace "default"`},
		"explain .. -n ads":              {`no application or pod ".." in namespace "ads"`},
		"explain job-6 -n ads":           {"State: Starting, after a wait of 5s", "Holding: 6 cpu, 24Gi", "node-0: 2 bound, 3 held"},
		"explain job-1 -n ads -o yaml":   {"fitsWith: 2\n"},
		"explain pod/job-1-driver --namespace=ads": {"number 1 in its queue's line", "Why it waits (QueueFull):\n queue root.ads.stream has 5",
			"- it fits with 2 executors", "4 x executor: 2 cores, 8Gi of memory", "In all: 9 cores, 36Gi of memory",
			"Forecast: spark.properties", "Ahead of it:", "Holding the room:", "Sizing advice:"},
	} {
		t.Run(line, func(t *testing.T) {
			wantOnScreen(t, typed(slices.Concat([]string{"muster", at}, strings.Fields(line))...), want...)
		})
	}
	if got := typed("muster", at, "queues", "--no-headers"); !strings.HasPrefix(got, "root ") {
		t.Error(got)
	}
}

func TestAWrongAddressIsNamed(t *testing.T) {
	wantOnScreen(t, typed("muster", "queues", statusFlag(t, statustest.NewSource(&status.Snapshot{}))), "standby, not the leader")
	wantOnScreen(t, typed("muster", "apps", "--status-url=localhost:9080"), "--status-url must be an http or https URL")
	other := httptest.NewServer(http.NotFoundHandler())
	wantOnScreen(t, typed("muster", "apps", "--status-url="+other.URL), "answered 404 Not Found: is that Muster's status address?")
	other.Close()
	wantOnScreen(t, typed("muster", "apps", "--status-url="+other.URL), "no answer from the status API at "+other.URL)
}

func TestAnybodysTextStaysText(t *testing.T) {
	source := statustest.NewSource(nil)
	at := statusFlag(t, source)
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune("\x1b\a\b\r\n\t\x7f\u0085\u009b\u202e\u2028[2J\"\\é")), 1, 8, -1).Draw(t, "text")
		snapshot := statustest.Cluster(2, 1)
		a := &snapshot.Applications[1]
		a.Name, a.ID, a.User, a.Queue, a.Reason = text, text, text, text, &status.Reason{Kind: text, Message: text}
		source.Set(snapshot)
		for _, line := range []string{"apps -o wide", "apps -o json", "apps -o yaml", "explain job-1-driver"} {
			got := typed(slices.Concat([]string{"muster", at, "-n", "ads"}, strings.Fields(line))...)
			if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && steers(r) }) {
				t.Fatalf("%s printed %q", line, got)
			}
			var page status.Page[status.Application]
			switch {
			case line == "apps -o wide" && strings.Count(got, "\n") != 3:
				t.Fatalf("two applications took other than two rows: %q", got)
			case line == "apps -o json" && (json.Unmarshal([]byte(got), &page) != nil || page.Items[1].Name != text),
				line == "apps -o yaml" && (yaml.Unmarshal([]byte(got), &page) != nil || page.Items[1].Name != text):
				t.Fatalf("%s lost the name: %q", line, got)
			}
		}
	})
}

func TestWatchPrintsChangesAndOutlivesAFailover(t *testing.T) {
	first := statustest.Cluster(2, 1)
	source := statustest.NewSource(first)
	at := statusFlag(t, source)
	ctx, cancel := context.WithCancel(t.Context())
	var s screen
	ended := make(chan error)
	go func() { ended <- s.run(ctx, "muster", at, "apps", "-Aw") }()
	s.await(t, "job-1")
	source.Set(&status.Snapshot{})
	s.await(t, "trying again")
	next := *first
	next.Applications = slices.Clone(first.Applications)
	next.Applications[1].State = status.Starting
	source.Set(&next)
	s.await(t, "Starting")
	cancel()
	if err, got := <-ended, s.String(); err != nil || strings.Count(got, "STATE") != 1 || strings.Count(got, "job-0") != 1 {
		t.Errorf("%v\n%s", err, got)
	}
}

func TestAsAKubectlPlugin(t *testing.T) {
	snapshot := statustest.Cluster(6, 1)
	snapshot.Applications[3].Name = "job-$(x)"
	at := statusFlag(t, statustest.NewSource(snapshot))
	wantOnScreen(t, typed("/bin/kubectl-muster", "explain", "-h"), "kubectl muster explain APP-OR-POD", "kubectl muster explain nightly")
	wantOnScreen(t, typed("kubectl_complete-muster", "explain", at, "-n", "ads", "job"), "job-0\njob-1\njob-4\n:4")
	wantOnScreen(t, typed("kubectl_complete-muster", "apps", at, "--queue", "root.ads."), "root.ads.batch\nroot.ads.stream\n:4")
	wantOnScreen(t, typed("muster", "completion", "bash"), "__start_muster")
	wantOnScreen(t, typed("muster", "version"), "muster ", " go1.")
}

// BenchmarkCommand includes the server's work, on a new snapshot each time.
func BenchmarkCommand(b *testing.B) {
	snapshot := statustest.Cluster(10_000, 5_000)
	source := statustest.NewSource(snapshot)
	at := statusFlag(b, source)
	for _, line := range []string{"queues", "apps -A", "apps -A -o json", "apps -A -o yaml", "explain -n ads job-9997"} {
		b.Run(line, func(b *testing.B) {
			for b.Loop() {
				next := *snapshot
				source.Set(&next)
				argv := slices.Concat([]string{"muster", at}, strings.Fields(line))
				if err := Run(b.Context(), argv, genericiooptions.IOStreams{Out: io.Discard, ErrOut: io.Discard}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
