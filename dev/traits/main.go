// Command traits prepares a store of synthetic devices and a CSV file of five traits for them, and benchmarks segments over HTTP once that
// file is loaded. It verifies every count. clickhouse.py runs the same queries on the same file.
package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/alecthomas/kong"
	"github.com/zeebo/xxh3"

	"spoor/app/engine"
	"spoor/app/server"
	"spoor/bitmap"
	"spoor/query"
	"spoor/schema"
)

type benchmark struct {
	engine.Config
	Devices int    `default:"10000000" help:"Number of devices."`
	Prepare string `placeholder:"FILE" help:"Register the devices in an empty store and write their traits here, instead of running the queries."`
}

const (
	scoreScale = 1_000_000
	queryCount = 50
)

var tiers = [...]string{"bronze", "bronze", "bronze", "silver", "silver", "gold"}

type device struct {
	id, tier                    string
	ageBand, score, model, days uint64
}

func generateDevice(number int) device {
	hash := xxh3.HashString128(fmt.Sprint(number))
	return device{fmt.Sprintf("%016x", hash.Hi), tiers[hash.Lo%6], hash.Lo / 6 % 6, hash.Lo >> 8 % scoreScale, hash.Lo >> 32 % 400, hash.Lo >> 44 % 2000}
}

func main() {
	var b benchmark
	parsed, ctx := kong.Parse(&b), context.Background()
	e, err := engine.Open(ctx, b.Config, engine.Write, slog.Default())
	parsed.FatalIfErrorf(err)
	if b.Prepare != "" {
		err = cmp.Or(b.registerDevices(ctx, e), b.writeTraits())
	} else {
		err = b.runQueries(e)
	}
	parsed.FatalIfErrorf(errors.Join(err, e.Close(ctx)))
}

// registerDevices gives each device an ordinal and one active day, but no events.
func (b *benchmark) registerDevices(ctx context.Context, e *engine.Engine) error {
	const batchSize = 1 << 18
	if ordinalLimit, err := e.Index.Dictionary.ReadOrdinalLimit(ctx); err != nil || ordinalLimit > 0 {
		return cmp.Or(err, errors.New("--store already has entities: use an empty store"))
	}
	active, st, now := roaring.New(), e.Journal.LastState(), e.Journal.Now()
	for start := 0; start < b.Devices; start += batchSize {
		ids := make([]string, min(batchSize, b.Devices-start))
		for i := range ids {
			ids[i] = generateDevice(start + i).id
		}
		entries, err := e.Index.Dictionary.Find(ctx, st, ids, func(int) schema.Time { return now })
		if err != nil {
			return err
		}
		for _, entry := range entries {
			active.Add(entry.Ordinal)
		}
	}
	const day = schema.Day(20513) // 1 March 2026
	compactor := bitmap.Compactor{Store: e.Journal.Store, Settings: st.Settings, UseBulkLoad: true}
	return cmp.Or(compactor.AddSet(ctx, bitmap.NewKey(bitmap.ActiveEntitiesDimension), day, active), compactor.Flush(ctx))
}

func (b *benchmark) writeTraits() error {
	file, err := os.Create(b.Prepare)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	fmt.Fprintln(w, "device,tier,age_band,churn_score,phone_price,tenure_days")
	for number := range b.Devices {
		d := generateDevice(number)
		fmt.Fprintf(w, "%s,%s,%d-%d,0.%06d,%d.99,%d\n", d.id, d.tier, 15+10*d.ageBand, 24+10*d.ageBand, d.score, 99+3*d.model, d.days)
	}
	return errors.Join(w.Flush(), file.Close())
}

// runQueries counts the gold devices in a different range of scores each time, and prints the latencies.
func (b *benchmark) runQueries(e *engine.Engine) error {
	goldCounts := make([]uint64, scoreScale)
	for number := range b.Devices {
		if d := generateDevice(number); d.tier == "gold" {
			goldCounts[d.score]++
		}
	}
	api := httptest.NewServer(server.New(e, server.Options{}))
	defer api.Close()
	latencies := make([]float64, queryCount)
	for i := range latencies {
		from, to := 100_003+9973*i, 400_001+9973*i
		where := fmt.Sprintf(`trait("tier") == "gold" && trait("churn_score") >= 0.%06d && trait("churn_score") < 0.%06d`, from, to)
		body, _ := json.Marshal(query.SegmentRequest{Where: where}) // strings always encode
		start := time.Now()
		response, err := api.Client().Post(api.URL+"/v1/segments/query", "application/json", bytes.NewReader(body))
		if err != nil {
			return err
		}
		var segment query.Segment
		if err := errors.Join(json.NewDecoder(response.Body).Decode(&segment), response.Body.Close()); err != nil {
			return err
		}
		latencies[i] = float64(time.Since(start).Microseconds()) / 1000
		var expected uint64
		for _, count := range goldCounts[from:to] {
			expected += count
		}
		if segment.Count != expected {
			return fmt.Errorf("%s: got %s with a count of %d, expected %d", where, response.Status, segment.Count, expected)
		}
		if i == 0 {
			fmt.Printf(`{"first_count":%d,"cold_ms":%g,`, expected, latencies[0])
		}
	}
	slices.Sort(latencies)
	fmt.Printf(`"p50_ms":%g,"p90_ms":%g}`+"\n", latencies[queryCount/2], latencies[queryCount*9/10])
	return nil
}
