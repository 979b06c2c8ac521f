// Package bitmap indexes events: it keeps a bitmap of entity ordinals per indexed value and day, and maintains the postings.
//
// A batch appends entries to a few index log rows, however many values it has. Compaction merges them into blocks per value. A reader reads
// the log before the blocks, so it cannot miss an entry that is compacted concurrently.
package bitmap

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// ActiveEntitiesDimension is the valueless dimension of every event. Its bitmaps hold each day's active entities.
const ActiveEntitiesDimension = ""

var errCorrupt = fmt.Errorf("%w: invalid bitmap block or index log entry", store.ErrCorrupt)

// Key identifies the bitmaps or postings of one value: its dimension, then the value, or each value of a composite dimension.
type Key string

// NewKey returns the key of a bitmap.
func NewKey(dimension string, values ...schema.Value) Key {
	key := appendDimension(make([]byte, 0, 64), dimension)
	start := len(key)
	for _, v := range values {
		key = v.AppendKey(key)
	}
	return Key(hashIfTooLong(key, start))
}

// NewPostingKey returns the key of v's postings, if v is a valid entity id.
func NewPostingKey(dimension string, v schema.Value) (Key, bool) {
	if v = v.AsEntity(); v.Kind == schema.None {
		return "", false
	}
	return NewKey(dimension, v), true
}

const firstCustomDimensionCode = 8 // codes below this are for built-in dimensions

func appendDimension(dst []byte, name string) []byte {
	builtIn := schema.BuiltInDimensions()
	if code := slices.Index(builtIn[:], name); code >= 0 {
		return append(dst, byte(code))
	}
	return append(binary.AppendUvarint(dst, uint64(firstCustomDimensionCode+len(name))), name...)
}

// hashIfTooLong replaces key[start:] by its hash if it would not fit a row key. Only a composite of many long values is that long.
func hashIfTooLong(key []byte, start int) []byte {
	const maxValueBytes = 1 << 10
	if len(key)-start <= maxValueBytes {
		return key
	}
	return schema.Text(fmt.Sprintf("%x", xxh3.Hash128(key[start:]).Bytes())).AppendKey(key[:start:start])
}

// Split returns the key's dimension, and its value or the first of them.
func (k Key) Split() (dimension string, v schema.Value) {
	r := wire.NewReader(wire.UnsafeBytes(string(k)))
	builtIn := schema.BuiltInDimensions()
	if code := r.ReadUint(); code < uint64(len(builtIn)) {
		dimension = builtIn[code]
	} else {
		dimension = wire.UnsafeString(r.ReadN(int(code) - firstCustomDimensionCode))
	}
	return dimension, schema.ReadKey(&r)
}

func (k Key) String() string {
	dimension, v := k.Split()
	if dimension == ActiveEntitiesDimension {
		return "the set of active entities"
	}
	return dimension + " " + v.String()
}

func (k Key) encodeRow() []byte { return store.NewRowKey(string(k)) }

// SplitDimension returns the components of a composite dimension, or else the dimension itself.
func SplitDimension(dimension string) []string {
	if dimension == ActiveEntitiesDimension {
		return nil
	}
	return strings.Split(dimension, "+")
}

func (k Key) getPostingBucket(s *journal.Settings) int {
	return int(store.HashRowName(string(k))) * s.Buckets >> 16
}

// partitionsPerBucket is the number of rows of sorted runs for each posting bucket. It is part of the stored format.
const partitionsPerBucket = 16

// getPartition returns the number of k's row of sorted runs. Divided by partitionsPerBucket, it is k's posting bucket.
func (k Key) getPartition(s *journal.Settings) int {
	return int(store.HashRowName(string(k))) * s.Buckets * partitionsPerBucket >> 16
}

// encodePartitionRows returns the rows of the partitions' sorted runs. No Key has their prefix.
func encodePartitionRows(partitions ...int) [][]byte {
	rows := make([][]byte, len(partitions))
	for i, partition := range partitions {
		rows[i] = store.NewRowKey(string(binary.AppendUvarint([]byte{0x07}, uint64(partition))))
	}
	return rows
}

// A dimension's bitmaps use a few adjacent buckets, so that a breakdown reads only those.
func countBitmapBuckets(s *journal.Settings) int { return max(s.Buckets/64, 1) }

func getFirstBitmapBucket(s *journal.Settings, dimension string) int {
	return int(store.HashRowName(dimension)) % s.Buckets
}

func (k Key) getBitmapBucket(s *journal.Settings) int {
	dimension, _ := k.Split()
	return (getFirstBitmapBucket(s, dimension) + int(store.HashRowName(string(k)))%countBitmapBuckets(s)) % s.Buckets
}

// encodeValueListRow returns the row that lists dimension's keys with compacted bitmaps. No Key has its prefix.
func encodeValueListRow(dimension string) []byte { return store.NewRowKey("\x07" + dimension) }

func eachLogEntry(value []byte, visit func(k Key, payload []byte) error) error {
	for r := wire.NewReader(value); r.Len() > 0; {
		key, payload := r.ReadBytes(), r.ReadBytes()
		if r.IsCorrupt() {
			return errCorrupt
		}
		if err := visit(Key(wire.UnsafeString(key)), payload); err != nil {
			return err
		}
	}
	return nil
}
