//go:build browser || cluster

package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"spoor/app/engine/enginetest"
	"spoor/app/server"
	"spoor/app/server/console"
	"spoor/internal/testutil"
)

// tab is a Chromium tab on an engine's console. Its test fails on any browser console error or cross-origin request that does not match
// allowedErrors.
type tab struct {
	t                 testing.TB
	ctx               context.Context
	api               http.Handler
	url               string
	downloadDirectory string

	mu            sync.Mutex
	errorMessages []string
	allowedErrors []string
	faults        []*fault
}

// browserContext is the Chromium process that all tests share. Each test's server has its own port, and so its own storage.
var browserContext context.Context

func TestMain(m *testing.M) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(1400, 1000),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	if path := os.Getenv("CHROMIUM"); path != "" {
		options = append(options, chromedp.ExecPath(path))
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	defer stop()
	ctx, closeBrowser := chromedp.NewContext(allocator)
	defer closeBrowser()
	if err := chromedp.Do(ctx); err != nil {
		panic(fmt.Errorf("starting Chromium, which must be on PATH or named by CHROMIUM: %w", err))
	}
	browserContext = ctx
	m.Run()
}

func newTab(t testing.TB, e *enginetest.Engine, o console.Options) *tab {
	api := server.New(e.Engine, server.Options{QueryTimeout: time.Minute})
	api.Mount(console.NewHandler(http.NotFoundHandler(), o))
	b := &tab{t: t, api: api, downloadDirectory: t.TempDir()}
	server := httptest.NewServer(http.HandlerFunc(b.serveWithFaults))
	t.Cleanup(server.Close)
	b.url = server.URL
	ctx, closeTab := chromedp.NewContext(browserContext, chromedp.WithListener(b.recordErrors))
	b.ctx = ctx
	t.Cleanup(func() {
		closeTab()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, message := range b.errorMessages {
			if !slices.ContainsFunc(b.allowedErrors, func(substring string) bool { return strings.Contains(message, substring) }) {
				t.Error(message)
			}
		}
	})
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	if _, err := chromedp.CallBrowser(ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: b.downloadDirectory}); err != nil {
		t.Fatal(err)
	}
	return b
}

func (t *tab) recordErrors(event any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		t.errorMessages = append(t.errorMessages, fmt.Sprintf("exception: %s %+v", e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
	case *runtime.EventConsoleAPICalled:
		t.errorMessages = append(t.errorMessages, fmt.Sprintf("console.%s was called", e.Type))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" || e.Entry.Level == "warning" {
			t.errorMessages = append(t.errorMessages, fmt.Sprintf("console error: %s %s", e.Entry.Text, e.Entry.URL))
		}
	case *network.EventRequestWillBeSent:
		// Chromium's own controls, such as a date input, have data: icons.
		if !strings.HasPrefix(strings.TrimPrefix(e.Request.URL, "blob:"), t.url+"/") && !strings.HasPrefix(e.Request.URL, "data:") {
			t.errorMessages = append(t.errorMessages, "outside request: "+e.Request.URL)
		}
	}
}

// allowError ignores errors that contain substring. Chromium logs every 4xx response as an error.
func (t *tab) allowError(substring string) { t.allowedErrors = append(t.allowedErrors, substring) }

func (t *tab) runActions(steps ...chromedp.Action[chromedp.Void]) {
	t.t.Helper()
	if err := chromedp.Do(t.ctx, steps...); err != nil {
		t.t.Fatal(err)
	}
}

// openPage does a full page load of fragment.
func (t *tab) openPage(fragment string) {
	t.t.Helper()
	t.runActions(chromedp.Navigate("about:blank"), chromedp.Navigate(t.url+"/#/"+fragment))
}

// waitUntil is testutil.WaitUntil that logs the page's text on failure.
func (t *tab) waitUntil(description string, condition func() bool) {
	t.t.Helper()
	defer func() {
		if t.t.Failed() {
			page, _ := chromedp.Run(t.ctx, chromedp.Evaluate[string](`location.hash + "\n" + document.body.innerText`))
			t.t.Logf("page:\n%.2500s", page)
		}
	}()
	testutil.WaitUntil(t.t, description, condition)
}

// waitForScript polls until script returns a non-empty string, and returns it. Each %s is one of values, as JSON.
func (t *tab) waitForScript(script string, values ...any) (result string) {
	t.t.Helper()
	for i := range values {
		values[i], _ = json.Marshal(values[i])
	}
	script = fmt.Sprintf(script, values...)
	t.waitUntil(script, func() bool {
		result, _ = chromedp.Run(t.ctx, chromedp.Evaluate[string](`String((`+script+`) || "")`)) // evaluation fails while a page is loading
		return result != ""
	})
	return result
}

// findElementScript returns the first visible, loaded element that matches a selector and contains a string.
const findElementScript = `[...document.querySelectorAll(%s)].find((e) => e.checkVisibility() && !e.closest("[aria-busy], [data-state=stale]") && (e.textContent + (e.value ?? "")).includes(%s))`

// waitForText waits for an element that matches selector and contains text, and returns its textContent.
func (t *tab) waitForText(selector, text string) string {
	t.t.Helper()
	return t.waitForScript(`((e) => e && (e.textContent || "found"))(`+findElementScript+`)`, selector, text)
}

// locateElement scrolls to an element, and returns the point at widthFraction of its width once its position is stable.
func (t *tab) locateElement(selector, text string, widthFraction float64) (x, y float64) {
	t.t.Helper()
	var point [2]float64
	previous := ""
	t.waitUntil(selector+" to have a stable position", func() bool {
		now := t.waitForScript(`((e) => { if (!e) return; e.scrollIntoView({block: "center"}); const r = e.getBoundingClientRect();
			return JSON.stringify([r.x + r.width * %s, r.y + r.height / 2]) })(`+findElementScript+`)`, widthFraction, selector, text)
		isStable := now == previous
		previous = now
		return isStable && json.Unmarshal([]byte(now), &point) == nil
	})
	return point[0], point[1]
}

func (t *tab) clickElement(selector, text string) {
	t.t.Helper()
	t.runActions(chromedp.MouseClickXY(t.locateElement(selector, text, 0.5)))
}

func (t *tab) pressKeys(keys string) {
	t.t.Helper()
	t.runActions(chromedp.KeyEvent(keys))
}

// replaceText selects the content of the input that matches selector, and types keys.
func (t *tab) replaceText(selector, keys string) {
	t.t.Helper()
	t.waitForScript(`((e) => e && (e.focus(), e.select(), true))(`+findElementScript+`)`, selector, "")
	t.pressKeys(keys)
}

func (t *tab) selectOption(label, value string) {
	t.t.Helper()
	t.waitForScript(`((e) => e && (e.value = %s, e.dispatchEvent(new Event("change"))))(`+findElementScript+`)`, value, fmt.Sprintf("select[aria-label=%q]", label), "")
}

func (t *tab) waitForDownload(name string) (content []byte) {
	t.t.Helper()
	t.waitUntil("the download of "+name, func() bool {
		content, _ = os.ReadFile(filepath.Join(t.downloadDirectory, name))
		return len(content) > 0
	})
	return content
}
