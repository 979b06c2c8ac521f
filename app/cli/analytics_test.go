package cli

import "testing"

func TestAggregateAndFunnelCommands(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", `{"device":"a","time":"2026-03-01T00:00:00Z","event":"view","os":"ios"}
		{"device":"a","time":"2026-03-01T00:00:05Z","event":"buy","os":"ios","amount":2.5}
		{"device":"b","time":"2026-03-01T00:00:00Z","event":"view"}`)
	f.expectCommand(0, "aggregate --match event=view --group-by os --csv", "", "os,events,entities\n,1,1\nios,1,1\n")
	f.expectCommand(0, `aggregate --group-by os --metrics sum(amount) --limit 1 --save apple --row ["ios"]`, "", "SUM(AMOUNT)", "more: --cursor", "saved 1 members")
	f.expectCommand(0, `funnel event=view {"event":"buy","amount":{"gt":1}} --within 1h --json`, "", `[{"count":2},{"count":1,"median_seconds":5}]`)
	f.expectCommand(0, "funnel event=view event=buy --save lost --save-step 1 --dropped", "", "MEDIAN_SECONDS")
	f.expectCommand(0, `segment label("lost") --members 5 --json`, "", `"members":["b"]`)
	f.expectCommand(2, "funnel view", "", "expected DIMENSION=VALUE")
	f.expectCommand(0, "audit", "", "save lost")
}
