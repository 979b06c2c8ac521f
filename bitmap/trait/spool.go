package trait

import (
	"bufio"
	"fmt"
	"slices"

	spoolfile "spoor/internal/spool"
)

const defaultSpoolBytes = 32 << 20

// spool groups records into buckets in bounded memory, and spills to a temporary file. Buckets may be read concurrently once all are written.
type spool struct {
	maxBufferedBytes int
	bufferedBytes    int
	bufferedBuckets  []*bucket
	file             spoolfile.File
}

type bucket struct {
	buffer  []byte
	extents []extent
}

type extent struct {
	offset int64
	length int
}

func (s *spool) addRecord(b *bucket, record []byte) error {
	if len(b.buffer) == 0 {
		s.bufferedBuckets = append(s.bufferedBuckets, b)
	}
	if b.buffer, s.bufferedBytes = append(b.buffer, record...), s.bufferedBytes+len(record); s.bufferedBytes <= s.maxBufferedBytes {
		return nil
	}
	if err := s.spill(); err != nil {
		return fmt.Errorf("writing traits to a temporary file (set TMPDIR to use another directory): %w", err)
	}
	return nil
}

func (s *spool) spill() error {
	w, offset := bufio.NewWriterSize(&s.file, 1<<20), s.file.Size()
	for _, b := range s.bufferedBuckets {
		_, _ = w.Write(b.buffer) // Flush returns the first error
		b.extents = append(b.extents, extent{offset, len(b.buffer)})
		offset, b.buffer = offset+int64(len(b.buffer)), nil
	}
	s.bufferedBuckets, s.bufferedBytes = s.bufferedBuckets[:0], 0
	return w.Flush()
}

// readBucket overwrites buffer with b's records, in the order added.
func (s *spool) readBucket(buffer []byte, b *bucket) ([]byte, error) {
	buffer = buffer[:0]
	for _, e := range b.extents {
		buffer = slices.Grow(buffer, e.length)[:len(buffer)+e.length]
		if _, err := s.file.NewReader().ReadAt(buffer[len(buffer)-e.length:], e.offset); err != nil {
			return nil, fmt.Errorf("reading traits from a temporary file: %w", err)
		}
	}
	return append(buffer, b.buffer...), nil
}

func (s *spool) close() { s.file.Close() }
