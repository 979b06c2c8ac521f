package maintain_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
)

type position struct {
	Lat, Lon, Accuracy float64
	Source             string
}

func readPosition(t *testing.T, e *enginetest.Engine, device string) position {
	t.Helper()
	text, _, err := e.Querier.AppendTimeline(t.Context(), nil, query.Subject{Type: "device", ID: device, Window: schema.UnboundedWindow()}, query.TimelineOptions{})
	var event struct{ Position position }
	if err != nil || json.Unmarshal(text, &event) != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return event.Position
}

// postSurveyTrack posts 40 GPS fixes that move east, with the RSSI in stationFormat decreasing at each.
func postSurveyTrack(e *enginetest.Engine, stationFormat string) {
	for step := range 40 {
		e.MustSendRecords(fmt.Sprintf(`{"device":"surveyor","time":%d,%s,"position":{"lat":48.1,"lon":%.5f,"accuracy":5}}`,
			1772323200+600*step, fmt.Sprintf(stationFormat, -50-step), 11.5+float64(step)*0.00005))
	}
}

const (
	accessPoint = `"wifi":[{"bssid":"a4:00:00:00:00:01","rssi":%d}]`
	towerCell   = `"cell":[{"radio":"lte","mcc":262,"mnc":1,"area":7,"cell":2560%d,"rssi":%%d}]`
)

func TestMaintenanceLocatesCompactedEventsAfterLearning(t *testing.T) {
	for name, c := range map[string]struct{ schema, unlocated, surveyed string }{
		"same access point":              {"mobile", accessPoint, accessPoint},
		"another cell of the same tower": {"mobile", fmt.Sprintf(towerCell, 1), fmt.Sprintf(towerCell, 2)},
		"schema without postings":        {"entity: device\n", accessPoint, accessPoint},
	} {
		t.Run(name, func(t *testing.T) {
			e := enginetest.New(t, enginetest.Options{Schema: c.schema})
			e.MustSendRecords(`{"device":"lost","time":1772000000,` + fmt.Sprintf(c.unlocated, -60) + `}`)
			e.Maintain()
			postSurveyTrack(e, c.surveyed)
			if report := e.Maintain(); report.Located != 1 || readPosition(t, e, "lost").Source == "" {
				t.Fatalf("expected 1 located event, got report %+v and position %+v", report, readPosition(t, e, "lost"))
			}
			e.Verify()
		})
	}
}

func TestMaintenanceRefinesProvisionalPositionOnce(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	postSurveyTrack(e, accessPoint)
	e.Maintain()
	testutil.RequireNoError(t, e.Locator.Sync(t.Context()))
	const trueLon = 11.5 + 38*0.00005
	event := `{"device":"far","time":1772400000,` + fmt.Sprintf(accessPoint, -88) + `}`
	e.MustSendRecords(event)
	provisional := readPosition(t, e, "far")
	located := e.Maintain().Located
	refined := readPosition(t, e, "far")
	if located != 1 || schema.DistanceMetres(48.1, trueLon, refined.Lat, refined.Lon) >= schema.DistanceMetres(48.1, trueLon, provisional.Lat, provisional.Lon) {
		t.Fatalf("%d events were refined, from %+v to %+v", located, provisional, refined)
	}
	e.MustSendRecords(event)
	if relocatedCount := e.Maintain().Located; relocatedCount != 0 || readPosition(t, e, "far") != refined {
		t.Fatalf("a duplicate changed the position to %+v", readPosition(t, e, "far"))
	}
	e.Verify()
}

func TestDuplicateEventKeepsStoredPosition(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	event := `{"device":"far","time":1772400000,` + fmt.Sprintf(accessPoint, -88) + `}`
	e.ImportLibrary("bssid,lat,lon,radius\na4:00:00:00:00:01,48.1,11.5,50\n")
	e.MustSendRecords(event)
	e.Maintain()
	e.ImportLibrary("bssid,lat,lon,radius\na4:00:00:00:00:01,52.5,13.4,20\n")
	for range 2 { // the second iteration uses the cached filter
		e.MustSendRecords(event)
	}
	for where, expected := range map[string]uint64{`near(48.1, 11.5, 300)`: 1, `near(52.5, 13.4, 300)`: 0} {
		if actual, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: where}); err != nil || actual.Count != expected {
			t.Errorf("%s: got %+v, %v; expected count %d", where, actual, err, expected)
		}
	}
}
