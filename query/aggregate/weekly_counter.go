package aggregate

import "spoor/schema"

// WeeklyCounter counts events by day of the week, from Monday, and by hour of the day.
type WeeklyCounter struct {
	Schema *schema.Schema
	Counts [7][24]int64
	// lastCount is the element of Counts for lastMinute, which saves a time zone lookup for most events.
	lastMinute schema.Time
	lastCount  *int64
}

// Add counts count events at t.
func (c *WeeklyCounter) Add(t schema.Time, count int64) {
	const minute, hour, epochWeekday = 60_000, 3_600_000, 3 // 1970-01-01 was a Thursday
	if c.lastCount == nil || t/minute != c.lastMinute {
		hours := (t + c.Schema.Offset(t)) / hour
		c.lastMinute, c.lastCount = t/minute, &c.Counts[(hours/24+epochWeekday)%7][hours%24]
	}
	*c.lastCount += count
}

func (c *WeeklyCounter) merge(other *WeeklyCounter) {
	for weekday := range c.Counts {
		for hour, count := range other.Counts[weekday] {
			c.Counts[weekday][hour] += count
		}
	}
}
