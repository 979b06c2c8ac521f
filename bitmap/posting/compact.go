package posting

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// A block of this many postings is about 80 KB.
const maxBlockPostings = 24 << 10

// Builder merges one key's postings, and reuses its buffers. The zero value is ready to use.
type Builder struct {
	postings, corrections []Posting
	merger                Merger
	body                  []byte
}

// Reset starts another key.
func (b *Builder) Reset() { b.postings, b.corrections = b.postings[:0], b.corrections[:0] }

// AddLogEntry adds the postings of an index log entry whose header has been read.
func (b *Builder) AddLogEntry(r *wire.Reader, o dictionary.Ordinal, epoch uint32) {
	b.postings = AppendLogEntry(b.postings, r, o, epoch, schema.UnboundedWindow())
}

// AddCorrection sets the exact count for o and t. The last correction takes precedence.
func (b *Builder) AddCorrection(o dictionary.Ordinal, t schema.Time, count, epoch uint32) {
	b.corrections = append(b.corrections, Posting{Time: t, Ordinal: o, Count: count, rank: computeRank(epoch, correctionSource)})
}

// AddSortedRunEntry adds the postings of one of run's payloads, except those in excluded.
func (b *Builder) AddSortedRunEntry(run *SortedRun, payload []byte, excluded schema.Window) (err error) {
	start := len(b.postings)
	if b.postings, err = run.AppendPostings(b.postings, payload, schema.UnboundedWindow()); err == nil {
		b.removeExcluded(start, excluded)
	}
	return err
}

func (b *Builder) removeExcluded(start int, excluded schema.Window) {
	if excluded.From < excluded.To {
		b.postings = b.postings[:start+len(slices.DeleteFunc(b.postings[start:], func(v Posting) bool { return excluded.Contains(v.Time) }))]
	}
}

// AppendTimeRanges appends ranges that cover the postings and corrections added so far.
func (b *Builder) AppendTimeRanges(dst []block.TimeRange) []block.TimeRange {
	const maxGap = 60 * 60 * 1000 // so that a late event does not make the range overlap the blocks in between
	for _, list := range [...][]Posting{b.postings, b.corrections} {
		for i, v := range list {
			if i > 0 && list[i-1].Time <= v.Time && v.Time <= list[i-1].Time+maxGap {
				dst[len(dst)-1].Last = v.Time
			} else {
				dst = append(dst, block.TimeRange{First: v.Time, Last: v.Time})
			}
		}
	}
	return dst
}

// AddBlock adds the postings of a fetched block, except those in excluded.
func (b *Builder) AddBlock(meta *block.Meta, excluded schema.Window) (err error) {
	start := len(b.postings)
	if b.postings, err = decodeBlock(b.postings, meta, schema.UnboundedWindow()); err != nil {
		return err
	}
	b.removeExcluded(start, excluded)
	// The block may be partial output of an earlier attempt, so its Count is only a lower bound.
	for j := range b.postings[start:] {
		b.postings[start+j].rank = 0
	}
	return nil
}

// Merge returns the postings sorted by ordinal and time, without those of erased ordinals. A deleted posting has a Count of 0.
func (b *Builder) Merge(erased *roaring.Bitmap) []Posting {
	slices.SortStableFunc(b.corrections, compareByEntity)
	for i, correction := range b.corrections {
		if i+1 == len(b.corrections) || compareByEntity(correction, b.corrections[i+1]) != 0 {
			b.postings = append(b.postings, correction)
		}
	}
	b.postings, b.corrections = RemoveErased(b.merger.Merge(b.postings), erased), b.corrections[:0]
	return b.postings
}

func computeTimeRange(postings []Posting) block.TimeRange {
	timeRange := block.TimeRange{First: postings[0].Time, Last: postings[0].Time}
	for i := range postings {
		timeRange = timeRange.Union(block.TimeRange{First: postings[i].Time, Last: postings[i].Time})
	}
	return timeRange
}

// WriteBlocks adds the merged and corrected postings to edit, without those of erased ordinals.
func (b *Builder) WriteBlocks(edit *block.Edit, namer block.ColumnNamer, row []byte, plan *block.Plan, erased *roaring.Bitmap) {
	postings := RemoveDeleted(b.Merge(erased))
	if len(postings) == 0 {
		return
	}
	timeRange := computeTimeRange(postings)
	mustSplit := len(postings) > maxBlockPostings || timeRange.Last >= plan.FindLimit(timeRange.First)
	if mustSplit {
		slices.SortFunc(postings, compareByTime)
	}
	for blockIndex := 0; len(postings) > 0; blockIndex++ {
		chunk, full := postings, false
		if mustSplit {
			countBeforeLimit, _ := slices.BinarySearchFunc(postings, Posting{Time: plan.FindLimit(postings[0].Time)}, compareByTime)
			chunk, full = postings[:min(countBeforeLimit, maxBlockPostings)], countBeforeLimit > maxBlockPostings
			slices.SortFunc(chunk, compareByEntity)
			timeRange = computeTimeRange(chunk)
		}
		b.body = encodeBlock(b.body[:0], chunk, timeRange.First)
		edit.Put(store.Postings, row, block.Meta{TimeRange: timeRange, Column: namer.EncodeColumn(blockIndex), Count: len(chunk), Overflow: full}, b.body)
		postings = postings[len(chunk):]
	}
}
