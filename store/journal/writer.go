package journal

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"

	"spoor/store"
)

// WriterID identifies a sequence of batches, written serially within one epoch.
type WriterID struct {
	Epoch uint32
	Nonce uint64
}

// maintenanceNonce identifies an epoch's maintenance run, whose corrections sort after all batches.
const maintenanceNonce = math.MaxUint64

// Batch identifies one batch. A writer's encoded batch names sort by Number.
type Batch struct {
	WriterID
	Number uint32 // the 1-based sequence number within the writer
}

const (
	writerBytes = 12
	batchBytes  = writerBytes + 4
)

// NewCorrectionBatch returns the name under which a maintenance run appends to the index log that it is compacting.
func NewCorrectionBatch(run, sequence uint32) Batch {
	return Batch{WriterID{run, maintenanceNonce}, sequence}
}

// IsCorrection reports whether b came from NewCorrectionBatch.
func (b Batch) IsCorrection() bool { return b.Nonce == maintenanceNonce }

// Append appends the encoded name, which is the prefix of each of the batch's index log columns.
func (b Batch) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(dst, b.Epoch), b.Nonce)
	return binary.BigEndian.AppendUint32(dst, b.Number)
}

// ParseBatch decodes the batch name at the start of column.
func ParseBatch(column []byte) Batch {
	var name [batchBytes]byte
	copy(name[:], column)
	return Batch{WriterID{binary.BigEndian.Uint32(name[:]), binary.BigEndian.Uint64(name[4:])}, binary.BigEndian.Uint32(name[writerBytes:])}
}

// Progress has the number of each writer's last complete batch. All before it are complete too.
type Progress map[WriterID]uint32

// Has reports whether a batch is complete.
func (p Progress) Has(b Batch) bool { return b.Number <= p[b.WriterID] }

// MarshalText lets a WriterID be a JSON key in a Progress.
func (w WriterID) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%d-%x", w.Epoch, w.Nonce), nil
}

// UnmarshalText is the inverse of MarshalText.
func (w *WriterID) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "%d-%x", &w.Epoch, &w.Nonce)
	return err
}

func encodeProgressColumn(w WriterID) []byte {
	return Batch{WriterID: w}.Append([]byte(progressPrefix))[:len(progressPrefix)+writerBytes]
}

func getProgressRange(epoch uint32) store.Range {
	return store.Range{Row: getStateRow(), From: encodeProgressColumn(WriterID{Epoch: epoch})}
}

func (p Progress) addCell(column, value []byte) error {
	if len(value) != 4 {
		return fmt.Errorf("%w: writer progress value in column %x has %d bytes, expected 4", store.ErrCorrupt, column, len(value))
	}
	p[ParseBatch(column[len(progressPrefix):]).WriterID] = binary.BigEndian.Uint32(value)
	return nil
}

// ReadProgress reads the undeleted progress of epoch and all later epochs.
func (j *Journal) ReadProgress(ctx context.Context, epoch uint32) (Progress, error) {
	p := Progress{}
	return p, j.Store.Read(ctx, store.Control, []store.Range{getProgressRange(epoch)}, func(_ int, column, value []byte) error {
		return p.addCell(column, value)
	})
}

// Writer commits batches, one at a time.
type Writer struct {
	journal   *Journal
	lastBatch Batch
	batch     store.Batch
}

// NewWriter returns a writer with its own batch sequence.
func (j *Journal) NewWriter() *Writer { return &Writer{journal: j} }

// Commit writes the stages that fill adds, and returns nil once they are durable, visible to this process and guaranteed to be compacted.
// It calls fill again with a new name if the epoch or the settings changed during the write.
func (w *Writer) Commit(ctx context.Context, fill func(b *store.Batch, name Batch, st *State)) error {
	defer w.batch.Reset()
	st, err := w.journal.State(ctx)
	for err == nil {
		if w.lastBatch.Epoch != st.Epoch {
			w.lastBatch = Batch{WriterID: WriterID{st.Epoch, rand.Uint64N(maintenanceNonce)}}
		}
		w.lastBatch.Number++
		w.batch.Reset()
		fill(&w.batch, w.lastBatch, st)
		w.batch.AddBarrier()
		w.batch.Put(store.Control, getStateRow(), encodeProgressColumn(w.lastBatch.WriterID), binary.BigEndian.AppendUint32(nil, w.lastBatch.Number))
		if err = w.journal.Store.Apply(ctx, &w.batch); err != nil {
			break
		}
		before := st
		if st, err = w.journal.Refresh(ctx); err == nil && st.Epoch == before.Epoch && st.Settings == before.Settings {
			return nil
		}
	}
	w.lastBatch = Batch{} // the sequence may have a gap, so the next batch starts a new one
	return err
}
