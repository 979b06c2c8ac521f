package numbering

import (
	"unsafe"

	"hash/maphash"
)

// Bytes assigns consecutive indexes to byte strings, which it copies. It is twice as fast as a map, and does not allocate once it has
// grown. The zero value is ready to use.
type Bytes struct {
	slots      []slot // the hash table, whose length is a power of two; it is at most half full
	endOffsets []uint32
	keyData    []byte
}

// The seed is random, to prevent hash flooding.
var seed = maphash.MakeSeed()

type slot struct {
	hash   uint32
	number uint32 // the key's index plus 1, or 0 if the slot is free
}

// Reset removes all keys, and retains the memory.
func (b *Bytes) Reset() {
	if len(b.endOffsets) > 0 {
		b.slots = b.slots[:min(len(b.slots), computeSlotCount(len(b.endOffsets)))] // shrink the table, so that one large use does not slow all later ones
		clear(b.slots)
	}
	b.endOffsets, b.keyData = b.endOffsets[:0], b.keyData[:0]
}

func computeSlotCount(keys int) int {
	slots := 64
	for slots < 4*keys {
		slots *= 2
	}
	return slots
}

// Len is the number of keys.
func (b *Bytes) Len() int { return len(b.endOffsets) }

// Key returns the key at an index. The result is valid until Reset.
func (b *Bytes) Key(number int) string {
	var start uint32
	if number > 0 {
		start = b.endOffsets[number-1]
	}
	return unsafe.String(unsafe.SliceData(b.keyData[start:]), b.endOffsets[number]-start)
}

// Intern returns the index of key, adding it if necessary, and whether it was already present.
func (b *Bytes) Intern(key []byte) (int, bool) {
	if 2*len(b.endOffsets) >= len(b.slots) {
		b.grow()
	}
	hash, mask := uint32(maphash.Bytes(seed, key)), uint32(len(b.slots)-1)
	for index := hash; ; index++ {
		s := &b.slots[index&mask]
		if s.number == 0 {
			b.keyData = append(b.keyData, key...)
			b.endOffsets = append(b.endOffsets, uint32(len(b.keyData)))
			*s = slot{hash, uint32(len(b.endOffsets))}
			return len(b.endOffsets) - 1, false
		}
		if s.hash == hash && b.Key(int(s.number-1)) == string(key) {
			return int(s.number - 1), true
		}
	}
}

func (b *Bytes) grow() {
	old := b.slots
	b.slots = make([]slot, computeSlotCount(len(b.endOffsets)))
	for _, s := range old {
		for index := s.hash; s.number != 0; index++ {
			if free := &b.slots[index&uint32(len(b.slots)-1)]; free.number == 0 {
				*free = s
				break
			}
		}
	}
}
