package maintain

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// The source offers four times what maintenance can compact.
func TestBackPressureBoundsBacklog(t *testing.T) {
	const offeredPerSecond, compactedPerSecond, chunkRecords, interval = 40_000, 10_000, 4000, time.Minute
	synctest.Test(t, func(t *testing.T) {
		b := newBackPressure()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			for sleepContext(ctx, time.Second*chunkRecords/offeredPerSecond) == nil && b.Admit(ctx, chunkRecords) == nil {
			}
		}()
		start, totalRecords := time.Now(), 0
		for number := uint32(1); number <= 40; number++ {
			if !b.IsBehind() {
				time.Sleep(interval)
			}
			b.beginRun(&runRecord{Number: number}, interval)
			if limit := 3 * offeredPerSecond * int(interval.Seconds()); b.runRecords > limit {
				t.Fatalf("run %d has %d records, expected at most %d", number, b.runRecords, limit)
			}
			totalRecords += b.runRecords
			time.Sleep(time.Duration(b.runRecords) * time.Second / compactedPerSecond)
			b.endRun()
		}
		if rate := float64(totalRecords) / time.Since(start).Seconds(); rate < 0.8*compactedPerSecond {
			t.Errorf("ingest averaged %.0f records per second, and maintenance can compact %d", rate, compactedPerSecond)
		}
	})
}

func TestBackPressureLimit(t *testing.T) {
	for _, c := range []struct {
		name     string
		run      runRecord
		records  int
		elapsed  time.Duration
		expected float64
	}{
		{"within the interval", runRecord{Number: 1}, 1_000_000, time.Minute, 0},
		{"behind", runRecord{Number: 1}, 1_000_000, 100 * time.Second, 7500},
		{"stuck", runRecord{Number: 1}, 1_000_000, 24 * time.Hour, minRecordsPerSecond},
		{"few records", runRecord{Number: 1}, minBacklogRecords - 1, time.Hour, 0},
		{"rebuild", runRecord{Number: 1, Rebuild: new(Rebuild)}, 1_000_000, time.Hour, 0},
		{"library import", runRecord{Number: 1, Relocate: true}, 1_000_000, time.Hour, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBackPressure()
			b.tryAdmit(c.records)
			b.beginRun(&c.run, time.Minute)
			time.Sleep(c.elapsed)
			if got := b.computeLimitLocked(); got != c.expected {
				t.Errorf("%s: the limit is %v, expected %v", c.name, got, c.expected)
			}
		})
	}
}
