package parquetwriter

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"

	"spoor/internal/numbering"
	"spoor/internal/wire"
)

// Key identifies a string within a column, and is cheaper than the string to compute and to look up.
type Key struct {
	Low  uint64
	High uint32
}

// dictionary has the distinct values of a chunk. They are all added by text, or all by Key.
type dictionary struct {
	plainValues []byte
	entryCount  int32
	byText      numbering.Bytes
	byKey       []keySlot // a hash table whose length is a power of two; it is at most half full
}

type keySlot struct {
	low    uint64
	high   uint32
	number int32 // the entry's index plus 1, or 0 if the slot is free
}

func (d *dictionary) addEntry(text string) {
	d.plainValues, d.entryCount = appendPlainString(d.plainValues, text), d.entryCount+1
}

func (d *dictionary) reset() {
	d.byText.Reset()
	clear(d.byKey)
	d.plainValues, d.entryCount = d.plainValues[:0], 0
}

// findBounds returns the least and the greatest string.
func (d *dictionary) findBounds() (minText, maxText string) {
	for values, isFirst := d.plainValues, true; len(values) > 0; isFirst = false {
		end := 4 + binary.LittleEndian.Uint32(values)
		text := wire.UnsafeString(values[4:end])
		if isFirst {
			minText = text
		}
		minText, maxText, values = min(minText, text), max(maxText, text), values[end:]
	}
	return minText, maxText
}

// findSlot returns key's slot, or the free slot for it.
func (d *dictionary) findSlot(key Key) *keySlot {
	if 2*int(d.entryCount) >= len(d.byKey) {
		d.growTable()
	}
	for index := hashKey(key); ; index++ {
		if slot := &d.byKey[index&uint64(len(d.byKey)-1)]; slot.number == 0 || slot.low == key.Low && slot.high == key.High {
			return slot
		}
	}
}

func (d *dictionary) growTable() {
	old := d.byKey
	d.byKey = make([]keySlot, max(4*len(old), 64))
	for _, slot := range old {
		if slot.number != 0 {
			*d.findSlot(Key{slot.low, slot.high}) = slot
		}
	}
}

// The seeds are random, to prevent hash flooding.
var lowSeed, highSeed = rand.Uint64(), rand.Uint64()

// hashKey is the folded multiplication of wyhash.
func hashKey(key Key) uint64 {
	high, low := bits.Mul64(key.Low^lowSeed, uint64(key.High)^highSeed)
	high, low = bits.Mul64(high^low, 0x9e3779b97f4a7c15)
	return high ^ low
}
