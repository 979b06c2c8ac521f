package query_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
)

func TestVisitsAreClippedToWindow(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-10T00:00:00Z")})
	e.MustSendRecords(`{"device":"a","time":"2026-03-01T22:00:00Z","position":{"lat":39.9,"lon":116.4,"accuracy":10}}
		{"device":"a","time":"2026-03-01T23:00:00Z"}
		{"device":"a","time":"2026-03-02T07:00:00Z","position":{"lat":39.9,"lon":116.4,"accuracy":20}}
		{"device":"a","time":"2026-03-02T09:00:00Z","position":{"lat":39.98,"lon":116.31,"accuracy":900}}
		{"device":"a","time":"2026-03-02T17:00:00Z","position":{"lat":39.98,"lon":116.31,"accuracy":900}}`)
	at := func(text string) schema.Time { return enginetest.MustParseTime("2026-03-" + text + ":00:00Z") }
	home := func(start, end string, eventCount int64) query.Visit {
		return query.Visit{Start: at(start), End: at(end), Lat: 39.9, Lon: 116.4, Accuracy: 10, Place: "wx4fbxx", Events: eventCount}
	}
	work := query.Visit{Start: at("02T09"), End: at("02T17"), Lat: 39.98, Lon: 116.31, Accuracy: 900, Events: 2}
	for _, c := range []struct {
		window   schema.Window
		options  query.VisitOptions
		expected []query.Visit
	}{
		{schema.UnboundedWindow(), query.VisitOptions{}, []query.Visit{home("01T22", "02T07", 3), work}},
		{schema.Window{From: at("02T00"), To: at("02T09")}, query.VisitOptions{}, []query.Visit{home("02T00", "02T07", 1)}},
		{schema.Window{From: at("02T01"), To: at("02T05")}, query.VisitOptions{}, []query.Visit{home("02T01", "02T05", 0)}},
		{schema.Window{From: at("03T00"), To: at("04T00")}, query.VisitOptions{}, []query.Visit{}},
		{schema.UnboundedWindow(), query.VisitOptions{MinDuration: "9h"}, []query.Visit{home("01T22", "02T07", 3)}},
		{schema.UnboundedWindow(), query.VisitOptions{MaxGap: "8h"}, []query.Visit{work}},
		{schema.UnboundedWindow(), query.VisitOptions{Radius: "20000"}, []query.Visit{home("01T22", "02T17", 5)}},
	} {
		page, err := e.Querier.ListVisits(t.Context(), query.Subject{Type: "device", ID: "a", Window: c.window}, c.options)
		testutil.RequireNoError(t, err)
		assertEqualJSON(t, fmt.Sprint(c.window, c.options), page, query.Visits{Visits: c.expected})
	}
}

func TestVisitPagesEqualOneListBeforeAndAfterCompaction(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-30T00:00:00Z")})
	random, now := rand.New(rand.NewPCG(1, 0)), enginetest.MustParseTime("2026-03-01T00:00:00Z")
	var lines []string
	for i, lat := 0, 40.0; i < 1500; i++ {
		now += schema.Time(random.IntN(3) * 150_000) // a third of the events share a millisecond
		if random.IntN(8) == 0 {
			lat += 0.002 * float64(random.IntN(5)-2)
		}
		lines = append(lines, fmt.Sprintf(`{"device":"a","id":%d,"time":%d,"position":{"lat":%.5f,"lon":116,"accuracy":%d}}`, i, now, lat+random.NormFloat64()/3000, 5<<random.IntN(7)))
	}
	random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	e.MustSendRecords(lines[:700]...)
	e.MustSendRecords(lines[600:]...)
	listVisits := func(limit int) (visits []query.Visit) {
		for o := (query.VisitOptions{Limit: limit}); ; {
			page, err := e.Querier.ListVisits(t.Context(), query.Subject{Type: "device", ID: "a", Window: schema.UnboundedWindow()}, o)
			testutil.RequireNoError(t, err)
			if visits, o.Cursor = append(visits, page.Visits...), page.Next; page.Next == "" {
				return visits
			} else if len(page.Visits) != limit {
				t.Fatalf("a page has %d visits, expected %d", len(page.Visits), limit)
			}
		}
	}
	expected := listVisits(query.MaxLimit)
	if len(expected) < 50 {
		t.Fatalf("got %d visits, expected at least 50", len(expected))
	}
	assertEqualJSON(t, "pages of 1", listVisits(1), expected)
	e.Maintain()
	assertEqualJSON(t, "pages of 7 after compaction", listVisits(7), expected)
}

func TestWeeklyActivityUsesSchemaZone(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Timezone: "Australia/Lord_Howe", Clock: enginetest.NewClock("2026-04-30T00:00:00Z")})
	var expected [7][24]int64
	var lines []string
	for at := time.Date(2026, 4, 1, 0, 0, 0, 0, e.Schema().Zone); at.Day() < 10; at = at.Add(17 * time.Minute) { // the offset changes by 30 minutes on the 5th
		expected[(at.Weekday()+6)%7][at.Hour()]++
		lines = append(lines, fmt.Sprintf(`{"device":"a","time":%d,"wifi":%q}`, at.UnixMilli(), testBSSID))
	}
	e.MustSendRecords(lines...)
	for entityType, id := range map[string]string{"device": "a", "wifi": testBSSID} {
		o, err := e.Querier.GetOverview(t.Context(), query.Subject{Type: entityType, ID: id, Window: schema.UnboundedWindow()}, query.OverviewOptions{})
		testutil.RequireNoError(t, err)
		assertEqualJSON(t, entityType, o.WeeklyActivity, expected)
	}
}
