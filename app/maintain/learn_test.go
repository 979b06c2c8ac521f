package maintain_test

import (
	"fmt"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/enrich"
	"spoor/internal/testutil"
	"spoor/schema"
)

func formatScanEvent(device string, eventTime int, station, extraMembers string) string {
	return fmt.Sprintf(`{"device":%q,"time":%d,"wifi":[{%s}]%s}`, device, 1_772_323_200_000+eventTime, station, extraMembers)
}

const gpsMember = `,"position":{"lat":48.1371,"lon":11.5754,"accuracy":5}`

func TestOptOutIsLearnedWithoutGPS(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-02T00:00:00Z")})
	e.ImportLibrary("bssid,lat,lon\n14:00:00:00:00:01,48.1371,11.5754\n")
	e.MustSendRecords(formatScanEvent("a", 0, `"bssid":"14:00:00:00:00:01","ssid":"home_nomap"`, ""))
	e.Maintain()
	_, kind, err := e.Locator.Locate(t.Context(), &schema.Event{WiFi: []schema.WiFi{{BSSID: 0x140000000001}}})
	if testutil.RequireNoError(t, err); kind == enrich.WiFi {
		t.Error("the access point is still used after its opt-out")
	}
}

func TestStationIsNotReportedWhileImportedFootprintPrevails(t *testing.T) {
	for radius, expectedCount := range map[int]int64{50: 0, 900: 1} {
		e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-02T00:00:00Z")})
		e.ImportLibrary(fmt.Sprintf("bssid,lat,lon,radius\n14:00:00:00:00:01,48.1371,11.5754,%d\n", radius))
		e.MustSendRecords(formatScanEvent("a", 0, `"bssid":"14:00:00:00:00:01"`, gpsMember), formatScanEvent("b", 0, `"bssid":"14:00:00:00:00:01"`, ""))
		if report := e.Maintain(); report.Learned != expectedCount {
			t.Errorf("imported radius %d: got %d learned stations, expected %d", radius, report.Learned, expectedCount)
		}
	}
}

func TestRunIgnoresDictionaryEntryCachedBeforeErasure(t *testing.T) {
	clock := enginetest.NewClock("2026-03-01T00:00:01Z")
	first := enginetest.New(t, enginetest.Options{Clock: clock, LeaseDuration: time.Minute})
	second := enginetest.New(t, first.Options)
	first.MustSendRecords(formatScanEvent("a", 0, `"bssid":"14:00:00:00:00:01"`, ""))
	second.Erase("a")
	second.Maintain()
	clock.Advance(time.Hour)
	// Relocating this event writes corrections, which need its new ordinal.
	second.MustSendRecords(formatScanEvent("a", 60_000, `"bssid":"14:00:00:00:00:01"`, ""), formatScanEvent("b", 0, `"bssid":"14:00:00:00:00:01"`, gpsMember))
	if report := first.Maintain(); report.Located != 1 {
		t.Errorf("got %d located events, expected 1", report.Located)
	}
	second.Verify()
}
