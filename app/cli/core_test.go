package cli

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCommandsCoverStoreLifecycle(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(1, "ingest -", formatEvent("a", "")+"{broken\n"+formatEvent("b", `,"os":"ios"`), `"accepted":2`, `"rejected":1`, "line 2")
	f.expectCommand(0, "library import -", oneStationCSV, "1 rows used")
	f.expectCommand(0, "maintain --json", "", `"folded":2`, `"located":2`)
	f.expectCommand(0, "maintain --json", "", `"entities":0`)
	f.expectCommand(0, "profile a", "", "device a: 1 events", "shop", "district")
	f.expectCommand(0, "profile wifi A4:00:00:00:00:01 --json", "", `"distinct":2`)
	f.expectCommand(0, "timeline b --json", "", `"source":"wifi"`, `"os":"ios"`)
	f.expectCommand(0, "timeline b --from 2026-03-02", "", "no events in the window")
	f.expectCommand(0, `segment !seen("os","ios") --breakdown app --members 5 --json`, "", `"count":1`, `{"value":"shop","count":1}`, `["a"]`)
	f.expectCommand(0, "bitmap rebuild --shard 2/2 --dimension event+app --json", "", `"unfinished":true`)
	f.expectCommand(0, "bitmap rebuild --shard 1/2 --dimension app+event --json", "", `"rebuilt":2`)
	f.expectCommand(0, "bitmap rebuild --shard 16/16", "", "This shard is done")
	f.expectCommand(0, "maintain --json", "", `"rebuilt":0`)
	f.expectCommand(0, "verify", "", "match 2 events")
	f.expectCommand(0, "rejects list", "", "{broken", "not valid JSON")
	f.expectCommand(1, "rejects replay", "", `"rejected":1`)
	f.expectCommand(0, "rejects clear", "", `"cleared":1`)
	f.expectCommand(0, "erase a", "")
	f.expectCommand(1, "profile a", "", "no device")
	f.expectCommand(0, "maintain --json", "", `"purged":1`)

	f.expectCommand(1, `segment seen("modell",1)`, "", `the nearest name is "model"`)
	f.expectCommand(1, "bitmap rebuild --dimension amount", "", "not indexed")
	f.expectCommand(1, "maintain --timezone Asia/Shanghai", "", "cannot change")
	f.expectCommand(2, "bitmap rebuild --shard 0/2", "", "counted from 1")
}

func TestReadsAndDryRunsCreateNothing(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(1, "ingest - --dry-run", formatEvent("a", "")+"{broken\n", `"device":"a"`, "1 events would be accepted", "1 records rejected")
	for _, line := range []string{"profile a", "timeline a", "segment true", "verify", "rejects list"} {
		f.expectCommand(1, line, "", "store not found")
	}
	f.expectCommand(1, "ingest "+filepath.Join(f.dir, "missing.jsonl"), "", "missing.jsonl")
	if _, err := os.Stat(f.dir); !os.IsNotExist(err) {
		t.Fatalf("expected no store directory: %v", err)
	}

	f.expectCommand(0, "library import -", oneStationCSV)
	f.expectCommand(1, "ingest - --dry-run --json", formatEvent("a", "")+"{broken\n", `"located":1`)
	f.expectCommand(0, "verify --json", "", `"events":0`)
	f.expectCommand(0, "rejects list --json", "", `"rejects":[]`)
}

func TestDemoExampleQueriesSucceed(t *testing.T) {
	f := newCLIHarness(t)
	demo := f.startCommand("demo --events 3000 --listen 127.0.0.1:0")
	response, err := http.Get(demo.waitForOutput(`curl '(http\S+/timeline\S*)'`))
	f.requireNoError(err)
	body, err := io.ReadAll(response.Body)
	f.requireNoError(response.Body.Close())
	if f.requireNoError(err); !strings.HasPrefix(string(body), `{"events":[{`) {
		t.Errorf("the timeline is %.300s", body)
	}
	f.expectPost(demo.waitForOutput(`curl (http\S+/segments/query)`), demo.waitForOutput(`/segments/query -d '(.*)'`), `"breakdown":[`)
	if demo.stop(); demo.waitForExit() != 0 {
		t.Errorf("exit code %d:\n%s", demo.waitForExit(), demo)
	}
	f.expectCommand(0, "verify", "", "match")
}
