package schema

import (
	"testing"
	"time"
)

func loadZoneSchema(t *testing.T, name string) *Schema {
	t.Helper()
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return &Schema{Zone: zone}
}

func TestSkippedLocalTimeMovesForward(t *testing.T) {
	for _, c := range []struct{ zone, text, expected string }{
		{"America/Santiago", "2026-09-06", "2026-09-06T04:00:00.000Z"},
		{"America/Santiago", "6 Sep 2026", "2026-09-06T04:00:00.000Z"},
		{"America/Santiago", "2026-09-06 00:30:00", "2026-09-06T04:30:00.000Z"},
		{"America/New_York", "2026-03-08T02:30:00", "2026-03-08T07:30:00.000Z"},
		{"Europe/Berlin", "2026-03-29T02:30:00", "2026-03-29T01:30:00.000Z"},
	} {
		actual, err := loadZoneSchema(t, c.zone).ParseTime(Text(c.text))
		if err != nil || actual.String() != c.expected {
			t.Errorf("%s in %s: got %s, %v, expected %s", c.text, c.zone, actual, err, c.expected)
		}
	}
}

func TestDateParsesToFirstInstantOfDay(t *testing.T) {
	// These zones skip or repeat midnight, on both sides of UTC.
	for _, zone := range []string{"America/Santiago", "America/Havana", "America/Sao_Paulo", "America/Asuncion", "Atlantic/Azores",
		"Asia/Amman", "Asia/Beirut", "Asia/Gaza", "Africa/Cairo", "America/Nuuk"} {
		s := loadZoneSchema(t, zone)
		for day := Day(15_000); day < 21_000; day++ {
			start, _, err := s.ParseBound(day.String(), 0)
			if err != nil || s.ToDay(start) != day || s.ToDay(start-1) != day-1 || start != s.DayStart(day) {
				t.Errorf("%s in %s: got %s, %v, and StartOf is %s", day, zone, start, err, s.DayStart(day))
				break
			}
		}
	}
}
