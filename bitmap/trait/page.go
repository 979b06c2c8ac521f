package trait

import (
	"bytes"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
)

// dictionaryPage has up to pageSize consecutive values. They stay encoded, since a search reads few of them. It is immutable.
type dictionaryPage struct {
	encoded []byte
	offsets []uint32 // of each value in encoded
}

// parsePage also returns the page's size in memory.
func parsePage(stored []byte) (p *dictionaryPage, size int, err error) {
	var offsets [pageSize]uint32
	r, valueCount := wire.NewReader(stored), 0
	for ; r.Len() > 0 && valueCount < pageSize; valueCount++ {
		offsets[valueCount] = uint32(len(stored) - r.Len())
		schema.ReadKey(&r)
	}
	if r.IsCorrupt() || r.Len() > 0 {
		return nil, 0, errCorrupt
	}
	return &dictionaryPage{bytes.Clone(stored), slices.Clone(offsets[:valueCount])}, len(stored) + 4*valueCount, nil
}

func (p *dictionaryPage) countValues() int { return len(p.offsets) }

func (p *dictionaryPage) getValue(index int) schema.Value {
	r := wire.NewReader(p.encoded[p.offsets[index]:])
	return schema.ReadKey(&r)
}

func (p *dictionaryPage) appendValues(values []schema.Value) []schema.Value {
	for index := range p.offsets {
		values = append(values, p.getValue(index))
	}
	return values
}
