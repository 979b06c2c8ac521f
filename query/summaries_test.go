package query_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
	"spoor/store/storetest"
)

// These are the first byte of a summary's column in a manifest, and of the names of the rows with bodies.
const (
	summaryColumnKind = 6
	summaryBodyRow    = 0xfd
	blockBodyRow      = 0xff
)

// summaryStore counts the block bodies read, and can hide the interval summaries, which the released format does not have.
type summaryStore struct {
	store.Store
	hidesSummaries bool
	bodyCount      atomic.Int64
}

func (s *summaryStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	return s.Store.Read(ctx, t, ranges, func(i int, column, value []byte) error {
		if t == store.Events && column[0] == summaryColumnKind && s.hidesSummaries {
			return nil
		}
		if t == store.Events && column[0] == 4 && ranges[i].Row[2] == blockBodyRow {
			s.bodyCount.Add(1)
		}
		return visit(i, column, value)
	})
}

func (s *summaryStore) countSummaryCells(t *testing.T) (descriptorCount, bodyCount int) {
	testutil.RequireNoError(t, s.Scan(t.Context(), store.Events, store.NewFullSplit(), func(c store.Cell) error {
		if c.Column[0] == summaryColumnKind {
			descriptorCount++
		} else if len(c.Row) > len(journal.Key{}) && c.Row[2] == summaryBodyRow {
			bodyCount++
		}
		return nil
	}))
	return descriptorCount, bodyCount
}

// longHistory is a station with enough readings to have summaries, and its model.
type longHistory struct {
	*enginetest.Engine
	store        *summaryStore
	random       *rand.Rand
	readings     []reading
	erasedBefore schema.Time
}

func newSummaryEngine(t *testing.T, schemaText string) (*enginetest.Engine, *summaryStore) {
	s := &summaryStore{Store: storetest.NewMemory()}
	e := enginetest.New(t, enginetest.Options{Store: s, Schema: schemaText, Buckets: 1, Clock: enginetest.NewClock("2026-08-01T00:00:00Z")})
	testutil.RequireNoError(t, e.Journal.RaiseFormat(t.Context(), journal.Format)) // maintenance would wait after raising it
	e.Rules.Budget.Timeout = time.Minute
	return e, s
}

// newLongHistory sends readings of three densities, so that every level up to 64 days has summaries. They include a DST transition.
func newLongHistory(t *testing.T, seed uint64) *longHistory {
	h := &longHistory{random: rand.New(rand.NewPCG(seed, 0))}
	h.Engine, h.store = newSummaryEngine(t, "entity: station\nindexed: [status]\nentities: [user]\nretention: 200d\ntimezone: Europe/London")
	at := enginetest.MustParseTime("2026-03-28T20:00:00Z")
	for _, interval := range []schema.Time{2_000, 300_000, 20} {
		for range 6 {
			ids := make([]int, 3800+h.random.IntN(500))
			for i := range ids {
				at += interval
				ids[i], h.readings = len(h.readings), append(h.readings, newReading(h.random, at))
			}
			h.sendReadings(ids)
		}
	}
	return h
}

func (h *longHistory) sendReadings(ids []int) {
	var lines []byte
	for _, id := range ids {
		lines = h.readings[id].appendJSON(lines, id)
	}
	h.MustSendRecords(string(lines))
}

// sendChanges sends late readings, revisions and duplicates.
func (h *longHistory) sendChanges() {
	var ids []int
	for range 6 {
		id := h.random.IntN(len(h.readings))
		switch old := h.readings[id]; {
		case old.time%2 != 0 || old.time <= h.Schema().RetentionCutoff(h.Journal.Now()):
			continue
		case len(ids)%3 == 0: // the first readings have even times
			id, h.readings = len(h.readings), append(h.readings, newReading(h.random, old.time+1))
		case len(ids)%3 == 1:
			h.readings[id].revision, h.readings[id].level, h.readings[id].status, h.readings[id].user = old.revision+1, 1000+id, "high", "eve"
		}
		ids = append(ids, id)
	}
	h.sendReadings(ids)
}

func (h *longHistory) checkQueries(t *testing.T) {
	t.Helper()
	pickTime := func() schema.Time { return h.readings[h.random.IntN(len(h.readings))].time }
	from, to := pickTime(), pickTime()
	for _, w := range []schema.Window{schema.UnboundedWindow(), {From: min(from, to), To: max(from, to) + 1}} {
		h.checkWindow(t, w, []string{"1m", "1h", "6h", "1d", "1mo"}[h.random.IntN(5)])
	}
	h.compareOverviews(t, [...]schema.Window{schema.UnboundedWindow(), {From: from - 4*86_400_000, To: from + 4*86_400_000}}[h.random.IntN(2)])
}

// compareOverviews compares an overview with the one computed from events alone.
func (h *longHistory) compareOverviews(t *testing.T, w schema.Window) {
	t.Helper()
	var overviews [2]*query.Overview
	for i := range overviews {
		h.store.hidesSummaries = i == 0
		o, err := h.Querier.GetOverview(t.Context(), query.Subject{Type: "station", ID: "s", Window: w}, query.OverviewOptions{})
		testutil.RequireNoError(t, err)
		overviews[i] = o
	}
	assertEqualJSON(t, fmt.Sprint("overview of ", w), overviews[1], overviews[0])
}

func TestSummariesMatchBruteForce(t *testing.T) {
	h := newLongHistory(t, 1)
	h.checkQueries(t)
	h.Maintain()
	if descriptorCount, _ := h.store.countSummaryCells(t); descriptorCount < 20 {
		t.Fatalf("got %d summaries, expected at least 20", descriptorCount)
	}
	h.checkQueries(t)
	h.sendChanges()
	h.checkQueries(t)
	h.Maintain()
	h.checkQueries(t)

	h.Options.Clock.Set(h.readings[2000].time + 200*86_400_000)
	h.checkQueries(t)
	h.Options.Clock.Advance(5 * time.Hour)
	h.sendChanges()
	h.Maintain()
	h.checkQueries(t)

	h.Erase("s")
	h.erasedBefore = h.Journal.Now()
	h.Options.Clock.Advance(time.Hour)
	h.readings = append(h.readings, newReading(h.random, h.Journal.Now()-1000))
	h.sendReadings([]int{len(h.readings) - 1})
	h.checkWindow(t, schema.UnboundedWindow(), "1d")
	h.Maintain()
	if descriptorCount, bodyCount := h.store.countSummaryCells(t); descriptorCount+bodyCount > 0 {
		t.Errorf("an erasure left %d descriptors and %d bodies of summaries", descriptorCount, bodyCount)
	}
}

const summarizedCount = 160_000

// sendCyclicLevels sends summarizedCount readings with levels from 0 to 9, of which only the first has a firmware.
func sendCyclicLevels(e *enginetest.Engine) {
	const chunkSize = 10_000
	for first := 0; first < summarizedCount; first += chunkSize {
		e.MustSendRecords(formatLevelReadings(first, chunkSize, 500, func(dst []byte, n int) []byte {
			if n == 0 {
				dst = append(dst, `"firmware":"v1",`...)
			}
			return strconv.AppendInt(append(dst, `"level":`...), int64(n%10), 10)
		}))
	}
}

func TestSummariesReplaceBlockReads(t *testing.T) {
	e, s := newSummaryEngine(t, "telemetry")
	sendCyclicLevels(e)
	e.Rules.Budget.MaxEvents = summarizedCount / 8
	subject := query.Subject{Type: "station", ID: "s", Window: schema.UnboundedWindow()}
	assertBodyCount := func(description string, maxCount int64, err error) {
		t.Helper()
		if count := s.bodyCount.Swap(0); err != nil || count > maxCount {
			t.Errorf("%s read %d block bodies, expected at most %d; error: %v", description, count, maxCount, err)
		}
	}
	checkRule := func(source string, maxBodyCount int64, expected ...any) {
		t.Helper()
		result, err := evaluateRule(t, e, source)
		assertBodyCount(source, maxBodyCount, err)
		assertEqualJSON(t, source, result, expected)
	}
	checkRule(`[sum("level"), count()]`, 0, summarizedCount*4.5, summarizedCount)
	step, _ := query.ParseStep("1d")
	_, err := e.Querier.GetSeries(t.Context(), subject, query.SeriesOptions{Dimension: "level", Step: step})
	assertBodyCount("a series of uncompacted events", 0, err)
	if _, err := evaluateRule(t, e, `distinct("level")`); !errors.Is(err, query.ErrLimitExceeded) {
		t.Errorf("distinct of uncompacted events: got %v, expected ErrLimitExceeded", err)
	}
	assertBodyCount("a rejected rule", 0, nil)

	e.Maintain()
	s.bodyCount.Store(0)
	checkRule(`[sum("level"), distinct("level"), count("level", 3), seen("level", 11), days()]`, 2, summarizedCount*4.5, 10, summarizedCount/10, false, 1)
	checkRule(`[latest("firmware")]`, 4, "v1")
	_, err = e.Querier.GetProfile(t.Context(), subject, query.ProfileOptions{})
	assertBodyCount("a profile", 2, err)
	_, err = e.Querier.GetOverview(t.Context(), query.Subject{Type: "station", ID: "s", Window: schema.Window{From: hotStart, To: hotStart + 7*86_400_000}}, query.OverviewOptions{})
	assertBodyCount("an overview", 2, err)
	if _, err := evaluateRule(t, e, `count({"level": 1, "station": "s"})`); !errors.Is(err, query.ErrLimitExceeded) {
		t.Errorf("a match that needs events: got %v, expected ErrLimitExceeded", err)
	}

	// A duplicate makes its intervals' summaries outdated, until maintenance rebuilds them.
	e.MustSendRecords(formatLevelReadings(50_001, 1, 500, func(dst []byte, _ int) []byte { return append(dst, `"level":1`...) }))
	s.bodyCount.Store(0)
	checkRule(`[sum("level"), distinct("level")]`, 4, summarizedCount*4.5, 10)
	e.Maintain()
	s.bodyCount.Store(0)
	checkRule(`[sum("level"), distinct("level")]`, 2, summarizedCount*4.5, 10)
}

func TestSummariesOmitWhatTheyCannotHoldExactly(t *testing.T) {
	const eventCount = 70_000
	e, s := newSummaryEngine(t, "telemetry")
	e.MustSendRecords(formatLevelReadings(0, eventCount, 20_000, func(dst []byte, n int) []byte {
		if n%5000 == 0 {
			dst = fmt.Appendf(dst, `"tiny":1e-%d,"text":"%0300d",`, 20+n/5000, n)
		}
		return strconv.AppendInt(append(dst, `"serial":`...), int64(n), 10)
	}))
	e.Maintain()
	h := longHistory{Engine: e, store: s}
	h.compareOverviews(t, schema.Window{From: hotStart - 500*86_400_000, To: hotStart + 100*86_400_000})
	var results [2][]any
	for i := range results {
		s.hidesSummaries = i == 0
		for _, dimension := range []string{"serial", "text"} {
			profile, err := e.Querier.GetProfile(t.Context(), query.Subject{Type: "station", ID: "s", Window: schema.UnboundedWindow()}, query.ProfileOptions{Dimensions: []string{dimension}})
			testutil.RequireNoError(t, err)
			results[i] = append(results[i], profile)
		}
		for _, source := range []string{`distinct("serial")`, `sum("serial")`, `[sum("tiny"), min("tiny")]`, `seen("serial", 5)`} {
			result, err := evaluateRule(t, e, source)
			testutil.RequireNoError(t, err)
			results[i] = append(results[i], result)
		}
	}
	for i := range results[0] {
		assertEqualJSON(t, fmt.Sprint("result ", i), results[1][i], results[0][i])
	}
}

func TestProfileOfSummarizedHistoryCountsGeofences(t *testing.T) {
	const eventCount = 70_000
	e, _ := newSummaryEngine(t, "telemetry")
	e.MustSendRecords(formatLevelReadings(0, eventCount, 1000, func(dst []byte, _ int) []byte { return append(dst, `"position":{"lat":52.5,"lon":1.5}`...) }))
	e.Maintain()
	definitions, err := query.ParseGeofences(strings.NewReader(`{"type":"Feature","properties":{"name":"field"},`+
		`"geometry":{"type":"Polygon","coordinates":[[[1,52],[2,52],[2,53],[1,53],[1,52]]]}}`), "name")
	testutil.RequireNoError(t, err)
	_, err = e.Querier.SaveGeofences(t.Context(), definitions)
	testutil.RequireNoError(t, err)
	profile, err := e.Querier.GetProfile(t.Context(), query.Subject{Type: "station", ID: "s", Window: schema.UnboundedWindow()}, query.ProfileOptions{})
	testutil.RequireNoError(t, err)
	count, err := evaluateRule(t, e, fmt.Sprintf(`count(%q, "field")`, schema.GeofenceName))
	testutil.RequireNoError(t, err)
	assertEqualJSON(t, "counts", []any{profile.Dimensions[schema.GeofenceName].Values[0].Count, count}, []int{eventCount, eventCount})
}

func TestErasureFindsSummariesAfterCrash(t *testing.T) {
	e, s := newSummaryEngine(t, "telemetry")
	sendCyclicLevels(e)
	writesUntilCrash := 0
	s.Store = &storetest.FaultInjector{Store: s.Store, Hook: func(w storetest.Write) error {
		isSummaryWrite := slices.ContainsFunc(w.Mutations, func(m store.Mutation) bool {
			return m.Table == store.Events && (m.Column[0] == summaryColumnKind || len(m.Row) > len(journal.Key{}) && m.Row[2] == summaryBodyRow)
		})
		if !isSummaryWrite {
			return nil
		}
		if writesUntilCrash--; writesUntilCrash != 0 {
			return nil
		}
		return storetest.FailAfterPartialWrite(errors.New("crash"), 1)
	}}
	// The stages are pending descriptors, bodies, complete descriptors and then the removal of the earlier attempts' bodies.
	for stage := 2; stage <= 4; stage++ {
		writesUntilCrash = stage
		if _, err := e.Maintainer.Run(t.Context(), maintain.Options{Workers: 1}); err == nil {
			t.Fatalf("maintenance did not reach stage %d", stage)
		}
		result, err := evaluateRule(t, e, `[count("level", 3), distinct("level")]`)
		testutil.RequireNoError(t, err)
		assertEqualJSON(t, fmt.Sprint("after stage ", stage), result, []int{summarizedCount / 10, 10})
	}
	e.Erase("s")
	e.Maintain()
	e.Maintain() // the first run only completes the interrupted one
	if descriptorCount, bodyCount := s.countSummaryCells(t); descriptorCount+bodyCount > 0 {
		t.Errorf("an erasure left %d descriptors and %d bodies of summaries", descriptorCount, bodyCount)
	}
}
