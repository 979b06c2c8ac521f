package schema

import (
	"slices"
	"strings"

	"github.com/go-faster/jx"
	"github.com/mmcloughlin/geohash"

	"spoor/internal/wire"
)

// BuiltInDimensions lists the dimensions derived from an event's stations and position.
func BuiltInDimensions() [5]string {
	return [...]string{WiFiField, ConnectedName, CellField, PlaceName, DistrictName}
}

// DerivedDimensions lists BuiltInDimensions and GeofenceName, which is computed by a query and never stored.
func DerivedDimensions() [6]string {
	return [...]string{WiFiField, ConnectedName, CellField, PlaceName, DistrictName, GeofenceName}
}

// Dimension extracts one dimension's values from events. It caches the field's index, so it is not safe for concurrent use.
type Dimension struct {
	Name         string
	builtInIndex int // 1 + the index in DerivedDimensions, or 0
	isDotted     bool
	fieldIndex   int
}

// NewDimension returns the Dimension with the given name.
func NewDimension(name string) Dimension {
	all := DerivedDimensions()
	return Dimension{Name: name, builtInIndex: 1 + slices.Index(all[:], name), isDotted: strings.Contains(name, ".")}
}

// IsTopLevelField reports whether all values of the dimension name are in the field of that name.
func IsTopLevelField(name string) bool {
	all := BuiltInDimensions()
	return !slices.Contains(all[:], name) && !strings.Contains(name, ".")
}

const (
	wifiDimension = 1 + iota
	connectedDimension
	cellDimension
	placeDimension
	districtDimension
	geofenceDimension
)

// Append appends e's distinct values of the dimension to dst.
func (d *Dimension) Append(dst []Value, e *Event) []Value {
	start := len(dst)
	switch d.builtInIndex {
	case wifiDimension, connectedDimension:
		for i := range e.WiFi {
			if e.WiFi[i].Connected || d.builtInIndex == wifiDimension {
				dst = append(dst, e.WiFi[i].BSSID.Value())
			}
		}
	case cellDimension:
		for i := range e.Cells {
			dst = append(dst, e.Cells[i].Value())
		}
	case placeDimension:
		if e.Position.HasPlace() {
			dst = append(dst, e.Position.Place().Value())
		}
	case districtDimension:
		if e.Position.Source != NoSource {
			dst = append(dst, e.Position.Place().DistrictValue())
		}
	case geofenceDimension:
		if e.Geofences != nil {
			return append(dst, *e.Geofences...)
		}
	default:
		if v := d.FindScalarFast(e); v != nil {
			return append(dst, *v)
		}
		dst = d.appendByScan(dst, e)
	}
	if len(dst)-start > 1 {
		dst = dst[:start+len(Deduplicate(dst[start:]))]
	}
	return dst
}

// FindScalarFast returns e's only value if it is in the same field as in the last call of Append, and otherwise nil.
func (d *Dimension) FindScalarFast(e *Event) *Value {
	if d.fieldIndex < len(e.Fields) && !d.isDotted && d.builtInIndex == 0 {
		if f := &e.Fields[d.fieldIndex]; f.Value.Kind != Composite && f.Name == d.Name {
			return &f.Value
		}
	}
	return nil
}

// HasSameValuesFast reports whether e and f have equal values. False negatives are possible.
func (d *Dimension) HasSameValuesFast(e, f *Event) bool {
	if d.builtInIndex != 0 || d.isDotted || d.fieldIndex >= len(e.Fields) || d.fieldIndex >= len(f.Fields) {
		return false
	}
	a, b := &e.Fields[d.fieldIndex], &f.Fields[d.fieldIndex]
	return a.Value.Equal(b.Value) && wire.Equal(a.Name, b.Name) && a.Name == d.Name
}

func (d *Dimension) appendByScan(dst []Value, e *Event) []Value {
	for i := range e.Fields {
		switch f := &e.Fields[i]; {
		case f.Value.Kind != Composite:
			if f.Name == d.Name {
				dst, d.fieldIndex = append(dst, f.Value), i
			}
		case f.MayContain(d.Name):
			dst = f.appendNested(dst, d.Name)
		}
	}
	return dst
}

func (f *Field) appendNested(dst []Value, dimension string) []Value {
	f.Flatten(func(name string, v Value) {
		if name == dimension {
			dst = append(dst, v)
		}
	})
	return dst
}

// MayContain reports whether dimension is f's name or a dotted path under it.
func (f *Field) MayContain(dimension string) bool {
	suffix, ok := strings.CutPrefix(dimension, f.Name)
	return ok && (suffix == "" || suffix[0] == '.')
}

// Deduplicate removes duplicates from values in place, and may reorder them.
func Deduplicate(values []Value) []Value {
	if len(values) < 2 {
		return values
	}
	if len(values) > 32 {
		slices.SortFunc(values, Value.Compare)
		return slices.Compact(values)
	}
	unique := values[:1]
next:
	for _, v := range values[1:] {
		for i := range unique {
			if unique[i].Int == v.Int && unique[i] == v {
				continue next
			}
		}
		unique = append(unique, v)
	}
	return unique
}

// Flatten visits each value in the field with its dimension. A list is several
// values of one dimension, and the members of an object get dotted names.
func (f *Field) Flatten(visit func(dimension string, v Value)) {
	if f.Value.Kind != Composite {
		visit(f.Name, f.Value)
		return
	}
	text := f.Value.Text
	// text is canonical JSON from the decoder, so parsing cannot fail.
	_ = flatten(jx.DecodeBytes(wire.UnsafeBytes(text)), f.Name, visit)
}

func flatten(j *jx.Decoder, name string, visit func(string, Value)) error {
	switch kind := j.Next(); kind {
	case jx.Array:
		return j.Arr(func(j *jx.Decoder) error { return flatten(j, name, visit) })
	case jx.Object:
		return j.ObjBytes(func(j *jx.Decoder, key []byte) error { return flatten(j, name+"."+string(key), visit) })
	default:
		v, err := readScalar(j, kind)
		if err == nil && v.Kind != None {
			visit(name, v)
		}
		return err
	}
}

// ParseCandidates returns the values of dimension that text can denote in a URL or an expression, where 12 matches "12". It returns nil if
// text is invalid for a built-in dimension.
func ParseCandidates(dimension, text string) []Value {
	switch dimension {
	case WiFiField, ConnectedName:
		if address, ok := ParseMAC(text); ok {
			return []Value{address.Value()}
		}
	case CellField:
		if cell, ok := ParseCellID(text); ok {
			return []Value{cell.Value()}
		}
	case PlaceName:
		return parseGeohash(text, PlaceLength)
	case DistrictName:
		return parseGeohash(text, districtLength)
	default:
		candidates := []Value{Text(text)}
		if number := parseExactNumber(text); number.Kind != None {
			return append(candidates, number)
		}
		if text == "true" || text == "false" {
			return append(candidates, Boolean(text == "true"))
		}
		return candidates
	}
	return nil
}

func parseGeohash(text string, length int) []Value {
	text = strings.ToLower(text)
	if len(text) != length || geohash.Validate(text) != nil {
		return nil
	}
	bits, _ := geohash.ConvertStringToInt(text)
	return []Value{{Kind: Geohash, Int: int64(bits << (5 * (PlaceLength - length))), Scale: uint32(length)}}
}

// AsEntity returns v as a normalised entity id: text, with UUIDs and MAC addresses in lower case. It returns kind None for a placeholder,
// which would link unrelated entities.
func (v Value) AsEntity() Value {
	if v.Kind >= Address {
		return v
	}
	id, err := NormalizeID(v.String())
	if err != nil {
		return Value{}
	}
	return Text(id)
}

// AppendEntities appends the distinct entity ids among e's values to dst.
func (d *Dimension) AppendEntities(dst []Value, e *Event) []Value {
	start := len(dst)
	if dst = d.Append(dst, e); d.builtInIndex != 0 {
		return dst
	}
	entities := dst[:start]
	for _, v := range dst[start:] {
		if v = v.AsEntity(); v.Kind != None {
			entities = append(entities, v)
		}
	}
	return entities[:start+len(Deduplicate(entities[start:]))]
}
