package ingest

import (
	"context"
	"slices"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/enrich"
	"spoor/enrich/learn"
	"spoor/internal/numbering"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// packedChunk is a chunk, or a part of one, in its stored encoding.
type packedChunk struct {
	job
	settings      *journal.Settings // the settings under which the chunk was indexed
	flags         journal.Flags
	outcome       Outcome
	stats         ChunkStats
	runs          []eventRun
	bytes         []byte   // the encoded runs
	fieldStats    [][]byte // the summaries of the long runs
	delta         bitmap.Delta
	overheadBytes int   // bytes of records and rejects, as chargeRecords counts them
	reservedBytes int64 // the bytes acquired from Pipeline.memoryBudget
}

// eventRun is one entity's events of one day within one chunk.
type eventRun struct {
	block.TimeRange
	key          journal.Key
	count        int32
	start, end   int32 // the run's byte range in packedChunk.bytes
	statsNumber  int32 // 1 + the index in packedChunk.fieldStats, or 0
	needsLibrary bool  // whether an event teaches a station, or is waiting for one
}

// These overheads are the bytes retained until a commit ends, in addition to the packed data.
const (
	partOverheadBytes   = 1 << 10
	runOverheadBytes    = 48
	recordOverheadBytes = 8   // a source's line number for the acknowledgement
	rejectOverheadBytes = 512 // a Rejection, its cell and its mutation
)

func (p *packedChunk) size() int {
	return partOverheadBytes + p.overheadBytes + len(p.bytes) + len(p.runs)*runOverheadBytes + p.delta.Bytes()
}

func (p *packedChunk) chargeRecords(recordCount int, rejected []Rejection) {
	p.overheadBytes += recordCount * recordOverheadBytes
	for i := range rejected {
		p.overheadBytes += rejectOverheadBytes + len(p.chunk.Source) + len(rejected[i].Data) + len(rejected[i].Reason)
	}
}

// packer holds one worker's reusable buffers.
type packer struct {
	preparer
	records       []Record // the current chunk's records that are not yet decoded
	encoder       block.Encoder
	batch         block.MergedBatch
	reader        block.EntityReader
	entityNumbers numbering.Bytes
	ids           []string
	entityIndexes []int32 // the index in ids of each event's entity
	maxTimes      []schema.Time
	endOffsets    []int32
	copies        []block.EventCopy
}

// load replaces the packer's input, and discards events remaining from a failed chunk.
func (pa *packer) load(records []Record) { pa.records, pa.offset = records, len(pa.decodedEvents) }

func (pa *packer) hasInput() bool { return len(pa.records) > 0 || pa.hasGroup() }

// packChunk consumes input until none remains or out has reached partBytes.
func (pa *packer) packChunk(ctx context.Context, p *Pipeline, out *packedChunk) error {
	var st *journal.State
	err := store.RetryWithBackoff(ctx, p.log, func() (err error) {
		st, err = p.journal.State(ctx)
		return err
	})
	if err != nil {
		return err
	}
	out.settings, out.flags, out.outcome, out.runs, out.bytes = st.Settings, 0, Outcome{}, out.runs[:0], out.bytes[:0]
	out.stats, out.overheadBytes = ChunkStats{SubmitTime: out.submitTime}, 0
	out.fieldStats = nil
	out.delta.Reset()
	pa.setSettings(st.Settings)
	defer pa.indexer.Flush(&out.delta)
	// The indexer holds bitmap entries until Flush, so out.size does not include them yet.
	for indexCost := 0; err == nil && pa.hasInput() && indexCost+out.size() < partBytes; {
		if pa.hasGroup() {
			indexCost += pa.selectNextGroup()
			err = pa.packGroup(ctx, p, out)
		} else {
			err = pa.decodeSlice(p, out)
		}
	}
	return err
}

func (pa *packer) decodeSlice(p *Pipeline, out *packedChunk) (err error) {
	recordCount, rejectCount := len(pa.records), len(out.outcome.Rejected)
	pa.records, err = pa.decode(pa.records, p.sliceBytes, &out.chunk, p.journal.Now(), &out.outcome)
	rejected := out.outcome.Rejected[rejectCount:]
	out.chargeRecords(recordCount-len(pa.records), rejected)
	out.stats.Received += len(pa.decodedEvents) + len(rejected)
	return err
}

// resolveGroup does every step that reads the store or forwards the events. It can be retried.
func (pa *packer) resolveGroup(ctx context.Context, p *Pipeline, out *packedChunk) ([]dictionary.Entry, error) {
	st, err := p.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	pa.numberEntities()
	entries, err := p.dictionary.Find(ctx, st, pa.ids, func(i int) schema.Time { return pa.maxTimes[i] })
	if err != nil {
		return nil, err
	}
	erasedCount, err := pa.dropErased(ctx, p.journal.Store, entries)
	if err != nil {
		return nil, err
	}
	out.outcome.Erased += erasedCount
	if err := pa.copyStoredPositions(ctx, p, st, entries); err != nil {
		return nil, err
	}
	if err := p.locator.Fill(ctx, pa.events); err != nil || p.forward == nil {
		return entries, err
	}
	return entries, p.forward(ctx, out.settings.Schema, pa.events)
}

func (pa *packer) packGroup(ctx context.Context, p *Pipeline, out *packedChunk) error {
	var entries []dictionary.Entry
	err := store.RetryWithBackoff(ctx, p.log, func() (err error) {
		entries, err = pa.resolveGroup(ctx, p, out)
		return err
	})
	if err != nil {
		return err
	}
	pa.countEvents(&out.outcome)
	out.stats.countEvents(pa.events, p.journal.Now())

	for i := 0; i < len(pa.events) && out.flags == 0; i++ {
		if len(pa.events[i].WiFi)+len(pa.events[i].Cells) > 0 {
			out.flags = journal.HasStations
		}
	}
	pa.groupByEntity()
	out.stats.rankEntities(entries, pa.endOffsets)
	var start int32
	for i, end := range pa.endOffsets {
		pa.batch.Deduplicate(pa.copies[start:end])
		out.settings.Schema.ForEachDay(pa.batch.Events, func(day schema.Day, events []*schema.Event) {
			pa.indexer.Add(&out.delta, entries[i].Ordinal, day, events)
			pa.addRuns(out, &entries[i], events)
		})
		start = end
	}
	return nil
}

func (pa *packer) numberEntities() {
	pa.entityNumbers.Reset()
	pa.ids, pa.entityIndexes, pa.maxTimes = pa.ids[:0], pa.entityIndexes[:0], pa.maxTimes[:0]
	entityIndex := 0
	for i := range pa.events {
		e := &pa.events[i]
		if i == 0 || e.Entity != pa.events[i-1].Entity {
			var known bool
			if entityIndex, known = pa.entityNumbers.Intern(wire.UnsafeBytes(e.Entity)); !known {
				pa.ids, pa.maxTimes = append(pa.ids, e.Entity), append(pa.maxTimes, 0)
			}
		}
		pa.entityIndexes, pa.maxTimes[entityIndex] = append(pa.entityIndexes, int32(entityIndex)), max(pa.maxTimes[entityIndex], e.Time)
	}
}

// groupByEntity counting-sorts the events into copies, and sets each entity's end in endOffsets.
func (pa *packer) groupByEntity() {
	pa.endOffsets = append(pa.endOffsets[:0], make([]int32, len(pa.ids))...)
	for _, entityIndex := range pa.entityIndexes {
		pa.endOffsets[entityIndex]++
	}
	var total int32
	for i, count := range pa.endOffsets {
		pa.endOffsets[i], total = total, total+count
	}
	pa.copies = slices.Grow(pa.copies[:0], len(pa.events))[:len(pa.events)]
	for i, entityIndex := range pa.entityIndexes {
		pa.copies[pa.endOffsets[entityIndex]] = block.EventCopy{Event: &pa.events[i], Compacted: true} // avoids building the list of uncompacted events
		pa.endOffsets[entityIndex]++
	}
}

func (pa *packer) addRuns(out *packedChunk, entry *dictionary.Entry, events []*schema.Event) {
	for len(events) > 0 {
		start := len(out.bytes)
		var n int
		out.bytes, n = pa.encoder.AppendRun(out.bytes, events, block.RowLayout)
		out.runs = append(out.runs, eventRun{First: events[0].Time, Last: events[n-1].Time,
			key: entry.Key, count: int32(n), start: int32(start), end: int32(len(out.bytes)), needsLibrary: slices.ContainsFunc(events[:n], needsLibrary)})
		if n >= overflowEventCount {
			stats := block.SummarizeFields(events[:n])
			out.fieldStats, out.overheadBytes = append(out.fieldStats, stats), out.overheadBytes+len(stats)
			out.runs[len(out.runs)-1].statsNumber = int32(len(out.fieldStats))
		}
		events = events[n:]
	}
}

func needsLibrary(e *schema.Event) bool { return learn.HasObservations(e) || enrich.NeedsFilling(e) }
