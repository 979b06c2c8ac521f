package aggregate

import (
	"encoding/binary"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/internal/wire"
	"spoor/schema"
)

// This file serializes aggregators, so that other processes can merge them. A MergeState method takes the state of an aggregator with the
// same definition, and marks r as corrupt if it is invalid.

// AppendValue appends v with its full text, of which a key may have only a hash.
func AppendValue(dst []byte, v schema.Value) []byte {
	switch dst = append(dst, byte(v.Kind)); v.Kind {
	case schema.None:
		return dst
	case schema.String, schema.BigNumber, schema.Composite:
		return wire.AppendBytes(dst, v.Text)
	}
	return v.AppendKey(dst)
}

// ReadValue decodes the output of AppendValue. The value does not alias r's buffer.
func ReadValue(r *wire.Reader) schema.Value {
	switch kind := schema.Kind(r.Byte()); kind {
	case schema.None:
		return schema.Value{}
	case schema.String, schema.BigNumber, schema.Composite:
		return schema.Value{Kind: kind, Text: string(r.ReadBytes())}
	}
	return schema.ReadKey(r).Clone()
}

// AppendBitmap appends set as a length and a portable Roaring bitmap.
func AppendBitmap(dst []byte, set *roaring.Bitmap) []byte {
	encoded, _ := set.ToBytes() // writing to memory cannot fail
	return wire.AppendBytes(dst, encoded)
}

// ReadBitmap decodes the output of AppendBitmap. It returns an empty set if that is invalid.
func ReadBitmap(r *wire.Reader) *roaring.Bitmap {
	set := roaring.New()
	if set.UnmarshalBinary(r.ReadBytes()) != nil || set.Validate() != nil {
		r.MarkCorrupt()
		return roaring.New()
	}
	return set
}

// AppendState appends the table's groups.
func (t *Table) AppendState(dst []byte) []byte {
	dst = binary.AppendUvarint(AppendBitmap(dst, t.Selected), uint64(len(t.groups)))
	for _, g := range t.groups {
		dst = binary.AppendVarint(dst, int64(g.period))
		for _, v := range g.values {
			dst = AppendValue(dst, v)
		}
		dst = binary.AppendVarint(binary.AppendVarint(dst, g.eventCount), g.entityCount)
		for i := range g.stats {
			if dst = binary.AppendVarint(dst, g.stats[i].Count); g.stats[i].Count > 0 { // empty statistics have no stored form
				dst = g.stats[i].AppendTo(dst)
			}
		}
		for _, values := range g.distinct {
			dst = binary.AppendUvarint(dst, uint64(len(values)))
			for v := range values {
				dst = AppendValue(dst, v)
			}
		}
		if g.members != nil {
			dst = AppendBitmap(dst, g.members)
		}
	}
	return dst
}

// MergeState adds the output of AppendState.
func (t *Table) MergeState(r *wire.Reader) error {
	t.Selected.Or(ReadBitmap(r))
	for count := r.ReadCount(); count > 0; count-- {
		t.period = schema.Time(r.ReadInt())
		for i := range t.key {
			t.key[i] = ReadValue(r)
		}
		if r.IsCorrupt() {
			return nil
		}
		g, err := t.findGroup()
		if err == nil {
			err = t.reserve(g, g.mergeState(r))
		}
		if err != nil {
			return err
		}
	}
	t.pruneCompleteGroups()
	return nil
}

// mergeState returns the estimated growth of g in bytes.
func (g *group) mergeState(r *wire.Reader) (newBytes int) {
	g.eventCount += r.ReadInt()
	g.entityCount += r.ReadInt()
	for i := range g.stats {
		if r.ReadInt() > 0 {
			var stats schema.Stats
			stats.Load(r)
			g.stats[i].Merge(&stats)
		}
	}
	for _, values := range g.distinct {
		for range r.ReadCount() {
			v := ReadValue(r)
			if _, exists := values[v]; !exists {
				values[v], newBytes = struct{}{}, newBytes+valueBytes+len(v.Text)
			}
		}
	}
	if g.members != nil {
		members := ReadBitmap(r)
		g.members.Or(members)
		newBytes += int(members.GetSizeInBytes())
	}
	return newBytes
}

// AppendState appends the counter's totals and groups.
func (c *FunnelCounter) AppendState(dst []byte) []byte {
	dst = binary.AppendUvarint(c.Total.appendState(dst), uint64(len(c.Groups)))
	for v, counts := range c.Groups {
		dst = counts.appendState(AppendValue(dst, v))
	}
	return dst
}

func (counts FunnelCounts) appendState(dst []byte) []byte {
	for _, step := range counts {
		for _, count := range [...]EntityCount{step.Reached, step.Pending} {
			if dst = binary.AppendUvarint(dst, count.Count); count.Members != nil {
				dst = AppendBitmap(dst, count.Members)
			}
		}
		dst = binary.AppendUvarint(dst, uint64(len(step.Durations)))
		for duration, count := range step.Durations {
			dst = binary.AppendUvarint(binary.AppendVarint(dst, duration), count)
		}
	}
	return dst
}

// MergeState adds the output of AppendState.
func (c *FunnelCounter) MergeState(r *wire.Reader) error {
	err := c.budget.Reserve(c.Total.mergeState(r))
	for count := r.ReadCount(); count > 0 && err == nil && !r.IsCorrupt(); count-- {
		var counts FunnelCounts
		if counts, err = c.findGroup(ReadValue(r)); err == nil {
			err = c.budget.Reserve(counts.mergeState(r))
		}
	}
	return err
}

// mergeState returns the estimated growth of counts in bytes.
func (counts FunnelCounts) mergeState(r *wire.Reader) (newBytes int) {
	for i := range counts {
		step := &counts[i]
		for _, count := range [...]*EntityCount{&step.Reached, &step.Pending} {
			if count.Count += r.ReadUint(); count.Members != nil {
				members := ReadBitmap(r)
				count.Members.Or(members)
				newBytes += int(members.GetSizeInBytes())
			}
		}
		oldLength, durationCount := len(step.Durations), r.ReadCount()
		if durationCount > 0 && step.Durations == nil {
			r.MarkCorrupt()
			break
		}
		for range durationCount {
			duration := r.ReadInt()
			step.Durations[duration] += r.ReadUint()
		}
		newBytes += (len(step.Durations) - oldLength) * histogramEntryBytes
	}
	return newBytes
}
