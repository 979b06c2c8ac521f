package posting

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

var errCorrupt = fmt.Errorf("%w: invalid posting block", store.ErrCorrupt)

// encodeBlock appends postings, which are sorted by ordinal and time. Per entity it writes the ordinal delta, the number of gaps, and the
// time gaps. A gap of 0, other than the first, is followed by the previous posting's Count.
func encodeBlock(dst []byte, postings []Posting, first schema.Time) []byte {
	var last dictionary.Ordinal
	for len(postings) > 0 {
		n, gapCount := 0, 0
		for ; n < len(postings) && postings[n].Ordinal == postings[0].Ordinal; n++ {
			gapCount += int(min(postings[n].Count, 2))
		}
		dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(postings[0].Ordinal-last)), uint64(gapCount))
		t := first
		for _, v := range postings[:n] {
			if dst, t = appendGap(dst, uint64(v.Time-t)), v.Time; v.Count > 1 {
				dst = binary.AppendUvarint(appendGap(dst, 0), uint64(v.Count))
			}
		}
		last, postings = postings[0].Ordinal, postings[n:]
	}
	return dst
}

// decodeBlock appends the postings of a compacted block that are in w.
func decodeBlock(dst []Posting, meta *block.Meta, w schema.Window) ([]Posting, error) {
	return decodePostings(slices.Grow(dst, min(meta.Count, len(meta.Body))), meta.Body, meta.First, computeRank(meta.Run(), blockSource), w)
}

// decodePostings is the inverse of encodeBlock, for the postings in w.
func decodePostings(dst []Posting, body []byte, first schema.Time, rank uint32, w schema.Window) ([]Posting, error) {
	r, v := wire.NewReader(body), Posting{rank: rank}
	for r.Len() > 0 {
		v.Ordinal, v.Time = v.Ordinal+dictionary.Ordinal(r.ReadUint()), first
		for i := range r.ReadCount() {
			gap := readGap(&r)
			if v.Time += schema.Time(gap); gap == 0 && i > 0 {
				if count := uint32(r.ReadUint()); w.Contains(v.Time) {
					dst[len(dst)-1].Count = count
				}
			} else if w.Contains(v.Time) {
				dst = appendPosting(dst, v.Time, v.Ordinal, v.rank)
			}
		}
	}
	if r.IsCorrupt() {
		return nil, errCorrupt
	}
	return dst, nil
}

// Events are typically seconds apart, so a gap of up to 57 s takes two bytes, not a varint's three. The first byte encodes the length.
const (
	fourByteGap  = 0xe0
	fiveByteGap  = 0xf0
	eightByteGap = 0xff
)

func appendGap(dst []byte, gap uint64) []byte {
	switch {
	case gap>>8 < fourByteGap:
		return append(dst, byte(gap>>8), byte(gap))
	case gap>>24 < fiveByteGap-fourByteGap:
		return binary.BigEndian.AppendUint32(dst, fourByteGap<<24|uint32(gap))
	case gap>>32 < eightByteGap-fiveByteGap:
		return binary.BigEndian.AppendUint32(append(dst, fiveByteGap|byte(gap>>32)), uint32(gap))
	}
	return binary.BigEndian.AppendUint64(dst, eightByteGap<<56|gap)
}

func readGap(r *wire.Reader) uint64 {
	gap, extraBytes := uint64(r.Byte()), 1
	switch {
	case gap < fourByteGap:
	case gap < fiveByteGap:
		gap, extraBytes = gap-fourByteGap, 3
	case gap < eightByteGap:
		gap, extraBytes = gap-fiveByteGap, 4
	default:
		gap, extraBytes = 0, 7
	}
	for range extraBytes {
		gap = gap<<8 | uint64(r.Byte())
	}
	return gap
}

// Reader reads posting blocks, and reuses its buffers. The zero value is ready to use.
type Reader struct {
	merger   Merger
	bodies   block.Arena
	postings []Posting
}

// EachOverlapGroup visits the merged postings of each group of overlapping blocks, with those of uncompacted, from sorted runs and the
// index log, up to the group's end.
func (re *Reader) EachOverlapGroup(ctx context.Context, s store.Store, h *block.Manifest, uncompacted []Posting, w schema.Window, visit func([]Posting) error) error {
	blocks := slices.DeleteFunc(h.Blocks, func(r block.Meta) bool { return !w.Overlaps(r.First, r.Last) })
	slices.SortFunc(blocks, func(a, b block.Meta) int { return cmp.Compare(a.First, b.First) })
	if len(blocks) > 1 {
		slices.SortFunc(uncompacted, compareByTime)
	}
	for fetched := 0; len(blocks) > 0 || len(uncompacted) > 0; {
		n, end := 0, schema.MaxTime
		for ; n < len(blocks) && (n == 0 || blocks[n].First <= end); n++ {
			if n == 0 || blocks[n].Last > end {
				end = blocks[n].Last
			}
		}
		if fetched < n {
			const prefetchCount = 32
			re.bodies.Reset()
			fetched = min(n+prefetchCount, len(blocks))
			if err := h.FetchBodies(ctx, s, blocks[:fetched], &re.bodies); err != nil {
				return err
			}
		}
		includedCount := len(uncompacted)
		if n < len(blocks) {
			includedCount, _ = slices.BinarySearchFunc(uncompacted, Posting{Time: end + 1}, compareByTime)
		}
		postings := re.postings[:0]
		for i := range blocks[:n] {
			var err error
			if postings, err = decodeBlock(postings, &blocks[i], w); err != nil {
				return err
			}
		}
		re.postings = append(postings, uncompacted[:includedCount]...)
		if postings = re.merger.Merge(re.postings); includedCount > 0 {
			postings = RemoveDeleted(postings)
		}
		if err := visit(postings); err != nil {
			return err
		}
		blocks, uncompacted, fetched = blocks[n:], uncompacted[includedCount:], fetched-n
	}
	return nil
}
