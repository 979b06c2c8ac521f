package query

import (
	"regexp"
	"strconv"
	"time"

	"spoor/schema"
)

var monthOffsetPattern = regexp.MustCompile(`^ *(?:now)?([+-]\d{1,4})mo *$`)

// ParseMonthOffset parses an offset in calendar months, such as -1mo.
func ParseMonthOffset(text string) (months int, ok bool) {
	match := monthOffsetPattern.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	months, _ = strconv.Atoi(match[1]) // the pattern allows only integers
	return months, true
}

// AddMonths keeps t's local time and its day of the month, or takes the last day of a shorter month. So it is not monotonic in t.
func AddMonths(zone *time.Location, t schema.Time, months int) schema.Time {
	local := t.UTC().In(zone)
	lastDay := time.Date(local.Year(), local.Month()+time.Month(months)+1, 0, 0, 0, 0, 0, time.UTC).Day()
	return max(schema.FromTime(local.AddDate(0, months, min(lastDay-local.Day(), 0))), 0)
}

// parseBound extends Schema.ParseBound with offsets in calendar months.
func parseBound(s *schema.Schema, text string, now schema.Time) (t schema.Time, relative bool, err error) {
	if months, ok := ParseMonthOffset(text); ok {
		return AddMonths(s.Zone, now, months), true, nil
	}
	return s.ParseBound(text, now)
}
