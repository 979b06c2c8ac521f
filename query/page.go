package query

import (
	"cmp"
	"encoding/base64"

	"spoor/internal/wire"
)

// Paging selects one page of a list. Cursor identifies the last item returned, not an offset, so concurrent inserts shift nothing.
type Paging struct {
	Limit  int    // the page size, or 0 for the list's default
	Cursor string // the previous page's Next, or empty for the first page
}

func (p Paging) resolveLimit(defaultLimit int) (int, error) {
	if p.Limit < 0 || p.Limit > MaxLimit {
		return 0, NewInvalidError("limit must be from 1 to %d, got %d", MaxLimit, p.Limit)
	}
	return cmp.Or(p.Limit, defaultLimit), nil
}

// A cursor's first byte identifies the kind of list.
const (
	timelineCursor = 't'
	valuesCursor   = 'v'
	seriesCursor   = 's'
	membersCursor  = 'm'
	visitsCursor   = 'w'
)

func encodeCursor(kind byte, content []byte) string {
	return base64.RawURLEncoding.EncodeToString(append([]byte{kind}, content...))
}

// readOptionalUint returns 0 for a trailing field that the cursor omits.
func readOptionalUint(r *wire.Reader) uint64 {
	if r.Len() == 0 {
		return 0
	}
	return r.ReadUint()
}

// decodeCursor calls read with the cursor's content, if there is a cursor.
func (p Paging) decodeCursor(kind byte, read func(*wire.Reader)) error {
	if p.Cursor == "" {
		return nil
	}
	content, err := base64.RawURLEncoding.DecodeString(p.Cursor)
	if r := wire.NewReader(content); err == nil && r.Byte() == kind {
		if read(&r); !r.IsCorrupt() && r.Len() == 0 {
			return nil
		}
	}
	return NewInvalidError("invalid cursor: expected the next value of a previous page of this list, got %d characters", len(p.Cursor))
}
