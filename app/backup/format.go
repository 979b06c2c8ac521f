// Package backup copies a running store to one file, and restores that file into any back end.
//
// The file has events, ids, labels, traits, stations and the Control table. Restore rebuilds postings and bitmaps, so the bucket count may differ.
package backup

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

// A file is this line, and then one zstd frame, whose checksum covers its records.
// A record is its kind, its length as a varint, and its bytes.
const (
	magic       = "spoor backup "
	versionLine = magic + "1\n"
)

type recordKind byte

// The record kinds, in file order.
const (
	headerKind     recordKind = 'H' // the Header, as JSON
	labelKind      recordKind = 'L' // a name, and part of a set of ordinals
	unresolvedKind recordKind = 'W' // a label's name, and a chunk of its unresolved members
	traitKind      recordKind = 'T' // a trait's name, and a chunk of its values
	eventsKind     recordKind = 'E' // one block of an entity's events
	erasureKind    recordKind = 'X' // an entity's key, and the time before which its events are erased
	rawKind        recordKind = 'R' // a cell of the Dictionary or Control table
	stationKind    recordKind = 'S'
	endKind        recordKind = 'Z'
)

const (
	maxRecordBytes  = 2 * store.MaxValueBytes
	zstdWindowBytes = 4 << 20
)

// Header describes the source store.
type Header struct {
	StartedAt schema.Time `json:"began"`
	Format    int         `json:"format"` // the store's format version
	Salt      []byte      `json:"salt"`
	Schema    string      `json:"schema"`
	LastRun   uint32      `json:"pass"` // the number of the last maintenance run
}

// Summary has the record counts of a backup.
type Summary struct {
	StartedAt schema.Time `json:"began"`
	// Events includes duplicates that compaction has not yet removed.
	Events   int64 `json:"events"`
	Labels   int64 `json:"labels"`
	Traits   int64 `json:"traits"`
	Stations int64 `json:"stations"`
	Erasures int64 `json:"erasures"`
}

var errCorrupt = errors.New("the backup is truncated or corrupt")

type recordWriter struct {
	encoder *zstd.Encoder
	buffer  []byte
}

func newRecordWriter(w io.Writer) (*recordWriter, error) {
	if _, err := io.WriteString(w, versionLine); err != nil {
		return nil, err
	}
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(true), zstd.WithWindowSize(zstdWindowBytes))
	return &recordWriter{encoder: encoder}, err
}

func (w *recordWriter) writeRecord(k recordKind, record []byte) error {
	w.buffer = wire.AppendBytes(append(w.buffer[:0], byte(k)), record)
	_, err := w.encoder.Write(w.buffer)
	return err
}

func (w *recordWriter) close() error {
	if err := w.writeRecord(endKind, nil); err != nil {
		return err
	}
	return w.encoder.Close()
}

// eachRecord visits a file's records, each valid until visit returns. They are verified only if it returns nil: the checksum is last.
func eachRecord(r io.Reader, visit func(recordKind, []byte) error) error {
	line := make([]byte, len(versionLine))
	if _, err := io.ReadFull(r, line); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	} else if err != nil || !strings.HasPrefix(string(line), magic) {
		return fmt.Errorf("the file is not a backup: the header %q is missing", magic)
	} else if string(line) != versionLine {
		return fmt.Errorf("the backup has version %q, which this build of spoor does not read: use a newer build", strings.TrimSpace(string(line[len(magic):])))
	}
	decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(zstdWindowBytes))
	if err != nil {
		return err
	}
	defer decoder.Close()
	records := bufio.NewReaderSize(decoder, 64<<10)
	record := make([]byte, maxRecordBytes)
	for {
		k, length, err := readRecord(records, record)
		if err != nil {
			return fmt.Errorf("%w: %w", errCorrupt, err)
		}
		if k == endKind {
			if _, err := records.ReadByte(); !errors.Is(err, io.EOF) {
				return errors.Join(errCorrupt, err)
			}
			return nil
		}
		if err := visit(k, record[:length]); err != nil {
			return err
		}
	}
}

func readRecord(r *bufio.Reader, buffer []byte) (recordKind, uint64, error) {
	k, err := r.ReadByte()
	if err != nil {
		return 0, 0, err
	}
	length, err := binary.ReadUvarint(r)
	if err == nil && length > uint64(len(buffer)) {
		err = fmt.Errorf("record length %d exceeds the limit of %d bytes", length, len(buffer))
	}
	if err == nil {
		_, err = io.ReadFull(r, buffer[:length])
	}
	return recordKind(k), length, err
}

// Verify reads a whole backup, and returns an error if it is truncated or corrupt.
func Verify(r io.Reader) error { return eachRecord(r, func(recordKind, []byte) error { return nil }) }
