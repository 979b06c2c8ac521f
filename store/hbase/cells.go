package hbase

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"spoor/store"
	"spoor/store/hbase/internal/hfile"
)

const cellWriterBufferBytes = 8 << 20

// CellWriter writes a plain HBase table for other clients. A row is an entity, a column is d:DIMENSION=VALUE, a timestamp is an event time
// in milliseconds, and a value is a count, as a Java long. It is not safe for concurrent use.
type CellWriter struct {
	client        *client
	table         string
	cells         []store.Cell
	timestamps    []int64
	bufferedBytes int
}

// OpenCellWriter opens a table in the URL's namespace, and creates either if it is missing.
func OpenCellWriter(ctx context.Context, u *url.URL, table string) (*CellWriter, error) {
	if !validNamePattern.MatchString(table) || slices.ContainsFunc(store.ListTables(), func(t store.Table) bool { return t.String() == table }) {
		return nil, fmt.Errorf("invalid export table name %q: use letters, digits and _, and not the name of a store table", table)
	}
	c, err := connect(ctx, u)
	if err != nil {
		return nil, err
	}
	d := c.defineTable(table)
	d.familyAttributes["VERSIONS"], d.familyAttributes["DATA_BLOCK_ENCODING"] = strconv.Itoa(math.MaxInt32), "FAST_DIFF"
	if err := c.ensureTables(ctx, []tableDefinition{d}, true); err != nil {
		c.close()
		return nil, err
	}
	return &CellWriter{client: c, table: table}, nil
}

// Add buffers a cell, and flushes a full buffer. A cell overwrites one with the same entity, dimension, value and time, so the caller must
// sum their counts first.
func (w *CellWriter) Add(ctx context.Context, entity, dimension, value string, millis, count int64) error {
	// The first = of a column ends the dimension.
	dimension = strings.ReplaceAll(strings.ReplaceAll(dimension, "%", "%25"), "=", "%3D")
	cell := store.Cell{Row: []byte(entity), Column: []byte(dimension + "=" + value), Value: binary.BigEndian.AppendUint64(nil, uint64(count))}
	if entity == "" || len(entity) > math.MaxInt16 || len(cell.Column) > store.MaxValueBytes || millis < 0 || millis == serverTimestamp {
		return fmt.Errorf("cell is outside HBase's limits: row of %d bytes, column of %d bytes, timestamp %d", len(entity), len(cell.Column), millis)
	}
	w.cells, w.timestamps = append(w.cells, cell), append(w.timestamps, millis)
	if w.bufferedBytes += hfile.GetEncodedSize(cell); w.bufferedBytes < cellWriterBufferBytes {
		return nil
	}
	return w.Flush(ctx)
}

// Flush makes the buffered cells durable. After an error it can be called again.
func (w *CellWriter) Flush(ctx context.Context) error {
	err := w.client.writeCells(ctx, len(w.cells), func(i int) (string, store.Cell, int64) { return w.table, w.cells[i], w.timestamps[i] })
	if err == nil {
		w.cells, w.timestamps, w.bufferedBytes = w.cells[:0], w.timestamps[:0], 0
	}
	return err
}

// Close closes the connections without flushing.
func (w *CellWriter) Close() error {
	w.client.close()
	return nil
}
