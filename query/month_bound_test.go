package query

import (
	"testing"
	"time"

	"spoor/internal/testutil"
	"spoor/schema"
)

func TestParseWindowSubtractsCalendarMonths(t *testing.T) {
	s, err := schema.Parse([]byte("{entity: device, timezone: Europe/Berlin}"))
	testutil.RequireNoError(t, err)
	now := schema.FromTime(time.Date(2026, time.March, 31, 10, 0, 0, 0, time.UTC))
	for text, expected := range map[string]string{
		"-1mo": "2026-02-28T11:00:00.000Z", "now-3mo": "2025-12-31T11:00:00.000Z", "-12mo": "2025-03-31T10:00:00.000Z",
		"+1mo": "2026-04-30T10:00:00.000Z", "-9999mo": "1970-01-01T00:00:00.000Z",
	} {
		if window, err := ParseWindow(s, text, "", now); err != nil || window.From.String() != expected {
			t.Errorf("%s: got %v, %v", text, window.From, err)
		}
	}
}
