package cli

import "testing"

func TestLiveLabelCommands(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", formatEvent("a", `,"os":"ios"`))
	f.expectCommand(1, "label changes ios", "", "no live label")
	f.expectCommand(0, `label put ios seen("os","ios") --refresh 5m --notify ops`, "", "count: 1", "will be queued")
	f.expectCommand(0, "label refresh", "", "5m", `seen("os","ios")`)
	f.expectCommand(0, "label changes ios --json", "", `"entity":"a","change":"entered"`)
	f.expectCommand(0, "alerts --label ios", "", "entered", "waiting")
}
