package schema

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// ParseTime parses a date with optional time of day and offset, or a Unix time in seconds, milliseconds, microseconds or nanoseconds, as a
// number or text. It does not check for clock skew.
func (s *Schema) ParseTime(v Value) (Time, error) { return s.parseTimeWithOrder(v, "") }

// parseTimeWithOrder is ParseTime with a known order of day and month.
func (s *Schema) parseTimeWithOrder(v Value, order DateOrder) (Time, error) {
	switch v.Kind {
	case String:
		if t, ok := s.parseISO(v.Text); ok {
			return t, nil
		}
		return s.parseFreeformTime(strings.TrimSpace(v.Text), order)
	case Number, BigNumber:
		return parseEpochTime(v)
	default:
		return 0, errors.New("a time must be text or a number")
	}
}

// parseEpochTime infers the unit from the magnitude, which is unambiguous from 1974 to 5138.
func parseEpochTime(v Value) (Time, error) {
	if v.Kind == BigNumber {
		if math.Abs(v.Float()) >= math.MaxInt64 {
			return 0, fmt.Errorf("the time %.40s is too large for a timestamp", v.Text)
		}
		whole, fraction, _ := strings.Cut(strconv.FormatFloat(v.Float(), 'f', 6, 64), ".")
		if len(whole) <= 11 {
			whole += "." + fraction
		}
		v = ParseNumber(whole)
	}
	whole := v.Int
	for range v.Scale {
		whole /= 10
	}
	switch {
	case whole < -1e11:
		return 0, fmt.Errorf("the time %s is below the minimum timestamp", v)
	case whole >= 1e17:
		return Time(whole / 1e6), nil
	case whole >= 1e14:
		return Time(whole / 1e3), nil
	case whole >= 1e11:
		return Time(whole), nil
	case v.Scale > 3:
		return Time(v.Int / int64(math.Pow10(int(v.Scale)-3))), nil
	default:
		return Time(v.Int * int64(math.Pow10(3-int(v.Scale)))), nil
	}
}

// parseISO is the fast path for ISO 8601 timestamps and dates.
func (s *Schema) parseISO(text string) (Time, bool) {
	if len(text) == len(time.DateOnly) && text[4] == '-' {
		return s.parseISO(text + "T00:00:00")
	}
	if len(text) < 19 || text[4] != '-' || text[7] != '-' || text[10] != 'T' && text[10] != ' ' || text[13] != ':' || text[16] != ':' {
		return 0, false
	}
	c := civilTime{
		year: parseTwoDigits(text, 0)*100 + parseTwoDigits(text, 2), month: parseTwoDigits(text, 5), day: parseTwoDigits(text, 8),
		hour: parseTwoDigits(text, 11), minute: parseTwoDigits(text, 14), second: parseTwoDigits(text, 17),
	}
	remaining := text[19:]
	if len(remaining) > 1 && remaining[0] == '.' && isDigit(remaining[1]) {
		c.milli, remaining = parseFractionMillis(remaining[1:])
	}
	switch {
	case !c.isValid():
		return 0, false
	case remaining == "Z":
		return c.toTimeAtOffset(0), true
	case remaining == "":
		return s.resolveLocalTime(&c), true
	case len(remaining) == 6 && (remaining[0] == '+' || remaining[0] == '-') && remaining[3] == ':':
		offset, ok := computeOffset(remaining[0], parseTwoDigits(remaining, 1), parseTwoDigits(remaining, 4))
		return c.toTimeAtOffset(offset), ok
	}
	return 0, false
}

func isDigit(c byte) bool { return c-'0' <= 9 }

// parseTwoDigits returns 10000, out of range for every time component, if the bytes are not digits.
func parseTwoDigits(text string, at int) int {
	high, low := text[at]-'0', text[at+1]-'0'
	if high > 9 || low > 9 {
		return 10000
	}
	return int(high)*10 + int(low)
}

// parseFractionMillis reads the digits that follow a decimal point.
func parseFractionMillis(text string) (milli int, remaining string) {
	for weight := 100; text != "" && isDigit(text[0]); weight /= 10 {
		milli, text = milli+weight*int(text[0]-'0'), text[1:]
	}
	return milli, text
}

func computeOffset(sign byte, hours, minutes int) (seconds int, ok bool) {
	seconds = hours*3600 + minutes*60
	if sign == '-' {
		seconds = -seconds
	}
	return seconds, hours < 24 && minutes < 60
}

// civilTime is a date and time of day without a zone.
type civilTime struct{ year, month, day, hour, minute, second, milli int }

// isValid accepts a leap second, which normalises to the following second.
func (c *civilTime) isValid() bool {
	return c.year >= 1 && c.year <= 9999 && c.month >= 1 && c.month <= 12 && c.day >= 1 &&
		c.hour < 24 && c.minute < 60 && c.second <= 60 &&
		(c.day <= 28 || c.day <= time.Date(c.year, time.Month(c.month+1), 0, 0, 0, 0, 0, time.UTC).Day())
}

func (c *civilTime) toTimeInZone(zone *time.Location) Time {
	return FromTime(time.Date(c.year, time.Month(c.month), c.day, c.hour, c.minute, c.second, c.milli*1e6, zone))
}

// resolveLocalTime returns the instant of c in the schema's zone. A time that the zone skips
// moves forward by the length of the gap, and midnight is the first instant of its day.
func (s *Schema) resolveLocalTime(c *civilTime) Time {
	const dayMillis = 1000 * secondsPerDay
	wallTime := c.toTimeInZone(time.UTC)
	if wallTime > 0 && wallTime%dayMillis == 0 {
		return s.DayStart(Day(wallTime / dayMillis))
	}
	t := c.toTimeInZone(s.Zone) // time.Date may pick the offset of either side of a gap
	return max(t, wallTime-s.Offset(t))
}

func (c *civilTime) toTimeAtOffset(offset int) Time {
	return c.toTimeInZone(time.UTC) - Time(offset)*1000
}

// URL decoding turns the plus sign of an offset into a space.
var decodedPlusPattern = regexp.MustCompile(`(\d:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$`)

// ParseBound parses a window bound: a time, a date, "now", or an offset from now such as -7d. relative reports whether t depends on now.
func (s *Schema) ParseBound(text string, now Time) (t Time, relative bool, err error) {
	text = strings.TrimSpace(text)
	if t, ok := s.parseISO(text); ok {
		return min(max(t, 0), MaxTime), false, nil
	}
	distance, fromNow := strings.CutPrefix(strings.ToLower(text), "now")
	switch {
	case fromNow && distance == "":
		return now, true, nil
	case distance != "" && (distance[0] == '-' || distance[0] == '+'):
		d, err := ParseDuration(distance[1:])
		if err != nil {
			return 0, false, err
		}
		if distance[0] == '-' {
			d = -d
		}
		return max(now+Time(d.Milliseconds()), 0), true, nil
	}
	if _, err := ParseDuration(text); err == nil && text != "0" {
		return 0, false, fmt.Errorf("%q has no sign: write -%s for a time before now", text, text)
	}
	if len(text) == 4 && numberPattern.MatchString(text) {
		return 0, false, fmt.Errorf("%q is not a time: write a full date, such as 2026-01-01", text)
	}
	if strings.Contains(text, " ") {
		text = decodedPlusPattern.ReplaceAllString(text, "$1+$2")
	}
	t, err = s.ParseTime(Text(text))
	return min(max(t, 0), MaxTime), false, err
}

// ParseDuration parses a non-negative duration such as 400d, 2w, 1h30m or 1ms. A day is 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	remaining := strings.TrimSpace(text)
	if remaining == "0" {
		return 0, nil
	}
	var total time.Duration
	for {
		afterNumber := strings.TrimLeft(remaining, "0123456789.")
		afterUnit := strings.TrimLeft(afterNumber, "msdhw")
		unit := parseDurationUnit(afterNumber[:len(afterNumber)-len(afterUnit)])
		count, err := strconv.ParseFloat(remaining[:len(remaining)-len(afterNumber)], 64)
		if unit == 0 || err != nil {
			return 0, fmt.Errorf("invalid duration %.40q: expected a number and a unit of ms, s, m, h, d or w, such as 90m or 7d", text)
		}
		if count*float64(unit)+float64(total) > 9e18 {
			return 0, fmt.Errorf("duration %.40q exceeds the limit of about 285 years", text)
		}
		whole, fraction := math.Modf(count)
		total += time.Duration(whole)*unit + time.Duration(math.Round(fraction*float64(unit)))
		if remaining = afterUnit; remaining == "" {
			return total, nil
		}
	}
}

func parseDurationUnit(name string) time.Duration {
	switch name {
	case "ms":
		return time.Millisecond
	case "s":
		return time.Second
	case "m":
		return time.Minute
	case "h":
		return time.Hour
	case "d":
		return 24 * time.Hour
	case "w":
		return 7 * 24 * time.Hour
	}
	return 0
}

// IsValidEventTime reports whether the decoder accepts event time t for an event received at now.
func IsValidEventTime(t, now Time) bool {
	return t >= minEventTime && t <= now+Time(maxClockSkew.Milliseconds())
}
