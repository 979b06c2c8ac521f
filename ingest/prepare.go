package ingest

import (
	"bytes"
	"slices"

	"spoor/bitmap"
	"spoor/schema"
	"spoor/store/journal"
)

// preparer decodes a chunk's records into events, which are valid until the next decode.
type preparer struct {
	decoder       schema.Decoder
	indexer       *bitmap.Indexer
	duplicates    *DuplicateCounter // the current chunk's duplicate counter
	mappedJSON    []byte
	decodedEvents []schema.Event
	costs         []int          // each decoded event's size plus its index expansion, in bytes
	offset        int            // the index of the first decoded event that selectNextGroup has not selected
	events        []schema.Event // the current group
}

const (
	// minRecordBytes is the minimum size charged per record, which bounds a slice's record count.
	minRecordBytes = 128
	// groupBytes bounds the cost of the events that are indexed together, to within one event.
	groupBytes = 6 << 20
)

func (p *preparer) setSettings(settings *journal.Settings) {
	if p.indexer == nil || p.indexer.Settings() != settings {
		p.indexer = bitmap.NewIndexer(settings, nil)
	}
}

// decode replaces the decoded events by those of the first maxBytes of records, measured after
// mapping, and returns the remaining records. It adds what it rejects to outcome.
func (p *preparer) decode(records []Record, maxBytes int, chunk *Chunk, now schema.Time, outcome *Outcome) (remaining []Record, err error) {
	s := p.indexer.Settings().Schema
	transformer, err := NewTransformer(s, chunk.Mapping, chunk.Options)
	if err != nil {
		return nil, err
	}
	p.decoder.Reset(s, now)
	p.duplicates = chunk.Duplicates
	p.decodedEvents, p.costs, p.offset, p.mappedJSON = p.decodedEvents[:0], p.costs[:0], 0, p.mappedJSON[:0]
	for size := 0; len(records) > 0 && max(size, len(p.mappedJSON)) < maxBytes; records = records[1:] {
		record := &records[0]
		size += max(len(record.Data), int(record.Row.Size), minRecordBytes)
		if reason := p.decodeRecord(record, transformer); reason != "" {
			data := record.ToJSON(maxRejectBytes)
			recordPrefix := bytes.Clone(data[:min(len(data), maxRejectBytes)])
			outcome.Rejected = append(outcome.Rejected, Rejection{record.Line, reason, recordPrefix, record.ParseError != ""})
		}
	}
	outcome.IgnoredStations += p.decoder.IgnoredStations.Count
	chunk.Usage.addDecoded(&p.decoder, p.decodedEvents)
	return records, nil
}

func (p *preparer) hasGroup() bool { return p.offset < len(p.decodedEvents) }

// selectNextGroup sets events to the next groupBytes of the decoded events, and returns their cost.
func (p *preparer) selectNextGroup() (cost int) {
	start := p.offset
	for ; p.hasGroup() && cost < groupBytes; p.offset++ {
		cost += p.costs[p.offset]
	}
	p.events = p.decodedEvents[start:p.offset]
	return cost
}

// decodeRecord appends record's events, and returns a rejection reason or "". The valid events of an exploded record are kept; a replay
// duplicates them, and they are deduplicated.
func (p *preparer) decodeRecord(record *Record, transformer *Transformer) string {
	if record.ParseError != "" {
		return record.ParseError
	}
	var err error
	switch {
	case transformer != nil: // a mapping edits JSON
		if data := record.ToJSON(schema.MaxMappedBytes); record.Row.Table != nil && len(data) > schema.MaxMappedBytes {
			err = schema.ErrEventTooLarge
		} else {
			err = p.decodeMapped(data, transformer)
		}
	case record.Row.Table == nil || endsWithEntityKey(record.Row):
		err = p.decodeEvent(record.ToJSON(MaxRecordBytes))
	default:
		err = p.decodeRow(record.Row)
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

func (p *preparer) decodeMapped(data []byte, transformer *Transformer) (err error) {
	var firstErr error
	eventNumber := 0
	p.mappedJSON, err = transformer.Apply(p.mappedJSON, data, func(event []byte) {
		eventNumber++
		if err := p.decodeEvent(event); err != nil && firstErr == nil {
			firstErr = transformer.annotateError(err, eventNumber)
		}
	})
	if err != nil {
		return err
	}
	return firstErr
}

func (p *preparer) decodeEvent(data []byte) error {
	if len(data) > MaxRecordBytes {
		return schema.ErrEventTooLarge
	}
	e := p.reserveEvent()
	ignoredStationCount, ignoredPositionCount := p.decoder.IgnoredStations.Count, p.decoder.IgnoredPositions.Count
	err := p.decodeOriginalEvent(data, e)
	if err != nil { // NaN is no value, as in CSV and Parquet
		if replaced := schema.ReplaceNonFinite(data); !bytes.Equal(replaced, data) {
			p.decoder.IgnoredStations.Count, p.decoder.IgnoredPositions.Count = ignoredStationCount, ignoredPositionCount
			err = p.decodeOriginalEvent(replaced, e)
		}
	}
	if err != nil {
		return err
	}
	return p.acceptEvent(e, len(data))
}

func (p *preparer) decodeRow(row schema.Row) error {
	e := p.reserveEvent()
	size, err := p.decoder.DecodeRow(row, e)
	if err != nil {
		return err
	}
	return p.acceptEvent(e, size)
}

// reserveEvent returns the element after the decoded events, which acceptEvent adds to them.
func (p *preparer) reserveEvent() *schema.Event {
	n := len(p.decodedEvents)
	p.decodedEvents = slices.Grow(p.decodedEvents, 1)
	return &p.decodedEvents[:n+1][n]
}

func (p *preparer) acceptEvent(e *schema.Event, size int) error {
	expansion, err := p.indexer.EstimateExpansion(e)
	if err == nil {
		p.decodedEvents, p.costs = p.decodedEvents[:len(p.decodedEvents)+1], append(p.costs, size+expansion)
	}
	return err
}

func (p *preparer) countEvents(outcome *Outcome) {
	outcome.Accepted += len(p.events)
	p.duplicates.addEvents(p.events)
	for i := range p.events {
		if p.events[i].Position.Source != schema.NoSource {
			outcome.Located++
		}
	}
}
