package livelabel

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// The values of LabelChange.Change.
const (
	Entered = "entered"
	Left    = "left"
)

const (
	chunkSize         = 1024
	changeSetIDLength = 16
	// A change set's cells share a prefix of its time, version and id. The prefix alone is its marker, which only a committed one has,
	// and each chunk's column adds its index.
	prefixBytes     = 8 + 4 + changeSetIDLength
	columnBytes     = prefixBytes + 4
	committedMarker = 1
	defaultPageSize = 100
)

// The history row has a label's change sets, newest first. It holds ordinals and no ids, so an erasure need not change it.
func getHistoryRow(name string) []byte { return store.NewRowKey("label-changes/" + name) }

// changeSet is the changes that one refresh found.
type changeSet struct {
	ID         string      `json:"id"`
	Version    int         `json:"version"`
	Time       schema.Time `json:"time"`
	ChunkCount int         `json:"chunks"`
}

func encodeTime(t schema.Time) []byte { return binary.BigEndian.AppendUint64(nil, ^uint64(t)) }

func (c *changeSet) encodePrefix() []byte {
	return append(binary.BigEndian.AppendUint32(encodeTime(c.Time), ^uint32(c.Version)), c.ID...)
}

func decodePrefix(column []byte) changeSet {
	return changeSet{ID: string(column[12:prefixBytes]), Version: int(^binary.BigEndian.Uint32(column[8:])), Time: schema.Time(^binary.BigEndian.Uint64(column))}
}

func (c *changeSet) encodeColumn(chunkIndex int) []byte {
	return binary.BigEndian.AppendUint32(c.encodePrefix(), uint32(chunkIndex))
}

func (c *changeSet) getChunkRange(name string, from, to int) store.Range {
	return store.Range{Row: getHistoryRow(name), From: c.encodeColumn(from), To: c.encodeColumn(to)}
}

// chunk is up to chunkSize entities of a change set that all entered or all left.
type chunk struct {
	set      changeSet
	change   string
	ordinals []dictionary.Ordinal
}

// writeChunks stores the changes of set, and sets its ChunkCount.
func (s *Service) writeChunks(ctx context.Context, name string, set *changeSet, entered, left *roaring.Bitmap) error {
	var b store.Batch
	buffer := make([]dictionary.Ordinal, chunkSize)
	for kind, ordinals := range [...]*roaring.Bitmap{entered, left} {
		it := ordinals.ManyIterator()
		for count := it.NextMany(buffer); count > 0; count = it.NextMany(buffer) {
			encoded, previous := []byte{byte(kind)}, dictionary.Ordinal(0)
			for _, ordinal := range buffer[:count] {
				encoded, previous = binary.AppendUvarint(encoded, uint64(ordinal-previous)), ordinal
			}
			b.Put(store.Control, getHistoryRow(name), set.encodeColumn(set.ChunkCount), encoded)
			set.ChunkCount++
		}
	}
	return s.Journal.Store.Apply(ctx, &b)
}

func decodeChunk(column, value []byte) (c chunk, err error) {
	r := wire.NewReader(value)
	kind := r.Byte()
	for ordinal := dictionary.Ordinal(0); r.Len() > 0; c.ordinals = append(c.ordinals, ordinal) {
		ordinal += dictionary.Ordinal(r.ReadUint())
	}
	if r.IsCorrupt() || kind > 1 || len(column) != columnBytes {
		return c, fmt.Errorf("%w: invalid changes of a live label in column %x", store.ErrCorrupt, column)
	}
	c.set, c.change = decodePrefix(column), [...]string{Entered, Left}[kind]
	return c, nil
}

func (s *Service) readChunks(ctx context.Context, r store.Range, visit func(chunk)) error {
	if string(r.From) == string(r.To) {
		return nil
	}
	return s.Journal.Store.Read(ctx, store.Control, []store.Range{r}, func(_ int, column, value []byte) error {
		c, err := decodeChunk(column, value)
		if err == nil {
			visit(c)
		}
		return err
	})
}

// deleteChangeSetsUpTo deletes the change sets whose version is at most maxVersion.
func (s *Service) deleteChangeSetsUpTo(ctx context.Context, name string, maxVersion int) error {
	return journal.DeleteCells(ctx, s.Journal.Store, store.Control, []store.Range{{Row: getHistoryRow(name)}}, func(column []byte) bool {
		return len(column) < prefixBytes || decodePrefix(column).Version <= maxVersion
	})
}

func (s *Service) deleteExpiredChangeSets(ctx context.Context, name string, cutoff schema.Time) error {
	return journal.DeleteCells(ctx, s.Journal.Store, store.Control, []store.Range{{Row: getHistoryRow(name), From: encodeTime(cutoff)}}, nil)
}

// LabelChange is an entity's entry into a live label, or its exit.
type LabelChange struct {
	Key     string      `json:"key" doc:"The key with which the change is posted."`
	Entity  string      `json:"entity"`
	Change  string      `json:"change" enum:"entered,left"`
	Time    schema.Time `json:"time" doc:"The time of the refresh that found the change."`
	Version int         `json:"version" doc:"Increases with each refresh that changes the label."`
}

// resolveChanges returns the changes of chunks, except those of erased entities.
func (s *Service) resolveChanges(ctx context.Context, chunks []chunk) ([]LabelChange, error) {
	st, err := s.Journal.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	erased, err := s.Index.Dictionary.GetErased(ctx, st)
	if err != nil {
		return nil, err
	}
	changes := []LabelChange{}
	for _, c := range chunks {
		ids, err := s.Index.Dictionary.ReadIDs(ctx, c.ordinals)
		if err != nil {
			return nil, err
		}
		for i, id := range ids {
			if id != "" && !erased.Contains(c.ordinals[i]) {
				key := sha256.Sum256(binary.BigEndian.AppendUint32([]byte(c.set.ID), c.ordinals[i]))
				changes = append(changes, LabelChange{hex.EncodeToString(key[:16]), id, c.change, c.set.Time, c.set.Version})
			}
		}
	}
	return changes, nil
}

// LabelChanges is a page of a live label's changes, newest first.
type LabelChanges struct {
	Changes []LabelChange `json:"changes"`
	Next    string        `json:"next,omitempty"`
}

// ListChanges returns the changes of the last 30 days. A page is short by the entities that have been erased, and may still have Next set.
func (s *Service) ListChanges(ctx context.Context, name string, p query.Paging) (*LabelChanges, error) {
	if statuses, err := s.ListStatuses(ctx); err != nil {
		return nil, err
	} else if statuses[name] == nil {
		return nil, query.NewError(query.ErrNotFound, "no live label %.150q was found", name)
	}
	// A cursor is a chunk's column and an offset in it.
	cursor, err := base64.RawURLEncoding.DecodeString(p.Cursor)
	if err != nil || len(cursor) != 0 && len(cursor) != columnBytes+2 {
		return nil, query.NewInvalidError("invalid cursor: expected the value of next from a previous page, got %d characters", len(p.Cursor))
	}
	r := store.Range{Row: getHistoryRow(name), To: encodeTime(s.Journal.Now() - historyRetention)}
	committedPrefix, offset := "", 0
	if len(cursor) > 0 {
		r.From, committedPrefix, offset = cursor[:columnBytes], string(cursor[:prefixBytes]), int(binary.BigEndian.Uint16(cursor[columnBytes:]))
	}
	page, remaining := &LabelChanges{Changes: []LabelChange{}}, cmp.Or(p.Limit, defaultPageSize)
	if string(r.From) >= string(r.To) {
		return page, nil
	}
	var chunks []chunk
	err = s.Journal.Store.Read(ctx, store.Control, []store.Range{r}, func(_ int, column, value []byte) error {
		if len(column) == prefixBytes {
			committedPrefix = string(column)
			return nil
		}
		c, err := decodeChunk(column, value)
		if err != nil || string(column[:prefixBytes]) != committedPrefix {
			return err
		}
		start := min(offset, len(c.ordinals))
		end := min(start+remaining, len(c.ordinals))
		if end < len(c.ordinals) {
			page.Next, err = base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint16(slices.Clone(column), uint16(end))), store.ErrStopIteration
		}
		c.ordinals, offset, remaining = c.ordinals[start:end], 0, remaining-(end-start)
		chunks = append(chunks, c)
		return err
	})
	if err = store.IgnoreStopIteration(err); err == nil {
		page.Changes, err = s.resolveChanges(ctx, chunks)
	}
	return page, err
}
