package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"spoor/internal/testutil"
)

func writeMappingSchema(t *testing.T, mappingName, devicePaths string) string {
	path := filepath.Join(t.TempDir(), "schema.yaml")
	text := fmt.Sprintf("{entity: device, mappings: {%s: {fields: {device: [%s], time: [ts, timestamp]}}}}", mappingName, devicePaths)
	testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return " --schema " + path
}

func TestRejectKeepsItsRecordMappingAndOptions(t *testing.T) {
	const record = `{"oaid":"a","when":"01/02/2026","position":{"lat":39.91640428,"lon":116.4102445}}`
	quoted, _ := json.Marshal(record)
	f := newCLIHarness(t)
	schemaFlag := writeMappingSchema(t, "sdk", "idfv")
	f.expectCommand(1, "ingest - --mapping sdk --rename when=ts --crs gcj02 --date-order dmy"+schemaFlag, record)
	f.expectCommand(1, "ingest - --mapping sdk --rename when=ts --date-order mdy", "oaid,when,lat,lon\nb,01/02/2026,39.5,116.5\n")
	f.expectCommand(0, "rejects list --json", "", `"record":`+string(quoted), `"mapping":"sdk","options":{"rename":{"when":"ts"},"crs":"gcj02","date_order":"dmy"}`)
	f.expectCommand(0, "rejects replay"+writeMappingSchema(t, "sdk", "idfv, oaid"), "", `"accepted":2`)
	f.expectCommand(0, "export", "", `"2026-02-01T00:00:00.000Z","device":"a","position":{"lat":39.915,"lon":116.404,`,
		`"2026-01-02T00:00:00.000Z","device":"b","position":{"lat":39.5,"lon":116.5,`)
}

func TestReplayDoesNotAcceptARoundedID(t *testing.T) {
	type row struct {
		Device float64 `parquet:"device"`
		Time   int64   `parquet:"time"`
	}
	f := newCLIHarness(t)
	var input bytes.Buffer
	f.requireNoError(parquet.Write(&input, []row{{1234567890123456789, 1772344800}}))
	f.expectCommand(1, "ingest -", input.String(), "has rounded this id")
	f.expectCommand(1, "rejects replay", "", `"accepted":0`)
}

func TestErasureLeavesNoPartOfARejectedRecord(t *testing.T) {
	const secret = "48.123456"
	padding := strings.Repeat("y", 300_000)
	f := newCLIHarness(t)
	f.expectCommand(1, "ingest -", `{"lat":`+secret+`,"blob":"`+padding+`","device":"victim"}`+"\n"+`{"device":"other","note":"kept"}`)
	f.expectCommand(1, "ingest -", "lat,blob,device,time\n"+secret+","+padding+",victim,1\n"+secret+",\"two\nlines\",victim,1,extra\n")
	f.expectCommand(1, "ingest - --rename user=device", `{"lat":`+secret+`,"device":"phone","user":"victim"}`)
	if count := strings.Count(f.expectCommand(0, "rejects list --json", ""), secret); count != 4 {
		t.Fatalf("%d rejects have the position before the erasure, expected 4", count)
	}
	f.expectCommand(0, "erase victim", "")
	f.expectCommand(0, "maintain", "")
	if list := f.expectCommand(0, "rejects list --json", "", "kept", "larger than 256 KB"); strings.Contains(list, secret) {
		t.Errorf("a reject still has the position: %s", list)
	}
}
