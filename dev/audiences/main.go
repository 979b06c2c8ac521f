// Command audiences benchmarks segment queries over a month of synthetic devices, in an embedded store and over HTTP. It verifies every
// response, and prints one JSON object.
//
// The audience is the Android devices that used one app in the last week and made no purchase in the last three days; the breakdown is its
// top ten models. Each timed request uses an app that no earlier request used.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"spoor/app/engine"
	"spoor/app/server"
	"spoor/bitmap"
	"spoor/query"
	"spoor/schema"
)

type benchmark struct {
	engine.Config
	Devices uint64 `default:"10000000" help:"Number of devices."`
	Loaded  bool   `help:"Reuse the bitmaps that an earlier run loaded."`
	Profile string `placeholder:"FILE" help:"Write a CPU profile of the queries."`

	expected *[appCount][modelCount]uint64
}

// latencySummary has request latencies in milliseconds.
type latencySummary struct {
	// Cold is the first request after the store is opened, when only the OS page cache is warm.
	Cold float64 `json:"cold_ms"`
	P50  float64 `json:"p50_ms"`
	P99  float64 `json:"p99_ms"`
	// Repeated queries the same apps again, with their bitmaps cached.
	Repeated float64 `json:"repeated_p50_ms"`
}

type report struct {
	Devices     uint64         `json:"devices"`
	LoadSeconds float64        `json:"load_seconds,omitempty"`
	Audience    latencySummary `json:"audience"`
	Breakdown   latencySummary `json:"breakdown"`
}

func main() {
	var b benchmark
	parsed := kong.Parse(&b)
	r, err := b.run(context.Background())
	parsed.FatalIfErrorf(err)
	parsed.FatalIfErrorf(json.NewEncoder(os.Stdout).Encode(r))
}

func (b *benchmark) run(ctx context.Context) (r report, err error) {
	if b.Store == "" {
		if b.Store, err = os.MkdirTemp("", "spoor-audiences-"); err != nil {
			return r, err
		}
		defer os.RemoveAll(b.Store) //nolint:errcheck // best-effort cleanup of a temporary directory
	}
	if r.Devices = b.Devices; !b.Loaded {
		start := time.Now()
		err := b.withEngine(ctx, func(e *engine.Engine) error {
			if ordinalLimit, err := e.Index.Dictionary.ReadOrdinalLimit(ctx); err != nil || ordinalLimit > 0 {
				return cmp.Or(err, errors.New("--store already has entities: use an empty store"))
			}
			return loadBitmaps(ctx, e, b.Devices)
		})
		if err != nil {
			return r, err
		}
		r.LoadSeconds = time.Since(start).Seconds()
	}
	b.expected = computeExpectedCounts(b.Devices)
	if err := b.checkDefinition(); err != nil {
		return r, err
	}
	if b.Profile != "" {
		file, err := os.Create(b.Profile)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return r, err
		}
		defer pprof.StopCPUProfile()
	}
	if r.Audience, err = b.measureLatency(ctx, ""); err == nil {
		r.Breakdown, err = b.measureLatency(ctx, "model")
	}
	return r, err
}

func (b *benchmark) withEngine(ctx context.Context, operation func(*engine.Engine) error) error {
	e, err := engine.Open(ctx, b.Config, engine.Write, slog.Default())
	if err != nil {
		return err
	}
	return errors.Join(operation(e), e.Close(ctx))
}

// checkDefinition compares the generated sets with the counts that ClickHouse returns for them.
func (b *benchmark) checkDefinition() error {
	for app, expected := range map[uint64]uint64{0: 2_462_687, 2: 542_249, 100: 48_080, 398: 19_253} {
		if got := b.getExpectedSegment(app).Count; b.Devices == 10_000_000 && got != expected {
			return fmt.Errorf("app %d: got an audience of %d, expected %d", app, got, expected)
		}
	}
	return nil
}

func (b *benchmark) getExpectedSegment(app uint64) (s query.Segment) {
	for model, count := range b.expected[app] {
		if s.Count += count; count > 0 {
			s.Breakdown = append(s.Breakdown, bitmap.Share{Value: schema.Text(formatValue(uint64(model))), Count: count})
		}
	}
	slices.SortFunc(s.Breakdown, func(x, y bitmap.Share) int { return cmp.Or(cmp.Compare(y.Count, x.Count), x.Value.Compare(y.Value)) })
	s.Breakdown = s.Breakdown[:min(len(s.Breakdown), 10)]
	return s
}

// measureLatency reopens the store, warms up on four odd apps, and times the even ones below 400.
func (b *benchmark) measureLatency(ctx context.Context, breakdown string) (t latencySummary, err error) {
	var evenApps []uint64
	for app := uint64(0); app < 400; app += 2 {
		evenApps = append(evenApps, app)
	}
	err = b.withEngine(ctx, func(e *engine.Engine) error {
		server := httptest.NewServer(server.New(e, server.Options{}))
		defer server.Close()
		var latencies [4][]float64
		for i, appIDs := range [...][]uint64{{101}, {1, 201, 301}, evenApps, evenApps} {
			for _, app := range appIDs {
				elapsed, err := b.timeQuery(server, app, breakdown)
				if err != nil {
					return err
				}
				latencies[i] = append(latencies[i], float64(elapsed.Microseconds())/1000)
			}
			slices.Sort(latencies[i])
		}
		t = latencySummary{latencies[0][0], latencies[2][len(evenApps)/2], latencies[2][len(evenApps)*99/100], latencies[3][len(evenApps)/2]}
		return nil
	})
	return t, err
}

func (b *benchmark) timeQuery(server *httptest.Server, app uint64, breakdown string) (time.Duration, error) {
	const end = firstDay + dayCount
	where := fmt.Sprintf(`seen("app", %q, %q, %q) && seen("os", %q) && !seen("event", %q, %q, %q)`,
		formatValue(app), end-appDays, end, formatValue(android), formatValue(purchase), end-purchaseDays, end)
	body, err := json.Marshal(query.SegmentRequest{Where: where, Breakdown: breakdown})
	if err != nil {
		return 0, err
	}
	start := time.Now()
	response, err := server.Client().Post(server.URL+"/v1/segments/query", "application/json", bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	var got query.Segment
	if err := errors.Join(json.NewDecoder(response.Body).Decode(&got), response.Body.Close()); err != nil {
		return 0, err
	}
	elapsed, expected := time.Since(start), b.getExpectedSegment(app)
	if response.StatusCode != http.StatusOK || got.Count != expected.Count || breakdown != "" && !slices.Equal(got.Breakdown, expected.Breakdown) {
		return 0, fmt.Errorf("app %d: got %s with %v, expected %v", app, response.Status, got, expected)
	}
	return elapsed, nil
}
