package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spoor/internal/testutil"
)

func writeSchemaFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "schema.yaml")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestSchemaFlagOnlyAdds(t *testing.T) {
	const current = "entity: device\nindexed: [app]\nentities: [wifi]\nmappings: {sdk: {topics: ['*'], drop: token, constants: {code: '007', scale: 1.0}}}\n"
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest - --schema "+writeSchemaFile(t, current), formatEvent("a", ""))
	shown := f.expectCommand(0, "schema show --schema telemetry", "", "entity: device")
	for expectedChange, outdated := range map[string]string{
		"drop index app":                        strings.Replace(current, "[app]", "[]", 1),
		"drop entity type wifi":                 strings.Replace(current, "[wifi]", "[]", 1),
		"drop mapping sdk":                      strings.Replace(current, "sdk", "web", 1),
		"change drop of mapping sdk":            strings.Replace(current, "drop: token, ", "", 1),
		"shorten retention from forever to 30d": current + "retention: 30d\n",
	} {
		path := writeSchemaFile(t, outdated)
		f.expectCommand(1, "maintain --schema "+path, "", expectedChange, "spoor schema apply")
		f.expectCommand(1, "ingest - --dry-run --schema "+path, formatEvent("b", ""), expectedChange)
	}
	f.expectCommand(0, "schema apply --json "+writeSchemaFile(t, shown), "", `"changes":[]`)
	f.expectCommand(0, `segment seen("app","shop") --json`, "", `"count":1`)

	f.expectCommand(0, "maintain --schema "+writeSchemaFile(t, strings.Replace(current, "[app]", "[app, os]", 1)), "")
	f.expectCommand(0, "audit --action maintain", "", "add index os")
}

func TestSchemaApplyRequiresForceForDestructiveChanges(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(1, "schema show", "", "store not found")
	f.expectCommand(0, "schema apply "+writeSchemaFile(t, "entity: device\nindexed: [app]\n"), "")
	f.expectCommand(0, "ingest -", formatEvent("a", ""))
	next := writeSchemaFile(t, "entity: device\nindexed: [os]\n")
	f.expectCommand(1, "schema apply "+next, "", "drop index app", "--force")
	f.expectCommand(1, "schema apply --force telemetry", "", "cannot change")
	f.expectCommand(0, "schema show --json", "", `"indexed":["app"]`)
	f.expectCommand(0, "schema apply --force "+next, "", "drop index app", "add index os", "bitmap rebuild")
	f.expectCommand(0, "schema show --json", "", `"indexed":["os"]`)
	f.expectCommand(0, "audit", "", "schema apply", "drop index app")
}

func TestStoreRecordsItsLibrary(t *testing.T) {
	f := newCLIHarness(t)
	library, other := filepath.Join(t.TempDir(), "library"), filepath.Join(t.TempDir(), "other")
	backupPath := filepath.Join(t.TempDir(), "backup")
	f.expectCommand(0, "init", "")
	f.expectCommand(0, "library import - --library "+library, oneStationCSV)
	f.expectCommand(0, "ingest - --dry-run --json", formatEvent("a", ""), `"located":1`)
	f.expectCommand(0, "ingest -", formatEvent("a", ""), `"located":1`)
	f.expectCommand(0, "doctor", "", library)
	f.expectCommand(0, "backup --json "+backupPath, "", `"stations":1`)
	for _, command := range []string{"maintain", "doctor", "backup " + backupPath} {
		f.expectCommand(1, command+" --library "+other, "", library, "--change-library")
	}
	if _, err := os.Stat(other); !os.IsNotExist(err) {
		t.Errorf("a rejected --library was created: %v", err)
	}

	restored := newCLIHarness(t)
	restored.expectCommand(0, "restore "+backupPath, "")
	restored.expectCommand(0, "ingest -", formatEvent("b", ""), `"located":1`)
	restored.expectCommand(1, "maintain --library "+library, "", "inside the store")

	f.requireNoError(os.Rename(library, other))
	f.expectCommand(1, "maintain", "", "is missing")
	f.expectCommand(0, "init --change-library --library "+other, "")
	f.expectCommand(0, "ingest -", formatEvent("b", ""), `"located":1`)
	f.expectCommand(0, "audit", "", "change library")
}

func TestLibraryDirectoryIsFoundAfterAMove(t *testing.T) {
	root := t.TempDir()
	t.Chdir(root)
	cliHarness{t, "first/store"}.expectCommand(0, "library import - --library first/library", oneStationCSV)
	f := cliHarness{t, filepath.Join(root, "second", "store")}
	f.requireNoError(os.Rename("first", "second"))
	t.Chdir(t.TempDir())
	f.expectCommand(0, "ingest -", formatEvent("a", ""), `"located":1`)

	copied := cliHarness{t, filepath.Join(root, "copy", "store")}
	f.requireNoError(os.CopyFS(filepath.Dir(copied.dir), os.DirFS(filepath.Dir(f.dir))))
	copied.expectCommand(1, "maintain", "", "moved or copied")
	copied.expectCommand(0, "init --library "+filepath.Join(root, "copy", "library"), "")
	copied.expectCommand(0, "ingest -", formatEvent("b", ""), `"located":1`)

	movedAlone := newCLIHarness(t)
	f.requireNoError(os.Rename(f.dir, movedAlone.dir))
	movedAlone.expectCommand(0, "ingest -", formatEvent("c", ""), `"located":1`)
}

func TestServerStopsWhenTheLibraryChanges(t *testing.T) {
	f := newCLIHarness(t)
	server := f.startCommand("serve --listen 127.0.0.1:0")
	server.waitForOutput(`(serving)`)
	f.expectCommand(0, "init --change-library --library "+t.TempDir(), "")
	server.waitForOutput(`(library has changed)`)
}
