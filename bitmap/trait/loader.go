package trait

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/versioned"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store/journal"
)

// maxUnknownIDs limits a trait's ids without ordinals, since readers may resolve all of them in memory.
const maxUnknownIDs = 10_000_000

// Loader replaces traits with the rows of tables. No trait changes until Save. It is not safe for concurrent use.
//
// It partitions the rows by key, so that an entity's rows are adjacent and the dictionary is read once, in order.
type Loader struct {
	builder    *builder
	state      *journal.State
	rows       spool
	partitions [256]bucket
	tables     []*Table
	traits     []*loadedTrait
	record     []byte
	values     []byte
}

type loadedTrait struct {
	pendingTrait
	liveCount, unknownCount uint64
	summary                 Summary // only HasKind is set
	// choice is the value of the entity whose rows are being merged.
	choice struct {
		row   *row
		value schema.Value
	}
}

// Table is one input of a Loader.
type Table struct {
	loader *Loader
	index  int
	source string
	traits []*loadedTrait
}

// LoadResult has the counts of a trait that a Loader replaced.
type LoadResult struct {
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	Count   uint64 `json:"count" doc:"The entities that have a value and events."`
	Unknown uint64 `json:"unknown" doc:"The ids that have a value but no events yet. They get the value when first seen."`
}

// NewLoader returns a loader, which the caller must close.
func (s *Store) NewLoader(st *journal.State) *Loader {
	return &Loader{builder: s.newBuilder(), state: st, rows: spool{maxBufferedBytes: defaultSpoolBytes}}
}

// Close releases the temporary files.
func (l *Loader) Close() {
	l.rows.close()
	l.builder.spool.close()
}

// AddTable adds a table with a column for each of the distinct names. source names it in errors.
func (l *Loader) AddTable(source string, names []string) *Table {
	t := &Table{loader: l, index: len(l.tables), source: source}
	for _, name := range names {
		index := slices.IndexFunc(l.traits, func(t *loadedTrait) bool { return t.name == name })
		if index < 0 {
			index, l.traits = len(l.traits), append(l.traits, &loadedTrait{pendingTrait: pendingTrait{name: name}})
		}
		t.traits = append(t.traits, l.traits[index])
	}
	l.tables = append(l.tables, t)
	return t
}

// ListNames returns the traits that Save will replace.
func (l *Loader) ListNames() (names []string) {
	for _, t := range l.traits {
		names = append(names, t.name)
	}
	return names
}

// AddRow adds a value for each column of the entity with a normalised id. Of an entity's rows, those with the latest rowTime count.
func (t *Table) AddRow(id string, line int64, rowTime schema.Time, values []schema.Value) error {
	l := t.loader
	l.values = l.values[:0]
	for i, v := range values {
		if err := CheckValue(v); err != nil {
			return fmt.Errorf("line %d: trait %s: %w", line, t.traits[i].name, err)
		}
		l.values = appendValue(l.values, v)
	}
	key := l.state.ComputeKey(id)
	l.record = append(l.record[:0], key[:]...)
	for _, n := range [...]uint64{uint64(t.index), uint64(line), uint64(rowTime)} {
		l.record = binary.AppendUvarint(l.record, n)
	}
	l.record = wire.AppendBytes(l.record, l.values)
	return l.rows.addRecord(&l.partitions[key[0]], l.record)
}

type row struct {
	key    journal.Key
	table  *Table
	line   uint64
	time   schema.Time
	values []byte
}

// partition has the rows of one range of keys.
type partition struct {
	records []byte
	rows    []row
	order   []rowOrder
	keys    []journal.Key
}

type rowOrder struct {
	keyPrefix uint64
	index     int
}

// readPartition sorts p.order by key and then newest first, and sets p.keys to the distinct keys.
func (l *Loader) readPartition(p *partition, records *bucket) (err error) {
	if p.records, err = l.rows.readBucket(p.records, records); err != nil {
		return err
	}
	p.rows, p.order, p.keys = p.rows[:0], p.order[:0], p.keys[:0]
	for r := wire.NewReader(p.records); r.Len() > 0; {
		key := r.ReadN(len(journal.Key{}))
		p.order = append(p.order, rowOrder{binary.BigEndian.Uint64(key), len(p.rows)})
		p.rows = append(p.rows, row{journal.Key(key), l.tables[r.ReadUint()], r.ReadUint(), schema.Time(r.ReadUint()), r.ReadBytes()})
	}
	slices.SortFunc(p.order, func(a, b rowOrder) int {
		if a.keyPrefix != b.keyPrefix {
			return cmp.Compare(a.keyPrefix, b.keyPrefix)
		}
		x, y := &p.rows[a.index], &p.rows[b.index]
		return cmp.Or(bytes.Compare(x.key[:], y.key[:]), cmp.Compare(y.time, x.time), cmp.Compare(a.index, b.index))
	})
	for _, o := range p.order {
		p.keys = append(p.keys, p.rows[o.index].key)
	}
	p.keys = slices.Compact(p.keys)
	return nil
}

// Save replaces each trait atomically, and returns them in order of name. live must be read before the call.
func (l *Loader) Save(ctx context.Context, live *roaring.Bitmap) ([]LoadResult, error) {
	const keysPerRead = 1 << 14
	var builderMu sync.Mutex
	l.builder.checked = live
	_, erasedAtStart, err := l.builder.store.readErased(ctx)
	if err != nil {
		return nil, err
	}
	err = runTasks(ctx, len(l.partitions), func(ctx context.Context, p *partition, i int) error {
		if err := l.readPartition(p, &l.partitions[i]); err != nil {
			return err
		}
		remaining := p.order
		for keys := range slices.Chunk(p.keys, keysPerRead) {
			entities, err := l.builder.store.versions.Dictionary.Read(ctx, keys)
			builderMu.Lock()
			for n := 0; n < len(entities) && err == nil; n++ {
				rowCount := 1
				for rowCount < len(remaining) && p.rows[remaining[rowCount].index].key == keys[n] {
					rowCount++
				}
				err, remaining = l.addEntity(entities[n], p.rows, remaining[:rowCount]), remaining[rowCount:]
			}
			if builderMu.Unlock(); err != nil {
				return err
			}
		}
		return nil
	})
	if l.rows.close(); err != nil {
		return nil, err
	}
	results, pending := make([]LoadResult, len(l.traits)), make([]*pendingTrait, len(l.traits))
	for i, t := range l.traits {
		results[i], pending[i] = LoadResult{t.name, t.summary.DescribeKind(), t.liveCount, t.unknownCount}, &t.pendingTrait
	}
	slices.SortFunc(results, func(a, b LoadResult) int { return cmp.Compare(a.Name, b.Name) })
	if err := l.builder.saveTraits(ctx, pending...); err != nil {
		return nil, err
	}
	// The purge of an entity that was erased after its lookup may have ended before the commit.
	if _, erased, err := l.builder.store.readErased(ctx); err != nil || erased.Equals(erasedAtStart) {
		return results, err
	}
	return results, l.builder.store.purgeTraits(ctx, l.ListNames(), nil)
}

// addEntity adds the values of one entity's rows, which order lists newest first.
func (l *Loader) addEntity(entity dictionary.Entry, rows []row, order []rowOrder) error {
	for _, o := range order {
		for _, t := range rows[o.index].table.traits {
			t.choice.row = nil
		}
	}
	e, isLive := entry{ordinal: entity.Ordinal, member: versioned.NewMember(entity)}, l.builder.checked.Contains(entity.Ordinal)
	for _, o := range order {
		current := &rows[o.index]
		r := wire.NewReader(current.values)
		for _, t := range current.table.traits {
			e.value = readValue(&r)
			chosen := t.choice.row
			if chosen != nil && (chosen.time > current.time || e.value.Kind == schema.None || e.value == t.choice.value) {
				continue
			} else if chosen != nil && t.choice.value.Kind != schema.None {
				return fmt.Errorf("trait %s: line %d of %s and line %d of %s give one id the values %.60q and %.60q: remove one row, or add a time column so that the latest counts",
					t.name, chosen.line, chosen.table.source, current.line, current.table.source, t.choice.value, e.value)
			}
			t.choice.row, t.choice.value = current, e.value
			if err := l.addValue(t, e, isLive); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Loader) addValue(t *loadedTrait, e entry, isLive bool) error {
	switch {
	case e.value.Kind == schema.None:
		return nil
	case isLive:
		t.liveCount++
	case t.unresolvedCount == maxUnknownIDs && e.ordinal == dictionary.InvalidOrdinal:
		return fmt.Errorf("trait %s exceeds the limit of %d unknown ids: ingest their events first", t.name, maxUnknownIDs)
	default:
		t.unknownCount++
	}
	t.summary.HasKind[GetKind(e.value)] = true
	return l.builder.addEntry(&t.pendingTrait, e)
}
