package query_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
)

func TestOverviewCountsAreExactPastTheDimensionLimit(t *testing.T) {
	const eventCount = 42_000
	e := enginetest.New(t, enginetest.Options{})
	start := int(enginetest.MustParseTime("2026-03-01T00:00:00Z"))
	lines := make([]string, eventCount)
	for i := range lines {
		// In the later time range, other dimensions reach the limit before app occurs again.
		name := fmt.Sprint("field", i%400)
		if i == 0 || i == eventCount-1 {
			name = "app"
		}
		lines[i] = fmt.Sprintf(`{"device":"a","time":%d,%q:"x"}`, start+1000*i, name)
	}
	for chunk := range slices.Chunk(lines, eventCount/6) {
		e.MustSendRecords(chunk...)
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	overview, err := e.Querier.GetOverview(t.Context(), query.Subject{Type: "device", ID: "a", Window: schema.UnboundedWindow()}, query.OverviewOptions{})
	testutil.RequireNoError(t, err)
	if count := overview.Dimensions["app"].Values[0].Count; count != 2 || !overview.HasMoreDimensions {
		t.Errorf("app has count %d, expected 2; more_dimensions is %v", count, overview.HasMoreDimensions)
	}
}
