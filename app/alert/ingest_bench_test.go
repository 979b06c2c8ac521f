package alert_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"spoor/app/alert"
	"spoor/app/demo/city"
	"spoor/app/engine/enginetest"
	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/store/pebble"
)

var benchmarkRules = []string{
	`sum("amount", "-1h", "now") > 400`,
	`sum("amount", "-7d", "now") > 1000`,
	`max("amount", "-1d", "now") != null && max("amount", "-1d", "now") > 500`,
	`count("event", "purchase", "-1d", "now") > 5`,
	`count({}, "-1m", "now") > 10`,
	`count({"event": "search", "network": "cellular"}, "-1h", "now") > 6`,
	`distinct("app", "-1d", "now") > 10`,
	`distinct("place", "-1h", "now") > 5`,
	`days("event", "purchase", "-7d", "now") > 5`,
	`seen("event", "purchase", "-1h", "now") && !seen("event", "launch", "-7d", "now")`,
}

// BenchmarkIngestWithAlerts writes durable batches of 1,000 to the embedded store, one at a time. evaluated/s also counts the time until
// the rules have caught up.
func BenchmarkIngestWithAlerts(b *testing.B) {
	wifi, cells, events := city.New(city.DefaultOptions(400_000, 1)).GenerateFiles()
	var records []ingest.Record
	for line := range bytes.Lines(events) {
		records = append(records, ingest.Record{Data: line})
	}
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	for _, ruleCount := range []int{0, len(benchmarkRules)} {
		b.Run(fmt.Sprint("rules=", ruleCount), func(b *testing.B) {
			for b.Loop() {
				s := must(pebble.Open(b.TempDir(), true))
				e := enginetest.New(b, enginetest.Options{Store: s, Buckets: 128})
				e.ImportLibrary(string(wifi))
				e.ImportLibrary(string(cells))
				measureIngest(b, e, server.URL, benchmarkRules[:ruleCount], records)
				e.Stop()
				testutil.RequireNoError(b, s.Close())
			}
		})
	}
}

func measureIngest(b *testing.B, e *enginetest.Engine, webhookURL string, rules []string, records []ingest.Record) {
	ctx, cancel := context.WithCancel(b.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	runner := must(e.Alerts.NewRunner(ctx, alert.Flags{Notify: []string{"ops=" + webhookURL}}, max(runtime.GOMAXPROCS(0)/2, 1)))
	for i, text := range rules {
		must(e.Rules.Publish(ctx, fmt.Sprint("rule", i), expr.Definition{Expr: text, Notify: "ops"}))
	}
	background.Go(func() { runner.Run(ctx) })
	startTime := time.Now()
	for batch := range slices.Chunk(records, 1000) {
		must(ingest.SubmitAndWait(ctx, e.Pipeline, ingest.Chunk{Source: "benchmark", Records: batch}))
	}
	b.ReportMetric(float64(len(records))/time.Since(startTime).Seconds(), "ingested/s")
	testutil.RequireNoError(b, runner.Flush(ctx))
	b.ReportMetric(float64(len(records))/time.Since(startTime).Seconds(), "evaluated/s")
	b.ReportMetric(float64(len(must(e.Alerts.List(ctx, alert.Filter{}, query.Paging{Limit: query.MaxLimit})).Alerts)), "alerts")
}
