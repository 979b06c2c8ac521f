package schema

import (
	"encoding/binary"
	"fmt"

	"github.com/zeebo/xxh3"

	"spoor/internal/wire"
)

// Value returns the address as a value of the wifi dimension.
func (m MAC) Value() Value { return Value{Kind: Address, Int: int64(m)} }

// Value returns a valid cell as a value of the cell dimension.
func (c CellID) Value() Value {
	return Value{Kind: Tower, Int: int64(c.Cell<<24 | uint64(c.Area)), Scale: uint32(c.MNC)<<13 | uint32(c.MCC)<<3 | uint32(c.Radio)}
}

func (v Value) toCellID() CellID {
	return CellID{Radio: Radio(v.Scale & 7), MCC: uint16(v.Scale>>3) & 1023, MNC: uint16(v.Scale >> 13), Area: uint32(v.Int) & (1<<24 - 1), Cell: uint64(v.Int) >> 24}
}

// Value returns the place as a value of the place dimension.
func (p Place) Value() Value { return Value{Kind: Geohash, Int: int64(p), Scale: PlaceLength} }

// DistrictValue returns the district that contains p, as a value.
func (p Place) DistrictValue() Value {
	return Value{Kind: Geohash, Int: int64(p.District()), Scale: districtLength}
}

// Row keys have a size limit, so longer text is indexed by its prefix and hash.
const maxKeyTextBytes = 256

// AppendKey appends v's index key. Keys are self-delimiting, so they can be concatenated.
func (v Value) AppendKey(dst []byte) []byte {
	dst = append(dst, byte(v.Kind))
	switch v.Kind {
	case Bool, Number:
		return binary.AppendVarint(append(dst, byte(v.Scale)), v.Int)
	case Address:
		return append(binary.BigEndian.AppendUint32(dst, uint32(v.Int>>16)), byte(v.Int>>8), byte(v.Int))
	case Geohash:
		return binary.BigEndian.AppendUint32(append(dst, byte(v.Scale)<<3|byte(v.Int>>32)), uint32(v.Int))
	case Tower:
		return binary.AppendUvarint(binary.AppendUvarint(dst, uint64(v.Scale)), uint64(v.Int))
	}
	text := v.Text
	if len(text) > maxKeyTextBytes {
		dst[len(dst)-1] = byte(String)
		text = fmt.Sprintf("%.48s…%x", text, xxh3.HashString128(text).Bytes())
	}
	return wire.AppendBytes(dst, text)
}

// ReadKey decodes the output of AppendKey. The value aliases r's buffer.
func ReadKey(r *wire.Reader) Value {
	readFixed := func(n int) (number int64) {
		for _, b := range r.ReadN(n) {
			number = number<<8 | int64(b)
		}
		return number
	}
	v := Value{Kind: Kind(r.Byte())}
	isValid := true
	switch v.Kind {
	case Bool, Number:
		v.Scale, v.Int = uint32(r.Byte()), r.ReadInt()
		isValid = v.Scale <= MaxScale
	case Address:
		v.Int = readFixed(6)
	case Geohash:
		packed := readFixed(5)
		v.Scale, v.Int = uint32(packed>>35), packed&(1<<35-1)
		isValid = v.Scale <= PlaceLength
	case Tower:
		v.Scale, v.Int = uint32(r.ReadUint()), int64(r.ReadUint())
		isValid = v.toCellID().Radio <= CDMA
	case BigNumber, String:
		v.Text = wire.UnsafeString(r.ReadBytes())
	default:
		isValid = false
	}
	if !isValid {
		r.MarkCorrupt()
		return Value{}
	}
	return v
}
