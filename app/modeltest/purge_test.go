package modeltest_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spoor/app/modeltest"
	"spoor/ingest"
	"spoor/internal/testutil"
)

func findFilesContaining(t *testing.T, directory string, patterns [][]byte) (names []string) {
	testutil.RequireNoError(t, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		if containsAny(content, patterns) {
			names = append(names, entry.Name())
		}
		if os.IsNotExist(err) { // the store has concurrently deleted the file
			return nil
		}
		return err
	}))
	return names
}

func TestErasedEntityIsAbsentFromAllFiles(t *testing.T) {
	// The ids are random, so that compression stores them verbatim.
	const id, other = "7d0b3e91-5c24-4f68-a1d7-93e6b08c42f5", "e4a17c58-02bd-4396-8fe1-6a5d7b30c9f2"
	markers := []string{"9f3c1a7be2d04856", "51e8b6d40c7fa293", "c6027d9e4b1385fa"}
	directory := t.TempDir()
	r := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), 1, withStore(openPebble(t, directory)))
	event := func(device, marker string) string {
		return fmt.Sprintf(`{"device":%q,"time":%d,"id":%q,"app":%[3]q,"wifi":[{"bssid":"14:e4:dd:20:10:cc"}]}`, device, r.Now()-1000, marker)
	}
	r.Post(r.Generator.GenerateEvents(100)...)
	r.Engine.MustSendRecords(append(generateBurst(r, id), event(id, markers[0]), event(other, "kept"))...)
	r.Maintain()
	r.Engine.MustSendRecords(append(generateBurst(r, id), event(id, markers[1]))...)
	outcome, err := r.Engine.SendRecords(fmt.Sprintf(`{"device":%q,"time":"never","id":%q}`, strings.ToUpper(id), markers[2]), `{"device":"`+id, id+",broken,row", `{"device":"`+other+`"}`)
	if testutil.RequireNoError(t, err); len(outcome.Rejected) != 4 {
		t.Fatalf("%d records were rejected", len(outcome.Rejected))
	}
	for _, text := range append(markers, id) {
		if len(findFilesContaining(t, directory, listEncodings(text))) == 0 {
			t.Fatalf("the search cannot find %s even before the erasure", text)
		}
	}
	r.Erase(id)
	r.Maintain()
	for _, text := range append(markers, id) {
		if names := findFilesContaining(t, directory, listEncodings(text)); len(names) > 0 {
			t.Errorf("%s is still in %v", text, names)
		}
	}
	if len(findFilesContaining(t, directory, listEncodings(other))) == 0 {
		t.Error("the search cannot find another entity after maintenance")
	}
	var remaining []string
	testutil.RequireNoError(t, ingest.ScanRejects(t.Context(), r.Engine.Options.Store, "", func(reject ingest.Reject) error {
		remaining = append(remaining, reject.Record)
		return nil
	}))
	if len(remaining) != 1 || !strings.Contains(remaining[0], other) {
		t.Errorf("the remaining rejected records are %q", remaining)
	}
	if outcome := r.Engine.MustSendRecords(event(id, markers[0])); outcome.Erased != 1 || outcome.Accepted != 0 {
		t.Errorf("a resent erased event was not dropped: %+v", outcome)
	}
}
