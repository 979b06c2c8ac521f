package schema

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// DateOrder disambiguates dates such as 01/02/2026, which are rejected if it is empty.
type DateOrder string

// The supported date orders.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
	YearFirst  DateOrder = "ymd"
)

// Validate returns an error unless o is a supported order or empty.
func (o DateOrder) Validate() error {
	if o != "" && o != DayFirst && o != MonthFirst && o != YearFirst {
		return fmt.Errorf("unknown date order %.40q: use dmy, mdy or ymd", string(o))
	}
	return nil
}

// These patterns match lower-case text.
var (
	numberPattern      = regexp.MustCompile(`^-?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?$`)
	compactDatePattern = regexp.MustCompile(`^((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _-]?(\d\d)(\d\d)(\d\d)|t(\d\d)(\d\d))?((?:[.,]\d+)?(?:z|[+-][\d:]+)?)$`)
	dotNetDatePattern  = regexp.MustCompile(`^/date\((\d+)(?:[+-]\d{4})?\)/$`)
	timeOfDayPattern   = regexp.MustCompile(`(?:^|[ t_,]|\d{4}(:))(?:(上午|下午) ?)?(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?: ?([ap])\.?m\b\.?)?` +
		` ?(?:(?:utc|gmt)?([+-])(\d\d?)(?::?(\d\d))?\b(?: [a-z]{3,5}\b| [+-]\d+)?(?: m=\S+| ?\(.*\)|\[.*\])?|(z|utc|gmt)\b(?:\[.*\])?)?`)
	dateTokenPattern = regexp.MustCompile(`(\d+)(?:st|nd|rd|th)?|[a-z]+|[^ ,./年月日-]`)
)

// parseFreeformTime parses the non-ISO formats of locales, spreadsheets and programming languages.
func (s *Schema) parseFreeformTime(input string, order DateOrder) (Time, error) {
	if len(input) > 100 {
		return 0, newInvalidTimeError(input)
	}
	if n, err := strconv.ParseInt(input, 10, 64); err == nil && len(input) != 8 && len(input) != 14 { // integers of 8 or 14 digits may be dates
		return parseEpochTime(Integer(n))
	}
	text := strings.Join(strings.Fields(strings.ToLower(input)), " ")
	if m := compactDatePattern.FindStringSubmatch(text); m != nil {
		text = m[1] + "-" + m[2] + "-" + m[3]
		if m[4]+m[7] != "" {
			text += " " + m[4] + m[7] + ":" + m[5] + m[8] + ":" + max(m[6], "00")
		}
		text += m[9]
	} else if m := dotNetDatePattern.FindStringSubmatch(text); m != nil {
		return parseEpochTime(ParseNumber(m[1]))
	} else if numberPattern.MatchString(text) {
		if mantissa, _, short := strings.Cut(text, "e+"); short && len(mantissa) < 8 {
			return 0, fmt.Errorf("a spreadsheet has rounded the time to %s: export it again with the column formatted as text", input)
		}
		return parseEpochTime(ParseNumber(strings.Replace(text, ",", ".", 1)))
	}
	c, offset, date, ok := cutTimeOfDay(text)
	dates := parseDateCandidates(c, date, order)
	switch {
	case !ok || len(dates) == 0:
		return 0, newInvalidTimeError(input)
	case len(dates) > 1:
		return 0, fmt.Errorf("the order of day and month in %q is ambiguous: set --date-order dmy, mdy or ymd, or write it as 2026-03-01", input)
	case offset != nil:
		return dates[0].toTimeAtOffset(*offset), nil
	}
	return s.resolveLocalTime(&dates[0]), nil
}

func newInvalidTimeError(text string) error {
	return fmt.Errorf("%.60q is not a time: write it as 2026-03-01T06:00:00Z, with an offset instead of a zone name, or as seconds since 1970", text)
}

// cutTimeOfDay extracts the time of day and any UTC offset from text, and returns the remainder as date.
func cutTimeOfDay(text string) (c civilTime, offset *int, date string, ok bool) {
	at := timeOfDayPattern.FindStringSubmatchIndex(text)
	if at == nil {
		return c, nil, text, true
	}
	const colon, chineseHalf, hour, minute, second, fraction, half, sign, offsetHour, offsetMinute, utc = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
	group := func(i int) string { return text[max(at[2*i], 0):max(at[2*i+1], 0)] }
	number := func(i int) int { n, _ := strconv.Atoi(group(i)); return n }
	c = civilTime{hour: number(hour), minute: number(minute), second: number(second)}
	c.milli, _ = parseFractionMillis(group(fraction))
	ok = true
	if marker := group(half) + group(chineseHalf); marker != "" {
		ok, c.hour = c.hour <= 12, c.hour%12
		if marker == "p" || marker == "下午" {
			c.hour += 12
		}
	}
	if group(sign) != "" {
		seconds, possible := computeOffset(group(sign)[0], number(offsetHour), number(offsetMinute))
		offset, ok = &seconds, ok && possible
	} else if group(utc) != "" {
		offset = new(int)
	}
	return c, offset, text[:max(at[0], at[2*colon])] + " " + text[at[1]:], ok
}

// parseDateCandidates returns every date that text can denote, at the time of day in c.
func parseDateCandidates(c civilTime, text string, order DateOrder) []civilTime {
	var parts []string
	monthIndex := -1
	for _, m := range dateTokenPattern.FindAllStringSubmatch(text, -1) {
		if m[1] != "" {
			parts = append(parts, m[1])
		} else if month := parseMonthName(m[0]); month > 0 && monthIndex < 0 {
			monthIndex, parts = len(parts), append(parts, strconv.Itoa(month))
		} else if m[0] != "at" && !isWeekday(m[0]) {
			return nil
		}
	}
	if len(parts) != 3 {
		return nil
	}
	switch {
	case len(parts[0]) == 4:
		order = YearFirst
	case monthIndex == 0:
		order = MonthFirst
	case monthIndex == 1 && order != YearFirst, order == "" && strings.Count(text, ".") >= 2: // dotted dates are conventionally day-first
		order = DayFirst
	}
	var dates []civilTime
	for _, candidate := range [...]DateOrder{DayFirst, MonthFirst, YearFirst} {
		part := func(letter byte) string { return parts[strings.IndexByte(string(candidate), letter)] }
		c.year, c.month, c.day = parseYear(part('y')), parseDayOrMonth(part('m')), parseDayOrMonth(part('d'))
		if (order == "" || order == candidate) && monthIndex != 2 && c.isValid() && !slices.Contains(dates, c) {
			dates = append(dates, c)
		}
	}
	return dates
}

func parseDayOrMonth(digits string) int {
	if len(digits) > 2 {
		return 0
	}
	n, _ := strconv.Atoi(digits)
	return n
}

func parseYear(digits string) int {
	n, _ := strconv.Atoi(digits)
	switch {
	case len(digits) == 4:
		return n
	case len(digits) != 2:
		return 0
	case n >= 69:
		return 1900 + n
	}
	return 2000 + n
}

func parseMonthName(word string) int {
	for month := time.January; month <= time.December; month++ {
		if isAbbreviation(word, month.String()) {
			return int(month)
		}
	}
	return 0
}

func isWeekday(word string) bool {
	for day := time.Sunday; day <= time.Saturday; day++ {
		if isAbbreviation(word, day.String()) {
			return true
		}
	}
	return false
}

func isAbbreviation(word, name string) bool {
	return len(word) >= 3 && len(word) <= len(name) && strings.EqualFold(word, name[:len(word)])
}
