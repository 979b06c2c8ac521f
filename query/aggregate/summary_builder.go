package aggregate

import (
	"encoding/binary"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store/block"
)

// maxSummaryEntries bounds the memory of a SummaryBuilder.
const maxSummaryEntries = 200_000

// SummaryBuilder computes the summary of an interval, from events and from the summaries inside it.
type SummaryBuilder struct{ *Dimensions }

// NewSummaryBuilder returns an empty builder.
func NewSummaryBuilder(s *schema.Schema) SummaryBuilder {
	a := NewDetailedDimensions(s, nil, maxSummaryEntries)
	a.Events.Calendar = s
	return SummaryBuilder{a}
}

// AcceptsSummary implements Aggregator. What s omits is omitted from the result too.
func (b SummaryBuilder) AcceptsSummary(s *Summary) bool { return s.load() }

// Merge adds the builder of the next interval.
func (b SummaryBuilder) Merge(later SummaryBuilder) {
	b.Dimensions.Merge(later.Dimensions)
	_ = b.enforceEntryLimit() // a detailed aggregator omits values, and never fails
}

// Encode returns the summary and its body, which is empty if the events cannot be summarized within the limits.
func (b SummaryBuilder) Encode() (summary block.Summary, body []byte) {
	summary = block.Summary{First: b.Events.First, Last: b.Events.Last, Count: int(b.Events.Count), DayCount: int(b.Events.DayCount)}
	if b.HasMoreDimensions || summary.Count == 0 {
		return summary, nil
	}
	var fieldStats block.FieldStatsBuilder
	var dimensions []storedDimension
	body = wire.AppendBytes(wire.AppendBytes(nil, b.encodeWeekly()), b.grid.encode(summary.First))
	size := len(body)
	for _, d := range b.List {
		if d.hasInexactSum {
			fieldStats.AddStats(d.Name, nil)
		} else if d.stats != nil {
			fieldStats.AddStats(d.Name, d.stats)
		}
		if d.eventCount > 0 {
			stored := d.encode(summary.TimeRange)
			dimensions, size = append(dimensions, stored), size+len(stored.name)+len(stored.latest)+len(stored.stats)+len(stored.counts)
		}
	}
	summary.FieldStats = fieldStats.Encode()
	for size > block.MaxSummaryBodyBytes {
		largest := &dimensions[0]
		for i := range dimensions {
			if len(dimensions[i].counts) > len(largest.counts) {
				largest = &dimensions[i]
			}
		}
		if len(largest.counts) == 0 {
			return summary, nil
		}
		size, largest.counts, largest.flags = size-len(largest.counts), nil, largest.flags|isOmittedFlag
	}
	body = slices.Grow(body, size)
	for _, d := range dimensions {
		body = binary.AppendUvarint(append(wire.AppendBytes(body, d.name), d.flags), uint64(d.eventCount))
		body = wire.AppendBytes(wire.AppendBytes(wire.AppendBytes(body, d.latest), d.stats), d.counts)
	}
	return summary, body
}

func (b SummaryBuilder) encodeWeekly() (encoded []byte) {
	for weekday := range b.Weekly.Counts {
		for hour, count := range b.Weekly.Counts[weekday] {
			if count > 0 {
				encoded = binary.AppendUvarint(append(encoded, byte(24*weekday+hour)), uint64(count))
			}
		}
	}
	return encoded
}

func (d *DimensionCounts) encode(timeRange block.TimeRange) storedDimension {
	stored := storedDimension{name: d.Name, eventCount: d.eventCount}
	for _, v := range d.AppendLatest(nil) {
		stored.latest = AppendFullKey(stored.latest, v)
	}
	if d.HasNumber {
		stored.flags |= hasNumberFlag
	}
	if d.hasInexactSum {
		stored.flags |= hasInexactSumFlag
	} else if d.stats != nil {
		stored.stats = d.stats.AppendTo(nil)
	}
	if d.IsOmitted {
		stored.flags |= isOmittedFlag
		return stored
	}
	previousFirst := timeRange.First
	for i := range d.Counts {
		c := &d.Counts[i]
		stored.counts = binary.AppendUvarint(AppendFullKey(stored.counts, c.Value), uint64(c.Count))
		if stored.counts = binary.AppendVarint(stored.counts, int64(c.First-previousFirst)); c.Count > 1 {
			stored.counts = binary.AppendUvarint(stored.counts, uint64(timeRange.Last-c.Last))
		}
		previousFirst = c.First
	}
	return stored
}

// AppendFullKey appends v for schema.ReadKey. Unlike an index key, it has all of a long text.
func AppendFullKey(dst []byte, v schema.Value) []byte {
	if v.Kind == schema.String || v.Kind == schema.BigNumber {
		return wire.AppendBytes(append(dst, byte(v.Kind)), v.Text)
	}
	return v.AppendKey(dst)
}
