package ingest

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

// maxRejectBytes is the longest stored prefix of a rejected record.
const maxRejectBytes = 1 << 20

// Reject is a stored rejected record.
type Reject struct {
	ID      string        `json:"id"`
	Time    schema.Time   `json:"time"` // the time of the rejection
	Source  string        `json:"source"`
	Line    int64         `json:"line"`
	Mapping string        `json:"mapping,omitempty"`
	Options RecordOptions `json:"options,omitzero"`
	Reason  string        `json:"reason"`
	Record  string        `json:"record"`

	unreadable bool // the value of Rejection.Unreadable
}

// A reject's column is its inverted time (newest first) and a counter. The first rejectRowBytes, which span about four hours, select its
// row. A directory row lists those prefixes.
const (
	rejectIDBytes  = 14
	rejectRowBytes = 3
)

// ErrInvalidRejectID means that a string is not a valid Reject.ID.
var ErrInvalidRejectID = errors.New("invalid rejected record id")

func getRejectDirectoryRow() []byte { return store.NewRowKey("rejects") }
func getRejectRow(column []byte) []byte {
	return store.NewRowKey("rejects" + string(column[:rejectRowBytes]))
}

func encodeRejectID(t schema.Time, count uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, ^uint64(t))[2:], count)
}

func encodeRejectCells(chunks []*packedChunk, now schema.Time) []store.Cell {
	var cells []store.Cell
	count := rand.Uint64() >> 1
	for _, chunk := range chunks {
		if chunk.chunk.OwnsRejects {
			continue
		}
		for _, r := range chunk.outcome.Rejected {
			count++
			column := encodeRejectID(now, count)
			value := encodeReject(&Reject{Source: chunk.chunk.Source, Line: r.Line, Mapping: chunk.chunk.Mapping, Options: chunk.chunk.Options,
				Reason: r.Reason, Record: wire.UnsafeString(r.Data), unreadable: r.Unreadable})
			cells = append(cells, store.Cell{Row: getRejectRow(column), Column: column, Value: value})
		}
	}
	return cells
}

func putRejects(b *store.Batch, cells []store.Cell) {
	if len(cells) == 0 {
		return
	}
	b.Put(store.Control, getRejectDirectoryRow(), cells[0].Column[:rejectRowBytes], []byte{1})
	for _, c := range cells {
		b.Put(store.Control, c.Row, c.Column, c.Value)
	}
}

// ScanRejects visits the rejected records, newest first, starting after the ID after if it is not empty.
func ScanRejects(ctx context.Context, s store.Store, after string, visit func(Reject) error) error {
	var from []byte
	if after != "" {
		column, err := parseRejectID(after)
		if err != nil {
			return err
		}
		from = append(column, 0)
	}
	rows := store.Range{Row: getRejectDirectoryRow(), From: from[:min(len(from), rejectRowBytes)]}
	return s.Read(ctx, store.Control, []store.Range{rows}, func(_ int, name, _ []byte) error {
		return s.Read(ctx, store.Control, []store.Range{{Row: getRejectRow(name), From: from}}, func(_ int, column, value []byte) error {
			reject, err := decodeReject(value)
			if err != nil {
				return err
			}
			reject.ID, reject.Time = hex.EncodeToString(column), schema.Time(^binary.BigEndian.Uint64(column)>>16)
			return visit(reject)
		})
	})
}

func parseRejectID(id string) ([]byte, error) {
	column, err := hex.DecodeString(id)
	if err != nil || len(column) != rejectIDBytes {
		return nil, ErrInvalidRejectID
	}
	return column, nil
}

// DeleteRejects deletes the rejected records that match, and returns their count.
func DeleteRejects(ctx context.Context, s store.Store, match func(Reject) bool) (deleted int, err error) {
	return deleteRejectsAfter(ctx, s, "", match)
}

// ExpireRejects deletes the records rejected earlier than before, without reading newer ones.
func ExpireRejects(ctx context.Context, s store.Store, before schema.Time) error {
	_, err := deleteRejectsAfter(ctx, s, hex.EncodeToString(encodeRejectID(before, math.MaxUint64)), func(Reject) bool { return true })
	return err
}

func deleteRejectsAfter(ctx context.Context, s store.Store, after string, match func(Reject) bool) (deleted int, err error) {
	var ids []string
	flush := func() error {
		err := deleteRejects(ctx, s, ids)
		if err == nil {
			deleted, ids = deleted+len(ids), ids[:0]
		}
		return err
	}
	err = ScanRejects(ctx, s, after, func(r Reject) error {
		if match(r) {
			ids = append(ids, r.ID)
		}
		if len(ids) < 10_000 {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	return deleted, err
}

func deleteRejects(ctx context.Context, s store.Store, ids []string) error {
	var b store.Batch
	for _, id := range ids {
		column, err := parseRejectID(id)
		if err != nil {
			return err
		}
		b.Delete(store.Control, getRejectRow(column), column)
	}
	if len(ids) == 0 {
		return nil
	}
	return s.Apply(ctx, &b)
}

// Replayed is the result of Replay.
type Replayed struct {
	Accepted        int `json:"accepted"` // events, of which a record can have several
	AcceptedRecords int `json:"accepted_records"`
	Rejected        int `json:"rejected"` // records that remain stored
}

// Replay resubmits each rejected record with its options, and deletes those that are accepted. A non-empty mapping overrides each record's
// original one. A record whose original mapping is no longer in the schema remains rejected.
func Replay(ctx context.Context, s store.Store, sink Sink, mapping string) (Replayed, error) {
	var total Replayed
	var chunk Chunk
	var ids []string
	size := 0
	submit := func() error {
		outcome, err := SubmitAndWait(ctx, sink, chunk)
		if mapping == "" && errors.As(err, new(unknownMappingError)) {
			total.Rejected += len(ids)
			chunk.Records, ids, size = nil, nil, 0
			return nil
		}
		if err != nil {
			return err
		}
		total.Accepted, total.Rejected = total.Accepted+outcome.Accepted, total.Rejected+len(outcome.Rejected)
		reasonsByID := map[string]string{}
		for _, r := range outcome.Rejected {
			reasonsByID[ids[r.Line]] = r.Reason
		}
		ids = slices.DeleteFunc(ids, func(id string) bool { return reasonsByID[id] != "" })
		total.AcceptedRecords += len(ids)
		if err = deleteRejects(ctx, s, ids); err == nil {
			err = updateRejectReasons(ctx, s, reasonsByID)
		}
		chunk.Records, ids, size = nil, nil, 0
		return err
	}
	err := ScanRejects(ctx, s, "", func(r Reject) error {
		if r.Mapping = cmp.Or(mapping, r.Mapping); len(ids) > 0 && (size > ChunkBytes || len(ids) == MaxChunkRecords || r.Mapping != chunk.Mapping || !r.Options.Equal(chunk.Options)) {
			if err := submit(); err != nil {
				return err
			}
		}
		record := Record{Data: []byte(r.Record), Line: int64(len(ids))}
		if r.unreadable {
			record.ParseError = r.Reason
		}
		chunk = Chunk{Mapping: r.Mapping, Options: r.Options, OwnsRejects: true, IsReplay: true, Records: append(chunk.Records, record)}
		ids, size = append(ids, r.ID), size+len(r.Record)
		return nil
	})
	if err == nil && len(ids) > 0 {
		err = submit()
	}
	return total, err
}

// updateRejectReasons stores the reasons that have changed. It reads each reject again, since an erasure may have deleted it.
func updateRejectReasons(ctx context.Context, s store.Store, reasonsByID map[string]string) error {
	var ranges []store.Range
	for id := range reasonsByID {
		column, err := parseRejectID(id)
		if err != nil {
			return err
		}
		ranges = append(ranges, store.NewColumnRange(getRejectRow(column), column))
	}
	var batch store.Batch
	err := s.Read(ctx, store.Control, ranges, func(i int, column, value []byte) error {
		r, err := decodeReject(value)
		// The reason of a truncated record is the only sign of its truncation.
		if reason := reasonsByID[hex.EncodeToString(column)]; err == nil && reason != r.Reason && !r.isTruncated() {
			r.Reason = reason
			batch.Put(store.Control, ranges[i].Row, ranges[i].From, encodeReject(&r))
		}
		return err
	})
	if err != nil || batch.Bytes() == 0 {
		return err
	}
	return s.Apply(ctx, &batch)
}

// A stored reject is its line, source, mapping, reason and record. An optional prefix is headerMarker (an invalid line number) and a
// rejectHeader as JSON.
const headerMarker = -1

type rejectHeader struct {
	RecordOptions
	Unreadable bool `json:"unreadable,omitempty"`
}

func encodeReject(r *Reject) []byte {
	var value []byte
	if r.unreadable || !r.Options.IsZero() {
		header, _ := json.Marshal(rejectHeader{r.Options, r.unreadable}) // strings and a bool cannot fail to marshal
		value = wire.AppendBytes(binary.AppendVarint(value, headerMarker), header)
	}
	value = wire.AppendBytes(wire.AppendBytes(binary.AppendVarint(value, r.Line), r.Source), r.Mapping)
	return append(wire.AppendBytes(value, r.Reason), r.Record...)
}

// decodeReject leaves ID and Time, which are in the column name, unset.
func decodeReject(value []byte) (Reject, error) {
	r := wire.NewReader(value)
	var header rejectHeader
	line := r.ReadInt()
	if line == headerMarker {
		if json.Unmarshal(r.ReadBytes(), &header) != nil {
			r.MarkCorrupt()
		}
		line = r.ReadInt()
	}
	reject := Reject{Line: line, Source: string(r.ReadBytes()), Mapping: string(r.ReadBytes()), Reason: string(r.ReadBytes()), Record: string(r.ReadRemaining()),
		Options: header.RecordOptions, unreadable: header.Unreadable}
	if r.IsCorrupt() {
		return Reject{}, fmt.Errorf("%w: cannot decode rejected record of line %d", store.ErrCorrupt, line)
	}
	return reject, nil
}

// maxSampleBytes is the longest prefix that a source retains of an oversize record.
const maxSampleBytes = 1 << 10

// sizeLimitReason matches the reasons that files, tables and the gateway give for such a record.
// Stored rejects have no other sign of truncation.
var sizeLimitReason = regexp.MustCompile(`^the (event is larger|row is longer|line is longer) than`)

func (r *Reject) isTruncated() bool {
	return len(r.Record) >= maxRejectBytes || len(r.Record) <= maxSampleBytes && sizeLimitReason.MatchString(r.Reason)
}

// ClearTruncatedRejects empties the Record of each reject that has only the start of its record.
// An erasure needs that, since the entity's id may have been in the discarded part.
func ClearTruncatedRejects(ctx context.Context, s store.Store) error {
	return ScanRejects(ctx, s, "", func(r Reject) error {
		if r.Record == "" || !r.isTruncated() {
			return nil
		}
		column, err := parseRejectID(r.ID)
		if err != nil {
			return err
		}
		r.Record = ""
		var batch store.Batch
		batch.Put(store.Control, getRejectRow(column), column, encodeReject(&r))
		return s.Apply(ctx, &batch)
	})
}
