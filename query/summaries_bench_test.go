package query_test

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"testing"

	"spoor/app/demo/city"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
	"spoor/store"
	"spoor/store/pebble"
)

// BenchmarkHistoryLength measures whole-history queries of one compacted station on Pebble. The level is that of dev/bench.
func BenchmarkHistoryLength(b *testing.B) {
	appendLevel := func(dst []byte, n int) []byte {
		noise := crc32.ChecksumIEEE(strconv.AppendInt(nil, int64(n), 10)) % 251 % 8
		return strconv.AppendFloat(append(dst, `"level":`...), (math.Round(2000+1000*math.Sin(float64(n)/5000))+float64(noise))/1000, 'g', -1, 64)
	}
	for _, interval := range []schema.Time{1, 1000} {
		for _, count := range []int{60_000, 6_000_000} {
			b.Run(fmt.Sprintf("%dms/%d", interval, count), func(b *testing.B) {
				e, ctx := enginetest.New(b, enginetest.Options{Store: openPebbleStore(b), Schema: "telemetry", Clock: enginetest.NewClock("2026-08-01T00:00:00Z")}), b.Context()
				const chunkSize = 20_000
				for first := 0; first < count; first += chunkSize {
					e.MustSendRecords(formatLevelReadings(first, chunkSize, interval, appendLevel))
				}
				e.Maintain()
				_, err := e.Rules.Publish(ctx, "total", expr.Definition{Expr: `sum("level")`})
				testutil.RequireNoError(b, err)
				total, err := e.Rules.GetRule(ctx, "total", 0)
				testutil.RequireNoError(b, err)
				b.Run("profile", func(b *testing.B) {
					for b.Loop() {
						_, err := e.Querier.GetProfile(ctx, query.Subject{Type: "station", ID: "s", Window: schema.UnboundedWindow()}, query.ProfileOptions{})
						testutil.RequireNoError(b, err)
					}
				})
				b.Run("sum", func(b *testing.B) {
					for b.Loop() {
						_, err := e.Rules.Evaluate(ctx, total, "s", rule.EvalOptions{})
						testutil.RequireNoError(b, err)
					}
				})
			})
		}
	}
}

// BenchmarkMillionEventOverview measures the whole-history overview of one compacted device, with and without its summaries.
func BenchmarkMillionEventOverview(b *testing.B) {
	options := city.DefaultOptions(1_000_000, 1)
	options.Devices = 1
	_, _, events := city.New(options).GenerateFiles()
	_, suffix, _ := bytes.Cut(events, []byte(`"device":"`))
	subject := query.Subject{Type: "device", ID: string(suffix[:bytes.IndexByte(suffix, '"')]), Window: schema.UnboundedWindow()}
	s := &summaryStore{Store: openPebbleStore(b)}
	e := enginetest.New(b, enginetest.Options{Store: s})
	for lines := range slices.Chunk(bytes.SplitAfter(events, []byte("\n")), 10_000) {
		e.MustSendRecords(string(bytes.Join(lines, nil)))
	}
	e.Maintain()
	for _, name := range []string{"events", "summaries"} {
		b.Run(name, func(b *testing.B) {
			s.hidesSummaries = name == "events"
			for b.Loop() {
				_, err := e.Querier.GetOverview(b.Context(), subject, query.OverviewOptions{Limit: 5})
				testutil.RequireNoError(b, err)
			}
		})
	}
}

func openPebbleStore(b *testing.B) store.Store {
	s, err := pebble.Open(b.TempDir(), true)
	testutil.RequireNoError(b, err)
	b.Cleanup(func() { testutil.RequireNoError(b, s.Close()) })
	return s
}
