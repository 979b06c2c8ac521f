package maintain_test

import (
	"fmt"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
)

// newDeferringEngine returns an engine that has learned homeBSSID, and whose next incremental run may defer.
func newDeferringEngine(t *testing.T) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-01T12:00:00Z")})
	e.MustSendRecords(formatRevision("surveyor", 1, 0, 48.12, homeBSSID))
	e.Maintain()
	e.MustSendRecords(formatRevision("surveyor", 2, 0, 48.12, ""))
	runIncremental(e) // this run raises the format
	return e
}

func runIncremental(e *enginetest.Engine) maintain.Report {
	report := e.MaintainWithOptions(maintain.Options{Incremental: true})
	e.Verify()
	return report
}

func expectCounts(t *testing.T, report maintain.Report, compacted, deferred int64) {
	t.Helper()
	if report.Compacted != compacted || report.Deferred != deferred {
		t.Errorf("the run compacted %d events and deferred %d, expected %d and %d", report.Compacted, report.Deferred, compacted, deferred)
	}
}

func TestDeferredEntityIsCompactedAndLearnedOnce(t *testing.T) {
	formatScan := func(wifi string) string {
		return fmt.Sprintf(`{"device":"a","time":"2026-03-01T01:00:00Z","wifi":[%s]}`, wifi)
	}
	for name, c := range map[string]struct {
		record       string
		compacted    int64
		observations map[string]int
	}{
		"duplicate":       {formatRevision("a", 1, 0, 48.12, homeBSSID), 1, map[string]int{homeBSSID: 2}},
		"correction":      {formatRevision("a", 1, 1, 48.12, ""), 1, map[string]int{homeBSSID: 1}},
		"unknown station": {formatRevision("a", 2, 0, 48.12, sharedBSSID), 2, map[string]int{homeBSSID: 2, sharedBSSID: 1}},
		"moved station":   {formatRevision("a", 2, 0, 49.12, homeBSSID), 2, map[string]int{homeBSSID: 3}},
		"unlocated event": {formatScan(fmt.Sprintf(`{"bssid":%q}`, sharedBSSID)), 2, map[string]int{homeBSSID: 2}},
		"opt-out":         {formatScan(fmt.Sprintf(`{"bssid":%q},{"bssid":%q,"ssid":"x_nomap"}`, homeBSSID, sharedBSSID)), 2, nil},
	} {
		t.Run(name, func(t *testing.T) {
			e := newDeferringEngine(t)
			e.MustSendRecords(formatRevision("a", 1, 0, 48.12, homeBSSID))
			expectCounts(t, runIncremental(e), 0, 1)
			expectObservationCounts(t, e.Library, map[string]int{homeBSSID: 1})
			e.MustSendRecords(c.record)
			expectCounts(t, runIncremental(e), c.compacted, 0)
			if expectCounts(t, e.Maintain(), 0, 0); c.observations != nil {
				expectObservationCounts(t, e.Library, c.observations)
			}
		})
	}
}

func TestDeferralEndsAtBlockLimit(t *testing.T) {
	e := newDeferringEngine(t)
	for id := 1; id < 8; id++ {
		e.MustSendRecords(formatRevision("a", id, 0, 48.12, homeBSSID))
		expectCounts(t, runIncremental(e), 0, 1)
	}
	e.MustSendRecords(formatRevision("a", 8, 0, 48.12, ""))
	expectCounts(t, runIncremental(e), 8, 0)
	expectObservationCounts(t, e.Library, map[string]int{homeBSSID: 8})
}

func TestDeferralEndsAtAgeLimit(t *testing.T) {
	e := newDeferringEngine(t)
	for _, device := range []string{"a", "b"} {
		e.MustSendRecords(formatRevision(device, 1, 0, 48.12, homeBSSID))
		expectCounts(t, runIncremental(e), 0, 1)
		e.Options.Clock.Advance(7 * time.Hour)
	}
	expectCounts(t, runIncremental(e), 1, 0)
	expectObservationCounts(t, e.Library, map[string]int{homeBSSID: 2})
	e.Options.Clock.Advance(5 * time.Hour)
	expectCounts(t, runIncremental(e), 1, 0)
	expectObservationCounts(t, e.Library, map[string]int{homeBSSID: 3})
}

func TestDeferredEventsAreLearnedByFullRunAndRestore(t *testing.T) {
	e := newDeferringEngine(t)
	e.MustSendRecords(formatRevision("a", 1, 0, 48.12, homeBSSID), formatRevision("b", 1, 0, 48.12, homeBSSID))
	expectCounts(t, runIncremental(e), 0, 2)
	e.Erase("b")
	expectCounts(t, runIncremental(e), 0, 0)
	restored := backUpAndRestore(t, e)
	restored.Maintain()
	expectObservationCounts(t, restored.Library, map[string]int{homeBSSID: 2})
	expectCounts(t, e.Maintain(), 1, 0)
	expectObservationCounts(t, e.Library, map[string]int{homeBSSID: 2})
}

func TestSmallShardIsNotDeferred(t *testing.T) {
	e := newDeferringEngine(t)
	e.MustSendRecords(formatRevision("a", 1, 0, 48.12, homeBSSID))
	expectCounts(t, e.MaintainWithOptions(maintain.Options{Incremental: true, MinDeferringShardSize: 2}), 1, 0)
}

// Relocation rewrites a compacted event, and must neither compact the deferred one nor clear its bit.
func TestRelocationLeavesDeferredBlocks(t *testing.T) {
	e := newDeferringEngine(t)
	e.MustSendRecords(fmt.Sprintf(`{"device":"a","time":"2026-03-01T01:00:00Z","wifi":[{"bssid":%q}]}`, sharedBSSID))
	expectCounts(t, runIncremental(e), 1, 0)
	e.MustSendRecords(formatRevision("a", 1, 0, 48.12, homeBSSID))
	expectCounts(t, runIncremental(e), 0, 1)
	e.MustSendRecords(formatRevision("b", 1, 0, 48.12, sharedBSSID))
	report := runIncremental(e)
	if expectCounts(t, report, 1, 0); report.Located != 1 {
		t.Errorf("the run located %d events, expected 1", report.Located)
	}
	expectCounts(t, e.Maintain(), 1, 0)
	expectObservationCounts(t, e.Library, map[string]int{homeBSSID: 2, sharedBSSID: 1})
}

func TestFixNearUnlocatedEventIsNotDeferred(t *testing.T) {
	e := newDeferringEngine(t)
	e.MustSendRecords(fmt.Sprintf(`{"device":"a","time":"2026-03-01T00:00:00Z","wifi":[{"bssid":%q}]}`, sharedBSSID))
	expectCounts(t, runIncremental(e), 1, 0)
	e.MustSendRecords(formatRevision("a", 5000, 0, 48.12, homeBSSID))
	if report := runIncremental(e); report.Located != 1 {
		t.Errorf("the run located %d events, expected 1", report.Located)
	}
}
