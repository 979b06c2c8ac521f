package file

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"

	"spoor/ingest"
	"spoor/internal/spool"
	"spoor/schema"
)

// readParquetInPlace reads the source by offset. If it cannot seek, stream is spooled instead.
func (in *input) readParquetInPlace(stream io.Reader) error {
	source, ok := in.source.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !ok {
		return in.spoolParquet(stream)
	}
	position, err := source.Seek(0, io.SeekCurrent)
	if err != nil { // the source cannot seek, as with a pipe
		return in.spoolParquet(stream)
	}
	end, err := source.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	start := position - in.limit.byteCount
	return in.readParquet(io.NewSectionReader(source, start, end-start), end-start)
}

// spoolParquet copies a stream to a private file, since Parquet's index is at its end.
func (in *input) spoolParquet(content io.Reader) error {
	var file spool.File
	defer file.Close()
	if _, err := io.Copy(&file, content); err != nil {
		return err
	}
	return in.readParquet(file.NewReader(), file.Size())
}

// emptyPageCodec accepts zero bytes as a compressed page. Some writers emit that for a version 2 page whose values are all null.
type emptyPageCodec struct{ compress.Codec }

func (c emptyPageCodec) Decode(dst, src []byte) ([]byte, error) {
	if len(src) == 0 {
		return dst[:0], nil
	}
	return c.Codec.Decode(dst, src)
}

var parquetOptions = []parquet.FileOption{
	parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), parquet.ReadBufferSize(16 << 10),
	parquet.FileCompressionCodecs(emptyPageCodec{&parquet.Snappy}, emptyPageCodec{&parquet.Gzip}, emptyPageCodec{&parquet.Brotli}, emptyPageCodec{&parquet.Lz4Raw}),
}

func (in *input) readParquet(source io.ReaderAt, size int64) (err error) {
	defer recoverParquetPanic(&err) // the library panics on corrupt metadata
	file, err := parquet.OpenFile(source, size, parquetOptions...)
	if err != nil {
		return wrapCorruptParquet(err)
	}
	decompressedLimit := limitedReader{maxBytes: in.options.MaxBytes}
	for _, group := range file.Metadata().RowGroups {
		if err := decompressedLimit.chargeBytes(int(group.TotalByteSize)); err != nil {
			return err
		}
	}
	builder, err := newNodeBuilder(file, source)
	if err != nil {
		return wrapCorruptParquet(err)
	}
	r := parquetReader{in: in}
	if err := r.selectColumns(file.Root().Columns(), builder); err != nil {
		return err
	}
	outputLimit := limitedReader{maxBytes: in.options.MaxBytes} // the rows may be far larger than the file
	return r.readTables(file, builder.leaves, func(columns []schema.Column, rowCount, rowBytes int) error {
		if err := outputLimit.chargeBytes(rowCount * rowBytes); err != nil {
			return err
		}
		if r.layout == nil {
			r.addExportedEvents(&columns[0])
		} else {
			r.addRows(columns, rowCount, rowBytes)
		}
		if err := in.batcher.beginWait(); err != nil {
			return err
		}
		in.batcher.endWait()
		return nil
	})
}

func wrapCorruptParquet(cause error) error {
	return fmt.Errorf("the Parquet file is truncated or corrupt: %w", cause)
}

// parquetReader submits the rows of a file, a table of about one chunk at a time.
type parquetReader struct {
	in       *input
	nodes    []*parquetNode // nil for a column that is not read
	layout   *layout        // nil for a file from `spoor export`, of which only the column of events is read
	rowCount int64
	event    []byte
	// columnPool has the *[]schema.Column of tables that the sink has released.
	columnPool sync.Pool
}

func (r *parquetReader) selectColumns(columns []*parquet.Column, builder *nodeBuilder) error {
	header := make([]string, len(columns))
	for i, column := range columns {
		header[i] = column.Name()
	}
	eventColumn, err := r.in.findEventColumn(header)
	if err != nil {
		return err
	}
	if eventColumn >= 0 {
		if column := columns[eventColumn]; !column.Leaf() || column.Repeated() {
			return errors.New("column json is not text")
		}
		r.nodes = []*parquetNode{builder.buildNode(columns[eventColumn], nodeLevels{})}
		r.nodes[0].firstLeaf.converter.logicalType = rawBytesType{}
		return nil
	}
	if r.layout, err = r.in.newLayout(header); err != nil {
		return err
	}
	r.nodes = make([]*parquetNode, len(columns))
	for i, column := range columns {
		if r.in.mapping == nil || !slices.Contains(r.in.mapping.Spec().Drop, r.layout.names[i]) {
			r.nodes[i] = builder.buildNode(column, nodeLevels{})
			r.nodes[i].firstLeaf.converter.mayHoldJSON = column.Leaf() && r.layout.roles[i] == nestedRole
		}
	}
	return builder.err
}

// estimateRowBytes returns the average size of a row group's rows, as JSON.
func estimateRowBytes(file *parquet.File, groupIndex int, leaves []*leafReader) int {
	const valueBytes = 16 // for the name and punctuation, and for a value in a dictionary
	group := &file.Metadata().RowGroups[groupIndex]
	var size int64
	for _, leaf := range leaves {
		chunk := &group.Columns[leaf.column.Index()].MetaData
		size += chunk.TotalUncompressedSize + valueBytes*chunk.NumValues
	}
	return int(min(max(size/max(group.NumRows, 1), valueBytes), ingest.ChunkBytes))
}

// tableVisitor receives a column for each node, with rowCount rows of about rowBytes each.
type tableVisitor func(columns []schema.Column, rowCount, rowBytes int) error

func (r *parquetReader) readTables(file *parquet.File, leaves []*leafReader, visit tableVisitor) error {
	for i, group := range file.RowGroups() {
		if err := r.readGroup(group, leaves, estimateRowBytes(file, i, leaves), visit); err != nil {
			return err
		}
	}
	return nil
}

func (r *parquetReader) readGroup(group parquet.RowGroup, leaves []*leafReader, rowBytes int, visit tableVisitor) (err error) {
	for _, leaf := range leaves {
		leaf.open(group)
		defer func() { err = errors.Join(err, leaf.close()) }()
	}
	tableRows := min((ingest.ChunkBytes+rowBytes-1)/rowBytes, ingest.MaxChunkRecords)
	for remainingRows := group.NumRows(); remainingRows > 0; remainingRows -= int64(tableRows) {
		rowCount := int(min(remainingRows, int64(tableRows)))
		columns, err := r.readColumns(rowCount)
		if err != nil {
			return wrapCorruptParquet(fmt.Errorf("row %d or a later one cannot be read: %w", r.rowCount+1, err))
		}
		if err := visit(columns, rowCount, rowBytes); err != nil {
			return err
		}
	}
	return nil
}

func (r *parquetReader) readColumns(rowCount int) (columns []schema.Column, err error) {
	if released, ok := r.columnPool.Get().(*[]schema.Column); ok {
		columns = *released
	} else {
		columns = make([]schema.Column, len(r.nodes))
	}
	for i, node := range r.nodes {
		if node == nil {
			columns[i].Indexes = append(columns[i].Indexes[:0], make([]int32, rowCount)...)
		} else if err := node.readRows(&columns[i], rowCount); err != nil {
			return nil, err
		} else if len(columns[i].Indexes) != rowCount {
			return nil, fmt.Errorf("column %s has too few rows", node.name)
		}
	}
	return columns, nil
}

func (r *parquetReader) addExportedEvents(events *schema.Column) {
	for slot := range events.Indexes {
		r.rowCount++
		r.in.batcher.addRecord(convertExportedEvent(&r.event, events.GetScalar(slot).Text, r.rowCount), nil)
	}
}

func (r *parquetReader) addRows(columns []schema.Column, rowCount, rowBytes int) {
	table, targets := r.layout.newTable()
	parseErrors := map[int]string{}
	for i := range columns {
		columns[i].Name = targets[i].Name
		*targets[i] = columns[i]
		switch role := r.layout.roles[i]; {
		case r.nodes[i] == nil || columns[i].Kind != schema.ScalarColumn:
		case role == entityRole || role == idRole || role == linkedIDRole:
			findRoundedIDs(targets[i], r.nodes[i], parseErrors)
		case role == rowIndexRole:
			for slot := range rowCount {
				if v := targets[i].GetScalar(slot); v.Kind == schema.Number && v.Scale == 0 {
					targets[i].Indexes[slot] = 0
				}
			}
		}
	}
	r.layout.appendPartitionValues(targets, rowCount)
	r.in.batcher.beginTable(rowCount, rowBytes, func() { r.columnPool.Put(&columns) })
	for slot := range rowCount {
		r.rowCount++
		r.in.batcher.addRow(ingest.Record{Row: schema.Row{Table: table, Index: int32(slot), Size: int32(rowBytes)}, Line: r.rowCount, ParseError: parseErrors[slot]})
	}
}

// findRoundedIDs adds an error for each id that a floating-point column cannot distinguish from its successor.
func findRoundedIDs(ids *schema.Column, node *parquetNode, parseErrors map[int]string) {
	limit, isFloat := map[parquet.Kind]float64{parquet.Float: 1 << 24, parquet.Double: 1 << 53}[node.firstLeaf.column.Type().Kind()]
	for slot := 0; isFloat && slot < len(ids.Indexes); slot++ {
		if id := ids.GetScalar(slot); id.IsNumber() && math.Abs(id.Float()) >= limit {
			parseErrors[slot] = node.name + " is a floating-point column, which has rounded this id: export it again as text or whole numbers"
		}
	}
}
