// Package parquetwriter writes Parquet files whose schema is chosen at run time. Values go directly into page buffers, which is several
// times as fast as parquet-go's writer; the metadata and the RLE encoding are parquet-go's.
package parquetwriter

import (
	"bufio"
	"encoding/binary"
	"io"
	"sync"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	magic = "PAR1"
	// A row group is written once it holds maxGroupBytes of memory or has maxGroupRows.
	maxGroupBytes = 16 << 20
	maxGroupRows  = 1 << 20
	// SizeCheckRows is the number of rows between checks of page and row group sizes.
	SizeCheckRows = 64
)

// File is a Parquet file to which several RowWriters append row groups concurrently.
type File struct {
	fields []Field

	mu       sync.Mutex
	output   *bufio.Writer // its error is sticky, and Flush returns it
	offset   int64
	metadata format.FileMetaData
}

// NewFile starts a file with a top-level column for each of fields.
func NewFile(w io.Writer, fields []Field) *File {
	f := &File{fields: fields, output: bufio.NewWriter(w), metadata: format.FileMetaData{Version: 1, CreatedBy: "spoor version 1 (build 0)"}}
	f.metadata.Schema = appendSchema(nil, Field{Name: "schema", Type: Struct, Required: true, Children: fields})
	for _, element := range f.metadata.Schema {
		if element.Type.Valid {
			f.metadata.ColumnOrders = append(f.metadata.ColumnOrders, format.ColumnOrder{Value: new(format.TypeDefinedOrder)})
		}
	}
	f.writeBytes([]byte(magic))
	return f
}

func (f *File) writeBytes(data []byte) {
	_, _ = f.output.Write(data)
	f.offset += int64(len(data))
}

// Close writes the footer. Every RowWriter must have been flushed.
func (f *File) Close() error {
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), &f.metadata)
	if err != nil {
		return err
	}
	f.writeBytes(append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), magic...))
	return f.output.Flush()
}

// RowWriter buffers one row group at a time. A row is one value in each of Columns, and EndRows follows whole rows.
type RowWriter struct {
	Columns []*Column

	file     *File
	leaves   []*Column
	encoder  pageEncoder
	rowCount int64
}

// NewRowWriter returns a writer for use by one goroutine.
func (f *File) NewRowWriter() *RowWriter {
	root := newColumn(Field{Type: Struct, Required: true, Children: f.fields}, nil, 0, 0)
	return &RowWriter{Columns: root.Children, file: f, leaves: root.leaves}
}

// EndRows ends count rows, which should be at most SizeCheckRows, and writes the row group if it is full.
func (w *RowWriter) EndRows(count int) error {
	if w.rowCount += int64(count); w.rowCount%SizeCheckRows >= int64(count) { // no multiple of SizeCheckRows was reached
		return nil
	}
	groupBytes := 0
	for _, c := range w.leaves {
		dictionaryBytes := len(c.dictionary.plainValues)
		if c.getPageSize() >= maxPageBytes || dictionaryBytes >= maxDictionaryBytes && c.usesDictionary {
			c.endPage(&w.encoder)
		}
		groupBytes += c.getPageSize() + dictionaryBytes + int(c.metadata.TotalCompressedSize)
	}
	if groupBytes < maxGroupBytes && w.rowCount < maxGroupRows {
		return nil
	}
	return w.Flush()
}

// Flush writes the buffered rows as a row group.
func (w *RowWriter) Flush() error {
	if w.rowCount == 0 {
		return nil
	}
	bufferBytes := 0
	for _, c := range w.leaves {
		c.endChunk(&w.encoder)
		bufferBytes += c.getBufferCapacity()
	}
	if w.encoder.err != nil {
		return w.encoder.err
	}
	f := w.file
	f.mu.Lock()
	defer f.mu.Unlock()
	group := format.RowGroup{NumRows: w.rowCount, FileOffset: f.offset, Ordinal: int16(len(f.metadata.RowGroups))}
	for _, c := range w.leaves {
		if c.dictionaryPage != nil {
			c.metadata.DictionaryPageOffset = f.offset
			f.writeBytes(c.dictionaryPage)
		}
		c.metadata.DataPageOffset = f.offset
		for _, page := range c.pages {
			f.writeBytes(page)
		}
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: c.metadata})
		group.TotalByteSize += c.metadata.TotalUncompressedSize
		if bufferBytes > maxGroupBytes { // otherwise memory could grow to the sum of every column's peak
			c.freeBuffers()
		}
		c.resetChunk()
	}
	group.TotalCompressedSize = f.offset - group.FileOffset
	f.metadata.RowGroups, f.metadata.NumRows = append(f.metadata.RowGroups, group), f.metadata.NumRows+w.rowCount
	w.rowCount = 0
	w.encoder.pages.reset()
	return f.output.Flush()
}
