package cli

import (
	"path/filepath"
	"testing"
)

func TestGeofenceCommandsAndBackup(t *testing.T) {
	const polygon = `{"type":"Polygon","coordinates":[[[116,40],[117,40],[117,41],[116,40]]]}`
	const segment = `segment seen("position.geofence","mall")`
	f, restored, backup := newCLIHarness(t), newCLIHarness(t), filepath.Join(t.TempDir(), "backup")
	f.expectCommand(0, "ingest -", `{"device":"a","time":"2026-03-01T10:00:00Z","position":{"lat":40.1,"lon":116.9}}`)
	f.expectCommand(1, "geofence load -", polygon, "feature 1 has no name")
	f.expectCommand(0, "geofence load "+f.writeTempFile("mall.geojson", polygon), "", "mall")
	f.expectCommand(0, "geofence load - --name-property code --json", `{"type":"Feature","properties":{"code":"b"},"geometry":`+polygon+`}`, `"name":"b"`, `"points":4`)
	f.expectCommand(0, "geofence delete b", "", "deleted b")
	f.expectCommand(0, segment, "", "count: 1")
	f.expectCommand(0, "backup "+backup, "")
	restored.expectCommand(0, "restore "+backup, "")
	restored.expectCommand(0, segment, "", "count: 1")
	restored.expectCommand(0, "geofence show mall", "", polygon)
	restored.expectCommand(1, "geofence show b", "", `no geofence "b"`)
	restored.expectCommand(0, "geofence load - --name mall", polygon)
	restored.expectCommand(0, "geofence list", "", "mall", "116")
}
