package block

import (
	"encoding/binary"
	"slices"
	"strings"
	"unique"
	"unsafe"

	"github.com/maypok86/otter/v2"
	"github.com/zeebo/xxh3"

	"spoor/schema"
)

// maxCachedColumns bounds the columns that one block accumulates from different queries.
const maxCachedColumns = 32

// ColumnCache is a bounded cache of the decoded times and fields of one store's compacted blocks. It needs no invalidation: a block is
// immutable, its name is never reused, and a reader applies windows and erasures afterwards. It is safe for concurrent use.
type ColumnCache struct {
	runs *otter.Cache[xxh3.Uint128, *columnarRun]
}

// NewColumnCache returns a cache that uses at most about maxBytes.
func NewColumnCache(maxBytes int) *ColumnCache {
	return &ColumnCache{otter.Must(&otter.Options[xxh3.Uint128, *columnarRun]{MaximumWeight: uint64(maxBytes),
		Weigher: func(_ xxh3.Uint128, r *columnarRun) uint32 { return uint32(r.estimateBytes()) }})}
}

func computeCacheKey(row []byte, meta *Meta) xxh3.Uint128 {
	var buffer [96]byte
	key := append(append(buffer[:0], row...), meta.Column...)
	for _, n := range [...]int64{int64(meta.First), int64(meta.Last), int64(meta.Count), int64(meta.Size)} {
		key = binary.LittleEndian.AppendUint64(key, uint64(n))
	}
	return xxh3.Hash128(key)
}

// getRun returns nil if the block is not cached. The result is immutable, and may lack some columns.
func (c *ColumnCache) getRun(row []byte, meta *Meta) *columnarRun {
	if c == nil {
		return nil
	}
	r, _ := c.runs.GetIfPresent(computeCacheKey(row, meta))
	return r
}

// putRun caches a copy of decoded, with the other columns of previous, which may be nil.
func (c *ColumnCache) putRun(row []byte, meta *Meta, previous, decoded *columnarRun) {
	r := new(columnarRun)
	if previous == nil || len(previous.columns)+len(decoded.columns) > maxCachedColumns {
		r.entity, r.times = strings.Clone(decoded.entity), slices.Clone(decoded.times)
	} else {
		*r = *previous
	}
	r.columns = append(make([]decodedColumn, 0, len(r.columns)+len(decoded.columns)), r.columns...)
	for i := range decoded.columns {
		if column := &decoded.columns[i]; r.findColumn(column.name) == nil {
			r.columns = append(r.columns, column.clone())
		}
	}
	c.runs.Set(computeCacheKey(row, meta), r)
}

func (c *decodedColumn) countTextBytes() (size int) {
	for i := range c.values {
		size += len(c.values[i].Text)
	}
	return size
}

// clone copies all of the column's text into one allocation.
func (c *decodedColumn) clone() decodedColumn {
	var text strings.Builder
	text.Grow(c.countTextBytes())
	clone := decodedColumn{name: unique.Make(c.name).Value()} // a shared name stays in the CPU cache
	if len(c.values) > 0 {
		clone.values, clone.codes = slices.Clone(c.values), slices.Clone(c.codes)
	}
	for i := range clone.values {
		v := &clone.values[i]
		text.WriteString(v.Text)
		v.Text = text.String()[text.Len()-len(v.Text):]
	}
	return clone
}

func (r *columnarRun) estimateBytes() int {
	const entryOverheadBytes = 192
	size := entryOverheadBytes + len(r.entity) + cap(r.times)*int(unsafe.Sizeof(schema.Time(0))) + cap(r.columns)*int(unsafe.Sizeof(decodedColumn{}))
	for i := range r.columns {
		c := &r.columns[i]
		size += c.countTextBytes() + cap(c.values)*int(unsafe.Sizeof(schema.Value{})) + 2*cap(c.codes)
	}
	return size
}
