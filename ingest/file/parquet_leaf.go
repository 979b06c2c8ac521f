package file

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"

	"spoor/schema"
)

// leafReader reads a leaf column's pages into a schema.Column. A dictionary's values are converted once, not once for each row.
type leafReader struct {
	column    *parquet.Column
	converter valueConverter
	slotLevel byte // see parquetNode

	pages      parquet.Pages
	dictionary []schema.Value

	// The current page, and how many of its entries and values are read. An entry is a value, a null or an empty list.
	page                                 parquet.Page
	pageValues                           encoding.Values
	entryCount, entryOffset, valueOffset int

	// The levels of the entries that readRows last read.
	repetitionLevels, definitionLevels []byte
}

func (l *leafReader) open(group parquet.RowGroup) {
	l.pages, l.dictionary, l.entryCount, l.entryOffset = group.ColumnChunks()[l.column.Index()].Pages(), nil, 0, 0
}

func (l *leafReader) close() error {
	parquet.Release(l.page)
	l.page = nil
	return l.pages.Close()
}

func (l *leafReader) readPage() error {
	parquet.Release(l.page)
	var err error
	if l.page, err = l.pages.ReadPage(); err != nil {
		return err
	}
	l.pageValues, l.entryCount, l.entryOffset, l.valueOffset = l.page.Data(), int(l.page.NumValues()), 0, 0
	if dictionary := l.page.Dictionary(); dictionary != nil && l.dictionary == nil {
		l.dictionary = l.appendValues(nil, dictionary.Page().Data(), 0, dictionary.Len())
	}
	return nil
}

// readRows reads the next rowCount rows, or fewer at the end of the column chunk.
func (l *leafReader) readRows(out *schema.Column, rowCount int) error {
	isRepeated := l.column.MaxRepetitionLevel() > 0
	l.repetitionLevels, l.definitionLevels = l.repetitionLevels[:0], l.definitionLevels[:0]
	for rowCount > 0 || isRepeated { // a repeated row may continue in the next page
		if l.entryOffset == l.entryCount {
			if err := l.readPage(); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
		}
		start, end := l.entryOffset, l.entryOffset
		if isRepeated {
			for levels := l.page.RepetitionLevels(); end < l.entryCount && (rowCount > 0 || levels[end] != 0); end++ {
				if levels[end] == 0 {
					rowCount--
				}
			}
		} else {
			end = min(start+rowCount, l.entryCount)
			rowCount -= end - start
		}
		l.repetitionLevels = appendLevels(l.repetitionLevels, l.page.RepetitionLevels(), start, end)
		l.definitionLevels = appendLevels(l.definitionLevels, l.page.DefinitionLevels(), start, end)
		l.appendSlots(out, l.definitionLevels[len(l.definitionLevels)-(end-start):])
		if l.entryOffset = end; end < l.entryCount {
			break
		}
	}
	out.Dictionary = l.dictionary
	return nil
}

// appendLevels appends levels[start:end]. A page omits levels whose maximum is 0.
func appendLevels(dst, levels []byte, start, end int) []byte {
	if len(levels) == 0 {
		return append(dst, make([]byte, end-start)...)
	}
	return append(dst, levels[start:end]...)
}

func (l *leafReader) appendSlots(out *schema.Column, definitionLevels []byte) {
	presentLevel, indexes := byte(l.column.MaxDefinitionLevel()), slices.Grow(out.Indexes, len(definitionLevels))
	var dictionaryIndexes []int32
	if l.page.Dictionary() != nil {
		dictionaryIndexes = l.pageValues.Int32()[l.valueOffset:]
	}
	valueCount, firstValue := 0, len(out.Values)
	for _, level := range definitionLevels {
		switch {
		case level < l.slotLevel:
		case level != presentLevel:
			indexes = append(indexes, 0)
		case dictionaryIndexes != nil:
			indexes, valueCount = append(indexes, dictionaryIndexes[valueCount]+1), valueCount+1
		default:
			indexes, valueCount = append(indexes, ^int32(firstValue+valueCount)), valueCount+1
		}
	}
	if dictionaryIndexes == nil {
		out.Values = l.appendValues(out.Values, l.pageValues, l.valueOffset, l.valueOffset+valueCount)
	}
	out.Indexes, l.valueOffset = indexes, l.valueOffset+valueCount
}

// appendValues converts values[start:end]. The results do not alias the page, which the library reuses.
func (l *leafReader) appendValues(dst []schema.Value, values encoding.Values, start, end int) []schema.Value {
	dst = slices.Grow(dst, end-start)
	data, offsets := values.Data()
	kind, order := values.Kind(), binary.NativeEndian
	if kind == encoding.ByteArray && start < end {
		if converted, ok := l.converter.tryAppendStrings(dst, data, offsets[start:end+1]); ok {
			return converted
		}
	}
	for i := start; i < end; i++ {
		var v parquet.Value
		switch kind {
		case encoding.Boolean:
			v = parquet.BooleanValue(data[i/8]>>(i%8)&1 != 0)
		case encoding.Int32:
			v = parquet.Int32Value(int32(order.Uint32(data[4*i:])))
		case encoding.Int64:
			v = parquet.Int64Value(int64(order.Uint64(data[8*i:])))
		case encoding.Int96:
			v = parquet.Int96Value(values.Int96()[i])
		case encoding.Float:
			v = parquet.FloatValue(values.Float()[i])
		case encoding.Double:
			v = parquet.DoubleValue(values.Double()[i])
		case encoding.ByteArray:
			v = parquet.ByteArrayValue(data[offsets[i]:offsets[i+1]])
		case encoding.FixedLenByteArray:
			_, size := values.FixedLenByteArray()
			v = parquet.FixedLenByteArrayValue(data[size*i : size*(i+1)])
		}
		dst = append(dst, l.converter.convertValue(v))
	}
	return dst
}
