package schema

import (
	"slices"

	"spoor/internal/wire"
)

// SequenceEncoder encodes consecutive events as Schema.AppendJSON does. It copies the text of the fields that are unchanged from the
// previous event, as most are.
type SequenceEncoder struct {
	Schema *Schema

	current, previous encodedEvent
	changedFields     []int
}

type encodedEvent struct {
	text         []byte
	fieldOffsets []int // the start of each field in text, and the end of the last
}

// Encode returns e as JSON, and the indexes of its fields that differ from the field of previous at the same index. previous must be nil or
// the event of the last call. The results are valid until the next call.
func (s *SequenceEncoder) Encode(e, previous *Event) (text []byte, changedFields []int) {
	s.current, s.previous = s.previous, s.current
	var previousFields []Field
	if previous != nil {
		previousFields = previous.Fields
	}
	text, changedFields = s.Schema.appendIdentity(s.current.text[:0], e), s.changedFields[:0]
	offsets, previousOffsets := slices.Grow(s.current.fieldOffsets[:0], len(e.Fields)+1)[:len(e.Fields)+1], s.previous.fieldOffsets
	for i, commonCount := 0, min(len(e.Fields), len(previousFields)); i < len(e.Fields); {
		start := i
		for ; i < commonCount && e.Fields[i].Value.Equal(previousFields[i].Value) && wire.Equal(e.Fields[i].Name, previousFields[i].Name); i++ {
			offsets[i] = len(text) + previousOffsets[i] - previousOffsets[start]
		}
		if i > start {
			text = append(text, s.previous.text[previousOffsets[start]:previousOffsets[i]]...)
		}
		if i < len(e.Fields) {
			offsets[i], changedFields = len(text), append(changedFields, i)
			text = appendField(text, &e.Fields[i])
			i++
		}
	}
	offsets[len(e.Fields)] = len(text)
	s.current, s.changedFields = encodedEvent{appendLocation(text, e), offsets}, changedFields
	return s.current.text, changedFields
}
