package query_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
)

func newSmallEngine(t testing.TB) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-03T12:00:00Z")})
	e.MustSendRecords(`{"device":"d","time":"2026-03-01T10:00:00Z","app":"shop","n":1,"odd \"name\"":["<\u2028\u0001>",true],"wifi":"14:e4:dd:20:19:cc"}
		{"device":"d","time":"2026-03-02T10:00:00Z","app":"maps","n":1e400,"position":{"lat":39.9,"lon":116.4}}
		{"device":"e","time":"2026-03-02T11:00:00Z","app":"maps","wifi":"14:e4:dd:20:19:cc"}`)
	return e
}

func newSubject(entityType, id string) query.Subject {
	return query.Subject{Type: entityType, ID: id, Window: schema.UnboundedWindow()}
}

func TestAppendJSONMatchesEncodingJSON(t *testing.T) {
	q, step := newSmallEngine(t).Querier, query.Step{}
	check := func(response interface{ AppendJSON([]byte) []byte }, err error) {
		t.Helper()
		marshaled, marshalErr := json.Marshal(response)
		var trees [2]any
		for i, text := range [][]byte{marshaled, response.AppendJSON(nil)} {
			d := json.NewDecoder(strings.NewReader(string(text)))
			d.UseNumber()
			err = errors.Join(err, d.Decode(&trees[i]))
		}
		if err != nil || marshalErr != nil || !reflect.DeepEqual(trees[0], trees[1]) {
			t.Errorf("%v, %v\n     got %s\nexpected %s", err, marshalErr, response.AppendJSON(nil), marshaled)
		}
	}
	for _, s := range []query.Subject{newSubject("device", "d"), newSubject("wifi", "14:e4:dd:20:19:cc"), {Type: "device", ID: "d", Window: schema.Window{To: 1}}} {
		check(q.GetProfile(t.Context(), s, query.ProfileOptions{}))
		dimension := map[string]string{"device": "app", "wifi": "device"}[s.Type]
		check(q.GetValues(t.Context(), s, query.ValuesOptions{Dimension: dimension, Step: step, Limit: 1}))
		step, _ = query.ParseStep("1h")
	}
}

func TestSegmentReportsRoundedWindowsAndWarnings(t *testing.T) {
	s, err := newSmallEngine(t).Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: `seen("app", ["maps", "mpas"], "-1d", "now") || near(1, 1, 20)`})
	testutil.RequireNoError(t, err)
	expected := query.RoundedWindow{Requested: [2]string{"-1d", "now"}, From: enginetest.MustParseTime("2026-03-02T00:00:00Z"), To: enginetest.MustParseTime("2026-03-04T00:00:00Z")}
	if s.Count != 2 || len(s.Windows) != 1 || s.Windows[0] != expected || len(s.Warnings) != 1 || !strings.Contains(s.Warnings[0], "mpas was never seen") {
		t.Errorf("got %+v", s)
	}
}

func isNilOrRequestError(err error) bool {
	return err == nil || errors.Is(err, query.ErrInvalid) || errors.Is(err, query.ErrLimitExceeded) || errors.Is(err, query.ErrNotFound)
}

func FuzzSegment(f *testing.F) {
	q := newSmallEngine(f).Querier
	for _, where := range []string{``, `seen(`, `seen("m", 1)`, `seen("app")`, `seen()`, `days("app", "a")`, `x.seen("app", "a")`, `"a"`, `true && 1`, `label()`,
		`seen("app", {"above": 1})`, `seen("app", "a", "now", "-1d")`, `seen("app", "a", "2026-03-03", "-7d")`, `near(91, 0, 5)`, `near(1, 2)`, `funnel([], "1h") > 0`,
		`funnel(["a"], "1h") > 0`, `sessions(30) > 1`, `funnel([{}], "0s") > 0`, `1 / (count() - 1) > 0`, `latest("app")`, strings.Repeat(`seen("n", 1) || `, 200) + `seen("n", 2)`,
		strings.Repeat("(", 5000) + "true" + strings.Repeat(")", 5000)} {
		if _, err := q.QuerySegment(f.Context(), query.SegmentRequest{Where: where}); err == nil || !isNilOrRequestError(err) {
			f.Errorf("%.60s: got %v, expected a request error", where, err)
		}
		f.Add(where[:min(len(where), 100)])
	}
	f.Add(`!seen({"app": ["shop"], "event": 1.5}, "-7d", "now") && (2u >= days("wifi", "14:e4:dd:20:19:cc") || near(-90, 180, 10))`)
	f.Fuzz(func(t *testing.T, where string) {
		s, err := q.QuerySegment(t.Context(), query.SegmentRequest{Where: where, Breakdown: "app", Members: 5})
		if !isNilOrRequestError(err) || err == nil && (s.Count > 2 || len(s.Members) != int(s.Count)) {
			t.Errorf("got %+v, %v", s, err)
		}
	})
}

func FuzzCursor(f *testing.F) {
	q := newSmallEngine(f).Querier
	step, _ := query.ParseStep("1h")
	listNextCursors := func(t testing.TB, cursor string) (next []string) {
		p, ctx := query.Paging{Limit: 1, Cursor: cursor}, t.Context()
		recordCursor := func(err error, cursor func() string) {
			if !isNilOrRequestError(err) {
				t.Errorf("got %v", err)
			} else if err == nil {
				next = append(next, cursor())
			}
		}
		for dimension, s := range map[string]query.Subject{"n": newSubject("device", "d"), "device": newSubject("wifi", "14:e4:dd:20:19:cc")} {
			values, err := q.GetValues(ctx, s, query.ValuesOptions{Dimension: dimension, Paging: p})
			recordCursor(err, func() string { return values.Next })
			series, err := q.GetSeries(ctx, s, query.SeriesOptions{Dimension: dimension, Step: step, Paging: p})
			recordCursor(err, func() string { return series.Next })
			_, after, err := q.AppendTimeline(ctx, nil, s, query.TimelineOptions{Ascending: len(cursor)%2 == 0, Paging: p})
			recordCursor(err, func() string { return after })
		}
		segment, err := q.QuerySegment(ctx, query.SegmentRequest{Where: "true", Members: 1, Cursor: cursor})
		recordCursor(err, func() string { return segment.Next })
		return next
	}
	for _, cursor := range listNextCursors(f, "") {
		if acceptedCount := len(listNextCursors(f, cursor)); acceptedCount == 0 || acceptedCount > 2 {
			f.Errorf("%d lists accepted cursor %q, expected 1 or 2", acceptedCount, cursor)
		}
		f.Add(cursor)
	}
	f.Fuzz(func(t *testing.T, cursor string) { listNextCursors(t, cursor) })
}
