package query_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

// countingStore counts the cells that reads of store.Events visit.
type countingStore struct {
	store.Store
	cellCount int
}

func (s *countingStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	return s.Store.Read(ctx, t, ranges, func(i int, column, value []byte) error {
		if t == store.Events {
			s.cellCount++
		}
		return visit(i, column, value)
	})
}

// hotStation is an entity with a large manifest. times has the timestamps of its posted readings.
type hotStation struct {
	*enginetest.Engine
	countingStore *countingStore
	times         []schema.Time
}

const minute = 60_000

var hotStart = enginetest.MustParseTime("2026-03-01T00:00:00Z")

func newHotStation(t *testing.T) *hotStation {
	countingStore := &countingStore{Store: storetest.NewMemory()}
	return &hotStation{countingStore: countingStore, Engine: enginetest.New(t, enginetest.Options{Store: countingStore, Schema: "telemetry", Clock: enginetest.NewClock("2026-03-03T00:00:00Z")})}
}

func (s *hotStation) postReadings(first, interval schema.Time, n int) {
	var lines strings.Builder
	for i := range schema.Time(n) {
		fmt.Fprintf(&lines, `{"station":"hot","time":%d,"level":1}`+"\n", first+i*interval)
		s.times = append(s.times, first+i*interval)
	}
	s.MustSendRecords(lines.String())
	slices.Sort(s.times)
	s.times = slices.Compact(s.times)
}

// postCompactedMinutes posts and compacts readings, leaving one block for each minute.
func (s *hotStation) postCompactedMinutes(minutes int) {
	s.postReadings(hotStart, 50, minutes*minute/50)
	s.Maintain()
}

// checkPage compares the latest page of w with s.times, and returns the number of cells read.
func (s *hotStation) checkPage(t *testing.T, w schema.Window, limit int) int {
	t.Helper()
	s.countingStore.cellCount = 0
	page, next, err := s.Querier.AppendTimeline(t.Context(), []byte("["), query.Subject{Type: "station", ID: "hot", Window: w},
		query.TimelineOptions{Limit: limit})
	var events []struct{ Time schema.Time }
	if err == nil {
		err = json.Unmarshal(append(page, ']'), &events)
	}
	expected := slices.DeleteFunc(slices.Clone(s.times), func(at schema.Time) bool { return !w.Contains(at) })
	slices.Reverse(expected)
	if err != nil || (next != "") != (len(expected) > limit) ||
		!slices.EqualFunc(events, expected[:min(limit, len(expected))], func(e struct{ Time schema.Time }, at schema.Time) bool { return e.Time == at }) {
		t.Fatalf("%d of %v: got %d events of %d, next %q: %v", limit, w, len(events), len(expected), next, err)
	}
	return s.countingStore.cellCount
}

func TestLatestPageOfHotEntityReadsFewCells(t *testing.T) {
	s := newHotStation(t)
	s.postCompactedMinutes(80)
	if cells := s.checkPage(t, schema.UnboundedWindow(), 100); cells > 6 {
		t.Errorf("the latest page of compacted blocks read %d cells, expected at most 6", cells)
	}
	now := hotStart + 80*minute
	for batch := range schema.Time(400) {
		s.postReadings(now+5*batch, 1, 5)
	}
	if cells := s.checkPage(t, schema.UnboundedWindow(), 100); cells > 60 {
		t.Errorf("the latest page of delta blocks read %d cells, expected at most 60", cells)
	}
	if cells := s.checkPage(t, schema.Window{From: now + 1900, To: schema.MaxTime}, 1000); cells > 60 {
		t.Errorf("a recent window of delta blocks read %d cells, expected at most 60", cells)
	}
}

func TestTimelinePagesOfLargeManifestAreComplete(t *testing.T) {
	r, s := rand.New(rand.NewPCG(1, 0)), newHotStation(t)
	s.postCompactedMinutes(56)
	randomTime := func() schema.Time { return hotStart + schema.Time(r.IntN(60*minute)) }
	for iteration := range 6 {
		for range r.IntN(3) * 60 { // post late and current readings, in small batches
			s.postReadings(max(randomTime(), hotStart+schema.Time(iteration%2)*55*minute), schema.Time(1+r.IntN(2000)), 1+r.IntN(8))
		}
		for range 40 {
			from, to := randomTime(), randomTime()
			w := [...]schema.Window{schema.UnboundedWindow(), {To: to}, {From: from, To: schema.MaxTime}, {From: from, To: from + 9000}}[r.IntN(4)]
			s.checkPage(t, w, [...]int{1, 20, 300, 3000}[r.IntN(4)])
		}
		if iteration%3 != 0 {
			s.Maintain()
		}
	}
}

func TestTimelinePagesAreCompleteAfterCompactionCrash(t *testing.T) {
	r, s := rand.New(rand.NewPCG(2, 0)), newHotStation(t)
	s.postCompactedMinutes(56)
	checkPages := func() {
		for _, minutesAgo := range []schema.Time{0, 2, 9, 40} {
			at := hotStart + (56-minutesAgo)*minute
			s.checkPage(t, schema.Window{To: at}, 50)
			s.checkPage(t, schema.Window{From: at - 3000, To: at + 3000}, 500)
		}
	}
	writesUntilCrash := 0
	s.countingStore.Store = &storetest.FaultInjector{Store: s.countingStore.Store, Hook: func(w storetest.Write) error {
		if writesUntilCrash == 0 || len(w.Mutations) == 0 || w.Mutations[0].Table != store.Events {
			return nil
		}
		if writesUntilCrash--; writesUntilCrash > 0 {
			return nil
		}
		return storetest.FailAfterPartialWrite(errors.New("crash"), r.Uint64())
	}}
	for stage := 1; ; stage++ {
		for _, minutesAgo := range []schema.Time{0, 2, 9, 40} { // late readings move old blocks to the end of the manifest
			s.postReadings(hotStart+(56-minutesAgo)*minute-schema.Time(100+stage), 7, 4)
		}
		writesUntilCrash = stage
		_, err := s.Maintainer.Run(t.Context(), maintain.Options{Workers: 1})
		writesUntilCrash = 0
		checkPages()
		if err == nil {
			if stage < 4 {
				t.Errorf("compaction had %d stages, expected at least 3", stage-1)
			}
			return
		}
		s.Maintain()
		checkPages()
	}
}

func TestErasureDeletesSparseTimeIndex(t *testing.T) {
	s := newHotStation(t)
	s.postCompactedMinutes(56)
	s.Erase("hot")
	s.Maintain()
	key := s.Journal.LastState().ComputeKey("hot")
	if err := s.countingStore.Read(t.Context(), store.Events, []store.Range{{Row: key[:]}}, func(_ int, column, _ []byte) error {
		if column[0] != 1 {
			t.Errorf("the manifest row still has column %x", column)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
}
