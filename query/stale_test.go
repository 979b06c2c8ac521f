package query_test

import (
	"fmt"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
)

const staleTestSchema = "entity: user\nretention: 2d\nindexed: [os]\nentities: [venue]\n"

// assertValueCount checks that each kind of query finds expected entities with value, as an os and as a venue.
func assertValueCount(t *testing.T, e *enginetest.Engine, value string, expected uint64) {
	t.Helper()
	assertCount := func(description string, actual uint64) {
		t.Helper()
		if actual != expected {
			t.Errorf("%s of %s: got %d, expected %d", description, value, actual, expected)
		}
	}
	for _, dimension := range []string{"os", "venue"} {
		for _, format := range []string{`seen(%q, %q)`, `days(%q, %q) >= 1`} {
			where := fmt.Sprintf(format, dimension, value)
			label, err := e.Querier.SaveSegment(t.Context(), "saved", where)
			testutil.RequireNoError(t, err)
			assertCount(where, label.Count+label.Unknown)
		}
		segment, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: "true", Breakdown: dimension})
		testutil.RequireNoError(t, err)
		trend, err := e.Querier.GetTrend(t.Context(), query.TrendRequest{Where: "true", Dimension: dimension, Value: value})
		testutil.RequireNoError(t, err)
		var breakdownCount, trendCount uint64
		for _, valueCount := range segment.Breakdown {
			if valueCount.Value.String() == value {
				breakdownCount += valueCount.Count
			}
		}
		for _, day := range trend.Days {
			trendCount += day.New
		}
		assertCount("breakdown by "+dimension, breakdownCount)
		assertCount("trend by "+dimension, trendCount)
	}
}

func formatEvent(user, eventTime, value string, revision int) string {
	return fmt.Sprintf(`{"user":%q,"time":"2026-03-%s:00:00Z","id":"1","os":%q,"venue":%[3]q,"revision":%d}`, user, eventTime, value, revision)
}

func TestCorrectionAppliesBeforeMaintenance(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Schema: staleTestSchema, Clock: enginetest.NewClock("2026-03-02T20:00:00Z")})
	// b keeps the old value on another event of the day, and c on another day.
	originals := []string{formatEvent("a", "01T06", "old", 0), formatEvent("b", "01T06", "old", 0), formatEvent("c", "01T06", "old", 0),
		formatEvent("b", "01T07", "old", 0), formatEvent("c", "02T06", "old", 0)}
	e.MustSendRecords(originals...)
	assertValueCount(t, e, "old", 3)
	e.MustSendRecords(formatEvent("a", "01T06", "new", 1), formatEvent("b", "01T06", "new", 1), formatEvent("c", "01T06", "new", 1))
	assertValueCount(t, e, "old", 2)
	assertValueCount(t, e, "new", 3)

	e.Maintain()
	e.MustSendRecords(originals...) // resend the superseded copies after their corrections are compacted
	assertValueCount(t, e, "old", 2)
	e.MustSendRecords(formatEvent("a", "01T06", "old", 2))
	assertValueCount(t, e, "old", 3)
	assertValueCount(t, e, "new", 2)
	e.Verify()
}

func TestEventsExpireWithinCutoffDay(t *testing.T) {
	clock := enginetest.NewClock("2026-03-03T05:00:00Z")
	e := enginetest.New(t, enginetest.Options{Schema: staleTestSchema, Clock: clock})
	e.MustSendRecords(formatEvent("a", "01T06", "x", 0), formatEvent("a", "01T12", "y", 0), formatEvent("b", "01T08", "x", 0),
		formatEvent("c", "01T06", "x", 0), formatEvent("c", "02T06", "x", 0))
	clock.Advance(time.Hour) // an event at the cutoff is retained
	assertValueCount(t, e, "x", 3)
	clock.Advance(time.Millisecond)
	assertValueCount(t, e, "x", 2)
	e.MustSendRecords(formatEvent("a", "01T07", "x", 0)) // a late event, for an entity whose keys are cached
	assertValueCount(t, e, "x", 3)
	e.Maintain()
	clock.Advance(2 * time.Hour)
	assertValueCount(t, e, "x", 1)
	if allEntities, err := e.Querier.SelectMembers(t.Context(), "true"); err != nil || allEntities.GetCardinality() != 2 {
		t.Errorf("all entities: got %v, %v, expected 2", allEntities, err)
	}
}
