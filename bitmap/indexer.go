package bitmap

import (
	"encoding/binary"
	"fmt"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/internal/numbering"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store/journal"
)

const (
	// maxCombinations limits the values of one event for one composite dimension.
	maxCombinations = 1 << 16
	// maxExpansionBytes bounds the result of EstimateExpansion.
	maxExpansionBytes = 16 << 20
	// entryOverheadBytes is the memory that a bitmap entry takes in addition to its key.
	entryOverheadBytes = 64
)

// Indexer derives postings and bitmaps from events. It reuses its buffers, so it is not safe for concurrent use.
type Indexer struct {
	settings          *journal.Settings
	postingDimensions []derivedDimension
	bitmapDimensions  []derivedDimension
	components        []component

	values       []schema.Value
	key, payload []byte

	// These fields buffer the postings of the current dimension.
	postingValues numbering.Interner[schema.Value]
	postingTimes  multiList[schema.Time]

	// These fields buffer the bitmaps since the last Flush, by key and day.
	bitmapKeys numbering.Bytes
	ordinals   multiList[dictionary.Ordinal]
}

// derivedDimension is a dimension that has postings or bitmaps.
type derivedDimension struct {
	prefix     []byte
	components []*component
	// componentMask has a bit for each component's index in Indexer.components, modulo 64.
	componentMask uint64
}

// component is a non-composite dimension, with its values in the current event.
type component struct {
	schema.Dimension
	values []schema.Value
}

// NewIndexer returns an indexer for the dimensions that filter accepts, or for all if filter is nil.
func NewIndexer(s *journal.Settings, filter func(dimension string) bool) *Indexer {
	x := &Indexer{settings: s, key: make([]byte, 0, 256)}
	bitmapDimensions := append([]string{ActiveEntitiesDimension}, s.Schema.Indexed...)
	postingDimensions := append([]string{UnlocatedDimension}, s.Schema.Entities...)
	if filter != nil {
		isExcluded := func(name string) bool { return !filter(name) }
		bitmapDimensions, postingDimensions = slices.DeleteFunc(bitmapDimensions, isExcluded), slices.DeleteFunc(postingDimensions, isExcluded)
	}
	var names numbering.Interner[string]
	for _, dimension := range bitmapDimensions {
		for _, name := range SplitDimension(dimension) {
			if _, known := names.Intern(name); !known {
				x.components = append(x.components, component{Dimension: schema.NewDimension(name)})
			}
		}
	}
	for _, dimension := range bitmapDimensions {
		d := derivedDimension{prefix: appendDimension(nil, dimension)}
		for _, name := range SplitDimension(dimension) {
			i, _ := names.Intern(name)
			d.components, d.componentMask = append(d.components, &x.components[i]), d.componentMask|1<<(i%64)
		}
		x.bitmapDimensions = append(x.bitmapDimensions, d)
	}
	for _, name := range postingDimensions {
		x.postingDimensions = append(x.postingDimensions, derivedDimension{prefix: appendDimension(nil, name), components: []*component{{Dimension: schema.NewDimension(name)}}})
	}
	return x
}

// Settings returns the settings passed to NewIndexer.
func (in *Indexer) Settings() *journal.Settings { return in.settings }

// EstimateExpansion returns the bytes of memory that indexing the combinations of an event takes.
// It rejects an event that exceeds maxCombinations or maxExpansionBytes.
func (in *Indexer) EstimateExpansion(e *schema.Event) (size int, err error) {
	for _, d := range in.bitmapDimensions {
		if len(d.components) < 2 {
			continue
		}
		product, entryBytes := 1, entryOverheadBytes
		for _, p := range d.components {
			in.values = p.Append(in.values[:0], e)
			product = min(product*len(in.values), maxCombinations+1)
			textBytes := 0
			for i := range in.values {
				textBytes += len(in.values[i].Text)
			}
			if len(in.values) > 1 {
				textBytes /= len(in.values)
			}
			entryBytes += textBytes
		}
		if product > maxCombinations {
			name, _ := Key(d.prefix).Split()
			return 0, fmt.Errorf("%s has more than %d combinations of values", name, maxCombinations)
		}
		if size += product * entryBytes; size > maxExpansionBytes {
			name, _ := Key(d.prefix).Split()
			return 0, fmt.Errorf("the combinations of values of %s require more than %d MB to index", name, maxExpansionBytes>>20)
		}
	}
	return size, nil
}

// Add indexes distinct events of one entity and day, sorted by time. Bitmap entries are buffered until Flush.
func (in *Indexer) Add(d *Delta, o dictionary.Ordinal, day schema.Day, events []*schema.Event) {
	in.eachPostingKey(events, func(key []byte, listIndex int) {
		// An entry must fit a cell, and one timestamp must not span two entries.
		const maxPayloadBytes = journal.MaxPartBytes
		in.payload = appendEntryHeader(in.payload[:0], o, false)
		var last schema.Time
		for t := range in.postingTimes.iterate(listIndex) {
			if len(in.payload) > maxPayloadBytes && t != last {
				in.addPosting(d, key)
				in.payload, last = appendEntryHeader(in.payload[:0], o, false), 0
			}
			in.payload, last = binary.AppendUvarint(in.payload, uint64(t-last)), t
		}
		in.addPosting(d, key)
	})
	in.eachBitmapKey(events, func(key []byte) {
		if listIndex, known := in.bitmapKeys.Intern(binary.BigEndian.AppendUint32(key, uint32(day))); !known || in.ordinals.last(listIndex) != o {
			in.ordinals.add(listIndex, o)
		}
	})
}

func (in *Indexer) addPosting(d *Delta, key []byte) {
	d.postings.add(Key(wire.UnsafeString(key)).getPostingBucket(in.settings), key, in.payload)
}

func (in *Indexer) addBitmap(d *Delta, key []byte) {
	d.bitmaps.add(Key(wire.UnsafeString(key)).getBitmapBucket(in.settings), key, in.payload)
}

// Flush moves the buffered bitmap entries to d.
func (in *Indexer) Flush(d *Delta) {
	for listIndex := range in.bitmapKeys.Len() {
		name := wire.UnsafeBytes(in.bitmapKeys.Key(listIndex))
		key, day := name[:len(name)-4], binary.BigEndian.Uint32(name[len(name)-4:])
		in.payload = appendEntryHeader(in.payload[:0], day, false)
		for o := range in.ordinals.iterate(listIndex) {
			if len(in.payload) > journal.MaxPartBytes {
				in.addBitmap(d, key)
				in.payload = appendEntryHeader(in.payload[:0], day, false)
			}
			in.payload = binary.AppendUvarint(in.payload, uint64(o))
		}
		in.addBitmap(d, key)
	}
	in.bitmapKeys.Reset()
	in.ordinals.reset()
}

// eachPostingKey visits each posting key of events once, with its index in postingTimes.
func (in *Indexer) eachPostingKey(events []*schema.Event, visit func(key []byte, listIndex int)) {
	for _, d := range in.postingDimensions {
		in.postingValues.Reset()
		in.postingTimes.reset()
		for _, e := range events {
			if p := d.components[0]; p.Name != UnlocatedDimension {
				in.values = p.AppendEntities(in.values[:0], e)
			} else {
				in.values = appendUnlocated(in.values[:0], in.settings.Schema, e)
			}
			listIndex := -1
			for _, v := range in.values {
				// Consecutive scans usually list the same values in the same order.
				if listIndex++; listIndex >= len(in.postingValues.Keys) || !v.Equal(in.postingValues.Keys[listIndex]) {
					listIndex, _ = in.postingValues.Intern(v)
				}
				in.postingTimes.add(listIndex, e.Time)
			}
		}
		for listIndex, v := range in.postingValues.Keys {
			in.key = v.AppendKey(append(in.key[:0], d.prefix...))
			visit(in.key, listIndex)
		}
	}
}

// eachBitmapKey visits each bitmap key of the events at least once.
func (in *Indexer) eachBitmapKey(events []*schema.Event, visit func(key []byte)) {
	for n, e := range events {
		if e.Revision != 0 {
			visit(append(in.key[:0], revisedKey...))
		}
		var changed uint64 // a bit mask of the components whose values changed
		for i := range in.components {
			if p := &in.components[i]; n == 0 || !p.HasSameValuesFast(e, events[n-1]) {
				in.values = p.Append(in.values[:0], e)
				if n == 0 || !slices.EqualFunc(in.values, p.values, schema.Value.Equal) {
					in.values, p.values, changed = p.values, in.values, changed|1<<(i%64)
				}
			}
		}
		for i := 0; i < len(in.bitmapDimensions) && (n == 0 || changed != 0); i++ {
			if d := &in.bitmapDimensions[i]; n == 0 || d.componentMask&changed != 0 {
				in.eachCombination(append(in.key[:0], d.prefix...), len(d.prefix), d.components, visit)
			}
		}
	}
}

// eachCombination visits each extension of key by one value per component. The values in key begin at offset start.
func (in *Indexer) eachCombination(key []byte, start int, components []*component, visit func(key []byte)) {
	if len(components) == 0 {
		visit(hashIfTooLong(key, start))
		return
	}
	for _, v := range components[0].values {
		in.eachCombination(v.AppendKey(key), start, components[1:], visit)
	}
}

// UnlocatedDimension has postings in every store, so that maintenance can find the events that a newly learned station locates. For an
// event with no position, its values are the sites and areas of the event's cell towers, and the stations with no other postings.
const UnlocatedDimension = "+unlocated"

// NewObserverKey returns the key of the postings of the events that observed station, an access point or cell tower.
func NewObserverKey(s *schema.Schema, dimension string, station schema.Value) Key {
	if slices.Contains(s.Entities, dimension) {
		return NewKey(dimension, station)
	}
	return NewKey(UnlocatedDimension, station)
}

func appendUnlocated(dst []schema.Value, s *schema.Schema, e *schema.Event) []schema.Value {
	if e.Position.Source != schema.NoSource {
		return dst
	}
	if len(e.WiFi) > 0 && !slices.Contains(s.Entities, schema.WiFiField) {
		for i := range e.WiFi {
			dst = append(dst, e.WiFi[i].BSSID.Value())
		}
	}
	for i := range e.Cells {
		id := e.Cells[i].CellID
		if dst = append(dst, id.AreaID().Value()); id.Radio == schema.LTE {
			dst = append(dst, id.Site().Value())
		}
		if !slices.Contains(s.Entities, schema.CellField) {
			dst = append(dst, id.Value())
		}
	}
	return schema.Deduplicate(dst)
}
