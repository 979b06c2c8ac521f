package trait

import (
	"context"
	"encoding/binary"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/versioned"
	"spoor/internal/wire"
	"spoor/schema"
)

// A backup record is a trait's name as bytes, and then entries. An entry is the ordinal plus 1, or 0 and the member; and then the value. A
// record with no entries starts its trait, or starts it again if it was replaced during the backup.

// WriteBackup passes every trait to writeRecord, and returns how many there are.
func (s *Store) WriteBackup(ctx context.Context, writeRecord func([]byte) error) (traitCount int64, err error) {
	const targetRecordBytes = 256 << 10
	st := s.versions.Journal.LastState()
	names, err := s.ListNames(ctx, st)
	for i := 0; i < len(names) && err == nil; i++ {
		isStarted := false
		err = s.versions.WithCatalog(ctx, st, func(c *versioned.Catalog) error {
			v, record := c.Versions[names[i]], wire.AppendBytes(nil, names[i])
			if v == nil && !isStarted { // it was deleted concurrently
				return nil
			}
			isStarted = true
			nameBytes := len(record)
			if err := writeRecord(record); err != nil || v == nil {
				return err
			}
			err := s.eachEntry(ctx, names[i], v, func(e entry) error {
				if record = binary.AppendUvarint(record, uint64(e.ordinal+1)); e.ordinal == dictionary.InvalidOrdinal {
					record = append(record, e.member[:]...)
				}
				if record = appendValue(record, e.value); len(record) < targetRecordBytes {
					return nil
				}
				defer func() { record = record[:nameBytes] }()
				return writeRecord(record)
			})
			if err != nil || len(record) == nameBytes {
				return err
			}
			return writeRecord(record)
		})
		if isStarted {
			traitCount++
		}
	}
	return traitCount, err
}

// Restorer loads the records of WriteBackup. It is not safe for concurrent use.
type Restorer struct {
	// TraitCount is the number of traits saved.
	TraitCount int64

	builder *builder
	current *pendingTrait
}

// NewRestorer returns a restorer, which the caller must close.
func (s *Store) NewRestorer() *Restorer { return &Restorer{builder: s.newBuilder()} }

// Close releases the temporary file.
func (r *Restorer) Close() { r.builder.spool.close() }

// AddRecord takes the next record.
func (r *Restorer) AddRecord(ctx context.Context, record []byte) (err error) {
	reader := wire.NewReader(record)
	name := string(reader.ReadBytes())
	isCurrent := r.current != nil && r.current.name == name
	switch {
	case name == "" || reader.Len() > 0 && !isCurrent:
		return errCorrupt
	case reader.Len() == 0:
		if !isCurrent {
			err = r.Flush(ctx)
		}
		r.current = &pendingTrait{name: name}
	}
	for reader.Len() > 0 && err == nil {
		e := entry{ordinal: dictionary.Ordinal(reader.ReadUint()) - 1}
		if e.ordinal == dictionary.InvalidOrdinal {
			copy(e.member[:], reader.ReadN(versioned.MemberBytes))
		}
		if e.value = schema.ReadKey(&reader); reader.IsCorrupt() || CheckValue(e.value) != nil {
			return errCorrupt
		}
		err = r.builder.addEntry(r.current, e)
	}
	return err
}

// Flush saves the trait of the last record.
func (r *Restorer) Flush(ctx context.Context) error {
	if r.current == nil {
		return nil
	}
	err := r.builder.saveTraits(ctx, r.current)
	r.Close()
	r.builder, r.current, r.TraitCount = r.builder.store.newBuilder(), nil, r.TraitCount+1
	return err
}
