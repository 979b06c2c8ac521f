package export

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"spoor/app/bulkload"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

// scanCounter counts the scans of the events table.
type scanCounter struct {
	store.Store
	scanCount atomic.Int64
}

func (s *scanCounter) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	if t == store.Events {
		s.scanCount.Add(1)
	}
	return s.Store.Scan(ctx, t, split, visit)
}

func TestCohortExportEqualsFilteredEvents(t *testing.T) {
	random, counter := rand.New(rand.NewPCG(1, 2)), &scanCounter{Store: storetest.NewMemory()}
	e := enginetest.New(t, enginetest.Options{Store: counter})
	type event struct {
		device, app string
		day         int
	}
	events, lines := make([]event, 900), make([]string, 900)
	for i := range events {
		events[i] = event{fmt.Sprint("d", random.IntN(300)), fmt.Sprint("a", random.IntN(4)), 1 + random.IntN(9)}
		lines[i] = formatEvent(events[i].device, events[i].day, fmt.Sprintf(`,"id":%d,"app":%q`, i, events[i].app))
	}
	e.MustSendRecords(lines[:600]...)
	e.Maintain()
	e.MustSendRecords(lines[500:]...)
	erased := events[0].device
	e.Erase(erased)
	counter.scanCount.Store(0)
	for round := range 8 {
		ids, app := []string{erased, "absent", events[round+1].device, events[round+1].device}, fmt.Sprint("a", round/2)
		for _, candidate := range events {
			if round%2 == 0 && candidate.app == app {
				ids = append(ids, candidate.device)
			}
		}
		cohort, err := ReadCohort(e.Engine, strings.NewReader(strings.Join(ids, "\n")), bulkload.Options{})
		if round%2 == 0 {
			ids = ids[4:]
			cohort, err = SelectCohort(t.Context(), e.Engine, fmt.Sprintf(`seen("app", %q)`, app))
		}
		testutil.RequireNoError(t, err)
		firstDay, shardCount := 1+random.IntN(5), 1+random.IntN(4)
		var expected, actual []string
		for i, candidate := range events {
			if slices.Contains(ids, candidate.device) && candidate.device != erased && candidate.day >= firstDay {
				expected = append(expected, fmt.Sprint(i))
			}
		}
		var unknownCount int64
		for shard := range shardCount {
			window := schema.Window{From: enginetest.MustParseTime(fmt.Sprintf("2026-03-%02dT00:00:00Z", firstDay)), To: schema.MaxTime}
			exported, summary := exportJSONLines(t, e, Options{Window: window, Split: store.Split{Index: shard, Count: shardCount}, Cohort: cohort}, false)
			for _, line := range exported {
				_, id, _ := strings.Cut(line, `"id":`)
				actual = append(actual, id[:strings.IndexAny(id, ",}")])
			}
			if unknownCount += summary.Unknown; summary.Token != "" {
				t.Error("the export of a cohort has a token, which would make a later export omit the other entities")
			}
		}
		if slices.Sort(actual); !slices.Equal(actual, slices.Sorted(slices.Values(expected))) || unknownCount != int64(round%2*2) {
			t.Errorf("round %d: got the ids %v and %d unknown entities, expected %v", round, actual, unknownCount, expected)
		}
	}
	if count := counter.scanCount.Load(); count > 0 {
		t.Errorf("the events table was scanned %d times", count)
	}
}
