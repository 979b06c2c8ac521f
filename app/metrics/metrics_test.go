package metrics_test

import (
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/store/storetest"
)

const now = "2026-03-01T12:00:00Z"

func formatEvent(device, time, extraFields string) string {
	return fmt.Sprintf(`{"device":%q,"time":%q%s}`, device, time, extraFields)
}

func scrapeMetrics(t *testing.T, e *enginetest.Engine) string {
	t.Helper()
	families, err := e.Metrics.Registry.Gather()
	testutil.RequireNoError(t, err)
	var text strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
			t.Fatal(err)
		}
	}
	return text.String()
}

func TestMetricsCountEveryEvent(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock(now)})
	e.ImportLibrary("bssid,lat,lon\n14:e4:dd:20:19:cc,39.9,116.4\n")
	e.Erase("gone")
	_, err := e.SendRecords(
		formatEvent("secret-phone", now, `,"position":{"lat":39.9,"lon":116.4}`),
		formatEvent("secret-phone", "2026-03-01T11:30:00Z", `,"wifi":[{"bssid":"14:e4:dd:20:19:cc"}]`),
		formatEvent("other", "2025-01-01T00:00:00Z", ""),
		formatEvent("gone", "2026-03-01T11:00:00Z", ""),
		`{"device":`, `{"device":"a"}`, formatEvent("a", "soon", ""), formatEvent("a", "2031-01-01T00:00:00Z", ""), formatEvent("null", now, ""),
		formatEvent("a", now, `,"deep":`+strings.Repeat(`{"a":`, 200)+"1"+strings.Repeat("}", 200)),
		formatEvent("a", now, `,"revision":-1`),
	)
	testutil.RequireNoError(t, err)
	e.Metrics.SetLag("events", "3", 42)

	s := e.Metrics.GetStatus(t.Context())
	if c := s.Events; c.Received != 11 || c.Stored != 3 || c.Rejected != 7 || c.Erased != 1 || s.PerSecond.Received <= 0 {
		t.Errorf("unexpected counts %+v or rates %+v", c, s.PerSecond)
	}
	expected := map[string]int64{"malformed": 1, "missing_field": 1, "bad_time": 1, "wrong_clock": 1, "bad_id": 1, "over_limit": 1, "other": 1, "expired": 0}
	if !maps.Equal(s.RejectedBy, expected) {
		t.Errorf("unexpected rejection counts %v", s.RejectedBy)
	}
	if key := e.Journal.LastState().ComputeKey("secret-phone"); len(s.HotEntities) != 2 || s.HotEntities[0].Hash != hex.EncodeToString(key[:]) {
		t.Errorf("unexpected hot entities %v", s.HotEntities)
	}
	text := scrapeMetrics(t, e)
	for _, line := range []string{
		"spoor_events_received_total 11", "spoor_events_stored_total 3", "spoor_events_erased_total 1",
		`spoor_events_located_total{source="gps"} 1`, `spoor_events_located_total{source="wifi"} 1`, `spoor_events_located_total{source="none"} 1`,
		`spoor_event_lateness_seconds_bucket{le="600"} 1`, `spoor_event_lateness_seconds_bucket{le="3600"} 2`, `spoor_event_lateness_seconds_count 3`,
		`spoor_consumer_lag_records{partition="3",topic="events"} 42`, `spoor_cache_lookups_total{cache="stations",result="miss"} 1`,
		"spoor_visibility_seconds_count 1", "spoor_library_stations 1", "spoor_maintenance_backlog_batches 1", "spoor_store_up 1",
	} {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("missing metric line %s", line)
		}
	}
	if strings.Contains(text, "secret-phone") {
		t.Error("the metrics contain an entity id")
	}
	e.Maintain()
	if s := e.Metrics.GetStatus(t.Context()); s.Backlog != 0 || s.Maintenance.RunNumber == 0 || s.Store["apply"].P99 <= 0 {
		t.Errorf("after maintenance: backlog %d, %+v, %+v", s.Backlog, s.Maintenance, s.Store)
	}
}

func TestUnknownLagIsNotExported(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	for records, expected := range map[int64][2]bool{-1: {false, true}, 0: {true, false}} {
		e.Metrics.SetLag("events", "0", records)
		text := scrapeMetrics(t, e)
		hasLag, unknown := strings.Contains(text, "spoor_consumer_lag_records{"), strings.Contains(text, `spoor_consumer_lag_known{partition="0",topic="events"} 0`)
		if [2]bool{hasLag, unknown} != expected {
			t.Errorf("SetLag(%d): lag exported: %t, marked unknown: %t", records, hasLag, unknown)
		}
	}
}

func TestHotEntityIsDetectedAmongManyEntities(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock(now)})
	for i := range 700 {
		e.MustSendRecords(formatEvent(fmt.Sprint("a", i), now, ""), formatEvent(fmt.Sprint("b", i), now, ""), formatEvent("hot", now, ""))
	}
	key := e.Journal.LastState().ComputeKey("hot")
	if hottest := e.Metrics.GetStatus(t.Context()).HotEntities; len(hottest) > 10 || hottest[0].Hash != hex.EncodeToString(key[:]) {
		t.Errorf("unexpected hot entities %v", hottest)
	}
}

func TestLargeLibrarySizeIsEstimated(t *testing.T) {
	const stations = 24_000
	e := enginetest.New(t, enginetest.Options{Store: storetest.NewMemory()})
	var file strings.Builder
	file.WriteString("bssid,lat,lon\n")
	for i := range stations {
		fmt.Fprintf(&file, "14e4dd%06x,39.9,116.4\n", i)
	}
	e.ImportLibrary(file.String())
	if got := e.Metrics.GetStatus(t.Context()).Stations; got%8 != 0 || math.Abs(float64(got)/stations-1) > 0.06 {
		t.Errorf("estimated %d of %d", got, stations)
	}
}
