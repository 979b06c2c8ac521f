package maintain

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/zeebo/xxh3"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// VerifyResult is the result of checking the index against the events.
type VerifyResult struct {
	Events       int64 `json:"events"`
	PostingCount int64 `json:"links"`
	BitCount     int64 `json:"bits"`
	// Mismatches describes up to maxReportedMismatches differences, and is empty if the index is correct.
	Mismatches []string `json:"mismatches"`
}

const (
	// Index entries are summed into checksumCount checksums, so that memory use is constant.
	checksumCount = 1 << 16
	// Each additional scan examines at most this many mismatched checksums.
	maxExaminedChecksums  = 8
	maxReportedMismatches = 20
)

// Verify compares every posting and bit with the events, read-only. Compacted and uncompacted data are checked separately, so ingest can
// continue.
func (m *Maintainer) Verify(ctx context.Context) (*VerifyResult, error) {
	verifyResult := &VerifyResult{Mismatches: []string{}}
	return verifyResult, m.RunExclusive(ctx, func(ctx context.Context) error {
		st, err := m.Journal.Refresh(ctx)
		if err != nil {
			return err
		}
		a := verifier{Maintainer: m, st: st, outdatedBatches: map[journal.Batch]bool{}}
		if a.deferredBatches, err = journal.ReadDeferredBatches(ctx, m.Journal.Store, 1, st.Compacted); err != nil {
			return err
		}
		var ranges []store.Range
		for shard := range st.ShardCount() {
			ranges = append(ranges, journal.DirtyEntities.GetEpochRange(shard, st.Compacted+1, math.MaxUint32))
		}
		err = m.Journal.ReadEntityKeys(ctx, ranges, func(b journal.Batch, _ journal.Key, flags journal.Flags) {
			if flags&journal.OutdatedSchema != 0 {
				a.outdatedBatches[b] = true
			}
		})
		if err == nil {
			err = a.verifyChecksums(ctx, verifyResult)
		}
		if a.uncompacted = true; err == nil && len(st.Progress) > 0 {
			err = a.verifyChecksums(ctx, verifyResult)
		}
		return err
	})
}

// verifier compares the index entries derived from the events with the stored ones.
type verifier struct {
	*Maintainer
	st              *journal.State
	outdatedBatches map[journal.Batch]bool
	deferredBatches journal.Progress
	uncompacted     bool
}

func (ve *verifier) includesBatch(b journal.Batch) bool {
	return ve.st.Progress.Has(b) && !ve.outdatedBatches[b]
}

// isInCompactedIndex reports whether a maintenance run has compacted the index entries of a block.
func (ve *verifier) isInCompactedIndex(o block.Origin) bool {
	return !o.Delta || ve.deferredBatches.Has(o.Batch)
}

func (ve *verifier) isInIndexLog(o block.Origin) bool { return o.Delta && ve.includesBatch(o.Batch) }

func hashEntry(f bitmap.IndexEntry) uint64 {
	const multiplier = 0x9e3779b97f4a7c15
	return xxh3.HashStringSeed(string(f.Key), (uint64(f.Time)*multiplier+uint64(f.Ordinal))*multiplier+uint64(f.Count))
}

func (ve *verifier) verifyChecksums(ctx context.Context, v *VerifyResult) error {
	sums := make([]uint64, checksumCount)
	events, err := ve.visitBothSides(ctx, func(f bitmap.IndexEntry, sign int, isDerived bool) {
		h := hashEntry(f)
		sums[h%checksumCount] += uint64(sign) * h
		if isDerived && f.Count > 0 {
			v.PostingCount++
		} else if isDerived {
			v.BitCount++
		}
	})
	v.Events += events
	for err == nil && len(v.Mismatches) == 0 {
		// A concurrent erasure causes spurious checksum differences, so continue until a mismatch is confirmed.
		candidates := map[uint64]bool{}
		for i := 0; i < len(sums) && len(candidates) < maxExaminedChecksums; i++ {
			if sums[i] != 0 {
				candidates[uint64(i)], sums[i] = true, 0
			}
		}
		if len(candidates) == 0 {
			break
		}
		err = ve.reportMismatches(ctx, candidates, v)
	}
	return err
}

func (ve *verifier) reportMismatches(ctx context.Context, candidates map[uint64]bool, v *VerifyResult) error {
	balance := map[bitmap.IndexEntry]int{}
	_, err := ve.visitBothSides(ctx, func(f bitmap.IndexEntry, sign int, _ bool) {
		if candidates[hashEntry(f)%checksumCount] {
			f.Key = bitmap.Key(strings.Clone(string(f.Key)))
			balance[f] += sign
		}
	})
	if err != nil {
		return err
	}
	for f, sign := range balance {
		if sign == 0 || len(v.Mismatches) == maxReportedMismatches {
			continue
		}
		names, err := ve.Index.Dictionary.ReadIDs(ctx, []dictionary.Ordinal{f.Ordinal})
		if err != nil {
			return err
		}
		st, err := ve.Journal.Refresh(ctx)
		if err != nil {
			return err
		}
		if erased, err := ve.Index.Dictionary.GetErased(ctx, st); err != nil {
			return err
		} else if !erased.Contains(f.Ordinal) {
			mismatchKind := map[bool]string{true: "missing: ", false: "stray: "}[sign > 0]
			v.Mismatches = append(v.Mismatches, mismatchKind+f.Describe(cmp.Or(names[0], "an entity with no id")))
		}
	}
	slices.Sort(v.Mismatches)
	return nil
}

// visitBothSides visits the derived entries with sign 1 and the stored entries with a net sign of -1, and returns the event count.
func (ve *verifier) visitBothSides(ctx context.Context, visit func(f bitmap.IndexEntry, sign int, isDerived bool)) (int64, error) {
	st, err := ve.Journal.Refresh(ctx)
	if err != nil {
		return 0, err
	}
	erased, err := ve.Index.Dictionary.GetErased(ctx, st)
	if err != nil {
		return 0, err
	}
	// A dimension that was removed from the schema keeps its blocks until a rebuild.
	checked := map[[2]string]bool{}
	for kind, names := range map[string][]string{"bit": append([]string{bitmap.ActiveEntitiesDimension}, ve.st.Schema.Indexed...), "link": append([]string{bitmap.UnlocatedDimension}, ve.st.Schema.Entities...)} {
		for _, name := range names {
			checked[[2]string{kind, name}] = !slices.Contains(ve.st.UnindexedDimensions, name)
		}
	}
	skipped := erased.Clone()
	newSideVisitor := func(sign int, isDerived bool) func(bitmap.IndexEntry) {
		return func(f bitmap.IndexEntry) {
			kind := "bit"
			if f.Count > 0 {
				kind = "link"
			}
			if ve.uncompacted { // duplicates inflate counts until compaction
				f.Count = min(f.Count, 1)
			}
			if dimension, _ := f.Key.Split(); checked[[2]string{kind, dimension}] && !skipped.Contains(f.Ordinal) {
				visit(f, sign, isDerived)
			}
		}
	}
	events, err := ve.visitEventEntries(ctx, skipped, newSideVisitor(1, true))
	switch {
	case err != nil:
		return 0, err
	case ve.uncompacted:
		return events, bitmap.ScanUncompactedEntries(ctx, ve.Journal.Store, ve.st, ve.includesBatch, newSideVisitor(-1, false))
	default:
		return events, bitmap.ScanCompactedEntries(ctx, ve.Journal.Store, st.Settings, newSideVisitor(-1, false), newSideVisitor(1, false))
	}
}

// visitEventEntries visits each derived entry once, and adds to skipped the erased entities that await a maintenance run.
func (ve *verifier) visitEventEntries(ctx context.Context, skipped *roaring.Bitmap, visit func(bitmap.IndexEntry)) (count int64, err error) {
	indexer := bitmap.NewIndexer(ve.st.Settings, nil)
	var reader block.EntityReader
	bits := map[bitmap.Bit]bool{}
	err = ve.scanEntities(ctx, store.NewFullSplit(), func(h *block.Manifest, entry dictionary.Entry) error {
		if h.ErasedBefore > 0 && (ve.uncompacted || entry.Ordinal == dictionary.InvalidOrdinal) {
			skipped.Add(entry.Ordinal)
			return nil
		}
		indexed := h.Filter(ve.isInCompactedIndex)
		if ve.uncompacted {
			newCount, err := ve.countNewEvents(ctx, &reader, h, indexed)
			if err != nil {
				return err
			}
			count += newCount
			h = h.Filter(ve.isInIndexLog)
		} else {
			h = indexed
		}
		currentDay := schema.Day(0)
		return reader.ReadEvents(ctx, ve.Journal.Store, h, block.Selection{Window: schema.UnboundedWindow()}, func(r *block.MergedBatch) error {
			if !ve.uncompacted {
				count += int64(len(r.Events))
			}
			copies := r.Events
			if ve.uncompacted && len(r.Conflicting) > 0 { // superseded copies stay in the index until compaction
				copies = slices.Concat(r.Events, r.Conflicting)
				slices.SortFunc(copies, func(x, y *schema.Event) int { return cmp.Compare(x.Time, y.Time) })
			}
			indexer.EachPosting(entry.Ordinal, copies, visit)
			indexer.EachBit(copies, func(b bitmap.Bit) {
				if b.Day != currentDay {
					currentDay = b.Day
					clear(bits)
				}
				if !bits[b] {
					bits[b.Clone()] = true
					visit(b.ToIndexEntry(entry.Ordinal))
				}
			})
			return nil
		})
	})
	return count, err
}

// countNewEvents counts the events of h that are in the index log, and of which indexed, its other blocks, have no copy.
func (ve *verifier) countNewEvents(ctx context.Context, reader *block.EntityReader, h, indexed *block.Manifest) (count int64, err error) {
	window := schema.Window{From: schema.UnboundedWindow().To}
	for timeRange := range h.Filter(ve.isInIndexLog).IterateOrigins() {
		window = schema.Window{From: min(window.From, timeRange.First), To: max(window.To, timeRange.Last+1)}
	}
	all := h.Filter(func(o block.Origin) bool { return ve.isInCompactedIndex(o) || ve.isInIndexLog(o) })
	for sign, blocks := range map[int64]*block.Manifest{1: all, -1: indexed} {
		err = cmp.Or(err, reader.ReadEvents(ctx, ve.Journal.Store, blocks, block.Selection{Window: window}, func(r *block.MergedBatch) error {
			count += sign * int64(len(r.Events))
			return nil
		}))
	}
	return count, err
}
