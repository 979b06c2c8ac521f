package bitmap

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

type bitCorrection struct {
	ordinal dictionary.Ordinal
	set     bool
}

// loadBitmapEntries decodes the buffered entries of key n.
func (co *Compactor) loadBitmapEntries(n int) (days dailyUnions, corrections map[schema.Day][]bitCorrection, byteCount int, err error) {
	days, corrections = dailyUnions{}, map[schema.Day][]bitCorrection{}
	for e := range co.entries.iterate(n) {
		if e.payload == nil {
			continue
		}
		byteCount += len(e.payload)
		r := wire.NewReader(e.payload)
		number, correction := readEntryHeader(&r)
		day := schema.Day(number)
		if correction {
			corrections[day] = append(corrections[day], bitCorrection{dictionary.Ordinal(r.ReadUint()), r.Byte() == 1})
		}
		if err := days.getOrCreate(day).AddLogEntry(&r); err != nil {
			return nil, nil, 0, err
		}
	}
	return days, corrections, byteCount, nil
}

// appendBitmaps writes the new bits of keyNumbers as blocks of their own, which readers union with the others. It returns the keys to merge
// instead: those with a correction, and those that are due.
func (co *Compactor) appendBitmaps(ctx context.Context, keyNumbers []int) (remaining []int, err error) {
	for _, n := range keyNumbers {
		k := co.getKey(n)
		if isMergeDue(int(store.HashRowName(string(k))), co.Namer.Run) || co.hasCorrection(n) {
			remaining = append(remaining, n)
			continue
		}
		days, _, _, err := co.loadBitmapEntries(n)
		if err != nil {
			return nil, err
		}
		w := bitmapBlockWriter{edit: &co.edit, namer: co.Namer, row: k.encodeRow(), plan: new(block.Plan), body: co.body[:0]}
		for _, day := range slices.Sorted(maps.Keys(days)) {
			set := days[day].Finish()
			set.AndNot(co.Erased)
			w.addSet(day, set)
			w.finishBlock(false) // a block that spanned days would make the merge rewrite every day between them
		}
		if co.body = w.body; w.blockCount > 0 {
			co.keysToList = append(co.keysToList, Key(strings.Clone(string(k))))
		}
		if err := co.flushIfFull(ctx); err != nil {
			return nil, err
		}
	}
	return remaining, nil
}

func (co *Compactor) hasCorrection(n int) bool {
	for e := range co.entries.iterate(n) {
		r := wire.NewReader(e.payload)
		if _, isCorrection := readEntryHeader(&r); isCorrection {
			return true
		}
	}
	return false
}

// addAppendedRanges adds the time range of each block of h that overlaps one from another maintenance run.
func (co *Compactor) addAppendedRanges(h *block.Manifest) {
	blocks := slices.SortedFunc(slices.Values(h.Blocks), func(a, b block.Meta) int { return cmp.Compare(a.First, b.First) })
	for i, widest := 1, 0; i < len(blocks); i++ {
		if blocks[i].Overlaps(blocks[widest].TimeRange) && blocks[i].Run() != blocks[widest].Run() {
			co.timeRanges = append(co.timeRanges, blocks[i].TimeRange)
		}
		if blocks[i].Last > blocks[widest].Last {
			widest = i
		}
	}
}

// compactBitmaps merges the buffered entries of key n with the blocks of their days, and with any that appendBitmaps wrote.
func (co *Compactor) compactBitmaps(ctx context.Context, h *block.Manifest, n int) error {
	k := co.getKey(n)
	days, corrections, newBytes, err := co.loadBitmapEntries(n)
	if err != nil {
		return err
	}
	co.timeRanges = co.timeRanges[:0]
	for day := range days {
		co.timeRanges = append(co.timeRanges, block.TimeRange{First: toBlockTime(day), Last: toBlockTime(day)})
	}
	co.addAppendedRanges(h)
	invalidatedDays := co.addInvalidatedRanges(h, k)
	plan := block.NewPlan(h.Blocks, co.timeRanges, newBytes)
	for i := range plan.Inputs {
		err := eachStoredSet(ctx, co.Store, h, plan.Inputs[i:i+1], AllDays(), func(day schema.Day, stored []byte) error {
			if plan.Inputs[i].Run() < co.Namer.Run && invalidatedDays.Contains(day) {
				return nil
			}
			return days.getOrCreate(day).AddEncoded(stored)
		})
		if err != nil {
			return err
		}
	}
	w := bitmapBlockWriter{edit: &co.edit, namer: co.Namer, row: h.Row, plan: &plan, body: co.body[:0]}
	for _, day := range slices.Sorted(maps.Keys(days)) {
		set := days[day].Finish()
		for _, correction := range corrections[day] {
			if correction.set {
				set.Add(correction.ordinal)
			} else {
				set.Remove(correction.ordinal)
				if dimension, _ := k.Split(); !slices.Contains(co.ClearedDimensions, dimension) {
					co.ClearedDimensions = append(co.ClearedDimensions, strings.Clone(dimension))
				}
			}
		}
		set.AndNot(co.Erased)
		w.addSet(day, set)
	}
	w.finishBlock(false)
	co.body = w.body
	co.removeInputs(h, &plan)
	// Always list the key, since a crash may have occurred between writing its first block and listing it.
	if clonedKey := Key(strings.Clone(string(k))); w.blockCount > 0 {
		co.keysToList = append(co.keysToList, clonedKey)
	} else if len(plan.Inputs) == len(h.Blocks) {
		co.keysToUnlist = append(co.keysToUnlist, clonedKey)
	}
	return nil
}

// bitmapBlockWriter packs one key's sets into blocks, in order of day.
type bitmapBlockWriter struct {
	edit       *block.Edit
	namer      block.ColumnNamer
	row        []byte
	plan       *block.Plan
	meta       block.Meta
	body, set  []byte
	blockCount int
}

func (w *bitmapBlockWriter) addSet(day schema.Day, set *roaring.Bitmap) {
	ordinalset.EachShard(set, func(shard *roaring.Bitmap) {
		w.set = ordinalset.Append(w.set[:0], shard)
		if exceedsLimit := toBlockTime(day) >= w.plan.FindLimit(w.meta.First); exceedsLimit || len(w.body)+len(w.set) > block.MaxInlineBytes {
			w.finishBlock(!exceedsLimit)
		}
		if len(w.body) == 0 {
			w.meta = block.Meta{First: toBlockTime(day)}
		}
		w.meta.Last, w.meta.Count = toBlockTime(day), w.meta.Count+int(shard.GetCardinality())
		w.body = wire.AppendBytes(binary.AppendUvarint(w.body, uint64((w.meta.Last-w.meta.First)/millisecondsPerDay)), w.set)
	})
}

func (w *bitmapBlockWriter) finishBlock(full bool) {
	if len(w.body) > 0 {
		w.meta.Column, w.meta.Overflow = w.namer.EncodeColumn(w.blockCount), full
		w.edit.Put(store.Bitmaps, w.row, w.meta, w.body)
		w.body, w.blockCount = w.body[:0], w.blockCount+1
	}
}

// AddSet buffers a precomputed set for k and day until Flush. Each set of one key needs a distinct sequence number in Namer.
func (co *Compactor) AddSet(ctx context.Context, k Key, day schema.Day, set *roaring.Bitmap) error {
	w := bitmapBlockWriter{edit: &co.edit, namer: co.Namer, row: k.encodeRow(), plan: new(block.Plan), body: co.body[:0]}
	w.addSet(day, set)
	w.finishBlock(false)
	if co.body = w.body; w.blockCount > 0 {
		co.keysToList = append(co.keysToList, k)
	}
	return co.flushIfFull(ctx)
}
