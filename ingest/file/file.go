// Package file ingests JSON, CSV, TSV or Parquet events from a file, standard input or a request body.
package file

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"spoor/ingest"
	"spoor/internal/table"
	"spoor/schema"
)

// Options describe an input. Only Schema is required.
type Options struct {
	Schema *schema.Schema
	// Name is stored with rejected records. Name and ContentType determine the format only if the content is ambiguous.
	Name, ContentType string
	Format            Format
	Mapping           string            // the name of one of the schema's mappings
	Rename            map[string]string // Rename maps a column or field name to its new name, before Mapping is applied
	DateOrder         schema.DateOrder
	CRS               schema.CRS
	DateField         string
	CoordinateScale   schema.CoordinateScale
	Dialect           table.Dialect // of CSV and TSV
	// TextColumns names the columns of CSV and TSV whose cells are never numbers, after Rename.
	TextColumns []string
	// Partitions, from ParsePartitions, are added to each record that has no field of the same name.
	Partitions []schema.Field
	// MaxBytes, if set, bounds the input after decompression, and zstd's window as for a request.
	MaxBytes int64
	// NoParquet is for untrusted input: the Parquet reader allocates whatever size a page header declares.
	NoParquet bool
	// OnReject is called for each rejected record, serially, in input order, on the sink's goroutine, and never after Ingest returns.
	OnReject func(ingest.Rejection)
}

// Summary counts the records of an input.
type Summary = ingest.Summary

var (
	// ErrInput wraps errors caused by the input or Options, as opposed to the sink.
	ErrInput = errors.New("cannot read the input")
	// ErrTooLarge is the ErrInput for input that exceeds Options.MaxBytes.
	ErrTooLarge = errors.New("input is too large")
)

// Ingest submits every record in r and waits for all outcomes. If the input is corrupt, the preceding records are stored and counted, and
// the error wraps ErrInput. Canceling ctx does not interrupt a blocked Read.
//
// Parquet is read in place if r is an io.ReaderAt and an io.Seeker, and otherwise from a temporary copy.
func Ingest(ctx context.Context, sink ingest.Sink, r io.Reader, o Options) (Summary, error) {
	in := &input{source: r}
	in.batcher = batcher{ctx: ctx, sink: sink, source: o.Name, outcomes: outcomeAggregator{onReject: o.OnReject}}
	in.options = o
	in.batcher.mu.Lock()
	readErr := in.readInput()
	in.json.close()
	summary, err := in.batcher.finish()
	if err == nil && readErr != nil {
		err = fmt.Errorf("%w: %w", ErrInput, readErr)
	}
	return summary, err
}

// input is the state of one call of Ingest.
type input struct {
	options Options
	source  io.Reader
	batcher batcher
	mapping *schema.Mapping // Options.Mapping, or nil
	json    jsonReader
	limit   limitedReader
}

// Read reads the source. If it blocks for lingerTimeout, the batcher submits its pending records.
func (in *input) Read(p []byte) (int, error) {
	if err := in.batcher.beginWait(); err != nil {
		return 0, err
	}
	defer in.batcher.endWait()
	return in.source.Read(p)
}

func (in *input) readInput() error {
	o := &in.options
	if err := errors.Join(o.Format.CheckSupported(), in.prepareOptions()); err != nil {
		return err
	}
	in.limit = limitedReader{in: in, maxBytes: o.MaxBytes}
	in.json.reset(&in.limit, &in.batcher)
	if !in.json.fill() {
		return in.json.getError()
	}
	// Uncompressed JSON, the common case, is read directly into the chunks' blocks.
	if o.Format == "" && len(o.Dialect.Columns) > 0 {
		o.Format = CSV
	}
	if (o.Format == "" || o.Format.isJSON()) && bytes.HasPrefix(bytes.TrimLeft(in.json.data, "[ \r\n"), []byte("{")) {
		return in.readJSON()
	}
	sourcePrefix := string(in.json.data)
	decompress := table.Decompress
	if o.MaxBytes > 0 {
		decompress = table.DecompressRequest
	}
	content, err := decompress(in.json.newRemainderReader())
	if err != nil {
		return err
	}
	defer content.Close() //nolint:errcheck // reading has reported any error
	return in.readContent(&limitedReader{in: content, maxBytes: o.MaxBytes}, sourcePrefix)
}

func (in *input) readJSON() error {
	if err := in.renameFields(); err != nil {
		return err
	}
	if in.json.options = &in.options; in.mapping != nil {
		in.json.mapping = in.mapping.Spec()
	}
	return in.json.readRecords()
}

// limitedReader returns ErrTooLarge where io.LimitReader would return io.EOF.
type limitedReader struct {
	in                  io.Reader
	maxBytes, byteCount int64
}

func (l *limitedReader) Read(p []byte) (int, error) {
	n, err := l.in.Read(p)
	if limitErr := l.chargeBytes(n); limitErr != nil {
		return int(max(int64(n)-(l.byteCount-l.maxBytes), 0)), limitErr
	}
	return n, err
}

func (l *limitedReader) chargeBytes(n int) error {
	if l.byteCount += int64(n); l.maxBytes > 0 && l.byteCount > l.maxBytes {
		return fmt.Errorf("%w: the limit is %d bytes, after decompression", ErrTooLarge, l.maxBytes)
	}
	return nil
}

// prepareOptions validates the mapping and options. The sink applies them, so that rejects are stored unmodified.
func (in *input) prepareOptions() (err error) {
	o := &in.options
	if o.Mapping != "" {
		if in.mapping, err = o.Schema.Mapping(o.Mapping); err != nil {
			return err
		}
	}
	in.batcher.mapping, in.batcher.options = o.Mapping, ingest.RecordOptions{CRS: o.CRS, DateOrder: o.DateOrder, DateField: o.DateField, CoordinateScale: o.CoordinateScale}
	return in.checkOptions()
}

// renameFields enables per-record renaming for JSON. Tables are renamed once, in the header.
func (in *input) renameFields() error {
	in.batcher.options.Rename = in.options.Rename
	return in.checkOptions()
}

func (in *input) checkOptions() error {
	_, err := ingest.NewTransformer(in.options.Schema, "", in.batcher.options)
	return err
}
