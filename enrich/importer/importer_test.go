package importer

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"spoor/enrich"
	"spoor/enrich/internal/geo"
	"spoor/enrich/internal/sim"
	"spoor/schema"
)

func importText(w *sim.Fixture, text string) Report {
	w.Helper()
	report, err := Load(w.Context(), w.Lib, strings.NewReader(text))
	w.RequireNoError(err)
	return report
}

func exportRows(w *sim.Fixture, kind enrich.Kind) []string {
	var out strings.Builder
	n, err := enrich.Export(w.Context(), w.Lib, kind, &out)
	w.RequireNoError(err)
	rows := strings.Fields(out.String())
	if slices.Sort(rows[1:]); int(n) != len(rows)-1 {
		w.Errorf("row count %d does not match rows %v", n, rows)
	}
	return rows
}

func assertReport(t *testing.T, r Report, expected string) {
	t.Helper()
	actual := fmt.Sprintf("%s: %d used, %d undated", r.Format, r.Used, r.Undated)
	for _, s := range r.Skipped {
		actual += fmt.Sprintf("; %d %s from line %d", s.Rows, s.Reason, s.Line)
	}
	if actual != expected {
		t.Errorf("     got %s\nexpected %s", actual, expected)
	}
}

const wifiFile = `Our access points
Longitude;Latitude;MAC;SSID;Radius
11,5;48,25;A4-00-00-00-00-01;"a;b";70
11,6;48,5;a40000000002;;
0;0;a40000000003;;50
48;116;a40000000003;;50
11;48;02:00:00:00:00:00;;50
11;north;a40000000004;;50
11;48;a40000000005;shy_nomap;50
11;48;a40000000005;;50
11,7;48,75;a40000000001;;3
`

func TestLoadImportsWiFiCSV(t *testing.T) {
	w := sim.NewFixture(t)
	assertReport(t, importText(w, wifiFile), "wifi: 5 used, 0 undated; 2 impossible position, or 0,0 from line 5; "+
		"1 placeholder BSSID from line 7; 1 unreadable position from line 8")
	w.LearnEvents(sim.GenerateGPSEvents("d", 2, sim.Munich, sim.BaseTime, 0xa40000000005)...)
	expected := []string{"bssid,lat,lon,radius", "a4:00:00:00:00:01,48.7500000,11.7000000,25", "a4:00:00:00:00:02,48.5000000,11.6000000,100"}
	if actual := exportRows(w, enrich.WiFi); !slices.Equal(actual, expected) || w.DescribeStation(enrich.WiFiKey(0xa40000000005)).Learned != nil {
		t.Errorf("got %v, or learned a network that opted out", actual)
	}
}

const cellRows = `NR,310,260,9000000,60000000003,,-97.74,30.27,700,40,1,1700000000,1770000000,
GSM,262,1,1200,65535,,2.35,48.85,900,40,1,1700000000,1770000000,
LTE,262,65537,1200,7,,2.35,48.85,900,40,1,1700000000,1770000000,
TETRA,262,1,1200,7,,2.35,48.85,900,40,1,1700000000,1770000000,
UMTS,460,00,4100,7,0,116.4,39.9,0,1,1,1700000000,1770000000,0
`

func TestLoadImportsOpenCellIDCSV(t *testing.T) {
	expected := []string{enrich.OpenCellIDHeader, "NR,310,260,9000000,60000000003,,-97.7400000,30.2700000,700,,1,,,", "UMTS,460,0,4100,7,,116.4000000,39.9000000,2000,,1,,,"}
	var compressed bytes.Buffer
	zip := gzip.NewWriter(&compressed)
	fmt.Fprint(zip, cellRows)
	sim.NewFixture(t).RequireNoError(zip.Close())
	for _, text := range []string{cellRows, enrich.OpenCellIDHeader + "\n" + cellRows, compressed.String(), strings.Join(expected, "\n")} {
		w := sim.NewFixture(t)
		if importText(w, text); !slices.Equal(exportRows(w, enrich.Cell), expected) {
			t.Errorf("got %v from %q", exportRows(w, enrich.Cell), text)
		}
	}
	assertReport(t, importText(sim.NewFixture(t), cellRows), "opencellid: 2 used, 0 undated; 2 placeholder or impossible cell id from line 2; 1 unknown radio from line 4")
	if _, err := Load(t.Context(), sim.NewFixture(t).Lib, bytes.NewReader(compressed.Bytes()[:compressed.Len()-9])); err == nil {
		t.Error("expected an error for a truncated file")
	}
}

const wigle14 = `WigleWifi-1.4,appRelease=2.53,model=m,release=11,device=d,display=x,board=b,brand=b
MAC,SSID,AuthMode,FirstSeen,Channel,RSSI,CurrentLatitude,CurrentLongitude,AltitudeMeters,AccuracyMeters,Type
00:00:00:00:00:01,"Cafe, upstairs",[ESS],2026-3-1 6:0:4,6,-60,48.1371,11.5754,520,5,WIFI
00:00:00:00:00:01,Cafe,[ESS],1970-01-01 00:00:09,6,-70,48.1371,11.5755,520,5,WIFI
00:00:00:00:00:02,home_nomap,[ESS],2026-03-01 06:00:05,6,-60,48.1371,11.5754,520,5,WIFI
00:00:00:00:00:03,Watch,Misc [LE],2026-03-01 06:00:05,0,-60,48.1371,11.5754,520,5,BLE
00:00:00:00:00:04,Far,[ESS],2026-03-01 06:00:05,6,-60,48.1371,11.5754,520,900,WIFI
26201_1200_19088641,Net,LTE;de,2026-03-01 06:00:05,0,-95,48.1371,11.5754,520,900,GSM
`

const wigle16 = `WigleWifi-1.6,appRelease=2.78,model=m,release=11,device=d,display=x,board=b,"brand=B, Ltd",star=Sol,body=3,subBody=0
MAC,SSID,AuthMode,FirstSeen,Channel,Frequency,RSSI,CurrentLatitude,CurrentLongitude,AltitudeMeters,AccuracyMeters,RCOIs,MfgrId,Type
00:00:00:00:00:01,Cafe,[ESS],2026-03-02 06:00:00,6,2437,-65,48.1372,11.5754,520,5,,,WIFI
310410_7_8,Net,WCDMA;310410,2099-03-02 06:00:00,0,0,-95,48.1371,11.5754,520,9,,,WCDMA
`

func TestLoadDeduplicatesWiGLELog(t *testing.T) {
	w := sim.NewFixture(t)
	assertReport(t, importText(w, wigle14), "wigle: 4 used, 1 undated; 1 Bluetooth from line 6; 1 poor GPS accuracy from line 7")
	assertReport(t, importText(w, wigle16), "wigle: 2 used, 1 undated")
	w.LearnEvents(sim.GenerateGPSEvents("d", 1, sim.Munich, sim.AddDays(3), 1)...)
	before, version := w.ReadRecords(), func() enrich.Version {
		v, err := w.Lib.Version(t.Context())
		w.RequireNoError(err)
		return v
	}
	old := version()
	if importText(w, wigle14); !maps.Equal(w.ReadRecords(), before) || version().Imported == old.Imported {
		t.Error("the log was applied twice, or Version.Imported did not change")
	}
	if l := w.DescribeStation(enrich.WiFiKey(1)).Learned; l.Observations != 6 || l.Devices != 2 || !l.First.Equal(sim.BaseTime.UTC()) || !w.DescribeStation(enrich.WiFiKey(2)).OptedOut {
		t.Errorf("got %+v", l)
	}
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(4), 1), sim.Munich, 15)
	w.AssertPosition(sim.WithCell(sim.NewScanEvent(sim.AddDays(4)), sim.TestCell), sim.Munich, 2)
	w.AssertPosition(sim.WithCell(sim.NewScanEvent(sim.AddDays(4)), schema.CellID{Radio: schema.UMTS, MCC: 310, MNC: 410, Area: 7, Cell: 8}), sim.Munich, 2)
}

func TestLoadRejectsUnknownFormats(t *testing.T) {
	for text, expected := range map[string]string{
		"a4:00:00:00:00:01,48,11,50\n":      "unrecognised location library format",
		"name,lat,lon\nx,1,2\n":             "unrecognised location library format",
		"":                                  "empty",
		"bssid,lat,lon\n000000000001,0,0\n": "no valid rows: line 2",
		"bssid,lat,radius\n":                "no column for lon",
		"mcc,mnc,lac,cid,lat,lon\n1,2\n":    "no column for radio",
	} {
		if _, err := Load(t.Context(), sim.NewFixture(t).Lib, strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q returned %v", text, err)
		}
	}
}

func TestLoadKeepsLastRowAcrossBatches(t *testing.T) {
	w, row := sim.NewFixture(t), "000000000001,48,11\n"
	report := importText(w, "bssid,lat,lon\n000000000002,48,11\n"+strings.Repeat(row, batchSize)+"000000000001,52.52,13.405\n")
	assertReport(t, report, fmt.Sprintf("wifi: %d used, 0 undated", batchSize+2))
	w.AssertPosition(sim.NewScanEvent(sim.BaseTime, 1), sim.Berlin, 1)
	w.AssertPosition(sim.NewScanEvent(sim.BaseTime, 2), geo.Point{Lat: 48e7, Lon: 11e7}, 1)
}

func FuzzImport(f *testing.F) {
	for _, text := range []string{wifiFile, cellRows, wigle14, wigle16} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		w := sim.NewFixture(t)
		report, _ := Load(t.Context(), w.Lib, strings.NewReader(text))
		if rows := len(exportRows(w, enrich.WiFi)) + len(exportRows(w, enrich.Cell)) - 2; int64(rows) > report.Used {
			t.Errorf("%d stations from %+v", rows, report)
		}
		w.ReadRecords()
	})
}

func BenchmarkImport(b *testing.B) {
	var text strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&text, "LTE,262,1,%d,%d,,11.%06d,48.%06d,1000,40,1,1700000000,1770000000,\n", 1+i%5000, 1+i, i, i)
	}
	for b.Loop() {
		importText(sim.NewFixture(b), text.String())
	}
	b.ReportMetric(float64(b.N*100_000)/b.Elapsed().Seconds(), "rows/s")
}
