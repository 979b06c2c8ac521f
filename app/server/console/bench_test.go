//go:build browser

package console_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/systeminfo"
	"github.com/chromedp/chromedp"

	"spoor/app/demo"
	"spoor/app/demo/city"
	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/app/server/console"
	"spoor/ingest/file"
	"spoor/query"
	"spoor/store/pebble"
)

// loadTimerScript measures the milliseconds from navigation start until every card has data (for a large entity, only its latest events)
// and a frame has been painted. For a page outside the console, it waits only for the paint.
const loadTimerScript = `window.usable = new Promise((resolve, reject) => {
	const afterPaint = () => requestAnimationFrame(() => scheduler.postTask(() => {
		const notice = document.querySelector("[role=alert]");
		notice ? reject(new Error(notice.textContent)) : resolve(performance.now());
	}, {priority: "user-blocking"}));
	if (location.pathname !== "/") return afterPaint();
	new MutationObserver((_, observer) => {
		if (!document.querySelector("main .card, [role=alert]") || document.querySelector(location.search === "?whole" ? "[aria-busy], .column > .notice" : "[aria-busy]:not([data-state=ready])")) return;
		observer.disconnect();
		afterPaint();
	}).observe(document, {subtree: true, childList: true, attributeFilter: ["aria-busy"]});
})`

// waitUntilIdle waits until Chromium's CPU usage is near zero. It stays busy briefly after a window opens or closes.
func (t *tab) waitUntilIdle() {
	previousSeconds := -1.0
	t.waitUntil("Chromium to become idle", func() bool {
		time.Sleep(250 * time.Millisecond)
		info, err := chromedp.CallBrowser(t.ctx, systeminfo.GetProcessInfo, cdp.Empty{})
		seconds := 0.0
		for _, process := range info.ProcessInfo {
			seconds += process.CPUTime
		}
		cpuSeconds := seconds - previousSeconds
		previousSeconds = seconds
		return err == nil && cpuSeconds >= 0 && cpuSeconds < 0.015
	})
}

// measureColdLoad returns the milliseconds until path is usable in a new profile, with no cache or open connection.
func (t *tab) measureColdLoad(path string) (float64, error) {
	ctx, closeTab := chromedp.NewContext(t.ctx, chromedp.WithNewBrowserContext())
	defer closeTab()
	if _, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: loadTimerScript}); err != nil {
		return 0, err
	}
	t.waitUntilIdle()
	if err := chromedp.Do(ctx, chromedp.Navigate(t.url+path)); err != nil {
		return 0, err
	}
	return chromedp.Run(ctx, chromedp.Evaluate[float64]("usable", chromedp.EvalAwaitPromise))
}

func benchmarkPageLoad(b *testing.B, name string, browser *tab, path string) {
	b.Run(name, func(b *testing.B) {
		var durations []float64
		for b.Loop() {
			ms, err := browser.measureColdLoad(path)
			if err != nil {
				b.Fatal(err)
			}
			durations = append(durations, ms)
		}
		b.ReportMetric(0, "ns/op") // suppress ns/op, which would include opening the window
		b.ReportMetric(slices.Sorted(slices.Values(durations))[len(durations)/2], "median-ms")
		b.ReportMetric(slices.Max(durations), "worst-ms")
	})
}

// newDiskEngine returns an engine on an embedded store, and the ingest function that `spoor demo` and `spoor ingest` use.
func newDiskEngine(b *testing.B) (*enginetest.Engine, demo.IngestFunc) {
	s, err := pebble.Open(b.TempDir(), true)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = s.Close() }) // the directory is deleted next
	e := enginetest.New(b, enginetest.Options{Store: s, Buckets: 128})
	return e, func(lines []byte) (int, error) {
		summary, err := file.Ingest(b.Context(), e.Pipeline, bytes.NewReader(lines), file.Options{Schema: e.Schema(), Name: "synthetic"})
		return summary.Accepted, err
	}
}

func BenchmarkDemoPageLoad(b *testing.B) {
	e, ingestLines := newDiskEngine(b)
	if _, err := demo.Load(b.Context(), e.Engine, 100_000, "", ingestLines); err != nil {
		b.Fatal(err)
	}
	examples, err := e.Querier.ListExamples(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	browser := newTab(b, e, console.Options{})
	benchmarkPageLoad(b, "blank", browser, "/healthz") // baseline: Chromium's cost for any page
	benchmarkPageLoad(b, "search", browser, "/")
	for _, kind := range []string{"device", "wifi", "cell", "place"} {
		first := slices.IndexFunc(examples, func(example query.Example) bool { return example.Type == kind })
		benchmarkPageLoad(b, kind, browser, "/#/entities/"+kind+"/"+examples[first].ID)
	}
	for _, fragment := range []string{"audiences", "rules", "health", "explore?from=-30d&step=1d", "map?from=-7d",
		`explore/funnel?from=-30d&steps=[{"event":["launch"]},{"event":["add_to_cart"]},{"event":["purchase"]}]`} {
		name, _, _ := strings.Cut(fragment, "?")
		benchmarkPageLoad(b, name, browser, "/#/"+fragment)
	}
}

// BenchmarkMillionEventPageLoad loads a device with a million events, and an access point observed a million times by 10,000 devices.
func BenchmarkMillionEventPageLoad(b *testing.B) {
	const million = 1_000_000
	for _, kind := range []string{"device", "wifi"} {
		b.Run(kind, func(b *testing.B) {
			e, ingestLines := newDiskEngine(b)
			o, id := city.DefaultOptions(million, 1), sharedBSSID
			var lines []byte
			if o.Devices = 1; kind == "device" {
				_, _, lines = city.New(o).GenerateFiles()
				_, suffix, _ := bytes.Cut(lines, []byte(`"device":"`))
				id = string(suffix[:bytes.IndexByte(suffix, '"')])
			} else {
				for i := range million {
					lines = fmt.Appendf(lines, `{"device":"d%d","time":%d,"event":"view","wifi":[{"bssid":%q}]}`+"\n", i%10_000, o.Start.UnixMilli()+2500*int64(i), id)
				}
			}
			if accepted, err := ingestLines(lines); err != nil || accepted < million*99/100 {
				b.Fatalf("%d events were accepted: %v", accepted, err)
			}
			browser, path := newTab(b, e, console.Options{}), "/#/entities/"+kind+"/"+id
			for _, state := range []string{"uncompacted", "maintained"} {
				if state == "maintained" {
					e.MaintainWithOptions(maintain.Options{Workers: e.Workers})
				}
				if benchmarkPageLoad(b, state, browser, path); kind == "device" {
					benchmarkPageLoad(b, state+" whole", browser, "/?whole"+path[1:])
				}
			}
		})
	}
}
