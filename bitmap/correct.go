package bitmap

import (
	"encoding/binary"
	"strings"

	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
	"spoor/schema"
)

// CorrectPostings sets the postings of o to the counts in winners, for every key in copies. All events have the same time.
func (in *Indexer) CorrectPostings(d *Delta, o dictionary.Ordinal, copies, winners []*schema.Event) {
	counts := map[string]uint64{}
	in.eachPostingKey(winners, func(key []byte, listIndex int) {
		for range in.postingTimes.iterate(listIndex) {
			counts[string(key)]++
		}
	})
	in.eachPostingKey(copies, func(key []byte, _ int) { in.setPosting(d, key, o, copies[0].Time, counts[string(key)]) })
}

// DeletePostings clears every posting of deleted events.
func (in *Indexer) DeletePostings(d *Delta, o dictionary.Ordinal, events []*schema.Event) {
	in.eachPostingKey(events, func(key []byte, listIndex int) {
		for t := range in.postingTimes.iterate(listIndex) {
			in.setPosting(d, key, o, t, 0)
		}
	})
}

func (in *Indexer) setPosting(d *Delta, key []byte, o dictionary.Ordinal, t schema.Time, count uint64) {
	in.payload = binary.AppendUvarint(binary.AppendUvarint(appendEntryHeader(in.payload[:0], o, true), uint64(t)), count)
	in.addPosting(d, key)
}

// Bit identifies the bitmap of one key on one day.
type Bit struct {
	Key Key
	Day schema.Day
}

// EachBit visits the bitmaps of one entity's events, possibly with duplicates. A key is valid until visit returns.
func (in *Indexer) EachBit(events []*schema.Event, visit func(Bit)) {
	in.settings.Schema.ForEachDay(events, func(day schema.Day, events []*schema.Event) {
		in.eachBitmapKey(events, func(key []byte) { visit(Bit{Key(wire.UnsafeString(key)), day}) })
	})
}

// Clone returns b with a copy of its key.
func (b Bit) Clone() Bit { return Bit{Key(strings.Clone(string(b.Key))), b.Day} }

// SetBit adds a correction to d that sets or clears o in bitmap b.
func (in *Indexer) SetBit(d *Delta, b Bit, o dictionary.Ordinal, set bool) {
	in.payload = append(binary.AppendUvarint(appendEntryHeader(in.payload[:0], uint32(b.Day), true), uint64(o)), 0)
	if set {
		in.payload[len(in.payload)-1] = 1
	}
	in.addBitmap(d, wire.UnsafeBytes(string(b.Key)))
}
