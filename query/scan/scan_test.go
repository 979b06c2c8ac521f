package scan_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query/scan"
	"spoor/schema"
)

const deviceCount = 300

// newEngine has deviceCount devices with an event on each of March 1 to 3, one of them sent twice.
func newEngine(t *testing.T) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{Schema: "entity: device\nretention: 30d", Clock: enginetest.NewClock("2026-03-10T00:00:00Z")})
	for _, day := range []int{3, 1, 2, 1} {
		var lines []string
		for i := range deviceCount {
			lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":"2026-03-0%dT00:00:00Z","n":%[2]d}`, i, day))
		}
		e.MustSendRecords(lines...)
	}
	return e
}

func findOrdinal(t *testing.T, e *enginetest.Engine, id string) uint32 {
	entries, err := e.Index.Dictionary.Find(t.Context(), e.Journal.LastState(), []string{id}, nil)
	testutil.RequireNoError(t, err)
	return entries[0].Ordinal
}

// collectValues returns each visited ordinal's values of n.
func collectValues(t *testing.T, e *enginetest.Engine, r scan.Request) map[uint32]string {
	var mutex sync.Mutex
	values := map[uint32]string{}
	r.NeedsOrdinals, r.Workers, r.Dimensions = true, 3, []string{"n"}
	_, err := scan.Run(t.Context(), e.Journal, e.Index.Dictionary, r, func() scan.VisitorFunc {
		return func(ctx context.Context, entity *scan.Entity) error {
			mutex.Lock()
			defer mutex.Unlock()
			values[entity.Ordinal] += ":"
			return entity.ReadEvents(ctx, func(events []*schema.Event) error {
				for _, event := range events {
					values[entity.Ordinal] += event.Fields[0].Value.String()
				}
				return nil
			})
		}
	})
	testutil.RequireNoError(t, err)
	return values
}

func TestScanVisitsEachRetainedMemberOnce(t *testing.T) {
	e := newEngine(t)
	ordinals := make([]uint32, deviceCount)
	for i := range ordinals {
		ordinals[i] = findOrdinal(t, e, fmt.Sprint("d", i))
	}
	// The new history of an erased entity has a new ordinal, which is in no cohort below.
	e.Erase("d0")
	e.Options.Clock.Advance(48 * time.Hour)
	e.MustSendRecords(`{"device":"d0","time":"2026-03-12T00:00:00Z","n":9}`)
	check := func(window schema.Window, expectedValues, expectedNewValues string) {
		t.Helper()
		for _, size := range []int{0, 10, deviceCount - 10, deviceCount} {
			r, expected := scan.Request{Window: window, Members: roaring.BitmapOf(ordinals[:size]...)}, map[uint32]string{}
			for i := 1; i < size && expectedValues != ""; i++ {
				expected[ordinals[i]] = expectedValues
			}
			if size == deviceCount {
				r.Members, expected[findOrdinal(t, e, "d0")] = nil, expectedNewValues
			}
			if actual := collectValues(t, e, r); !maps.Equal(actual, expected) {
				t.Errorf("%d members: got %.200s, expected %d with %q", size, fmt.Sprint(actual), len(expected), expectedValues)
			}
		}
	}
	secondDay := enginetest.MustParseTime("2026-03-02T00:00:00Z")
	check(schema.Window{}, ":123", ":9")
	e.Maintain()
	check(schema.Window{From: secondDay, To: secondDay + 1}, ":2", ":")
	e.Options.Clock.Set(enginetest.MustParseTime("2026-03-31T12:00:00Z"))
	check(schema.Window{}, ":23", ":9")
	e.Options.Clock.Advance(72 * time.Hour)
	check(schema.Window{}, "", ":9")
}

func TestScanResumesAfterCompaction(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	const eventCount = 3000
	var lines []string
	for i := range eventCount { // large enough for overflow blocks, which a compaction deletes
		lines = append(lines, fmt.Sprintf(`{"device":"d","time":%d,"text":"%d%s"}`, 1_772_323_200+i, i, strings.Repeat("x", 50)))
	}
	e.MustSendRecords(lines...)
	count := 0
	_, err := scan.Run(t.Context(), e.Journal, e.Index.Dictionary, scan.Request{}, func() scan.VisitorFunc {
		return func(ctx context.Context, entity *scan.Entity) error {
			if !entity.Manifest.HasOverflowBlock() {
				return errors.New("the entity has no overflow block")
			}
			e.Maintain()
			return entity.ReadEvents(ctx, func(events []*schema.Event) error {
				count += len(events)
				return nil
			})
		}
	})
	if err != nil || count != eventCount {
		t.Errorf("got %d events and error %v, expected %d", count, err, eventCount)
	}
}

func TestScanStopsWhenCancelled(t *testing.T) {
	e := newEngine(t)
	ctx, cancel := context.WithCancel(t.Context())
	visitCount := 0
	_, err := scan.Run(ctx, e.Journal, e.Index.Dictionary, scan.Request{Workers: 1}, func() scan.VisitorFunc {
		return func(context.Context, *scan.Entity) error {
			visitCount++
			cancel()
			return nil
		}
	})
	if cancel(); !errors.Is(err, context.Canceled) || visitCount != 1 {
		t.Errorf("got error %v after %d visits", err, visitCount)
	}
}
