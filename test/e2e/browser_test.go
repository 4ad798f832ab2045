//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"k8s.io/apimachinery/pkg/util/wait"

	"muster.dev/muster/internal/sandbox/world"
)

// screenshotsEnv names a folder in which the tests leave pictures of the console.
const screenshotsEnv = "MUSTER_SCREENSHOTS"

func program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("these tests need %s: %v", name, err)
	}
	return path
}

// eventually waits until check has no complaint.
func eventually(t testing.TB, check func() string) {
	t.Helper()
	var complaint string
	if wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, world.Patience, true, func(context.Context) (bool, error) {
		complaint = check()
		return complaint == "", nil
	}) != nil {
		t.Fatal(complaint)
	}
}

// browser is one tab on one console. A script error, a breach of the content security policy
// or a request to another origin fails the test.
type browser struct {
	t      testing.TB
	ctx    context.Context
	origin string
}

func openBrowser(t testing.TB, origin string) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-sync", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.StartTimeout(world.Patience))
	var (
		mu     sync.Mutex
		faults []string
	)
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, stop := chromedp.NewContext(allocator, chromedp.WithListener(func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			faults = append(faults, fmt.Sprint(e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
		case *log.EventEntryAdded:
			if e.Entry.Level == "error" && e.Entry.Source != "network" {
				faults = append(faults, e.Entry.Text)
			}
		case *network.EventRequestWillBeSent:
			if strings.HasPrefix(e.Request.URL, "http") && !strings.HasPrefix(e.Request.URL, origin+"/") {
				faults = append(faults, "a request to "+e.Request.URL)
			}
		}
	}))
	t.Cleanup(func() {
		stop()
		stopAllocator()
		mu.Lock()
		defer mu.Unlock()
		for _, fault := range faults {
			t.Error("in the browser:", fault)
		}
	})
	b := &browser{t: t, ctx: ctx, origin: origin}
	b.do(chromedp.EmulateViewport(1360, 860))
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) eval(script string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

// open loads the page afresh, as following a link from elsewhere does.
func (b *browser) open(fragment string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(b.origin+"/#"+fragment))
}

func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// search presses the slash as one event, as a real keyboard does, so that the page can keep it out of the box.
func (b *browser) search(text string) {
	b.t.Helper()
	if _, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"}); err != nil {
		b.t.Fatal(err)
	}
	b.press(text)
}

// click follows the link that begins with this text.
func (b *browser) click(text string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`[...document.links].find(a => a.innerText.startsWith(%s))?.dispatchEvent(new MouseEvent("click", {bubbles: true}))`, strconv.Quote(text)), "true")
}

func (b *browser) until(script, want string) {
	b.t.Helper()
	eventually(b.t, func() string {
		if got := b.eval(script); got != want {
			return fmt.Sprintf("%s is %q, not %q, on a page that says:\n%s", script, got, want, b.text())
		}
		return ""
	})
}

func (b *browser) text() string {
	return strings.Join(strings.Fields(b.eval("document.body?.innerText")), " ")
}

// sees waits until the page shows every piece, and none of those that begin with "!".
func (b *browser) sees(pieces ...string) {
	b.t.Helper()
	eventually(b.t, func() string {
		text := b.text()
		for _, piece := range pieces {
			if words, absent := strings.CutPrefix(piece, "!"); strings.Contains(text, words) == absent {
				return fmt.Sprintf("waited for %q on a page that says:\n%s", piece, text)
			}
		}
		return ""
	})
}

func (b *browser) screenshot(name string) {
	b.t.Helper()
	if dir := os.Getenv(screenshotsEnv); dir != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600)
		}
		if err != nil {
			b.t.Fatal(err)
		}
	}
}
