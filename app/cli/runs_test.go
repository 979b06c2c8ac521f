package cli

import (
	"strings"
	"testing"
)

func TestRunCommands(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", `{"device":"a","time":"2026-03-01T00:00:00Z","os":"ios","amount":2.5}
		{"device":"b","time":"2026-03-01T00:00:00Z"}`)
	startRun := func(command, input string) string {
		output := f.expectCommand(0, command+" --json", input, `"state":"running"`)
		return strings.Split(output, `"`)[3]
	}
	for _, test := range []struct{ command, input, expected string }{
		{"aggregate --group-by os --background", "", "os,events,entities\n,1,1\nios,1,1\n"},
		{"funnel os=ios --background", "", "1,1,,0\n"},
		{`segment sum("amount")>2 --save big --background`, "", "device\na\n"},
		{"runs start -", `{"export":{"where":"!label('big')"}}`, `"device":"b"`},
	} {
		id := startRun(test.command, test.input)
		f.expectCommand(1, "runs result "+id, "", "0 of 16 shards")
		f.expectCommand(0, "runs follow "+id, "", "16/16")
		f.expectCommand(0, "runs result "+id, "", test.expected)
	}
	id := startRun("rule run true --over true --background", "")
	f.expectCommand(0, "runs cancel "+id, "", "cancelled")
	f.expectCommand(1, "runs follow "+id, "", "cancelled")
	f.expectCommand(0, "runs", "", id, "saved 1 members as the label big")
	f.expectCommand(1, "runs start -", `{"histogram":{}}`, "histogram")
}
