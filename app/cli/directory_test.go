package cli

import (
	"os"
	"path/filepath"
	"testing"

	"spoor/internal/testutil"
)

func writeDirectory(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return root
}

func TestPartitionedDirectoryIsAnInput(t *testing.T) {
	f := newCLIHarness(t)
	root := writeDirectory(t, map[string]string{
		"events/os=ios/part-0.csv":      "device,time\na,2026-03-01\n",
		"events/os=ios/.part-0.csv.crc": "\x00",
		"events/os=web/_n=1/part.json":  `{"device":"b","time":"2026-03-01"}`,
		"events/_temporary/0/part.json": `{"device":"c","time":"2026-03-01"}`,
		"events/_SUCCESS":               "",
		"labels/label=vip/part-0.csv":   "device\na\n",
		"labels/label=vip/part-1.csv":   "",
		"delta/_delta_log/0.json":       "{}",
		"empty/_SUCCESS":                "",
	})
	f.expectCommand(0, "ingest "+filepath.Join(root, "events"), "", `"accepted":2`)
	f.expectCommand(0, `segment seen("os","ios") --members 5 --json`, "", `["a"]`)
	f.expectCommand(0, "timeline b --json", "", `"os":"web","_n":1`)
	f.expectCommand(0, "ingest --dry-run --no-partitions "+filepath.Join(root, "events/os=ios/part-0.csv"), "", `"device":"a"}`)
	f.expectCommand(0, "bitmap load --json "+filepath.Join(root, "labels"), "", `"name":"vip","count":1`)
	f.expectCommand(0, "export --ids - --columns note,id --quote none --json", "\"x,a\n", `"events":1`)
	f.expectCommand(1, "bitmap load -", ",0\n0,a\n", "index=False")
	f.expectCommand(1, "ingest "+filepath.Join(root, "delta"), "", "Delta Lake")
	f.expectCommand(1, "ingest "+filepath.Join(root, "empty"), "", "no data files")
}
