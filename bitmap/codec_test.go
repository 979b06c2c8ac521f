package bitmap

import (
	"errors"
	"testing"

	"spoor/bitmap/internal/ordinalset"
	"spoor/bitmap/posting"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

func FuzzIndexLogEntries(f *testing.F) {
	var e entryBuffer
	e.add(0, []byte(NewKey("app", schema.Text("shop"))), append(appendEntryHeader(nil, 7, false), 1, 0, 5))
	e.add(0, []byte(NewKey(schema.WiFiField, schema.MAC(5).Value())), append(appendEntryHeader(nil, 7, true), 1, 1))
	f.Add(e.bytes)
	f.Fuzz(func(t *testing.T, value []byte) {
		err := eachLogEntry(value, func(k Key, payload []byte) error {
			if k.String() == "" {
				t.Error("Key.String returned an empty string")
			}
			r := wire.NewReader(payload)
			o, _ := readEntryHeader(&r)
			readerCopy := r
			posting.AppendLogEntry(nil, &r, o, 0, schema.UnboundedWindow())
			return new(ordinalset.Union).AddLogEntry(&readerCopy)
		})
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("expected nil or ErrCorrupt, got %v", err)
		}
	})
}
