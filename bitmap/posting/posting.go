// Package posting encodes, merges and compacts postings: the reverse index from a value to the entities and times that had it.
package posting

import (
	"cmp"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
	"spoor/schema"
)

// Posting records that an entity had Count events with one value at one time.
type Posting struct {
	Time    schema.Time
	Ordinal dictionary.Ordinal
	Count   uint32
	// Ambiguous marks a Count that may be too low: several batches have this entity and time, and only its events show if they are
	// duplicates.
	Ambiguous bool

	rank uint32 // see computeRank
}

// source is where a posting was read from. Within an epoch, each source includes the ones before it.
type source uint32

const (
	logSource       source = iota
	sortedRunSource        // the Count is a lower bound, since a block of the key may have a higher one
	correctionSource
	blockSource
	sourceCount
)

// computeRank returns the precedence of a posting: later epochs are higher.
func computeRank(epoch uint32, s source) uint32 { return epoch*uint32(sourceCount) + uint32(s) }

func (p *Posting) getSource() source { return source(p.rank) % sourceCount }

// isExact reports whether Count overrides those of all lower ranks.
func (p *Posting) isExact() bool { return p.getSource() >= correctionSource }

func compareByEntity(a, b Posting) int {
	if a.Ordinal != b.Ordinal {
		return cmp.Compare(a.Ordinal, b.Ordinal)
	}
	return cmp.Compare(a.Time, b.Time)
}

func compareByTime(a, b Posting) int { return cmp.Compare(a.Time, b.Time) }

func appendPosting(dst []Posting, t schema.Time, o dictionary.Ordinal, rank uint32) []Posting {
	dst = append(dst, Posting{})
	v := &dst[len(dst)-1] // filling in place is much faster than copying
	v.Time, v.Ordinal, v.Count, v.rank = t, o, 1, rank
	return dst
}

// AppendLogEntry appends the postings in w of an index log entry whose header has been read.
func AppendLogEntry(dst []Posting, r *wire.Reader, o dictionary.Ordinal, epoch uint32, w schema.Window) []Posting {
	var t schema.Time
	for start := len(dst); r.Len() > 0; {
		switch t += schema.Time(r.ReadUint()); {
		case !w.Contains(t):
		case len(dst) > start && dst[len(dst)-1].Time == t:
			dst[len(dst)-1].Count++
		default:
			dst = appendPosting(dst, t, o, computeRank(epoch, logSource))
		}
	}
	return dst
}

// Merger holds the reusable buffers of Merge.
type Merger struct {
	runs           []uint64 // an ordinal in the high 32 bits, and the start index of a run of its postings
	scratch        []uint64
	sortedPostings []Posting
}

// sortRuns radix-sorts m.runs by ordinal, since a frequent value can have a million runs. The input is ordered by start index.
func (m *Merger) sortRuns() {
	if len(m.runs) < 1024 {
		slices.Sort(m.runs)
		return
	}
	m.scratch = slices.Grow(m.scratch[:0], len(m.runs))[:len(m.runs)]
	for shift, maxValue := 32, slices.Max(m.runs); maxValue>>shift > 0; shift += 8 {
		var next [257]int
		for _, run := range m.runs {
			next[run>>shift&0xff+1]++
		}
		for digit := range 256 {
			next[digit+1] += next[digit]
		}
		for _, run := range m.runs {
			digit := run >> shift & 0xff
			m.scratch[next[digit]] = run
			next[digit]++
		}
		m.runs, m.scratch = m.scratch, m.runs
	}
}

// sortPostings orders postings by ordinal and time. They arrive in runs of one entity, so it sorts the runs.
func (m *Merger) sortPostings(postings []Posting) {
	m.runs = m.runs[:0]
	for i := range postings {
		if i == 0 || postings[i].Ordinal != postings[i-1].Ordinal {
			m.runs = append(m.runs, uint64(postings[i].Ordinal)<<32|uint64(i))
		}
	}
	if !slices.IsSorted(m.runs) {
		m.sortRuns()
		m.sortedPostings = m.sortedPostings[:0]
		for _, run := range m.runs {
			start, end := int(uint32(run)), int(uint32(run))+1
			for end < len(postings) && postings[end].Ordinal == postings[start].Ordinal {
				end++
			}
			m.sortedPostings = append(m.sortedPostings, postings[start:end]...)
		}
		copy(postings, m.sortedPostings)
	}
	for start, inOrder, i := 0, true, 1; i <= len(postings); i++ {
		if i < len(postings) && postings[i].Ordinal == postings[start].Ordinal {
			inOrder = inOrder && postings[i-1].Time <= postings[i].Time
			continue
		}
		if !inOrder {
			slices.SortFunc(postings[start:i], compareByTime)
		}
		start, inOrder = i, true
	}
}

// Merge sorts postings, and keeps one per ordinal and time. An exact Count overrides those of lower ranks, and otherwise the highest is
// kept. It is Ambiguous if the highest rank is the index log's.
func (m *Merger) Merge(postings []Posting) []Posting {
	m.sortPostings(postings)
	kept := postings[:min(len(postings), 1)]
	for i := 1; i < len(postings); i++ {
		if last, v := &kept[len(kept)-1], &postings[i]; last.Time != v.Time || last.Ordinal != v.Ordinal {
			kept = append(kept, *v)
			continue
		}
		n := i + 1
		for n < len(postings) && compareByEntity(postings[n], postings[i]) == 0 {
			n++
		}
		kept[len(kept)-1], i = resolveDuplicates(postings[i-1:n]), n-1
	}
	return kept
}

func resolveDuplicates(copies []Posting) Posting {
	result := Posting{Time: copies[0].Time, Ordinal: copies[0].Ordinal}
	var highest Posting
	for _, v := range copies {
		if v.isExact() && (v.rank > result.rank || v.rank == result.rank && v.Count > result.Count) {
			result = v
		}
		highest.rank = max(highest.rank, v.rank)
	}
	for _, v := range copies {
		if v.rank >= result.rank {
			result.Count = max(result.Count, v.Count)
		}
	}
	result.Ambiguous = highest.getSource() == logSource
	return result
}

// RemoveDeleted deletes the merged postings that a correction has set to 0, in place.
func RemoveDeleted(postings []Posting) []Posting {
	return slices.DeleteFunc(postings, func(v Posting) bool { return v.Count == 0 })
}

// RemoveErased deletes the postings of the erased ordinals, in place.
func RemoveErased(postings []Posting, erased *roaring.Bitmap) []Posting {
	if erased.IsEmpty() {
		return postings
	}
	return slices.DeleteFunc(postings, func(v Posting) bool { return erased.Contains(v.Ordinal) })
}
