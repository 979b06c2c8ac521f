package block

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/zeebo/xxh3"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

// A long history has interval summaries: aggregates of all its events in a minute, an hour, a day and so on. The intervals nest, so a
// query takes the largest ones in its window and decodes only the events between them.
//
// Nothing has to invalidate a summary. It records a checksum of the columns of the blocks that overlap its interval, and no column is used
// twice, so any late event, revision, erasure or expiry changes the checksum that a reader computes from the manifest.

// Summary aggregates all of an entity's events from First to Last. It belongs to an interval, or to one block.
type Summary struct {
	TimeRange
	Count int
	// DayCount is the number of days with an event, or 0 if unknown.
	DayCount int
	// FieldStats is the output of a FieldStatsBuilder, or empty.
	FieldStats []byte
}

// SummaryMeta is the descriptor of an interval summary. Its body is in a row of its own, and is opaque to this package.
type SummaryMeta struct {
	Summary
	interval schema.Window
	column   []byte
	flags    byte
	checksum uint64
}

// The flags of a SummaryMeta.
const (
	// A descriptor is written without isComplete before its body, so that an erasure finds every body after a crash.
	isComplete = 1 << iota
	hasBody
	// isOversized marks a summary that saves too little to be retained once its parent exists.
	isOversized
)

// appendSummaryPrefix appends the start of a column. Summaries sort by descending end, and then from the longest interval.
func appendSummaryPrefix(dst []byte, end schema.Time) []byte {
	return binary.BigEndian.AppendUint64(dst, summaryKind<<56|uint64(schema.MaxTime-end)<<8)[:len(dst)+deltaPrefixBytes]
}

func encodeSummaryColumn(interval *SummaryInterval, namer ColumnNamer) []byte {
	column := append(appendSummaryPrefix(nil, interval.To), ^byte(interval.level))
	return appendOrdered(binary.BigEndian.AppendUint32(column, namer.Run), uint64(namer.Sequence))
}

func (m *SummaryMeta) getLevel() int { return int(^m.column[deltaPrefixBytes]) }

func getSummaryBodyRow(manifestRow, column []byte) []byte {
	return store.NewRowKey("\xfd" + string(manifestRow) + string(column))
}

func (m *SummaryMeta) encodeValue() []byte {
	value := binary.BigEndian.AppendUint64([]byte{m.flags}, m.checksum)
	for _, n := range [...]schema.Time{m.interval.To - m.interval.From, m.First - m.interval.From, m.Last - m.First, schema.Time(m.Count), schema.Time(m.DayCount)} {
		value = binary.AppendUvarint(value, uint64(n))
	}
	return append(value, m.FieldStats...)
}

func (m *Manifest) addSummaryCell(a *Arena, column []byte, r *wire.Reader) {
	meta := SummaryMeta{column: a.Clone(column), flags: r.Byte()}
	checksum := r.ReadN(8)
	if r.IsCorrupt() || len(column) <= deltaPrefixBytes || meta.getLevel() >= len(summaryLevels) {
		r.MarkCorrupt()
		return
	}
	meta.checksum, meta.interval.To = binary.BigEndian.Uint64(checksum), schema.MaxTime-schema.Time(binary.BigEndian.Uint64(column)>>8)&schema.MaxTime
	meta.interval.From = meta.interval.To - schema.Time(r.ReadUint())&schema.MaxTime
	meta.TimeRange = readTimeRange(r)
	meta.First, meta.Last = meta.First+meta.interval.From, meta.Last+meta.interval.From
	meta.Count, meta.DayCount, meta.FieldStats = int(r.ReadUint()), int(r.ReadUint()), a.Clone(r.ReadRemaining())
	m.Summaries = append(m.Summaries, meta)
}

func cloneSummaries(summaries []SummaryMeta, a *Arena) []SummaryMeta {
	clones := slices.Clone(summaries)
	for i := range clones {
		clones[i].column, clones[i].FieldStats = a.Clone(clones[i].column), a.Clone(clones[i].FieldStats)
	}
	return clones
}

// blockIndex finds the blocks that overlap a window.
type blockIndex []indexedBlock

type indexedBlock struct {
	*Meta
	maxLast schema.Time // the maximum Last of this block and those before it
}

func newBlockIndex(blocks []Meta) blockIndex {
	index := make(blockIndex, len(blocks))
	for i := range blocks {
		index[i].Meta = &blocks[i]
	}
	slices.SortFunc(index, func(a, b indexedBlock) int { return cmp.Compare(a.First, b.First) })
	maxLast := schema.Time(0)
	for i := range index {
		maxLast = max(maxLast, index[i].Last)
		index[i].maxLast = maxLast
	}
	return index
}

func (x blockIndex) forEachOverlap(w schema.Window, visit func(*Meta)) {
	for i := sort.Search(len(x), func(i int) bool { return x[i].maxLast >= w.From }); i < len(x) && x[i].First < w.To; i++ {
		if x[i].Last >= w.From {
			visit(x[i].Meta)
		}
	}
}

func (x blockIndex) computeChecksum(w schema.Window) (checksum uint64) {
	x.forEachOverlap(w, func(meta *Meta) {
		// A delta block with one late event spans many intervals in which it has no run.
		if meta.Column[0] != deltaKind || slices.ContainsFunc(meta.AppendRunRanges(nil), func(r TimeRange) bool { return w.Overlaps(r.First, r.Last) }) {
			checksum += xxh3.Hash(meta.Column)
		}
	})
	return checksum
}

// isCurrent reports whether meta was computed from exactly the blocks that now overlap its interval.
func (x blockIndex) isCurrent(meta *SummaryMeta) bool {
	return meta.flags&isComplete != 0 && meta.checksum == x.computeChecksum(meta.interval)
}

// SummaryEdit collects changes to the interval summaries of one entity.
type SummaryEdit struct {
	Row   []byte
	Namer ColumnNamer

	pendingPuts, bodyPuts, completePuts, bodyDeletes, descriptorDeletes []store.Mutation
	pendingBytes                                                        int
}

// MaxSummaryBodyBytes is the maximum size of a summary's body before compression.
const MaxSummaryBodyBytes = 1 << 20

// Bytes returns the size of the bodies added since the last AppendTo.
func (e *SummaryEdit) Bytes() int { return e.pendingBytes }

// Put adds the summary of interval, unless it is not worth storing. body may be empty.
func (e *SummaryEdit) Put(interval *SummaryInterval, summary Summary, body []byte) {
	meta := SummaryMeta{Summary: summary, interval: interval.Window, checksum: interval.checksum}
	if summary.Count == 0 {
		meta.TimeRange = TimeRange{interval.From, interval.From}
	}
	if len(body) > 0 {
		body, meta.flags = getCompressor().EncodeAll(body, nil), hasBody
	}
	if len(body) > max(interval.blockBytes/4, summary.Count/16) {
		meta.flags |= isOversized
	}
	// A root is always stored, or the next plan would include it again.
	if !interval.IsRoot && (meta.flags&isOversized != 0 || summary.Count < minSummaryEvents) {
		return
	}
	column := encodeSummaryColumn(interval, e.Namer)
	if len(body) > 0 {
		e.pendingPuts = append(e.pendingPuts, newMutation(store.Events, e.Row, column, meta.encodeValue()))
		e.bodyPuts = append(e.bodyPuts, newMutation(store.Events, getSummaryBodyRow(e.Row, column), []byte{bodyKind}, body))
	}
	meta.flags |= isComplete
	e.completePuts = append(e.completePuts, newMutation(store.Events, e.Row, column, meta.encodeValue()))
	e.pendingBytes += len(body)
}

// Remove deletes a summary after the added ones are written.
func (e *SummaryEdit) Remove(meta *SummaryMeta) {
	if meta.flags&hasBody != 0 {
		e.bodyDeletes = append(e.bodyDeletes, newMutation(store.Events, getSummaryBodyRow(e.Row, meta.column), []byte{bodyKind}, nil))
	}
	e.descriptorDeletes = append(e.descriptorDeletes, newMutation(store.Events, e.Row, bytes.Clone(meta.column), nil))
}

// AppendTo moves the changes to b, in stages that never leave a body without a descriptor.
func (e *SummaryEdit) AppendTo(b *store.Batch) {
	appendStages(b, &e.pendingPuts, &e.bodyPuts, &e.completePuts, &e.bodyDeletes, &e.descriptorDeletes)
	e.pendingBytes = 0
}
