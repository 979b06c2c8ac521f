package maintain_test

import (
	"fmt"
	"math"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/enrich"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
)

func TestMaintenanceCalibratesUnderstatedRadii(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-10T00:00:00Z")})
	const stationCount, errorMetres = 60, 90
	library, lines := "bssid,lat,lon,radius\n", []string{}
	formatScan := func(device string, station int, position string) string {
		return fmt.Sprintf(`{"device":%q,"time":"2026-03-01T00:00:00Z","wifi":"a4:00:00:00:00:%02x"%s}`, device, station, position)
	}
	for station := range stationCount + 1 {
		library += fmt.Sprintf("a4:00:00:00:00:%02x,40,116,50\n", station)
	}
	for station := range stationCount {
		lines = append(lines, formatScan(fmt.Sprint("surveyor", station), station, fmt.Sprintf(`,"position":{"lat":%.6f,"lon":116}`, 40+errorMetres/111_195.0)))
	}
	e.ImportLibrary(library)
	ingestAndReadRadius := func(device string) (radius float64) { // the last station is not surveyed
		e.MustSendRecords(formatScan(device, stationCount, ""))
		_, _, err := e.Querier.AppendTimeline(t.Context(), nil, query.Subject{Type: "device", ID: device, Window: schema.UnboundedWindow()},
			query.TimelineOptions{OnEvent: func(event *schema.Event) { radius = event.Position.Radius() }})
		testutil.RequireNoError(t, err)
		return radius
	}
	e.MustSendRecords(lines...)
	if radius := ingestAndReadRadius("before"); radius != 50 {
		t.Errorf("before maintenance the radius is %g, expected the imported 50", radius)
	}
	e.Maintain()
	for _, device := range []string{"after", "restarted"} {
		if radius := ingestAndReadRadius(device); math.Abs(radius-errorMetres-5) > 5 {
			t.Errorf("%s: the radius is %g, expected just above %d", device, radius, errorMetres)
		}
		e = e.Restart()
	}
	calibration, err := enrich.ReadCalibration(t.Context(), e.Library)
	testutil.RequireNoError(t, err)
	if count := calibration.CountSamples(); count != 2*32 { // each event is located as at ingest and as in maintenance
		t.Errorf("got %d samples, expected 2 for each of 32 sampled entities", count)
	}
}
