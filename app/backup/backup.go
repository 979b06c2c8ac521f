package backup

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine"
	"spoor/app/livelabel"
	"spoor/app/maintain"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/label"
	"spoor/bitmap/trait"
	"spoor/enrich"
	"spoor/internal/wire"
	"spoor/query/geofence"
	"spoor/query/job"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// Write writes a backup that includes every write acknowledged before the call.
//
// Only maintenance is blocked, so no data moves. Each part is copied before its dependencies: labels, traits and events before their ordinals, and
// purge requests, the first write of every erasure, last.
func Write(ctx context.Context, e *engine.Engine, w io.Writer) (Summary, error) {
	records, err := newRecordWriter(w)
	if err != nil {
		return Summary{}, err
	}
	b := &backupWriter{Engine: e, records: records}
	err = e.Maintainer.RunExclusive(ctx, func(ctx context.Context) error {
		for _, step := range []func(context.Context) error{b.writeHeader, b.writeLabels, b.writeTraits, b.writeEvents, b.writeDictionary, b.writeControl, b.writeLiveLabels, b.writeGeofences, b.writePurgeRequests, b.writeStations} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return context.Cause(ctx) // the cause is non-nil if the lease was lost
	})
	if err != nil {
		return Summary{}, err
	}
	return b.summary, records.close()
}

type backupWriter struct {
	*engine.Engine
	records *recordWriter
	record  []byte
	summary Summary
}

func (b *backupWriter) writeRecord(k recordKind, record []byte) error {
	b.record = record[:0]
	return b.records.writeRecord(k, record)
}

func (b *backupWriter) writeHeader(ctx context.Context) error {
	st, err := b.Journal.Refresh(ctx)
	if err != nil {
		return err
	}
	b.summary.StartedAt = b.Journal.Now()
	text, err := json.Marshal(Header{b.summary.StartedAt, journal.BaseFormat, st.Salt, st.SchemaText, st.Compacted})
	if err != nil {
		return err
	}
	return b.writeRecord(headerKind, text)
}

func (b *backupWriter) writeLabels(ctx context.Context) error {
	st := b.Journal.LastState()
	names, err := b.Index.Labels.ListNames(ctx, st)
	for _, name := range names {
		members, err := b.Index.Labels.ReadMembers(ctx, st, name)
		if errors.Is(err, label.ErrNotFound) { // the label was deleted concurrently
			continue
		}
		if err == nil {
			err = b.writeLabelOrdinals(name, members.Ordinals)
		}
		if err == nil {
			err = b.writeUnresolvedMembers(name, members.Unresolved)
		}
		if err != nil {
			return err
		}
		b.summary.Labels++
	}
	return err
}

// writeLabelOrdinals delta-encodes set, which compresses well with zstd.
func (b *backupWriter) writeLabelOrdinals(name string, set *roaring.Bitmap) error {
	chunk := make([]dictionary.Ordinal, 1<<14)
	for it := set.ManyIterator(); ; {
		n, record, last := it.NextMany(chunk), wire.AppendBytes(b.record, name), dictionary.Ordinal(0)
		for _, o := range chunk[:n] {
			record, last = binary.AppendUvarint(record, uint64(o-last)), o
		}
		if err := b.writeRecord(labelKind, record); err != nil || n < len(chunk) {
			return err
		}
	}
}

func (b *backupWriter) writeUnresolvedMembers(name string, members []label.UnresolvedMember) error {
	for chunk := range slices.Chunk(members, batchSize) {
		record := wire.AppendBytes(b.record, name)
		for i := range chunk {
			record = append(record, chunk[i][:]...)
		}
		if err := b.writeRecord(unresolvedKind, record); err != nil {
			return err
		}
	}
	return nil
}

func (b *backupWriter) writeTraits(ctx context.Context) (err error) {
	b.summary.Traits, err = b.Index.Traits.WriteBackup(ctx, func(record []byte) error { return b.records.writeRecord(traitKind, record) })
	return err
}

func (b *backupWriter) writeEvents(ctx context.Context) error {
	var bodies block.Arena
	return block.ScanManifests(ctx, b.Journal.Store, store.Events, store.NewFullSplit(), func(h *block.Manifest) error {
		if h.ErasedBefore > 0 {
			b.summary.Erasures++
			if err := b.writeErasure(dictionary.Entry{Key: journal.Key(h.Row), ErasedBefore: h.ErasedBefore}, nil); err != nil {
				return err
			}
		}
		for times := range slices.Chunk(h.ErasedTimes, batchSize) {
			if err := b.writeErasure(dictionary.Entry{Key: journal.Key(h.Row), ErasedBefore: h.ErasedBefore}, times); err != nil {
				return err
			}
		}
		retained := slices.DeleteFunc(h.Blocks, func(r block.Meta) bool { return r.Last < h.ErasedBefore })
		for chunk := range slices.Chunk(retained, 32) {
			bodies.Reset()
			if err := h.FetchBodies(ctx, b.Journal.Store, chunk, &bodies); err != nil {
				return err
			}
			for i := range chunk {
				b.summary.Events += int64(chunk[i].Count)
				if err := b.writeRecord(eventsKind, appendBlock(append(b.record, h.Row...), &chunk[i])); err != nil {
					return err
				}
				chunk[i].Body = nil
			}
		}
		return nil
	})
}

func appendBlock(dst []byte, r *block.Meta) []byte {
	overflowFlag := uint64(0)
	if r.Overflow {
		overflowFlag = 1
	}
	for _, n := range [...]uint64{uint64(r.First), uint64(r.Last), uint64(r.Count), overflowFlag} {
		dst = binary.AppendUvarint(dst, n)
	}
	return append(wire.AppendBytes(wire.AppendBytes(dst, r.Column), r.Summary), r.Body...)
}

func readBlock(r *wire.Reader) block.Meta {
	return block.Meta{First: schema.Time(r.ReadUint()), Last: schema.Time(r.ReadUint()), Count: int(r.ReadUint()), Overflow: r.ReadUint() == 1,
		Column: r.ReadBytes(), Summary: r.ReadBytes(), Body: r.ReadRemaining()}
}

func (b *backupWriter) writeErasure(e dictionary.Entry, futureTimes []schema.Time) error {
	return b.writeRecord(erasureKind, block.AppendTimes(binary.AppendUvarint(append(b.record, e.Key[:]...), uint64(e.ErasedBefore)), futureTimes))
}

func (b *backupWriter) writeRawCell(t store.Table, c store.Cell) error {
	return b.writeRecord(rawKind, append(wire.AppendBytes(wire.AppendBytes(append(b.record, byte(t)), c.Row), c.Column), c.Value...))
}

func (b *backupWriter) writeDictionary(ctx context.Context) error {
	return b.Index.Dictionary.EachCell(ctx, func(c store.Cell) error { return b.writeRawCell(store.Dictionary, c) })
}

func (b *backupWriter) writeControl(ctx context.Context) error {
	return b.Journal.Store.Scan(ctx, store.Control, store.NewFullSplit(), func(c store.Cell) error {
		if journal.OwnsRow(c.Row) || maintain.OwnsRow(c.Row) || job.OwnsRow(c.Row) || livelabel.OwnsRow(c.Row) || geofence.OwnsRow(c.Row) || string(c.Row) == string(label.CatalogRow()) || string(c.Row) == string(trait.CatalogRow()) {
			return nil
		}
		return b.writeRawCell(store.Control, c)
	})
}

func (b *backupWriter) writeGeofences(ctx context.Context) error {
	return b.Querier.Geofences.ForEachCell(ctx, func(c store.Cell) error { return b.writeRawCell(store.Control, c) })
}

func (b *backupWriter) writeLiveLabels(ctx context.Context) error {
	return b.LiveLabels().ForEachCell(ctx, func(c store.Cell) error { return b.writeRawCell(store.Control, c) })
}

func (b *backupWriter) writePurgeRequests(ctx context.Context) error {
	requests, err := b.Maintainer.ListPendingPurges(ctx)
	for i := 0; i < len(requests) && err == nil; i++ {
		err = b.writeErasure(requests[i], nil)
	}
	return err
}

func (b *backupWriter) writeStations(ctx context.Context) error {
	// The backup omits erased events, so a restored store could not unlearn them itself.
	unlearning, err := b.Maintainer.PreviewUnlearning(ctx)
	if err != nil {
		return err
	}
	return b.Library.Scan(ctx, func(s enrich.Station) error {
		if err := unlearning.Apply(&s); err != nil || len(s.Learned) == 0 && s.Imported == (enrich.Imported{}) {
			return err
		}
		b.summary.Stations++
		return b.writeRecord(stationKind, s.AppendTo(b.record))
	})
}
