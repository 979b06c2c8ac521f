package cli

import (
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
)

func TestSegmentPrintsDaysOfRelativeWindow(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", `{"device":"a","time":"2026-03-01T00:00:00Z","os":"ios"}`)
	f.expectCommand(0, `segment seen("os","ios","2026-03-01","+0d")`, "", "count: 1", "days: 2026-03-01 through 20", "from 2026-03-01 to +0d")
	f.expectCommand(0, `segment --explain count("os","ios")>1`, "", "count: 0", `count("os", "ios") > 1`, "selected by the index: 0, scanned: 1")
}

func TestDescribeWindowUsesSchemaZone(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Timezone: "Asia/Tokyo", Clock: enginetest.NewClock("2026-03-09T20:00:00Z")})
	segment, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: `seen("os", "ios", "-7d", "now")`})
	testutil.RequireNoError(t, err)
	const expected = "days: 2026-03-03 through 2026-03-10 in Asia/Tokyo, for the window from -7d to now"
	if actual := describeWindow(e.Schema(), segment.Windows[0]); actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}
