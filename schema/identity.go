package schema

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"
)

// Identity distinguishes and orders the events of one entity and millisecond.
type Identity struct{ Hi, Lo uint64 }

// Compare orders identities.
func (i Identity) Compare(j Identity) int {
	return cmp.Or(cmp.Compare(i.Hi, j.Hi), cmp.Compare(i.Lo, j.Lo))
}

// Identity hashes the event's id or, if it has none, its input content. Hashes are summed, so the order of fields and stations is
// irrelevant.
func (e *Event) Identity() Identity {
	var buffer [128]byte
	var sum Identity
	add := func(part []byte) {
		h := xxh3.Hash128(part)
		sum.Hi, sum.Lo = sum.Hi+h.Hi, sum.Lo+h.Lo
	}
	if e.ID.Kind != None {
		add(e.ID.AppendText(append(buffer[:0], 'i')))
		return sum
	}
	for i := range e.Fields {
		add(e.Fields[i].Value.AppendJSON(appendName(append(buffer[:0], 'f'), e.Fields[i].Name)))
	}
	for i := range e.WiFi {
		add(appendWiFi(buffer[:0], e.WiFi[i:i+1]))
	}
	for i := range e.Cells {
		add(appendCells(buffer[:0], e.Cells[i:i+1]))
	}
	if p := &e.Position; p.Source == FromGPS {
		part := append(buffer[:0], 'p')
		for _, n := range [...]uint32{uint32(p.Lat), uint32(p.Lon), p.Accuracy} {
			part = binary.BigEndian.AppendUint32(part, n)
		}
		add(append(part, p.Extra...))
	}
	return sum
}

// Equal reports whether all fields of e and f are equal.
func (e *Event) Equal(f *Event) bool {
	return e.Time == f.Time && e.ID == f.ID && e.Revision == f.Revision && e.Position == f.Position && e.Entity == f.Entity &&
		slices.Equal(e.Fields, f.Fields) && slices.Equal(e.WiFi, f.WiFi) && slices.Equal(e.Cells, f.Cells)
}

// Supersedes reports whether e replaces its duplicate f, regardless of arrival order: by revision, then position quality, then JSON text.
func (e *Event) Supersedes(f *Event) bool {
	if e.Equal(f) {
		return false
	}
	order := cmp.Or(cmp.Compare(e.Revision, f.Revision), cmp.Compare(e.Position.getPriority(), f.Position.getPriority()),
		cmp.Compare(f.Position.Accuracy, e.Position.Accuracy))
	if order == 0 {
		var emptySchema Schema
		order = bytes.Compare(emptySchema.AppendJSON(nil, e), emptySchema.AppendJSON(nil, f))
	}
	return order > 0
}

func (p *Position) getPriority() int {
	switch {
	case p.Source == FromGPS:
		return 3
	case p.Refined:
		return 2
	case p.Source != NoSource:
		return 1
	}
	return 0
}
