package block

import (
	"spoor/internal/numbering"
	"spoor/internal/wire"
	"spoor/schema"
)

// maxStatsFields limits the size of a descriptor.
const maxStatsFields = 32

// FieldStatsBuilder encodes the statistics of each numeric field for a descriptor. The zero value is ready to use.
type FieldStatsBuilder struct {
	names      numbering.Interner[string]
	fields     []fieldStats
	isTooLarge bool
}

type fieldStats struct {
	stats schema.Stats
	// isOpaque means that the statistics of the field, and of the dimensions under it, must be computed from the events.
	isOpaque bool
}

// findOrAdd returns nil if there are too many fields.
func (b *FieldStatsBuilder) findOrAdd(name string) *fieldStats {
	index, exists := b.names.Find(name)
	if !exists {
		if len(b.fields) == maxStatsFields {
			b.isTooLarge = true
			return nil
		}
		index, b.fields = b.names.Add(name), append(b.fields, fieldStats{})
	}
	return &b.fields[index]
}

// AddStats merges stats into the field name, or marks the field as opaque if stats is nil.
func (b *FieldStatsBuilder) AddStats(name string, stats *schema.Stats) {
	if field := b.findOrAdd(name); field != nil && stats != nil {
		field.stats.Merge(stats)
	} else if field != nil {
		field.isOpaque = true
	}
}

// Encode returns nil if there are more than maxStatsFields.
func (b *FieldStatsBuilder) Encode() []byte {
	if b.isTooLarge {
		return nil
	}
	encoded := []byte{byte(len(b.fields))}
	for index, name := range b.names.Keys {
		var stats []byte
		if !b.fields[index].isOpaque {
			stats = b.fields[index].stats.AppendTo(nil)
		}
		encoded = wire.AppendBytes(wire.AppendBytes(encoded, name), stats)
	}
	return encoded
}

// SummarizeFields returns the Meta.Summary of deduplicated events.
func SummarizeFields(events []*schema.Event) []byte {
	var b FieldStatsBuilder
	for _, e := range events {
		for i := range e.Fields {
			v := e.Fields[i].Value.AsNumber()
			if !v.IsNumber() && e.Fields[i].Value.Kind != schema.Composite {
				continue
			}
			if field := b.findOrAdd(e.Fields[i].Name); field == nil {
				return nil
			} else if v.Kind == schema.Number {
				field.stats.Add(v)
			} else {
				field.isOpaque = true
			}
		}
	}
	return b.Encode()
}

// MergeFieldStats combines two results of SummarizeFields, whose events must be disjoint. It returns nil if either is nil.
func MergeFieldStats(first, second []byte) []byte {
	if first == nil || second == nil {
		return nil
	}
	var b FieldStatsBuilder
	for _, encoded := range [...][]byte{first, second} {
		r := wire.NewReader(encoded)
		for range r.Byte() {
			var stats *schema.Stats
			name, stored := wire.UnsafeString(r.ReadBytes()), wire.NewReader(r.ReadBytes())
			if stored.Len() > 0 {
				stats = new(schema.Stats)
				stats.Load(&stored)
			}
			b.AddStats(name, stats)
		}
	}
	return b.Encode()
}

// ReadFieldStats sets stats to those of dimension, and reports whether s.FieldStats determines them.
func (s *Summary) ReadFieldStats(dimension string, stats *schema.Stats) bool {
	*stats = schema.Stats{}
	r := wire.NewReader(s.FieldStats)
	for range r.Byte() {
		field, stored := schema.Field{Name: wire.UnsafeString(r.ReadBytes())}, wire.NewReader(r.ReadBytes())
		if stored.Len() == 0 && field.MayContain(dimension) {
			return false
		}
		if field.Name == dimension {
			if stats.Load(&stored); stored.IsCorrupt() {
				return false
			}
		}
	}
	return !r.IsCorrupt()
}
