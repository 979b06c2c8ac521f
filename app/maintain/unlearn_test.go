package maintain_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"spoor/app/backup"
	"spoor/app/engine/enginetest"
	"spoor/enrich"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
	"spoor/store/storetest"
)

const (
	homeBSSID   = "a4:00:00:00:00:01"
	sharedBSSID = "a4:00:00:00:00:02"
)

func formatFix(device string, at schema.Time, bssid string) string {
	return fmt.Sprintf(`{"device":%q,"time":%d,"position":{"lat":48.123456,"lon":11.654321,"accuracy":5},"wifi":[{"bssid":%q}]}`, device, int64(at), bssid)
}

func expectObservationCounts(t *testing.T, library enrich.Library, expected map[string]int) {
	t.Helper()
	var keys []enrich.Key
	err := library.Scan(t.Context(), func(s enrich.Station) error {
		if s.Key != enrich.CalibrationKey {
			keys = append(keys, s.Key)
		}
		return nil
	})
	testutil.RequireNoError(t, err)
	actual := map[string]int{}
	for _, key := range keys {
		description, err := enrich.DescribeStation(t.Context(), library, key)
		testutil.RequireNoError(t, err)
		actual[key.String()] = int(description.Learned.Observations)
	}
	if !maps.Equal(actual, expected) {
		t.Errorf("observation counts are %v, expected %v", actual, expected)
	}
}

func backUpAndRestore(t *testing.T, e *enginetest.Engine) *enginetest.Engine {
	t.Helper()
	var file bytes.Buffer
	if _, err := backup.Write(t.Context(), e.Engine, &file); err != nil {
		t.Fatal(err)
	}
	restored := enginetest.New(t, enginetest.Options{Clock: e.Options.Clock})
	if _, err := backup.Restore(t.Context(), restored.Engine, &file); err != nil {
		t.Fatal(err)
	}
	return restored.Restart()
}

func TestErasureUnlearnsOnlyThatEntitysObservations(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-01T12:00:00Z")})
	now := e.Journal.Now()
	e.MustSendRecords(formatFix("erased", now-5000, homeBSSID), formatFix("erased", now+5000, homeBSSID), formatFix("erased", now-4000, sharedBSSID),
		formatFix("kept", now-3000, sharedBSSID), formatFix("kept", now-2000, sharedBSSID))
	e.Maintain()
	expectObservationCounts(t, e.Library, map[string]int{homeBSSID: 2, sharedBSSID: 3})
	e.MustSendRecords(formatFix("erased", now-1000, sharedBSSID), formatFix("erased", now-900, homeBSSID)) // no maintenance run learns from this event
	e.Erase("erased")
	expected := map[string]int{sharedBSSID: 2}
	expectObservationCounts(t, backUpAndRestore(t, e).Library, expected)
	for range 2 {
		e.Maintain()
		expectObservationCounts(t, e.Library, expected)
		e.Erase("erased")
	}
}

// hookedLibrary calls afterPutLearned once, which is between a run's observe and event phases.
type hookedLibrary struct {
	enrich.Library
	afterPutLearned func()
}

func (l *hookedLibrary) PutLearned(ctx context.Context, stations []enrich.Station) error {
	err := l.Library.PutLearned(ctx, stations)
	if hook := l.afterPutLearned; hook != nil {
		l.afterPutLearned = nil
		hook()
	}
	return err
}

func TestErasureDuringARunIsUnlearnedByTheNext(t *testing.T) {
	library := &hookedLibrary{Library: enrich.NewStoreLibrary(storetest.NewMemory())}
	e := enginetest.New(t, enginetest.Options{Library: library, Clock: enginetest.NewClock("2026-03-01T12:00:00Z")})
	now := e.Journal.Now()
	e.MustSendRecords(formatFix("erased", now-5000, homeBSSID), formatFix("kept", now-3000, sharedBSSID))
	library.afterPutLearned = func() { e.Erase("erased") }
	if report := e.Maintain(); report.Purged != 1 {
		t.Fatalf("purged %d events, expected 1", report.Purged)
	}
	expected := map[string]int{sharedBSSID: 1}
	expectObservationCounts(t, backUpAndRestore(t, e).Library, expected)
	e.Maintain()
	expectObservationCounts(t, library, expected)
}

func readEventTimes(t *testing.T, e *enginetest.Engine, id string) (times []schema.Time) {
	t.Helper()
	err := e.Querier.ReadEntities(t.Context(), "device", []string{id}, func(_ int, h *query.EntityReader) error {
		return h.ScanEvents(t.Context(), schema.UnboundedWindow(), func(events []*schema.Event) error {
			for _, event := range events {
				times = append(times, event.Time)
			}
			return nil
		})
	})
	testutil.RequireNoError(t, err)
	return times
}

func TestErasureOfFutureEventsKeepsLaterOnesAndDropsReplays(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-01T12:00:00Z")})
	now := e.Journal.Now()
	const hour = 3_600_000
	old := []string{formatFix("z", now-hour, homeBSSID), formatFix("z", now+hour, homeBSSID), formatFix("z", now+20*hour, homeBSSID)}
	e.MustSendRecords(old[:2]...)
	e.Maintain()
	e.MustSendRecords(old[2])
	e.Erase("z")
	if times := readEventTimes(t, e, "z"); len(times) != 0 {
		t.Fatalf("events at %v remain after the erasure", times)
	}
	expected := []schema.Time{now + 2000, now + 2*hour}
	e.MustSendRecords(formatFix("z", expected[0], sharedBSSID), formatFix("z", expected[1], sharedBSSID))
	expectOnlyNewEvents := func(e *enginetest.Engine) {
		t.Helper()
		if outcome := e.MustSendRecords(old...); outcome.Erased != len(old) {
			t.Errorf("%d replayed events were dropped, expected %d", outcome.Erased, len(old))
		}
		if times := readEventTimes(t, e, "z"); !slices.Equal(times, expected) {
			t.Errorf("event times are %v, expected %v", times, expected)
		}
		e.Verify()
	}
	expectOnlyNewEvents(e)
	expectOnlyNewEvents(backUpAndRestore(t, e))
	if report := e.Maintain(); report.Purged != int64(len(old)) {
		t.Errorf("purged %d events, expected %d", report.Purged, len(old))
	}
	expectOnlyNewEvents(e)
	expectObservationCounts(t, e.Library, map[string]int{sharedBSSID: 2})
}
