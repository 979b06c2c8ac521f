package trait

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/bitmap/internal/versioned"
	"spoor/internal/numbering"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

const (
	shardBits  = 16
	shardSize  = 1 << shardBits
	shardWords = shardSize / 64
	// pageSize is the number of values in a page of a shard's dictionary, so a shard has at most 256 pages.
	pageSize      = 256
	headerPage    = -1
	shardFormat   = 1
	shardsPerRead = 16
	valueBytes    = int(unsafe.Sizeof(schema.Value{}))
)

func getShardNumber(o dictionary.Ordinal) uint16 { return uint16(o >> shardBits) }

// bitset has a bit for each ordinal of a shard.
type bitset = [shardWords]uint64

// shard is the decoded header cell of one range of ordinals. It is immutable.
type shard struct {
	entityCount int
	// kindBounds has the first rank of each kind, and then the number of values.
	kindBounds [kindCount + 1]int
	// headerValues is the whole dictionary or, if that has several pages, the first value of each.
	headerValues []schema.Value
	// slices has bit i of each entity's code at index i. A code is the value's rank plus 1, or 0 for no value.
	slices []bitset
}

func (s *shard) countValues() int { return s.kindBounds[kindCount] }
func (s *shard) hasPages() bool   { return s.countValues() > pageSize }

func (s *shard) getCode(offset uint16) (code int) {
	for i := range s.slices {
		code |= int(s.slices[i][offset/64]>>(offset%64)&1) << i
	}
	return code
}

// selectAtLeast sets result to the entities whose code is at least code, which must be positive.
func (s *shard) selectAtLeast(result *bitset, code int) {
	if code>>len(s.slices) != 0 {
		clear(result[:])
		return
	}
	lowest := bits.TrailingZeros(uint(code))
	for w := 0; w < shardWords; w += 8 { // a cache line of result stays in registers
		words := (*[8]uint64)(s.slices[lowest][w:])
		r0, r1, r2, r3, r4, r5, r6, r7 := words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7]
		for i := lowest + 1; i < len(s.slices); i++ {
			if x := (*[8]uint64)(s.slices[i][w:]); code>>uint(i)&1 != 0 {
				r0, r1, r2, r3, r4, r5, r6, r7 = r0&x[0], r1&x[1], r2&x[2], r3&x[3], r4&x[4], r5&x[5], r6&x[6], r7&x[7]
			} else {
				r0, r1, r2, r3, r4, r5, r6, r7 = r0|x[0], r1|x[1], r2|x[2], r3|x[3], r4|x[4], r5|x[5], r6|x[6], r7|x[7]
			}
		}
		*(*[8]uint64)(result[w:]) = [8]uint64{r0, r1, r2, r3, r4, r5, r6, r7}
	}
}

// parseShard also returns the shard's size in memory.
func parseShard(stored []byte) (*shard, int, error) {
	r := wire.NewReader(stored)
	if r.Byte() != shardFormat {
		return nil, 0, errCorrupt
	}
	s := &shard{entityCount: int(min(r.ReadUint(), shardSize))}
	for kind := range kindCount {
		s.kindBounds[kind+1] = s.kindBounds[kind] + int(min(r.ReadUint(), shardSize))
	}
	expectedCount := s.countValues()
	if s.hasPages() {
		expectedCount = (expectedCount + pageSize - 1) / pageSize
	}
	headerValues, size, err := parsePage(r.ReadBytes())
	if err != nil || headerValues.countValues() != expectedCount || s.countValues() > shardSize {
		return nil, 0, errCorrupt
	}
	s.headerValues, s.slices = headerValues.appendValues(make([]schema.Value, 0, expectedCount)), make([]bitset, bits.Len(uint(s.countValues())))
	for i := range s.slices {
		set, err := versioned.ParseSet(r.ReadBytes())
		if err != nil || !set.IsEmpty() && set.Maximum() >= shardSize {
			return nil, 0, errCorrupt
		}
		set.WriteDenseTo(s.slices[i][:])
	}
	var outOfRange bitset
	if s.selectAtLeast(&outOfRange, s.countValues()+1); r.IsCorrupt() || r.Len() > 0 || outOfRange != (bitset{}) {
		return nil, 0, errCorrupt
	}
	return s, size + expectedCount*valueBytes + len(s.slices)*shardWords*8, nil
}

// shardEncoder reuses its memory between shards.
type shardEncoder struct {
	distinct numbering.Bytes
	// valueIndexes has, for each offset, the index of its value in distinct plus 1, or 0.
	valueIndexes [shardSize]int32
	values       []schema.Value
	sortKeys     []sortKey
}

type sortKey struct {
	float float64 // of a number, since comparing those of different scales is slow
	index int32
	kind  Kind
}

// encodeShard returns the header and the pages of a shard. Each of records is an offset (2) and an encoded value as bytes.
func (e *shardEncoder) encodeShard(records []byte) (header []byte, pages [][]byte) {
	e.internValues(records)
	var kindCounts [kindCount]int
	var headerValues []byte
	codes, hasPages := make([]int, len(e.values)+1), len(e.values) > pageSize
	for rank, key := range e.sortKeys {
		codes[key.index+1] = rank + 1
		kindCounts[key.kind]++
		encoded := e.distinct.Key(int(key.index))
		if hasPages && rank%pageSize == 0 {
			pages = append(pages, nil)
		}
		if !hasPages || rank%pageSize == 0 {
			headerValues = append(headerValues, encoded...)
		}
		if hasPages {
			pages[rank/pageSize] = append(pages[rank/pageSize], encoded...)
		}
	}
	bitSlices, entityCount := make([]bitset, bits.Len(uint(len(e.values)))), 0
	for offset, index := range &e.valueIndexes {
		entityCount += int(min(index, 1))
		for i, code := 0, codes[index]; i < len(bitSlices); i++ {
			bitSlices[i][offset/64] |= uint64(code>>i&1) << (offset % 64)
		}
	}
	header = binary.AppendUvarint([]byte{shardFormat}, uint64(entityCount))
	for _, count := range kindCounts {
		header = binary.AppendUvarint(header, uint64(count))
	}
	header = wire.AppendBytes(header, headerValues)
	for i := range bitSlices {
		header = wire.AppendBytes(header, ordinalset.Append(nil, roaring.FromDense(bitSlices[i][:], false)))
	}
	return header, pages
}

// internValues sets distinct, valueIndexes and values, and leaves sortKeys in order of value.
func (e *shardEncoder) internValues(records []byte) {
	e.distinct.Reset()
	clear(e.valueIndexes[:])
	e.values, e.sortKeys = e.values[:0], e.sortKeys[:0]
	for r := wire.NewReader(records); r.Len() > 0; {
		offset, encoded := binary.BigEndian.Uint16(r.ReadN(2)), r.ReadBytes()
		index, _ := e.distinct.Intern(encoded)
		if e.valueIndexes[offset] = int32(index) + 1; index < len(e.values) {
			continue
		}
		v := schema.ReadKey(new(wire.NewReader(encoded)))
		key := sortKey{index: int32(index), kind: GetKind(v)}
		if key.kind == Number {
			key.float = v.Float()
		}
		e.values, e.sortKeys = append(e.values, v), append(e.sortKeys, key)
	}
	slices.SortFunc(e.sortKeys, func(a, b sortKey) int {
		if a.kind != b.kind {
			return cmp.Compare(a.kind, b.kind)
		} else if a.float != b.float {
			return cmp.Compare(a.float, b.float)
		}
		return e.values[a.index].Compare(e.values[b.index])
	})
}

// cellLocation is a shard's header, or a page of its dictionary.
type cellLocation struct {
	version *versioned.Version
	shard   uint16
	page    int
}

func (l cellLocation) GetCacheKey() ordinalset.CacheKey {
	return ordinalset.CacheKey{Name: l.version.ID, From: schema.Day(-2 - l.page), To: schema.Day(l.shard)}
}

func (l cellLocation) encodeColumn() []byte {
	if l.page == headerPage {
		return versioned.EncodeColumn()
	}
	return versioned.EncodeColumn(byte(l.page))
}

func (l cellLocation) GetRange() store.Range {
	return store.NewColumnRange(l.version.EncodeRow(l.shard), l.encodeColumn())
}

// readDistinctCells is versioned.ReadCells for locations that may repeat.
func readDistinctCells[T any](ctx context.Context, s *Store, locations []cellLocation, parse func([]byte) (T, int, error)) ([]T, error) {
	if len(locations) == 0 {
		return nil, nil
	}
	var distinct numbering.Interner[cellLocation]
	indexes := make([]int, len(locations))
	for i, location := range locations {
		indexes[i], _ = distinct.Intern(location)
	}
	distinctCells, err := versioned.ReadCells(ctx, s.versions, distinct.Keys, parse)
	cells := make([]T, len(locations))
	for i, index := range indexes {
		cells[i] = distinctCells[index]
	}
	return cells, err
}

// eachShard visits the shards of v that have the given numbers, in order and in batches.
func (s *Store) eachShard(ctx context.Context, v *versioned.Version, numbers []uint16, visit func(locations []cellLocation, shards []*shard) error) error {
	for chunk := range slices.Chunk(numbers, shardsPerRead) {
		locations := make([]cellLocation, len(chunk))
		for i, number := range chunk {
			locations[i] = cellLocation{v, number, headerPage}
		}
		shards, err := versioned.ReadCells(ctx, s.versions, locations, parseShard)
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = visit(locations, shards)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readDictionary returns all the values of the shard at location, in order. The caller must not modify them.
func (s *Store) readDictionary(ctx context.Context, location cellLocation, header *shard) ([]schema.Value, error) {
	if !header.hasPages() {
		return header.headerValues, nil
	}
	locations := make([]cellLocation, len(header.headerValues))
	for page := range locations {
		locations[page] = cellLocation{location.version, location.shard, page}
	}
	pages, err := versioned.ReadCells(ctx, s.versions, locations, parsePage)
	if err != nil {
		return nil, err
	}
	values := make([]schema.Value, 0, header.countValues())
	for _, p := range pages {
		values = p.appendValues(values)
	}
	if len(values) != header.countValues() {
		return nil, errCorrupt
	}
	return values, nil
}
