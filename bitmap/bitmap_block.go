package bitmap

import (
	"context"
	"slices"

	"spoor/bitmap/internal/ordinalset"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// Days is the days from From, inclusive, to To, exclusive.
type Days struct{ From, To schema.Day }

// AllDays returns the range of all valid event days.
func AllDays() Days { return Days{0, schema.Day(schema.MaxTime / millisecondsPerDay)} }

// Contains reports whether day is in d.
func (d Days) Contains(day schema.Day) bool { return d.From <= day && day < d.To }

// Bitmap blocks use days of this fixed length in every time zone.
const millisecondsPerDay = 24 * 60 * 60 * 1000

func toBlockTime(day schema.Day) schema.Time { return schema.Time(day) * millisecondsPerDay }

func (d Days) toBlockWindow() schema.Window {
	return schema.Window{From: toBlockTime(d.From), To: toBlockTime(d.To)}
}

// eachStoredSet visits the encoded sets in blocks for days. A block is a list of (day, set) pairs, and a day may occur more than once.
func eachStoredSet(ctx context.Context, s store.Store, h *block.Manifest, blocks []block.Meta, days Days, visit func(schema.Day, []byte) error) error {
	var bodies block.Arena
	blocks = slices.DeleteFunc(slices.Clone(blocks), func(r block.Meta) bool { return !days.toBlockWindow().Overlaps(r.First, r.Last) })
	for chunk := range slices.Chunk(blocks, 32) {
		bodies.Reset()
		if err := h.FetchBodies(ctx, s, chunk, &bodies); err != nil {
			return err
		}
		for i := range chunk {
			for r := wire.NewReader(chunk[i].Body); r.Len() > 0; {
				day, stored := schema.Day(chunk[i].First/millisecondsPerDay)+schema.Day(r.ReadUint()), r.ReadBytes()
				if r.IsCorrupt() {
					return errCorrupt
				}
				if !days.Contains(day) {
					continue
				}
				if err := visit(day, stored); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

type dailyUnions map[schema.Day]*ordinalset.Union

func (d dailyUnions) getOrCreate(day schema.Day) *ordinalset.Union {
	u := d[day]
	if u == nil {
		u = new(ordinalset.Union)
		d[day] = u
	}
	return u
}
