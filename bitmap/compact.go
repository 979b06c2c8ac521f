package bitmap

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/posting"
	"spoor/internal/numbering"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

const (
	// An index log row is compacted in chunks of this size, which bounds memory use.
	maxBufferedBytes = 32 << 20
	// Output is buffered up to this size, so that small rows share a write.
	flushThresholdBytes = 16 << 20
)

// Compactor merges one epoch's index log entries into the blocks of their keys. It is idempotent, so it can rerun after a crash.
type Compactor struct {
	Store    store.Store
	Settings *journal.Settings
	Erased   *roaring.Bitmap
	Namer    block.ColumnNamer
	// CompleteBatches are the batches to compact. Any other may have written its events too late for this maintenance run; its events that
	// were in time are among the run's corrections.
	CompleteBatches journal.Progress
	// UseBulkLoad writes new blocks through the store's bulk load path.
	UseBulkLoad bool
	// ReplacedDays, if set, returns the days on which a dimension's blocks from earlier runs are invalid: the index log replaces them.
	ReplacedDays func(dimension string) Days
	// Incremental appends postings to sorted runs, and most bitmaps to their keys, without reading them. Otherwise all sorted runs are
	// merged into blocks. It requires journal.SortedRunsFormat.
	Incremental bool
	// HasPurges makes an incremental compaction search every sorted run for the postings of Erased.
	HasPurges bool
	// RetentionCutoff is the time before which postings have expired.
	RetentionCutoff schema.Time
	// ClearedDimensions is output: the dimensions with a correction that clears a bit.
	ClearedDimensions []string

	edit                      block.Edit
	keysToList                []Key // the keys to add to their dimension's value list
	keysToUnlist              []Key
	manifestArena, entryArena block.Arena
	keys                      numbering.Bytes
	entries                   multiList[bufferedEntry]
	bufferedBytes             int

	postings   posting.Builder
	timeRanges []block.TimeRange
	body       []byte

	sortedRun                       posting.SortedRunBuilder
	sortedRunPuts, sortedRunDeletes []store.Cell
	sortedRunBytes                  int
}

// bufferedEntry is one payload of a key.
type bufferedEntry struct {
	payload   []byte
	sortedRun *posting.SortedRun // nil for the index log
}

// Compact compacts one index log row of family. The caller must call Flush afterwards.
func (co *Compactor) Compact(ctx context.Context, family journal.Family, bucket int) error {
	// A sorted run supersedes the earlier ones of its epoch, so a row that takes several chunks goes to blocks.
	isIncremental := co.Incremental
	compactChunk := func() error {
		if family == journal.Postings && co.Settings.HasSortedRuns() {
			return co.compactPartitions(ctx, bucket, isIncremental)
		}
		return co.compactBuffered(ctx, family)
	}
	ranges := []store.Range{family.GetEpochRange(bucket, co.Namer.Run, co.Namer.Run)}
	err := co.Store.Read(ctx, store.IndexLog, ranges, func(_ int, column, value []byte) error {
		if b := journal.ParseBatch(column); !b.IsCorrection() && !co.CompleteBatches.Has(b) {
			return nil
		}
		if co.bufferedBytes > maxBufferedBytes {
			isIncremental = false
			if err := compactChunk(); err != nil {
				return err
			}
			// Flush now, since the next chunk reads this chunk's output.
			if err := co.Flush(ctx); err != nil {
				return err
			}
			co.Namer.Sequence++
		}
		co.bufferedBytes += len(value)
		return eachLogEntry(co.entryArena.Clone(value), func(k Key, payload []byte) error {
			co.entries.add(co.internKey(k), bufferedEntry{payload: payload})
			return nil
		})
	})
	if err != nil {
		return err
	}
	return compactChunk()
}

// Recompact rewrites the blocks of keys with no new entries, to drop the data that ReplacedDays invalidates.
func (co *Compactor) Recompact(ctx context.Context, family journal.Family, keys []Key) error {
	for _, k := range keys {
		co.entries.add(co.internKey(k), bufferedEntry{})
	}
	return co.compactBuffered(ctx, family)
}

func (co *Compactor) internKey(k Key) int {
	n, _ := co.keys.Intern(wire.UnsafeBytes(string(k)))
	return n
}

func (co *Compactor) getKey(n int) Key { return Key(co.keys.Key(n)) }

// listKeyNumbers returns the number of each buffered key.
func (co *Compactor) listKeyNumbers() []int {
	numbers := make([]int, co.keys.Len())
	for n := range numbers {
		numbers[n] = n
	}
	return numbers
}

func (co *Compactor) compactBuffered(ctx context.Context, family journal.Family) error {
	defer co.resetBuffers()
	keyNumbers := co.listKeyNumbers()
	if family == journal.Bitmaps && co.Incremental {
		var err error
		if keyNumbers, err = co.appendBitmaps(ctx, keyNumbers); err != nil {
			return err
		}
	}
	return co.compactKeys(ctx, family, keyNumbers)
}

func (co *Compactor) resetBuffers() {
	co.bufferedBytes = 0
	co.keys.Reset()
	co.entries.reset()
	co.entryArena.Reset()
}

// compactKeys merges the buffered entries of keyNumbers into their blocks.
func (co *Compactor) compactKeys(ctx context.Context, family journal.Family, keyNumbers []int) error {
	table, compactKey := store.Postings, co.compactPostings
	if family == journal.Bitmaps {
		table, compactKey = store.Bitmaps, co.compactBitmaps
	}
	const batchSize = 2048
	for chunk := range slices.Chunk(keyNumbers, batchSize) {
		rows := make([][]byte, len(chunk))
		for i, n := range chunk {
			rows[i] = co.getKey(n).encodeRow()
		}
		co.manifestArena.Reset()
		manifests, err := block.ReadManifests(ctx, co.Store, table, rows, schema.UnboundedWindow(), &co.manifestArena)
		for i := 0; i < len(manifests) && err == nil; i++ {
			if err = compactKey(ctx, &manifests[i], chunk[i]); err == nil {
				err = co.flushIfFull(ctx)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (co *Compactor) flushIfFull(ctx context.Context) error {
	if co.edit.Bytes()+co.sortedRunBytes < flushThresholdBytes {
		return nil
	}
	return co.Flush(ctx)
}

// Flush writes the buffered output.
func (co *Compactor) Flush(ctx context.Context) error {
	defer co.edit.Reset()
	var b store.Batch
	for _, k := range co.keysToList {
		dimension, _ := k.Split()
		b.Put(store.Bitmaps, encodeValueListRow(dimension), encodeValueColumn(k), []byte{1})
	}
	if co.edit.AppendPuts(&b); co.UseBulkLoad {
		if err := b.LoadAll(ctx, co.Store); err != nil {
			return err
		}
		b.Reset()
	}
	co.edit.AppendRemovals(&b)
	for _, k := range co.keysToUnlist {
		dimension, _ := k.Split()
		b.Delete(store.Bitmaps, encodeValueListRow(dimension), encodeValueColumn(k))
	}
	co.appendSortedRunWrites(&b)
	if co.keysToList, co.keysToUnlist = co.keysToList[:0], co.keysToUnlist[:0]; len(b.Mutations()) == 0 {
		return nil
	}
	return co.Store.Apply(ctx, &b)
}

// addInvalidatedRanges adds the time ranges of the blocks that ReplacedDays invalidates, and returns those days.
func (co *Compactor) addInvalidatedRanges(h *block.Manifest, k Key) Days {
	if co.ReplacedDays == nil {
		return Days{}
	}
	dimension, _ := k.Split()
	days := co.ReplacedDays(dimension)
	w := days.toBlockWindow()
	if h.Table == store.Postings {
		w = days.ToWindow(co.Settings.Schema)
	}
	for i := range h.Blocks {
		if meta := &h.Blocks[i]; meta.Run() < co.Namer.Run && days.From < days.To && w.Overlaps(meta.First, meta.Last) {
			co.timeRanges = append(co.timeRanges, meta.TimeRange)
		}
	}
	return days
}

func (co *Compactor) removeInputs(h *block.Manifest, p *block.Plan) {
	for i := range p.Inputs {
		co.edit.Remove(h, &p.Inputs[i])
	}
}

// HasInvalidatedBlocks reports whether ReplacedDays invalidates any block of h.
func (co *Compactor) HasInvalidatedBlocks(h *block.Manifest) bool {
	co.timeRanges = co.timeRanges[:0]
	co.addInvalidatedRanges(h, ParseRowKey(h.Row))
	return len(co.timeRanges) > 0
}
