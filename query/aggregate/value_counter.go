package aggregate

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/zeebo/xxh3"

	"spoor/schema"
)

// ValueCount is one value of a dimension, with the count of events in a window that contain it.
type ValueCount struct {
	Value   schema.Value  `json:"value"`
	Count   int64         `json:"count"`
	First   schema.Time   `json:"first"`
	Last    schema.Time   `json:"last"`
	Buckets []BucketCount `json:"versions,omitempty"` // the counts per period, oldest first, if a step was given

	lastEvent int64 // the last event counted, since a list may contain a value twice
}

// Add adds count events from first to last.
func (c *ValueCount) Add(first, last schema.Time, count int64) {
	if c.Count == 0 || first < c.First {
		c.First = first
	}
	c.Count, c.Last = c.Count+count, max(c.Last, last)
}

// BucketCount is an event count in one period.
type BucketCount struct {
	Time  schema.Time `json:"time"`
	Count int64       `json:"count"`
}

// AddBucketCount adds count to period, which must not precede the last bucket, and reports whether it appended a bucket.
func AddBucketCount(buckets *[]BucketCount, period schema.Time, count int64) bool {
	if n := len(*buckets); n > 0 && (*buckets)[n-1].Time == period {
		(*buckets)[n-1].Count += count
		return false
	}
	*buckets = append(*buckets, BucketCount{period, count})
	return true
}

// CompareByCount orders every list of values: by descending count, then by value.
func CompareByCount(a, b *ValueCount) int {
	if a.Count != b.Count {
		return cmp.Compare(b.Count, a.Count)
	}
	return a.Value.Compare(b.Value)
}

// SelectTopCounts returns the first n counts that follow after in CompareByCount order, and whether there are more.
func SelectTopCounts(counts []ValueCount, after *ValueCount, n int) (page []*ValueCount, more bool) {
	page = make([]*ValueCount, 0, min(len(counts), 2*n+1))
	var threshold *ValueCount
	truncate := func() {
		if slices.SortFunc(page, CompareByCount); len(page) > n {
			page, threshold, more = page[:n], page[n-1], true
		}
	}
	for i := range counts {
		if t := &counts[i]; (after == nil || CompareByCount(after, t) < 0) && (threshold == nil || CompareByCount(t, threshold) < 0) {
			if page = append(page, t); len(page) > 2*n {
				truncate()
			}
		}
	}
	truncate()
	return page, more
}

// ValueCounter holds the counts of one dimension's values, in order of first occurrence. The zero value is ready to use.
type ValueCounter struct {
	Counts []ValueCount
	// BorrowsText is set if the text of each added value stays valid until Reset, so that it need not be copied.
	BorrowsText bool

	// slots is an open-addressing table of 1 + an index in Counts. It is empty up to maxLinearSearchValues.
	slots     []int32
	lastIndex int
}

const maxLinearSearchValues = 12

// hashSeed is random, so that input cannot be chosen to collide.
var hashSeed = rand.Uint64()

func hashValue(v *schema.Value) uint64 {
	if v.Text != "" {
		return xxh3.HashStringSeed(v.Text, hashSeed)
	}
	const goldenRatio = 0x9e3779b97f4a7c15
	high, low := bits.Mul64(uint64(v.Int)^hashSeed, goldenRatio+uint64(v.Scale)<<1)
	high, low = bits.Mul64(high^low, goldenRatio)
	return high ^ low
}

// Reset removes all values, and retains the memory.
func (c *ValueCounter) Reset() { c.Counts, c.slots, c.lastIndex = c.Counts[:0], c.slots[:0], 0 }

// FindOrAdd returns the index of v in Counts, and appends it with a count of 0 if it is absent.
func (c *ValueCounter) FindOrAdd(v *schema.Value) int {
	// Events usually repeat the previous value.
	if c.lastIndex < len(c.Counts) && c.Counts[c.lastIndex].Value.Equal(*v) {
		return c.lastIndex
	}
	if len(c.slots) == 0 {
		for i := range c.Counts {
			if c.Counts[i].Value.Equal(*v) {
				c.lastIndex = i
				return i
			}
		}
	} else if slot := c.findSlot(v); *slot != 0 {
		c.lastIndex = int(*slot - 1)
		return c.lastIndex
	} else {
		*slot = int32(len(c.Counts) + 1)
	}
	n, value := len(c.Counts), *v
	if n == cap(c.Counts) {
		c.Counts = slices.Grow(c.Counts, min(3*n+2, max(n, 1024)))
	}
	if !c.BorrowsText {
		value = value.Clone()
	}
	if c.Counts, c.lastIndex = append(c.Counts, ValueCount{Value: value}), n; n >= maxLinearSearchValues && 2*n >= len(c.slots) {
		c.rebuildSlots()
	}
	return n
}

// findSlot returns the slot of v, or the empty one in which it belongs.
func (c *ValueCounter) findSlot(v *schema.Value) *int32 {
	mask := uint64(len(c.slots) - 1)
	for i := hashValue(v); ; i++ {
		if slot := &c.slots[i&mask]; *slot == 0 || c.Counts[*slot-1].Value.Equal(*v) {
			return slot
		}
	}
}

func (c *ValueCounter) rebuildSlots() {
	c.slots = append(c.slots[:0], make([]int32, 4<<bits.Len(uint(len(c.Counts)-1)))...)
	for i := range c.Counts {
		*c.findSlot(&c.Counts[i].Value) = int32(i + 1)
	}
}

// CountOnce counts v at t, and returns its index. isCounted is false if the last call for v had the same event, a positive number.
func (c *ValueCounter) CountOnce(v *schema.Value, t schema.Time, event int64) (index int, isCounted bool) {
	index = c.FindOrAdd(v)
	entry := &c.Counts[index]
	if entry.lastEvent == event {
		return index, false
	}
	entry.lastEvent = event
	entry.Add(t, t, 1)
	return index, true
}
