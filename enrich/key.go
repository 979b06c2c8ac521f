package enrich

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"spoor/enrich/internal/coverage"
	"spoor/schema"
)

// Kind is a station type. A lower Kind gives a more precise position.
type Kind uint8

// The Kind values. Their numbers are part of the stored format.
const (
	WiFi Kind = iota + 1
	Cell
	Site // the cells of one LTE base station
	Area // the cells of one location or tracking area
)

func (k Kind) String() string { return [...]string{"", "wifi", "cell", "site", "area"}[k] }

var paramsByKind = [...]coverage.StationParams{WiFi: coverage.WiFiParams, Cell: coverage.CellParams, Site: coverage.SiteParams, Area: coverage.AreaParams}

// Params returns the radio parameters of stations of kind k.
func (k Kind) Params() *coverage.StationParams { return &paramsByKind[k] }

// Key identifies a station. It is two words, for fast hashing and comparison.
type Key struct {
	network uint64 // kind, radio, MCC, MNC and area, in 4, 4, 12, 16 and 28 bits
	id      uint64
}

// WiFiKey returns the key of an access point.
func WiFiKey(mac schema.MAC) Key { return Key{uint64(WiFi) << 60, uint64(mac)} }

// CellKey returns the key of a valid cell.
func CellKey(c schema.CellID) Key { return NetworkKey(Cell, c) }

// SiteKey returns the key of an LTE cell's site: the cell number without its low 8 bits. It is invalid for other radios.
func SiteKey(c schema.CellID) Key {
	return NetworkKey(Site, c.Site())
}

// AreaKey returns the key of a cell's area.
func AreaKey(c schema.CellID) Key {
	return NetworkKey(Area, c.AreaID())
}

// NetworkKey is the inverse of Key.Kind and Key.CellID.
func NetworkKey(kind Kind, c schema.CellID) Key {
	return Key{uint64(kind)<<60 | uint64(c.Radio)<<56 | uint64(c.MCC&0xfff)<<44 | uint64(c.MNC)<<28 | uint64(c.Area&(1<<28-1)), c.Cell}
}

// Kind returns the station's kind.
func (k Key) Kind() Kind { return Kind(k.network >> 60) }

// MAC returns an access point's address.
func (k Key) MAC() schema.MAC { return schema.MAC(k.id) }

// CellID returns the fields of a non-WiFi key. A site has its number in Cell and no Area; an area has no Cell.
func (k Key) CellID() schema.CellID {
	return schema.CellID{
		Radio: schema.Radio(k.network >> 56 & 15),
		MCC:   uint16(k.network >> 44 & 0xfff),
		MNC:   uint16(k.network >> 28),
		Area:  uint32(k.network & (1<<28 - 1)),
		Cell:  k.id,
	}
}

// String returns an access point's or a cell's name as events have it, or a name
// such as site-lte-460-0-78140 or area-lte-460-0-4097.
func (k Key) String() string {
	if k == CalibrationKey {
		return calibrationName
	}
	switch c := k.CellID(); k.Kind() {
	case WiFi:
		return k.MAC().String()
	case Site:
		return fmt.Sprintf("site-%s-%d-%d-%d", c.Radio, c.MCC, c.MNC, c.Cell)
	case Area:
		return fmt.Sprintf("area-%s-%d-%d-%d", c.Radio, c.MCC, c.MNC, c.Area)
	default:
		return c.String()
	}
}

// MarshalText writes the key as String does.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

func (k Key) Compare(other Key) int {
	if k.network != other.network {
		return cmp.Compare(k.network, other.network)
	}
	return cmp.Compare(k.id, other.id)
}

// Hash determines k's shard and cache slot. It is identical in every process.
func (k Key) Hash() uint64 {
	h := (k.network*0x9e3779b97f4a7c15 ^ k.id) * 0xbf58476d1ce4e5b9
	return (h ^ h>>32) * 0x94d049bb133111eb
}

// Append appends the stored form: 7 bytes for an access point, and 16 for other kinds.
func (k Key) Append(dst []byte) []byte {
	if k.Kind() == WiFi {
		return binary.BigEndian.AppendUint32(append(dst, byte(WiFi)<<4, byte(k.id>>40), byte(k.id>>32)), uint32(k.id))
	}
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, k.network), k.id)
}

// CutKey reads the stored form from the start of b.
func CutKey(b []byte) (k Key, remaining []byte, ok bool) {
	switch {
	case len(b) >= 7 && b[0] == byte(WiFi)<<4:
		return WiFiKey(schema.MAC(b[1])<<40 | schema.MAC(b[2])<<32 | schema.MAC(binary.BigEndian.Uint32(b[3:]))), b[7:], true
	case len(b) >= 16:
		k = Key{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
		return k, b[16:], k.Kind() >= Cell && k.Kind() <= Area && k.CellID().Radio <= schema.CDMA
	}
	return Key{}, nil, false
}
