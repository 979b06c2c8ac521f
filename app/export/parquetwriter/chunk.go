package parquetwriter

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	// A page is compressed while it is still in the CPU cache.
	maxPageBytes = 128 << 10
	// Once a dictionary has maxDictionaryBytes, the chunk's later pages have plain values.
	maxDictionaryBytes = 1 << 20
	// Longer strings are not copied to the footer as statistics.
	maxStatisticBytes = 512
)

// chunk is a leaf column's part of the current row group.
type chunk struct {
	// The current page. It has indexes if usesDictionary is set, and otherwise values.
	repetitionLevels, definitionLevels, values []byte
	indexes                                    []int32
	bitCount                                   uint

	usesDictionary bool
	hasPlainValues bool
	lastText       string
	lastIndex      int32

	minInt, maxInt       int64
	minDouble, maxDouble float64

	dictionaryPage []byte
	pages          [][]byte
	metadata       format.ColumnMetaData
}

// resetChunk starts a chunk, and retains the buffers.
func (c *Column) resetChunk() {
	c.dictionary.reset()
	c.chunk = chunk{
		repetitionLevels: c.repetitionLevels[:0], definitionLevels: c.definitionLevels[:0], values: c.values[:0], indexes: c.indexes[:0],
		usesDictionary: c.field.Type == String && !c.field.Unique || c.field.HasFewValues,
		minInt:         math.MaxInt64, maxInt: math.MinInt64, minDouble: math.Inf(1), maxDouble: math.Inf(-1),
		metadata: format.ColumnMetaData{
			Type: physicalTypes[c.field.Type], PathInSchema: c.path, Codec: format.Snappy, Encoding: []format.Encoding{format.Plain, format.RLE},
		},
	}
}

// getBufferCapacity returns the approximate bytes that resetChunk retains.
func (c *Column) getBufferCapacity() int {
	return cap(c.repetitionLevels) + cap(c.definitionLevels) + cap(c.values) + 4*cap(c.indexes) + 3*cap(c.dictionary.plainValues)
}

func (c *Column) freeBuffers() { c.chunk, *c.dictionary = chunk{}, dictionary{} }

func (c *chunk) getPageSize() int {
	return len(c.repetitionLevels) + len(c.definitionLevels) + len(c.values) + 4*len(c.indexes)
}

// pageEncoder has the scratch buffers that a RowWriter's columns share, and the first error.
type pageEncoder struct {
	body, encoded, compressed []byte
	pages                     pageArena
	err                       error
}

// pageArena holds the pages of a row group. Reusing its slabs saves a page fault for each 4 KB of output.
type pageArena struct {
	slabs     [][]byte
	slabIndex int
}

// concatenate returns a copy of header and body that is valid until reset.
func (a *pageArena) concatenate(header, body []byte) []byte {
	const slabBytes = 1 << 20
	size := len(header) + len(body)
	if size > slabBytes/4 { // at most a quarter of a slab is left unused
		return slices.Concat(header, body)
	}
	if a.slabIndex < len(a.slabs) && len(a.slabs[a.slabIndex])+size > slabBytes {
		a.slabIndex++
	}
	if a.slabIndex == len(a.slabs) {
		a.slabs = append(a.slabs, make([]byte, 0, slabBytes))
	}
	slab := append(append(a.slabs[a.slabIndex], header...), body...)
	a.slabs[a.slabIndex] = slab
	return slab[len(slab)-size:]
}

func (a *pageArena) reset() {
	for i := range a.slabs {
		a.slabs[i] = a.slabs[i][:0]
	}
	a.slabIndex = 0
}

func (e *pageEncoder) appendLevels(levels []byte, maxLevel byte) {
	if maxLevel == 0 {
		return
	}
	encoding := rle.Encoding{BitWidth: bits.Len8(maxLevel)}
	encoded, err := encoding.EncodeLevels(e.encoded[:0], levels)
	e.encoded, e.err = encoded, cmp.Or(e.err, err)
	e.body = append(binary.LittleEndian.AppendUint32(e.body, uint32(len(encoded))), encoded...)
}

// encodePage returns header and the compressed body, and adds their sizes to metadata.
func (e *pageEncoder) encodePage(header format.PageHeader, body []byte, metadata *format.ColumnMetaData) []byte {
	e.compressed = s2.EncodeSnappy(e.compressed[:cap(e.compressed)], body)
	header.UncompressedPageSize, header.CompressedPageSize, header.CRC = int32(len(body)), int32(len(e.compressed)), int32(crc32.ChecksumIEEE(e.compressed))
	prefix, err := thrift.Marshal(new(thrift.CompactProtocol), &header)
	e.err = cmp.Or(e.err, err)
	metadata.TotalUncompressedSize += int64(len(prefix) + len(body))
	metadata.TotalCompressedSize += int64(len(prefix) + len(e.compressed))
	return e.pages.concatenate(prefix, e.compressed)
}

func (c *Column) endPage(e *pageEncoder) {
	if len(c.definitionLevels) == 0 {
		return
	}
	e.body = e.body[:0]
	e.appendLevels(c.repetitionLevels, c.repetitionLevel)
	e.appendLevels(c.definitionLevels, c.definitionLevel)
	header := format.DataPageHeader{NumValues: int32(len(c.definitionLevels)), DefinitionLevelEncoding: format.RLE, RepetitionLevelEncoding: format.RLE}
	header.Statistics.NullCount = int64(len(c.definitionLevels) - bytes.Count(c.definitionLevels, []byte{c.definitionLevel}))
	body := c.values
	if len(c.indexes) > 0 {
		encoded, err := new(rle.DictionaryEncoding).EncodeInt32(e.encoded[:0], c.indexes)
		header.Encoding, body, e.encoded, e.err = format.RLEDictionary, encoded, encoded, cmp.Or(e.err, err)
	}
	if len(e.body) > 0 {
		e.body = append(e.body, body...)
		body = e.body
	}
	c.pages = append(c.pages, e.encodePage(format.PageHeader{Type: format.DataPage, DataPageHeader: thrift.New(header)}, body, &c.metadata))
	c.metadata.NumValues += int64(header.NumValues)
	c.metadata.Statistics.NullCount += header.Statistics.NullCount
	c.hasPlainValues = c.hasPlainValues || len(c.values) > 0
	c.repetitionLevels, c.definitionLevels, c.values, c.indexes, c.bitCount = c.repetitionLevels[:0], c.definitionLevels[:0], c.values[:0], c.indexes[:0], 0
	c.usesDictionary = c.usesDictionary && len(c.dictionary.plainValues) < maxDictionaryBytes
}

// endChunk encodes the last page, the dictionary and the statistics.
func (c *Column) endChunk(e *pageEncoder) {
	c.endPage(e)
	statistics := &c.metadata.Statistics
	encode := func(n uint64) []byte { return binary.LittleEndian.AppendUint64(nil, n) }
	switch {
	case c.minInt <= c.maxInt:
		statistics.MinValue, statistics.MaxValue = encode(uint64(c.minInt)), encode(uint64(c.maxInt))
	case c.minDouble <= c.maxDouble:
		statistics.MinValue, statistics.MaxValue = encode(math.Float64bits(c.minDouble)), encode(math.Float64bits(c.maxDouble))
	case c.dictionary.entryCount > 0 && !c.hasPlainValues:
		if minText, maxText := c.dictionary.findBounds(); minText != "" && max(len(minText), len(maxText)) <= maxStatisticBytes {
			statistics.MinValue, statistics.MaxValue = []byte(minText), []byte(maxText)
		}
	}
	if c.dictionary.entryCount > 0 {
		header := thrift.New(format.DictionaryPageHeader{NumValues: c.dictionary.entryCount})
		c.dictionaryPage = e.encodePage(format.PageHeader{Type: format.DictionaryPage, DictionaryPageHeader: header}, c.dictionary.plainValues, &c.metadata)
		c.metadata.Encoding = append(c.metadata.Encoding, format.RLEDictionary)
	}
}
