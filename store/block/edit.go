package block

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

// Edit collects changes to block lists, and orders them so that every listed block is readable after a crash at any point.
type Edit struct {
	overflowListPuts, bodyPuts, manifestPuts    []store.Mutation
	compactedDeletes, deltaDeletes, bodyDeletes []store.Mutation
	listedOverflowRows                          map[string]bool
	arena                                       Arena
	pendingBytes                                int
}

// Bytes returns the approximate size of the blocks added since the last AppendPuts.
func (e *Edit) Bytes() int { return e.pendingBytes }

func newMutation(t store.Table, row, column, value []byte) store.Mutation {
	return store.Mutation{Table: t, Row: row, Column: column, Value: value}
}

// Put adds a block whose body is the concatenation of parts, and returns its descriptor. It copies parts, but not row or meta.Column.
func (e *Edit) Put(t store.Table, row []byte, meta Meta, parts ...[]byte) Meta {
	meta.Size = 0
	for _, part := range parts {
		meta.Size += len(part)
	}
	meta.Overflow = meta.Overflow || meta.Size > MaxInlineBytes
	e.pendingBytes += meta.Size + len(row) + len(meta.Column)

	var scratch [4 * binary.MaxVarintLen64]byte
	header := binary.AppendUvarint(binary.AppendUvarint(scratch[:0], uint64(meta.First)), uint64(meta.Last-meta.First))
	header = binary.AppendUvarint(header, uint64(meta.Count)<<1|uint64(flagIf(meta.Overflow, 1)))
	if !meta.Overflow {
		value := e.joinParts(header, parts, meta.Size)
		e.manifestPuts = append(e.manifestPuts, newMutation(t, row, meta.Column, value))
		meta.Body, meta.Summary = value[len(header):], nil
		return meta
	}
	descriptor := e.joinParts(binary.AppendUvarint(header, uint64(meta.Size)), [][]byte{meta.Summary}, len(meta.Summary))
	bodyRow := getOverflowRow(row, meta.First)
	e.manifestPuts = append(e.manifestPuts, newMutation(t, row, meta.Column, descriptor))
	e.bodyPuts = append(e.bodyPuts, newMutation(t, bodyRow, getBodyColumn(meta.Column), e.joinParts(nil, parts, meta.Size)))
	// A crash can leave a body without a descriptor, and erasure must be able to find it.
	if t == store.Events && !e.listedOverflowRows[string(bodyRow)] {
		if e.listedOverflowRows == nil {
			e.listedOverflowRows = map[string]bool{}
		}
		e.listedOverflowRows[string(bodyRow)] = true
		column := binary.AppendUvarint([]byte{overflowListKind}, uint64(meta.First>>overflowRowShift))
		e.overflowListPuts = append(e.overflowListPuts, newMutation(t, getOverflowListRow(row), column, []byte{1}))
	}
	meta.Body = nil
	return meta
}

func (e *Edit) joinParts(header []byte, parts [][]byte, size int) []byte {
	value := append(e.arena.allocate(len(header) + size)[:0], header...)
	for _, part := range parts {
		value = append(value, part...)
	}
	return value
}

// Remove deletes a block after its replacements are written.
func (e *Edit) Remove(h *Manifest, meta *Meta) {
	row, column := bytes.Clone(h.Row), bytes.Clone(meta.Column)
	// Delta blocks are deleted last, so that a retried compaction still finds its input.
	if meta.Origin().Delta {
		e.deltaDeletes = append(e.deltaDeletes, newMutation(h.Table, row, column, nil))
	} else {
		e.compactedDeletes = append(e.compactedDeletes, newMutation(h.Table, row, column, nil))
	}
	if meta.Overflow {
		e.bodyDeletes = append(e.bodyDeletes, newMutation(h.Table, getOverflowRow(row, meta.First), getBodyColumn(column), nil))
	}
}

// AppendPuts moves the new blocks to b, in stages. Their memory is valid until Reset.
func (e *Edit) AppendPuts(b *store.Batch) {
	appendStages(b, &e.overflowListPuts, &e.bodyPuts, &e.manifestPuts)
	clear(e.listedOverflowRows)
	e.pendingBytes = 0
}

// AppendRemovals moves the deletions to b, in stages after its existing ones.
func (e *Edit) AppendRemovals(b *store.Batch) {
	b.AddBarrier()
	appendStages(b, &e.compactedDeletes, &e.deltaDeletes, &e.bodyDeletes)
}

// Reset reclaims the memory of the written blocks.
func (e *Edit) Reset() { e.arena.Reset() }

func appendStages(b *store.Batch, stages ...*[]store.Mutation) {
	for _, stage := range stages {
		if len(*stage) == 0 {
			continue
		}
		for _, m := range *stage {
			if m.Value == nil {
				b.Delete(m.Table, m.Row, m.Column)
			} else {
				b.Put(m.Table, m.Row, m.Column, m.Value)
			}
		}
		b.AddBarrier()
		*stage = (*stage)[:0]
	}
}

// RemoveOrphans deletes the erased overflow bodies that a crash left without a descriptor, except those that retain accepts. A descriptor
// write may only have been delayed, so it also deletes descriptors without a body, and removes them from h.
func (e *Edit) RemoveOrphans(ctx context.Context, s store.Store, h *Manifest, retain func(Meta) bool) error {
	var rows []store.Range
	err := s.Read(ctx, h.Table, []store.Range{{Row: getOverflowListRow(h.Row)}}, func(_ int, column, _ []byte) error {
		r := wire.NewReader(column[1:])
		if first := schema.Time(r.ReadUint()) << overflowRowShift; first < h.ErasedUntil() {
			rows = append(rows, store.Range{Row: getOverflowRow(h.Row, first)})
		}
		return nil
	})
	if err != nil || len(rows) == 0 {
		return err
	}
	dangling := map[string]bool{}
	for i := range h.Blocks {
		if meta := &h.Blocks[i]; meta.Overflow && h.IsErased(meta.First) {
			dangling[string(meta.Column)] = true
		}
	}
	err = s.Read(ctx, h.Table, rows, func(i int, column, body []byte) error {
		// The descriptor of a body with later events may still be in flight.
		r := wire.NewReader(body)
		if !dangling[string(column[1:])] && !retain(Meta{Column: column[1:]}) && h.IsErased(readRun(&r).First) {
			e.bodyDeletes = append(e.bodyDeletes, newMutation(h.Table, rows[i].Row, bytes.Clone(column), nil))
		}
		delete(dangling, string(column[1:]))
		return nil
	})
	if err != nil {
		return err
	}
	h.Blocks = slices.DeleteFunc(h.Blocks, func(meta Meta) bool {
		if dangling[string(meta.Column)] {
			e.Remove(h, &meta)
		}
		return dangling[string(meta.Column)]
	})
	return nil
}
