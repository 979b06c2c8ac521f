package cli

import "testing"

func TestEraseByLinkedValue(t *testing.T) {
	f := newCLIHarness(t)
	schemaPath := f.writeTempFile("schema.yaml", "entity: device\nentities: [user_id]\n")
	f.expectCommand(0, "ingest - --schema "+schemaPath, `{"device":"a","time":"2026-03-01","user_id":"user-7"}
{"device":"b","time":"2026-03-01","user_id":"user-7"}
{"device":"c","time":"2026-03-01","user_id":"user-8"}
{"device":"user_id","time":"2026-03-01"}
`)
	f.expectCommand(1, "erase user_id user-7", "", "--by user_id")
	f.expectCommand(1, "erase device c", "", "--by device")
	f.expectCommand(1, "erase --by userid user-7", "", "unknown entity type")
	f.expectCommand(1, "erase --by user_id user-9", "", "nothing was erased")
	f.expectCommand(0, "profile a", "")

	f.expectCommand(0, "erase --by user_id user-7 user-9 --json", "", `"erased":2`, `"known":2`)
	f.expectCommand(1, "profile a", "", "no device")
	f.expectCommand(1, "profile b", "", "no device")
	f.expectCommand(0, "profile c", "")
	f.expectCommand(0, "erase --by device user_id --json", "", `"known":1`)
}

func TestEraseFileColumn(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", `{"device":"a","time":"2026-03-01"}
{"device":"b","time":"2026-03-01"}
`)
	const list = "id,device\na,b\n"
	f.expectCommand(1, "erase --file -", list, "set column")
	f.expectCommand(0, "erase --file - --column device --json", list, `"known":1`)
	f.expectCommand(0, "profile a", "")
	f.expectCommand(1, "profile b", "", "no device")
}
