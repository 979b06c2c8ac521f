package importer

import (
	"fmt"
	"strings"
	"testing"

	"spoor/enrich"
	"spoor/enrich/internal/sim"
)

func TestLoadAppliesOnlyAppendedWiGLERows(t *testing.T) {
	w := sim.NewFixture(t)
	var log strings.Builder
	log.WriteString("MAC,SSID,AuthMode,FirstSeen,Channel,RSSI,CurrentLatitude,CurrentLongitude,AltitudeMeters,AccuracyMeters,Type\n")
	for rowCount := 1; rowCount <= 9; rowCount++ {
		fmt.Fprintf(&log, "00:00:00:00:00:01,cafe,[ESS],2026-03-01 1%d:00:00,1,-60,48.137%d,11.5754,0,5,WIFI\n", rowCount, rowCount)
		if rowCount%3 != 0 {
			continue
		}
		importText(w, log.String())
		importText(w, log.String())
		if count := w.DescribeStation(enrich.WiFiKey(1)).Learned.Observations; int(count) != rowCount {
			t.Errorf("a log of %d rows produced %d observations", rowCount, count)
		}
	}
}

func TestLoadSplitsRowsAroundUnescapedSSID(t *testing.T) {
	w := sim.NewFixture(t)
	log := "MAC,SSID,AuthMode,FirstSeen,Channel,RSSI,CurrentLatitude,CurrentLongitude,AltitudeMeters,AccuracyMeters,Type\n"
	for i, ssid := range []string{`"open`, "plain", `shut, 9"`, `"a,b"`, `"a" b,c`, "x,y_nomap", "cut00:00:00:00:00:09,next"} {
		log += fmt.Sprintf("00:00:00:00:00:0%d,%s,[ESS],2026-03-01 06:00:00,1,-60,4%d.5,11.5,0,5,WIFI\n", i+1, ssid, i+1)
	}
	log += "00:00:00:00:00:08,x,[ESS],2026-03-01 06:00:00,1,-60,48,5,11,5,0,5,WIFI\n"
	assertReport(t, importText(w, log), "wigle: 6 used, 0 undated; 2 broken row from line 8")
	rows := exportRows(w, enrich.WiFi)[1:]
	for i, row := range rows {
		if !strings.HasPrefix(row, fmt.Sprintf("00:00:00:00:00:0%d,4%[1]d.", i+1)) {
			t.Errorf("station %d is %s", i+1, row)
		}
	}
	if len(rows) != 5 {
		t.Errorf("got %q", rows)
	}
}

func TestLoadAppliesHemisphereColumns(t *testing.T) {
	w := sim.NewFixture(t)
	report := importText(w, "bssid,lat,N/S,lon,E/W\n000000000001,34.6,S,58.375,W\n000000000002,34.6,W,58.375,S\n")
	assertReport(t, report, "wifi: 1 used, 0 undated; 1 unreadable position from line 3")
	if rows := exportRows(w, enrich.WiFi); rows[1] != "00:00:00:00:00:01,-34.6000000,-58.3750000,100" {
		t.Errorf("got %q", rows)
	}
}
