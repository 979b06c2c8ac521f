package coverage

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"spoor/enrich/internal/geo"
	"spoor/internal/wire"
	"spoor/store"
)

const (
	recordFormat       = 1
	headerSize         = 23
	MaxLogFingerprints = 64
)

// ErrCorrupt reports invalid bytes in the location library.
var ErrCorrupt = fmt.Errorf("location library: %w", store.ErrCorrupt)

// Record is a station's learned part. docs/format.md specifies its encoding.
type Record struct {
	Header
	trustedTiles    tileSet
	LogFingerprints []uint32 // fingerprints of the survey logs last applied, oldest first
	History
}

// Header is the fixed-size prefix of a record, which can be decoded alone.
type Header struct {
	summary
	RunNumber uint32
	Changed   bool // whether that maintenance run changed the station significantly
}

func DecodeHeader(b []byte) (Header, error) {
	if len(b) < headerSize || b[0] != recordFormat || Status(b[1]) < Stationary || Status(b[1]) > OptedOut {
		return Header{}, ErrCorrupt
	}
	word := func(i int) uint32 { return binary.BigEndian.Uint32(b[3+4*i:]) }
	at := Footprint{geo.Point{Lat: int32(word(1)), Lon: int32(word(2))}, float32(word(3)), Hour(word(4)), true}
	return Header{summary{Status(b[1]), b[2]&1 != 0, at}, word(0), b[2]&2 != 0}, nil
}

func encodeFlag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func (r *Record) Append(dst []byte) []byte {
	dst = append(dst, recordFormat, byte(r.Status), encodeFlag(r.Confirmed, 1)|encodeFlag(r.Changed, 2))
	radius := uint32(math.Ceil(float64(r.Footprint.Radius)))
	for _, word := range [...]uint32{r.RunNumber, uint32(r.Footprint.Centre.Lat), uint32(r.Footprint.Centre.Lon), radius, uint32(r.Footprint.since)} {
		dst = binary.BigEndian.AppendUint32(dst, word)
	}
	dst = appendNumbers(dst, r.trustedTiles[0], r.trustedTiles[1], uint64(len(r.LogFingerprints)))
	for _, log := range r.LogFingerprints {
		dst = binary.BigEndian.AppendUint32(dst, log)
	}
	return r.History.Append(dst)
}

// Decode decodes b, reusing r's memory. An empty b is an empty record.
func (r *Record) Decode(b []byte) (err error) {
	r.reset()
	r.Header, r.trustedTiles, r.LogFingerprints = Header{}, tileSet{}, r.LogFingerprints[:0]
	if len(b) == 0 {
		return nil
	}
	if r.Header, err = DecodeHeader(b); err != nil {
		return err
	}
	in := newReader(b[headerSize:])
	r.trustedTiles = tileSet{in.ReadUint(), in.ReadUint()}
	for range in.readBounded(MaxLogFingerprints) {
		r.LogFingerprints = append(r.LogFingerprints, in.readUint32())
	}
	if in.readHistory(&r.History); in.IsCorrupt() || in.Len() > 0 {
		return ErrCorrupt
	}
	return nil
}

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// computeCorner returns a tile's south-west corner in steps. Sums are stored from there.
func (g *grid) computeCorner(t *Tile) (x, y uint64) {
	return uint64(uint32(t.key)) << (finestShift + g.level), t.key >> 32 << (finestShift + g.level)
}

func (h *History) Append(dst []byte) []byte {
	dst = appendNumbers(append(dst, encodeFlag(h.OptedOut, 1)), uint64(h.year))
	for age := range h.grids {
		g := &h.grids[age]
		dst = append(dst, g.level, byte(len(g.tiles)))
		var previous uint64
		for i := range g.tiles {
			t := &g.tiles[i]
			x, y := g.computeCorner(t)
			dst = binary.AppendVarint(dst, int64(uint32(t.key))-int64(uint32(previous)))
			dst = appendNumbers(dst, t.key>>32-previous>>32, t.Count, t.sumX-t.Count*x, t.sumY-t.Count*y,
				t.Count-t.rssiCount, t.sumRSSI, t.sumSquare, uint64(t.First%year), uint64(t.Last-t.First))
			dst = binary.BigEndian.AppendUint32(dst, uint32(t.Devices))
			previous = t.key
		}
	}
	return dst
}

// DecodePrefix decodes the history at the start of b into h, and returns the bytes after it.
func (h *History) DecodePrefix(b []byte) (rest []byte, ok bool) {
	in := newReader(b)
	in.readHistory(h)
	return in.ReadRemaining(), !in.IsCorrupt()
}

type reader struct{ wire.Reader }

func newReader(b []byte) reader { return reader{wire.NewReader(b)} }

func (r *reader) require(ok bool) {
	if !ok {
		r.MarkCorrupt()
	}
}

func (r *reader) readBounded(limit uint64) uint64 {
	n := r.ReadUint()
	r.require(n <= limit)
	return min(n, limit)
}

func (r *reader) readUint32() uint32 {
	if b := r.ReadN(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (r *reader) readHistory(h *History) {
	h.OptedOut, h.year = r.readBounded(1) == 1, Hour(r.readBounded(uint64(math.MaxUint32/year-2)))
	for age := range h.grids {
		g := &h.grids[age]
		g.level = uint8(r.readBounded(maxLevel))
		count := int(r.readBounded(MaxTiles))
		g.tiles = slices.Grow(g.tiles[:0], count)[:count]
		r.require(count == 0 || Hour(age) <= h.year)
		var previous uint64
		for i := range g.tiles {
			t := &g.tiles[i]
			column := uint32(previous) + uint32(r.ReadInt())
			t.key = (previous>>32+r.readBounded(1<<22))<<32 | uint64(column)
			x, y := g.computeCorner(t)
			r.require((i == 0 || t.key > previous) && x <= 2*geo.MaxLongitude/unitsPerStep && y <= geo.MaxLongitude/unitsPerStep)
			t.Count = r.ReadUint()
			t.sumX, t.sumY = t.Count*x+r.ReadUint(), t.Count*y+r.ReadUint()
			t.rssiCount, t.sumRSSI, t.sumSquare = t.Count-r.readBounded(t.Count), r.ReadUint(), r.ReadUint()
			t.First = (h.year-Hour(age))*year + Hour(r.readBounded(uint64(year)))
			t.Last = t.First + Hour(r.readBounded(uint64(year)))
			t.Devices = DeviceFilter(r.readUint32())
			r.require(t.Count > 0 && t.Devices != 0)
			previous = t.key
		}
	}
	r.require(h.OptedOut != (len(h.grids[0].tiles) > 0))
}
