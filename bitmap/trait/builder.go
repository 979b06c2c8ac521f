package trait

import (
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"
	"golang.org/x/sync/errgroup"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/versioned"
	"spoor/internal/wire"
	"spoor/schema"
)

// entry is an entity's value. member is set only if ordinal is dictionary.InvalidOrdinal.
type entry struct {
	ordinal dictionary.Ordinal
	member  versioned.Member
	value   schema.Value
}

// builder collects the entries of new versions in any order, in bounded memory.
type builder struct {
	store *Store
	spool spool
	// checked, if set, has entities that were live before the dictionary lookups that left entries unresolved.
	checked         *roaring.Bitmap
	record, encoded []byte
}

// pendingTrait is one trait of a builder.
type pendingTrait struct {
	name            string
	shards          []*bucket // by shard number
	unresolved      []bucket  // by the key's first byte
	unresolvedCount int
}

func (s *Store) newBuilder() *builder {
	return &builder{store: s, spool: spool{maxBufferedBytes: defaultSpoolBytes}}
}

// addEntry ignores a null value. An entity must be added to t at most once.
func (b *builder) addEntry(t *pendingTrait, e entry) error {
	if e.value.Kind == schema.None {
		return nil
	}
	b.encoded = appendValue(b.encoded[:0], e.value)
	if e.ordinal == dictionary.InvalidOrdinal {
		if t.unresolvedCount++; t.unresolved == nil {
			t.unresolved = make([]bucket, 256)
		}
		b.record = wire.AppendBytes(append(b.record[:0], e.member[:]...), b.encoded)
		return b.spool.addRecord(&t.unresolved[e.member[0]], b.record)
	}
	number := int(getShardNumber(e.ordinal))
	for len(t.shards) <= number {
		t.shards = append(t.shards, nil)
	}
	if t.shards[number] == nil {
		t.shards[number] = new(bucket)
	}
	b.record = wire.AppendBytes(binary.BigEndian.AppendUint16(b.record[:0], uint16(e.ordinal)), b.encoded)
	return b.spool.addRecord(t.shards[number], b.record)
}

// saveTraits replaces each of traits atomically, after the cells of all are stored.
func (b *builder) saveTraits(ctx context.Context, traits ...*pendingTrait) (err error) {
	versions, w := map[string]*versioned.Version{}, b.store.versions.NewCellWriter()
	for _, t := range traits {
		if versions[t.name], err = b.writeVersion(ctx, w, t); err != nil {
			return err
		}
	}
	return b.store.versions.CommitVersions(ctx, w, versions)
}

// writeVersion records a pending version of t, and adds its cells to w.
func (b *builder) writeVersion(ctx context.Context, w *versioned.CellWriter, t *pendingTrait) (*versioned.Version, error) {
	var numbers []uint16
	for number, records := range t.shards {
		if records != nil {
			numbers = append(numbers, uint16(number))
		}
	}
	v := b.store.versions.NewVersion(numbers, t.unresolvedCount, b.checked)
	err := b.store.versions.BeginVersion(ctx, w, t.name, v, b.checked)
	if err == nil {
		err = b.writeShards(ctx, w, t, v)
	}
	if err == nil && v.Unresolved != nil {
		err = b.writeUnresolved(ctx, w.NewUnresolvedWriter(v.Unresolved), t)
	}
	return v, err
}

func (b *builder) writeShards(ctx context.Context, w *versioned.CellWriter, t *pendingTrait, v *versioned.Version) error {
	type workerState struct {
		shardEncoder
		records []byte
	}
	var writerMu sync.Mutex
	return runTasks(ctx, len(v.Shards), func(ctx context.Context, state *workerState, i int) (err error) {
		if state.records, err = b.spool.readBucket(state.records, t.shards[v.Shards[i]]); err != nil {
			return err
		}
		header, pages := state.encodeShard(state.records)
		writerMu.Lock()
		defer writerMu.Unlock()
		row := v.EncodeRow(v.Shards[i])
		err = w.PutCell(ctx, row, cellLocation{page: headerPage}.encodeColumn(), header)
		for page := 0; page < len(pages) && err == nil; page++ {
			err = w.PutCell(ctx, row, cellLocation{page: page}.encodeColumn(), pages[page])
		}
		return err
	})
}

func (b *builder) writeUnresolved(ctx context.Context, w *versioned.UnresolvedWriter, t *pendingTrait) (err error) {
	var records []byte
	var entries []versioned.Entry
	for i := range t.unresolved {
		if records, err = b.spool.readBucket(records, &t.unresolved[i]); err != nil {
			return err
		}
		entries = entries[:0]
		for r := wire.NewReader(records); r.Len() > 0; {
			entries = append(entries, versioned.Entry{Member: versioned.Member(r.ReadN(versioned.MemberBytes)), Payload: r.ReadBytes()})
		}
		slices.SortFunc(entries, func(a, b versioned.Entry) int { return versioned.CompareMembers(a.Member, b.Member) })
		for _, e := range entries {
			if err := w.Add(ctx, e); err != nil {
				return err
			}
		}
	}
	return w.Finish(ctx)
}

// runTasks calls run for each index below taskCount, on a few goroutines that each have their own state.
func runTasks[State any](ctx context.Context, taskCount int, run func(ctx context.Context, state *State, i int) error) error {
	const maxWorkers = 4 // each has a bucket in memory
	var startedCount atomic.Int64
	workers, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), maxWorkers, taskCount) {
		workers.Go(func() error {
			for state := new(State); ctx.Err() == nil; {
				i := int(startedCount.Add(1)) - 1
				if i >= taskCount {
					return nil
				}
				if err := run(ctx, state, i); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return workers.Wait()
}
