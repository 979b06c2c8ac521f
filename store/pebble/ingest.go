package pebble

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"spoor/store"
)

// incomingPrefix is the file name prefix of an sstable that Pebble has not yet ingested.
const incomingPrefix = "incoming-"

// Load writes the cells as sstables and has Pebble ingest them, atomically.
func (s *Store) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	if err := store.ValidatePuts(cells); err != nil {
		return err
	}
	if err := s.beginCall(ctx); err != nil {
		return err
	}
	defer s.activeCalls.Done()
	size := 0
	for _, c := range cells {
		size += len(c.Row) + len(c.Column) + len(c.Value)
	}
	if err := s.reclaimIfReserveIsLow(ctx, size); err != nil {
		return err
	}
	if err := s.admitWrite(ctx, size, false); err != nil {
		return err
	}
	return s.ingestMutations(ctx, len(cells), func(i int) store.Mutation { return store.Mutation{Table: t, Cell: cells[i]} })
}

func (s *Store) ingestMutations(ctx context.Context, n int, mutation func(i int) store.Mutation) error {
	keys := sortKeys(n, func(i int) (store.Table, []byte, []byte) {
		m := mutation(i)
		return m.Table, m.Row, m.Column
	})
	var paths []string
	cleanUp := func(err error) error {
		if err != nil {
			for _, path := range paths {
				_ = s.disk.FS.Remove(path) // the next Open removes any remaining files
			}
		}
		return err
	}
	for len(keys) > 0 {
		path := s.disk.PathJoin(s.disk.dir, fmt.Sprint(incomingPrefix, s.incomingFileCount.Add(1), ".sst"))
		paths = append(paths, path)
		written, err := s.writeSSTable(path, keys, mutation)
		if err != nil {
			return cleanUp(wrapWriteError(s.disk.dir, err))
		}
		if err := ctx.Err(); err != nil {
			return cleanUp(err)
		}
		keys = keys[written:]
	}
	return s.runWrite(ctx, func() error {
		// Ingestion bypasses the WAL, which may contain unsynced Deferred writes.
		if err := s.syncWAL(); err != nil {
			return cleanUp(err)
		}
		return cleanUp(s.db.Ingest(context.WithoutCancel(ctx), paths))
	})
}

// writeSSTable writes keys up to the end of the first key's table or targetFileBytes, and returns how many it consumed.
func (s *Store) writeSSTable(path string, keys []sortedKey, mutation func(i int) store.Mutation) (int, error) {
	f, err := s.disk.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return 0, err
	}
	table := store.Table(keys[0].key[0])
	options := s.options.MakeWriterOptions(0, format.MaxTableFormat())
	options.DisableValueBlocks = true // getSpanPolicy explains why value blocks are disabled
	w := sstable.NewWriter(newDirectWriter(f), options)
	n := 0
	for size := 0; err == nil && n < len(keys) && size < targetFileBytes && keys[n].key[0] == byte(table); n++ {
		key, value := keys[n].key, mutation(keys[n].index).Value
		switch {
		case n+1 < len(keys) && bytes.Equal(key, keys[n+1].key): // the last duplicate takes precedence, as in a pebble.Batch
			continue
		case value == nil:
			err = w.Delete(key)
		default:
			err = w.Set(key, value)
		}
		size += len(key) + len(value)
	}
	if closeErr := w.Close(); err == nil {
		err = closeErr
	}
	return n, err
}

// removeIncomingFiles removes the files that a killed process was writing.
func (s *Store) removeIncomingFiles() error {
	paths, err := s.disk.listFiles(incomingPrefix, ".sst")
	for _, path := range paths {
		err = errors.Join(err, s.disk.Remove(path))
	}
	return err
}

const (
	writeBufferBytes = 1 << 20
	// blockAlignment bounds the disk's block size, to which O_DIRECT requires the file offset and buffer address to be aligned.
	blockAlignment = 4 << 10
)

var writeBuffers = sync.Pool{New: func() any {
	memory := make([]byte, writeBufferBytes+blockAlignment)
	skip := int(-uintptr(unsafe.Pointer(&memory[0])) % blockAlignment)
	return (*[writeBufferBytes]byte)(memory[skip:])
}}

// directWriter writes an sstable in large chunks, with O_DIRECT where supported: filling the page cache took an eighth of a bulk ingest's
// time, and evicted the data that queries read.
type directWriter struct {
	file          vfs.File
	isDirect      bool
	buffer        *[writeBufferBytes]byte
	bufferedBytes int
}

func newDirectWriter(f vfs.File) *directWriter {
	return &directWriter{file: f, isDirect: f.Fd() != vfs.InvalidFd && setDirect(f.Fd(), true), buffer: writeBuffers.Get().(*[writeBufferBytes]byte)}
}

func (w *directWriter) Write(p []byte) error {
	for len(p) > 0 {
		n := copy(w.buffer[w.bufferedBytes:], p)
		if p, w.bufferedBytes = p[n:], w.bufferedBytes+n; w.bufferedBytes < writeBufferBytes {
			break
		}
		if err := w.flush(); err != nil {
			return err
		}
	}
	return nil
}

func (w *directWriter) flush() error {
	n, err := w.file.Write(w.buffer[:w.bufferedBytes])
	if w.isDirect && errors.Is(err, syscall.EINVAL) { // the disk requires a different alignment
		w.isDirect = !setDirect(w.file.Fd(), false)
		_, err = w.file.Write(w.buffer[max(n, 0):w.bufferedBytes])
	}
	w.bufferedBytes = 0
	return err
}

func (w *directWriter) Finish() error {
	defer writeBuffers.Put(w.buffer)
	w.isDirect = w.isDirect && !setDirect(w.file.Fd(), false) // the last chunk is not block-aligned
	return errors.Join(w.flush(), w.file.Sync(), w.file.Close())
}

func (w *directWriter) Abort() { _ = w.file.Close() }
