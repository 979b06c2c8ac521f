package cli

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestRestorePreservesRulesAndKeys(t *testing.T) {
	f, copied, dir := newCLIHarness(t), newCLIHarness(t), t.TempDir()
	rule, file := filepath.Join(dir, "shopper.yaml"), filepath.Join(dir, "backup")
	f.requireNoError(os.WriteFile(rule, []byte(`expr: count("app", "shop") + 41`), 0o600))
	f.expectCommand(0, "ingest -", formatEvent("a", ""))
	f.expectCommand(0, "rule put "+rule, "")
	key := regexp.MustCompile(`spoor_\w+`).FindString(f.expectCommand(0, "key create app --scope admin", ""))
	f.expectCommand(0, "backup "+file, "")
	copied.expectCommand(0, "restore "+file, "")

	url := "http://" + copied.startCommand("serve --listen 127.0.0.1:0").waitForOutput(`serving address=(\S+)`) + "/v1/rules/shopper/results/a"
	for key, expected := range map[string]string{key: `"result":42`, key + "X": `"status":401`} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		f.requireNoError(err)
		request.Header.Set("Authorization", "Bearer "+key)
		response, err := http.DefaultClient.Do(request)
		f.requireNoError(err)
		body, err := io.ReadAll(response.Body)
		f.requireNoError(response.Body.Close())
		if f.requireNoError(err); !strings.Contains(string(body), expected) {
			t.Errorf("expected %s in %s", expected, body)
		}
	}
}

func TestExportLabelEraseBackUpAndRestore(t *testing.T) {
	f, copied, dir := newCLIHarness(t), newCLIHarness(t), t.TempDir()
	list, file := filepath.Join(dir, "vip.csv.gz"), filepath.Join(dir, "backup")
	f.expectCommand(1, "erase a", "", "store not found")
	f.expectCommand(0, "ingest -", formatEvent("a", "")+"\n"+formatEvent("b", ""))
	f.expectCommand(0, "export members true -o "+list, "")
	f.expectCommand(0, "bitmap load --json "+list, "", `"name":"vip","count":2`)
	f.expectCommand(1, "bitmap load -", "a\n", "set --label")
	f.expectCommand(1, "erase --file -", "b\n1.8E+18\n", "line 2")
	f.expectCommand(0, "erase --json --file -", "a\nnobody\n", `{"erased":2,"known":1}`)
	for _, line := range []string{"members true -o %s.parquet", "series x --step 1h -o %s.jsonl.gz", "--cells -o %s.jsonl", "-o %s.csv.gz"} {
		f.expectCommand(2, "export "+fmt.Sprintf(line, file), "")
	}
	f.expectCommand(2, "export --changed-since x", "", "--erasures")
	f.expectCommand(0, "bitmap load --json "+list, "", `"count":1,"unknown":1`)
	f.expectCommand(0, "backup "+file, "")
	f.expectCommand(1, "export --changed-since x --erasures - -o "+file, "", "not the token") // the failed export must not modify the output file
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the backup is %v, with the error %v", info, err)
	}
	copied.expectCommand(0, "restore --buckets 4 "+file, "")
	copied.expectCommand(0, "segment true --save all", "")
	copied.expectCommand(0, "label delete vip", "")
	copied.expectCommand(0, "label list --json", "", `{"labels":[{"name":"all","count":1}]}`)

	f.requireNoError(os.Truncate(file, 100))
	empty := newCLIHarness(t)
	empty.expectCommand(1, "restore "+file, "", "truncated")
	empty.expectCommand(1, "label list", "", "store not found")
}
