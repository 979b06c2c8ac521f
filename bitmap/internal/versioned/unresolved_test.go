package versioned

import (
	"testing"

	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
)

func FuzzUnresolvedCell(f *testing.F) {
	member := NewMember(dictionary.Entry{ErasedBefore: 7})
	f.Add(append([]byte{plainCellFormat}, member[:]...))
	f.Add(wire.AppendBytes(wire.AppendBytes([]byte{payloadCellFormat}, member[:]), "gold"))
	f.Fuzz(func(t *testing.T, stored []byte) {
		if c, _, err := parseUnresolvedCell(stored); err == nil && len(c.appendEntries(nil, nil))*MemberBytes != len(c.members) {
			t.Fatal("the decoded member count does not match the cell length")
		}
	})
}
