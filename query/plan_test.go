package query_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/store/storetest"
)

func newSpendingEngine(t testing.TB) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-03T12:00:00Z")})
	e.MustSendRecords(`{"device":"a","time":"2026-03-01T10:00:00Z","os":"ios","event":"purchase","amount":70,"position":{"lat":39.9,"lon":116.4}}
		{"device":"a","time":"2026-03-02T10:00:00Z","os":"ios","event":"purchase","amount":40}
		{"device":"b","time":"2026-03-02T10:00:00Z","os":"android","event":"purchase","amount":200,"position":{"lat":39.9045,"lon":116.4}}
		{"device":"c","time":"2026-03-03T10:30:00Z","os":"android","event":"tap","wifi":"14:e4:dd:20:19:cc"}
		{"device":"d","time":"2026-03-03T11:30:00Z","os":"android","event":"tap","wifi":"14:e4:dd:20:19:cc"}
		{"device":"future","time":"2026-03-03T13:00:00Z","os":"ios","event":"tap","amount":500}`)
	return e
}

func TestSegmentScansOnlyUndecidedEntities(t *testing.T) {
	e := newSpendingEngine(t)
	for where, expected := range map[string]string{
		`seen("os", "ios", "-7d", "now") && days("event", "purchase") > 1`: "[a] sure 1 scanned 0",
		`seen("os", "android") && sum("amount") > 100`:                     "[b] sure 0 scanned 3",
		`seen("os", "android") || sum("amount") > 100`:                     "[a b c d future] sure 3 scanned 2",
		`sum("amount", {"event": "purchase"}) < 150`:                       "[a c d future] sure 3 scanned 2",
		`sum("amount", "-1d", "now") >= 40.0`:                              "[a b future] sure 0 scanned 5",
		`seen({}, "-1h", "now")`:                                           "[d] sure 0 scanned 3",
		`seen({}, now - duration("1h"), now)`:                              "[d] sure 0 scanned 3",
		`seen({}, "-1h")`:                                                  "[d future] sure 0 scanned 3",
		`seen("wifi", "14:e4:dd:20:19:cc", "-1h", "now")`:                  "[d] sure 1 scanned 0",
		`seen("os", "ios", "2026-03-01", "now")`:                           "[a] sure 1 scanned 1",
		`count("event", "purchase") >= 2`:                                  "[a] sure 1 scanned 1",
		`seen({"os": "ios", "event": "tap"})`:                              "[future] sure 0 scanned 1",
		`near(39.9, 116.4, 500)`:                                           "[a] sure 1 scanned 1",
		`near(39.9, 116.4, 501)`:                                           "[a b] sure 1 scanned 1",
		`near(0, 0, 1e300)`:                                                "[a b] sure 0 scanned 5",
		`1 / (count() - 1) > 0 && days() > 1`:                              "[a] sure 0 scanned 1",
		`1 / (count() - 1) > 0 || id != "a"`:                               "[a b c d future] sure 0 scanned 5",
		strings.Repeat(`seen("os", "ios") || `, 1000) + "false":            "[a future] sure 2 scanned 0",
	} {
		s, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: where, Members: 10, Explain: true})
		if err != nil {
			t.Errorf("%.100s: %v", where, err)
		} else if actual := fmt.Sprintf("%s sure %d scanned %d", s.Members, s.Explanation.Sure, s.Explanation.Scanned); actual != expected {
			t.Errorf("%.100s: got %s, expected %s", where, actual, expected)
		}
	}
}

func TestExplainListsEachTerm(t *testing.T) {
	s, err := newSpendingEngine(t).Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: `!seen("os", "ios") && count("event", "purchase") >= 2`, Explain: true})
	testutil.RequireNoError(t, err)
	if actual, expected := fmt.Sprint(s.Explanation.Terms), `[{seen("os", "ios") 2 0} {count("event", "purchase") >= 2 1 1}]`; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestSegmentRejectsOnlyDimensionsThatNoEventHas(t *testing.T) {
	e := newSpendingEngine(t)
	var lines []string
	for n := range 1000 { // more entities than are sampled, each with its own dimension
		lines = append(lines, fmt.Sprintf(`{"device":"n%d","time":"2026-03-01T10:00:00Z","rare%[1]d":1}`, n))
	}
	e.MustSendRecords(lines...)
	for n := range 8 {
		if members, err := e.Querier.SelectMembers(t.Context(), fmt.Sprintf(`seen("rare%d", 1)`, n)); err != nil || members.GetCardinality() != 1 {
			t.Errorf("rare%d: got %v, error %v", n, members, err)
		}
	}
	for _, where := range []string{`!seen("amout", 1)`, `false && sum("amout") > 1`, `max("amount", {"amout": 1}) > 1`, `funnel([{}, {"amout": 1}], "1h") > 1`, `seen("amout", latest("os"))`} {
		if _, err := e.Querier.SelectMembers(t.Context(), where); !errors.Is(err, query.ErrInvalid) || !strings.Contains(err.Error(), `the nearest name is "amount"`) {
			t.Errorf("%s: got error %v", where, err)
		}
	}
}

func TestSegmentScanPastTimeoutExceedsLimit(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Store: &stallingStore{Store: storetest.NewMemory(), hasProgress: true}, Buckets: 1, Salt: "fixed"})
	var lines []string
	for n := range 10_000 { // so that a split has a full batch before it stalls
		lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":"2026-03-01T10:00:00Z"}`, n))
	}
	e.MustSendRecords(lines...)
	q, ctx := e.Querier, t.Context()
	if _, err := q.SelectMembers(ctx, `count() > 1`); !errors.Is(err, query.ErrLimitExceeded) || !strings.Contains(err.Error(), "/v1/runs") {
		t.Errorf("got error %v, expected ErrLimitExceeded with advice", err)
	}
	_, err := q.SelectMembers(ctx, `days() > 1`)
	testutil.RequireNoError(t, err)
}

func TestCountOnlySegmentHidesErrorsAndExactTimes(t *testing.T) {
	q, ctx := newSpendingEngine(t).Querier, query.WithCountOnly(t.Context())
	for where, expected := range map[string]uint64{
		`1 / (count() - 1) > 0`:    1,
		`!(1 / (count() - 1) > 0)`: 0,
		`seen({}, "2026-03-03T10:45:00Z", "2026-03-03T11:00:00.001Z")`: 2,
		`seen({}, "2026-03-03T10:00:00Z", "2026-03-03T11:00:00Z")`:     1,
	} {
		if s, err := q.QuerySegment(ctx, query.SegmentRequest{Where: where}); err != nil || s.Count != expected {
			t.Errorf("%s: got %+v, error %v, expected a count of %d", where, s, err, expected)
		}
	}
}

func BenchmarkBitmapSegment(b *testing.B) {
	q := newSpendingEngine(b).Querier
	for b.Loop() {
		_, err := q.QuerySegment(b.Context(), query.SegmentRequest{Where: `seen("os", "ios", "-7d", "now") && seen("event", ["tap", "purchase"]) && !seen("os", "android")`})
		testutil.RequireNoError(b, err)
	}
}
