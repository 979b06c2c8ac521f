package block

import (
	"sort"
	"time"

	"spoor/schema"
)

// A run is decoded from its start, so the latest page is split off a long final run.
const longRunEvents, latestPageEvents = 2048, 128

// Compactor writes an entity's events as compacted blocks. The zero value is ready to use.
type Compactor struct {
	encoder Encoder
	body    []byte
}

// Compact packs sorted events into blocks within plan's limits. put receives each block without a Column, and must copy body. hasMore
// reports that further events follow.
func (c *Compactor) Compact(events []*schema.Event, plan *Plan, hasMore bool, put func(meta Meta, body []byte)) {
	unit := chooseAlignmentUnit(events)
	for len(events) > 0 {
		first := events[0].Time
		limit := plan.FindLimit(first)
		countBeforeLimit := sort.Search(len(events), func(i int) bool { return events[i].Time >= limit })
		aligned := sort.Search(countBeforeLimit, func(i int) bool { return events[i].Time/unit > first/unit })
		if !hasMore && aligned == len(events) && aligned > longRunEvents {
			aligned -= latestPageEvents
		}
		var n int
		c.body, n = c.encoder.AppendRun(c.body[:0], events[:aligned], chooseLayout(aligned))
		// A block that was split at its size limit will not grow, so it is stored outside the manifest row.
		meta := Meta{TimeRange: TimeRange{first, events[n-1].Time}, Count: n, Overflow: n < countBeforeLimit || hasMore && n == len(events)}
		if meta.Overflow || len(c.body) > MaxInlineBytes {
			meta.Summary = SummarizeFields(events[:n])
		}
		put(meta, c.body)
		events = events[n:]
	}
}

// chooseLayout returns RowLayout for a short run: a zstd frame has a fixed cost in CPU and bytes, and hides the field names that the store
// could compress across entities.
func chooseLayout(eventCount int) Layout {
	const minColumnLayoutEvents = 16
	if eventCount < minColumnLayoutEvents {
		return RowLayout
	}
	return ColumnLayout
}

// chooseAlignmentUnit returns the smallest of minute, hour and day that averages minEventsPerUnit events. Blocks are split at its
// multiples, so that a series with that step reads only summaries.
func chooseAlignmentUnit(events []*schema.Event) schema.Time {
	const minEventsPerUnit = 1024
	length := events[len(events)-1].Time - events[0].Time
	for _, d := range [...]time.Duration{time.Minute, time.Hour, day} {
		if unit := schema.Time(d.Milliseconds()); len(events) >= minEventsPerUnit*int(max(length/unit, 1)) {
			return unit
		}
	}
	return schema.MaxTime
}
