package versioned

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"sort"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

const (
	// MemberBytes is the size of a Member, in memory and as stored.
	MemberBytes = keyBytes + 8

	keyBytes       = len(journal.Key{})
	membersPerCell = 1 << 10 // the average cell size, so a lookup of one entity reads about 24 KB and the payloads
	cellsPerRead   = 64
)

// The first byte of a cell of unresolved members, since no value may be empty.
const (
	plainCellFormat   = 1 // the members
	payloadCellFormat = 2 // the members as bytes, and then each one's payload as bytes
)

// Member identifies an entity without its ordinal: its key, then its ErasedBefore. A later erasure changes that time, so that the member
// no longer matches the entity.
type Member [MemberBytes]byte

// NewMember returns the value that identifies e until its next erasure.
func NewMember(e dictionary.Entry) (m Member) {
	copy(m[:], e.Key[:])
	binary.BigEndian.PutUint64(m[keyBytes:], uint64(e.ErasedBefore))
	return m
}

// GetKey returns the entity's key.
func (m *Member) GetKey() journal.Key { return journal.Key(m[:keyBytes]) }

// CompareMembers orders members by their bytes.
func CompareMembers(a, b Member) int {
	if order := cmp.Compare(binary.BigEndian.Uint64(a[:]), binary.BigEndian.Uint64(b[:])); order != 0 {
		return order
	}
	return bytes.Compare(a[:], b[:])
}

// UnresolvedList locates the immutable cells of the members that had no ordinal at load time. Versions derived from one load may share them.
type UnresolvedList struct {
	ID             string `json:"id"`
	Count          int    `json:"count"`
	RemainingCount int    `json:"left"` // the number of members not yet among the version's ordinals
}

func (l *UnresolvedList) countCells() int { return (l.Count + membersPerCell - 1) / membersPerCell }

// Keys are hashes, so equal key ranges give cells of similar size.
func (l *UnresolvedList) locateKey(key journal.Key) unresolvedLocation {
	return unresolvedLocation{l, int(uint64(binary.BigEndian.Uint32(key[:])) * uint64(l.countCells()) >> 32)}
}

func (l *UnresolvedList) encodeRow(n int) []byte {
	return store.NewRowKey(string(binary.BigEndian.AppendUint32([]byte(rowPrefix+l.ID+"w"), uint32(n))))
}

type unresolvedLocation struct {
	list      *UnresolvedList
	cellIndex int
}

func (l unresolvedLocation) GetCacheKey() ordinalset.CacheKey {
	return ordinalset.CacheKey{Name: l.list.ID + "w", From: -1, To: schema.Day(l.cellIndex)}
}

func (l unresolvedLocation) GetRange() store.Range {
	return store.NewColumnRange(l.list.encodeRow(l.cellIndex), EncodeColumn())
}

// Entry is a member and its payload, which is nil in a label.
type Entry struct {
	Member  Member
	Payload []byte
}

type unresolvedCell struct {
	members  []byte // concatenated and sorted
	payloads [][]byte
}

func parseUnresolvedCell(stored []byte) (c *unresolvedCell, size int, err error) {
	const sliceHeaderBytes = 24
	c, r := new(unresolvedCell), wire.NewReader(bytes.Clone(stored))
	switch r.Byte() {
	case plainCellFormat:
		c.members = r.ReadRemaining()
	case payloadCellFormat:
		c.members = r.ReadBytes()
		c.payloads = make([][]byte, c.countMembers())
		for i := range c.payloads {
			c.payloads[i] = r.ReadBytes()
		}
	default:
		r.MarkCorrupt()
	}
	if r.IsCorrupt() || r.Len() > 0 || len(c.members)%MemberBytes != 0 {
		return nil, 0, fmt.Errorf("%w: invalid length (%d bytes) or format byte in a cell of unresolved members", store.ErrCorrupt, len(stored))
	}
	return c, len(stored) + sliceHeaderBytes*len(c.payloads), nil
}

func (c *unresolvedCell) countMembers() int { return len(c.members) / MemberBytes }

// appendEntries appends the entries whose members start with prefix.
func (c *unresolvedCell) appendEntries(entries []Entry, prefix []byte) []Entry {
	comparePrefix := func(i int) int { return bytes.Compare(c.members[i*MemberBytes:][:len(prefix)], prefix) }
	for i := sort.Search(c.countMembers(), func(i int) bool { return comparePrefix(i) >= 0 }); i < c.countMembers() && comparePrefix(i) == 0; i++ {
		if entries = append(entries, Entry{Member: Member(c.members[i*MemberBytes:])}); c.payloads != nil {
			entries[len(entries)-1].Payload = c.payloads[i]
		}
	}
	return entries
}

// UnresolvedWriter writes the cells of one list.
type UnresolvedWriter struct {
	cells             *CellWriter
	list              *UnresolvedList
	cellIndex         int
	members, payloads []byte
}

// NewUnresolvedWriter returns a writer that takes list.Count entries in order of member. Either all or none must have a payload.
func (w *CellWriter) NewUnresolvedWriter(list *UnresolvedList) *UnresolvedWriter {
	return &UnresolvedWriter{cells: w, list: list}
}

// Add adds the next entry.
func (w *UnresolvedWriter) Add(ctx context.Context, e Entry) error {
	err := w.writeCellsBefore(ctx, w.list.locateKey(e.Member.GetKey()).cellIndex)
	if w.members = append(w.members, e.Member[:]...); e.Payload != nil {
		w.payloads = wire.AppendBytes(w.payloads, e.Payload)
	}
	return err
}

// Finish adds the remaining cells to the CellWriter.
func (w *UnresolvedWriter) Finish(ctx context.Context) error {
	return w.writeCellsBefore(ctx, w.list.countCells())
}

func (w *UnresolvedWriter) writeCellsBefore(ctx context.Context, end int) error {
	for ; w.cellIndex < end; w.cellIndex++ {
		var value []byte
		if len(w.payloads) == 0 {
			value = append([]byte{plainCellFormat}, w.members...)
		} else {
			value = append(wire.AppendBytes([]byte{payloadCellFormat}, w.members), w.payloads...)
		}
		w.members, w.payloads = w.members[:0], w.payloads[:0]
		if err := w.cells.PutCell(ctx, w.list.encodeRow(w.cellIndex), EncodeColumn(), value); err != nil {
			return err
		}
	}
	return nil
}

// eachUnresolvedCell visits the cell at each of locations, in order.
func (s *Store) eachUnresolvedCell(ctx context.Context, locations []unresolvedLocation, visit func(i int, c *unresolvedCell) error) error {
	for start := 0; start < len(locations); start += cellsPerRead {
		cells, err := ReadCells(ctx, s, locations[start:min(start+cellsPerRead, len(locations))], parseUnresolvedCell)
		for i := 0; i < len(cells) && err == nil; i++ {
			err = visit(start+i, cells[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// EachUnresolved visits all of list's entries, in order and in batches. A batch is valid until visit returns, but its payloads remain so.
func (s *Store) EachUnresolved(ctx context.Context, list *UnresolvedList, visit func([]Entry) error) error {
	locations := make([]unresolvedLocation, list.countCells())
	for n := range locations {
		locations[n] = unresolvedLocation{list, n}
	}
	var entries []Entry
	return s.eachUnresolvedCell(ctx, locations, func(_ int, c *unresolvedCell) error {
		entries = c.appendEntries(entries[:0], nil)
		return visit(entries)
	})
}

// FindUnresolved visits those of names that list each of entities as unresolved, even if it now has an ordinal.
func (s *Store) FindUnresolved(ctx context.Context, c *Catalog, names []string, entities []dictionary.Entry, visit func(i int, name string, payload []byte) error) error {
	var unresolvedNames []string
	for _, name := range names {
		if c.Versions[name].Unresolved != nil {
			unresolvedNames = append(unresolvedNames, name)
		}
	}
	locations := make([]unresolvedLocation, len(unresolvedNames))
	for i := 0; i < len(entities) && len(unresolvedNames) > 0; i++ {
		for n, name := range unresolvedNames {
			locations[n] = c.Versions[name].Unresolved.locateKey(entities[i].Key)
		}
		member := NewMember(entities[i])
		err := s.eachUnresolvedCell(ctx, locations, func(n int, c *unresolvedCell) error {
			if found := c.appendEntries(nil, member[:]); found != nil {
				return visit(i, unresolvedNames[n], found[0].Payload)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
