package query

import (
	"testing"
	"time"

	"spoor/internal/testutil"
	"spoor/schema"
)

// Each instant is in one period, which starts no later than it, so periods are ordered and unique.
func TestStepPeriodsStayOrderedAcrossDSTTransitions(t *testing.T) {
	for _, name := range []string{"America/New_York", "America/Sao_Paulo", "Asia/Amman", "Australia/Lord_Howe", "Europe/Berlin"} {
		zone, err := time.LoadLocation(name)
		testutil.RequireNoError(t, err)
		s, transition := &schema.Schema{Zone: zone}, time.Date(2018, 1, 1, 0, 0, 0, 0, zone)
		for range 2 {
			_, transition = transition.ZoneBounds()
			for _, text := range []string{"7m", "15m", "45m", "1h", "90m", "2h", "5h", "12h", "1d", "2d", "1w", "1mo", "3mo"} {
				step, err := ParseStep(text)
				testutil.RequireNoError(t, err)
				const minute = 60_000
				for at := schema.FromTime(transition) - 26*60*minute; at < schema.FromTime(transition)+26*60*minute; at += minute {
					if start := step.FloorTime(s, at); start != at && start != step.FloorTime(s, at-minute) {
						t.Fatalf("by %s in %s, %s is in the period of %s, and a minute before in that of %s",
							text, name, at.UTC().In(zone), start.UTC().In(zone), step.FloorTime(s, at-minute).UTC().In(zone))
					}
				}
			}
		}
	}
}

func TestStepPeriodsAlignToLocalTime(t *testing.T) {
	zone, err := time.LoadLocation("Asia/Kolkata")
	testutil.RequireNoError(t, err)
	at := schema.FromTime(time.Date(2026, 8, 13, 17, 47, 31, 0, zone))
	for text, expected := range map[string]string{"10s": "2026-08-13 17:47:30", "1h": "2026-08-13 17:00:00", "5h": "2026-08-13 15:00:00",
		"1d": "2026-08-13 00:00:00", "1w": "2026-08-10 00:00:00", "3mo": "2026-07-01 00:00:00"} {
		step, err := ParseStep(text)
		if got := step.FloorTime(&schema.Schema{Zone: zone}, at).UTC().In(zone).Format(time.DateTime); err != nil || got != expected {
			t.Errorf("%s: got %s, %v; expected %s", text, got, err, expected)
		}
	}
	for _, text := range []string{"", "0s", "-1h", "36h", "13mo", "1", "500us"} {
		if _, err := ParseStep(text); err == nil {
			t.Errorf("ParseStep(%q) succeeded, expected an error", text)
		}
	}
}
