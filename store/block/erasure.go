package block

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

// maxTimesPerMark keeps a mark's value within every store's cell size limit.
const maxTimesPerMark = 8192

// MarkErased hides an entity's events earlier than before. Each mark has its own column, so an older one cannot overwrite a newer.
func MarkErased(b *store.Batch, row []byte, before schema.Time) {
	b.Put(store.Events, row, binary.AppendUvarint([]byte{erasureKind}, uint64(before)), []byte{1})
}

// MarkErasedTimes hides an entity's future-dated events at the sorted times. Raising the MarkErased bound past them would also hide events
// that are sent after the erasure.
func MarkErasedTimes(b *store.Batch, row []byte, times []schema.Time) {
	for chunk := range slices.Chunk(times, maxTimesPerMark) {
		value := AppendTimes(nil, chunk)
		// The column is a bound of 0 and a hash, so that different lists never overwrite each other.
		b.Put(store.Events, row, binary.BigEndian.AppendUint64([]byte{erasureKind, 0}, xxh3.Hash(value)), value)
	}
}

// AppendTimes appends sorted times, each as its difference from the previous one.
func AppendTimes(dst []byte, times []schema.Time) []byte {
	previous := schema.Time(0)
	for _, t := range times {
		dst, previous = binary.AppendUvarint(dst, uint64(t-previous)), t
	}
	return dst
}

// ReadTimes is the inverse of AppendTimes. It reads to the end of r.
func ReadTimes(dst []schema.Time, r *wire.Reader) []schema.Time {
	for t := schema.Time(0); r.Len() > 0 && !r.IsCorrupt(); {
		t += schema.Time(r.ReadUint())
		dst = append(dst, t)
	}
	return dst
}

func (m *Manifest) addErasureMark(column []byte, value *wire.Reader) {
	bound := wire.NewReader(column[1:])
	m.ErasedBefore = max(m.ErasedBefore, schema.Time(bound.ReadUint()))
	if bound.Len() > 0 {
		m.ErasedTimes = ReadTimes(m.ErasedTimes, value)
		slices.Sort(m.ErasedTimes)
	}
}

// IsErased reports whether an erasure covers the entity's events at time t.
func (m *Manifest) IsErased(t schema.Time) bool { return t < m.ErasedBefore || m.hasErasedTime(t) }

func (m *Manifest) hasErasedTime(t schema.Time) bool {
	_, found := slices.BinarySearch(m.ErasedTimes, t)
	return found
}

// ErasedUntil returns the exclusive upper bound of the erased event times, or 0.
func (m *Manifest) ErasedUntil() schema.Time {
	if len(m.ErasedTimes) == 0 {
		return m.ErasedBefore
	}
	return max(m.ErasedBefore, m.ErasedTimes[len(m.ErasedTimes)-1]+1)
}

// ReadErasures reads only the erasure marks of the manifests in rows, in one round trip.
func ReadErasures(ctx context.Context, s store.Store, rows [][]byte) ([]Manifest, error) {
	manifests, ranges := make([]Manifest, len(rows)), make([]store.Range, len(rows))
	for i, row := range rows {
		manifests[i], ranges[i] = Manifest{Table: store.Events, Row: row}, store.Range{Row: row, From: []byte{erasureKind}, To: []byte{deltaKind}}
	}
	err := s.Read(ctx, store.Events, ranges, func(i int, column, value []byte) error {
		return manifests[i].AddCell(nil, column, value, schema.Window{})
	})
	return manifests, err
}
