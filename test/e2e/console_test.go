//go:build e2e

package e2e

import (
	"fmt"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"muster.dev/muster/pkg/status"
	"muster.dev/muster/pkg/status/statustest"
	"muster.dev/muster/pkg/statusapi"
)

const scriptTag = `<script>alert("x")</script>`

func consoleOf(t testing.TB, source status.Source) (*browser, *httptest.Server) {
	server := httptest.NewServer(statusapi.NewHandler(source, statusapi.Options{}))
	t.Cleanup(server.Close)
	return openBrowser(t, server.URL), server
}

func TestConsoleOfALargeCluster(t *testing.T) {
	b, _ := consoleOf(t, statustest.NewSource(statustest.Cluster(10_000, 5_000)))
	b.open("")
	b.sees("Live", "of 80,000 cores", "stream Paused", "20,000 guaranteed · 50,000 max")
	b.screenshot("large-queues")

	b.press("2")
	b.sees("2,500 applications", "1 job-1 ads root.ads.stream", "Queue full", "1–50 of 2,500")
	b.screenshot("large-waiting")
	b.click("Next")
	b.sees("51–100 of 2,500", "!job-1 ")

	b.press("3")
	b.sees("10,000 applications", "job-9999")
	b.screenshot("large-applications")
	b.search("job-777 ml")
	b.sees("3 applications")
	b.until("location.hash", "#/applications?search=job-777+ml")
	b.press(kb.Escape + "jjjk")
	b.until("document.activeElement.innerText", "job-7775")
	b.press("k" + kb.Enter)
	b.sees("job-7778 Starting", "Admitted to root.ml", "node-0 2 pods + 3 slots", "executor 4 2 cores · 8 GiB 8 cores · 32 GiB")
	b.do(chromedp.Evaluate[chromedp.Void]("history.back()"))
	b.until("document.querySelector('input')?.value", "job-777 ml")

	b.open("/applications?queue=root.ads&state=Running&user=system:serviceaccount:ads:spark")
	b.sees("1,667 applications")
	b.open("/applications/ads/job-1-driver")
	b.sees("Why it waits: queue full", "it fits with 2 executors", "Sizing advice", "Ahead of it", "Holding the room")
	b.screenshot("large-explanation")

	b.press("4")
	b.until("document.querySelectorAll('.map i').length", "5000")
	b.screenshot("large-nodes")
	b.do(chromedp.Click(chromedp.CSS(`[data-search="node-4002"]`)))
	b.sees("1 node ·", "node-4002 zone-a 8 + 2 held 6 of 16 cores free")

	const background = "getComputedStyle(document.body).backgroundColor"
	b.press("t")
	b.until(background, "rgb(15, 18, 24)")
	b.open("/queues")
	b.sees("Guarantee")
	b.until(background, "rgb(15, 18, 24)")
	b.press("?")
	b.sees("Next and previous row")
	b.screenshot("dark-keys")
	b.press(kb.Escape)
	b.do(chromedp.EmulateViewport(400, 800))
	b.until("document.documentElement.scrollWidth <= innerWidth", "true")
	b.screenshot("dark-narrow")
}

func TestConsoleKeepsTextAsText(t *testing.T) {
	snapshot := statustest.Cluster(2, 1)
	a := &snapshot.Applications[1]
	a.ID, a.Name, a.User, a.Reason.Message = scriptTag+"?#%", scriptTag, scriptTag, `<img src=x onerror=alert(1)>`
	snapshot.QueueFile.Text, snapshot.QueueFile.Errors = "# "+scriptTag+"\npartitions: []\n", []string{"line 2: " + scriptTag}
	b, _ := consoleOf(t, statustest.NewSource(snapshot))
	const parsed = "document.querySelectorAll('main script, main img').length"
	b.open("/waiting")
	b.sees(scriptTag, a.Reason.Message)
	b.until(parsed, "0")
	b.click(scriptTag)
	b.sees("ID "+a.ID, "Timeline")
	b.until(parsed, "0")
	b.press("5")
	b.sees("The last edit was refused", "line 2: "+scriptTag, "# "+scriptTag, "stay in force")
	b.until(parsed, "0")
	b.screenshot("refused-file")
}

func TestConsoleFollowsLeadershipAndKeepsTheUsersPlace(t *testing.T) {
	source := statustest.NewSource(&status.Snapshot{})
	b, server := consoleOf(t, source)
	b.open("/applications")
	b.sees("standby, not the leader")
	source.Set(statustest.Cluster(3, 1))
	b.sees("3 applications")

	b.search("job")
	source.Set(statustest.Cluster(5, 1))
	b.sees("5 applications")
	b.until("document.activeElement.value", "job")
	b.press(kb.Enter)
	source.Set(statustest.Cluster(6, 1))
	b.sees("6 applications")
	b.until("document.activeElement.innerText", "job-4")

	b.open("/applications/ads/gone")
	b.sees(`no application or pod "gone"`)
	b.press("3")
	b.sees("6 applications")
	server.Close()
	b.sees("Offline, retrying", "6 applications")
}

type countingSource struct {
	*statustest.Source
	explanations atomic.Int32
}

func (s *countingSource) Explain(namespace, name string) (*status.Explanation, bool) {
	s.explanations.Add(1)
	return s.Source.Explain(namespace, name)
}

func TestConsoleStaysLiveWithoutAskingForAnExplanationEachTime(t *testing.T) {
	source := &countingSource{Source: statustest.NewSource(statustest.Cluster(2, 1))}
	b, _ := consoleOf(t, source)
	b.open("/applications/ads/job-1")
	b.sees("Place in line 1")
	for place := 2; place <= 4; place++ {
		next := statustest.Cluster(2, 1)
		next.Applications[1].Position = place
		source.Set(next)
		b.sees(fmt.Sprint("Place in line ", place))
	}
	if asked := source.explanations.Load(); asked > 2 {
		t.Errorf("four drawings cost %d explanations", asked)
	}
}

// BenchmarkConsole reports the time, by the page's own clock, from following a link until the view's rows are painted.
func BenchmarkConsole(b *testing.B) {
	const painted = `new Promise(function wait(done) {
		requestAnimationFrame(() => document.querySelector("a.row") ? setTimeout(() => done(performance.now())) : wait(done));
	})`
	tab, _ := consoleOf(b, statustest.NewSource(statustest.Cluster(10_000, 5_000)))
	for _, view := range []string{"queues", "waiting", "applications", "nodes"} {
		b.Run(view, func(b *testing.B) {
			tab.t = b
			var total float64
			for b.Loop() {
				tab.open("/" + view)
				ms, err := chromedp.Run(tab.ctx, chromedp.Evaluate[float64](painted, chromedp.EvalAwaitPromise))
				if err != nil {
					b.Fatal(err)
				}
				total += ms
			}
			b.ReportMetric(total/float64(b.N), "ms-to-paint")
		})
	}
}
