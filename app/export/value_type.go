package export

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"spoor/internal/wire"
	"spoor/schema"
)

// Limits that bound the memory of a Parquet export, whatever names the events use.
const (
	maxTypeCount     = 2000 // fields, members and list elements, in total
	maxStructMembers = 256  // an object with more distinct names is a map
)

// jsonKind is the JSON type of a value that is not null.
type jsonKind uint8

const (
	booleanKind jsonKind = iota
	numberKind
	stringKind
	objectKind
	listKind
	kindCount
)

func getJSONKind(v *schema.Value) jsonKind {
	switch {
	case v.Kind == schema.String:
		return stringKind
	case v.Kind == schema.Bool:
		return booleanKind
	case v.Kind != schema.Composite:
		return numberKind
	case v.Text[0] == '{':
		return objectKind
	}
	return listKind
}

// valueType describes all the values of a field, of an object's member or of a list's elements.
type valueType struct {
	hasKind [kindCount]bool
	numbers numberType
	members map[string]*valueType
	// mapValue replaces members once there are more than maxStructMembers.
	mapValue, element *valueType
}

func (t *valueType) countTypes() int {
	if t == nil {
		return 0
	}
	count := 1 + t.mapValue.countTypes() + t.element.countTypes()
	for _, member := range t.members {
		count += member.countTypes()
	}
	return count
}

// typeInferrer infers a type for each top-level field. Once it has maxTypeCount types, it ignores new names.
type typeInferrer struct {
	root      valueType
	typeCount int
}

// ensureType allocates *pointer if it is nil and the limit allows it.
func (i *typeInferrer) ensureType(pointer **valueType) *valueType {
	if *pointer == nil && i.typeCount < maxTypeCount {
		*pointer = new(valueType)
		i.typeCount++
	}
	return *pointer
}

// ensureMember returns the type of t's member name, or nil if it is past the limit.
func (i *typeInferrer) ensureMember(t *valueType, name string) *valueType {
	member := t.members[name]
	if member == nil && len(t.members) == maxStructMembers && t != &i.root {
		i.convertToMap(t)
	}
	if t.mapValue != nil {
		return t.mapValue
	}
	if member == nil && i.ensureType(&member) != nil {
		if t.members == nil {
			t.members = map[string]*valueType{}
		}
		t.members[strings.Clone(name)] = member
	}
	return member
}

func (i *typeInferrer) convertToMap(t *valueType) {
	members := t.members
	for _, member := range members {
		i.typeCount -= member.countTypes()
	}
	t.members = nil
	i.ensureType(&t.mapValue)
	for _, member := range members {
		i.mergeType(t.mapValue, member)
	}
}

func (i *typeInferrer) addValue(t *valueType, v *schema.Value) {
	if t == nil || v.Kind == schema.None {
		return
	}
	kind := getJSONKind(v)
	switch t.hasKind[kind] = true; kind {
	case numberKind:
		t.numbers.merge(getNumberType(v))
	case objectKind:
		forEachChild(v, func(name string, member schema.Value) { i.addValue(i.ensureMember(t, name), &member) })
	case listKind:
		forEachChild(v, func(_ string, element schema.Value) { i.addValue(i.ensureType(&t.element), &element) })
	}
}

// mergeType widens t to include the values of other.
func (i *typeInferrer) mergeType(t, other *valueType) {
	if t == nil {
		return
	}
	for kind, isPresent := range other.hasKind {
		t.hasKind[kind] = t.hasKind[kind] || isPresent
	}
	t.numbers.merge(other.numbers)
	if other.element != nil {
		i.mergeType(i.ensureType(&t.element), other.element)
	}
	if other.mapValue != nil {
		if t.mapValue == nil {
			i.convertToMap(t)
		}
		i.mergeType(t.mapValue, other.mapValue)
	}
	for _, name := range slices.Sorted(maps.Keys(other.members)) {
		i.mergeType(i.ensureMember(t, name), other.members[name])
	}
}

// acceptsValue reports whether a column of type t holds v exactly.
func (t *valueType) acceptsValue(v *schema.Value) bool {
	if v.Kind == schema.None || t == nil {
		return v.Kind == schema.None
	}
	kind := getJSONKind(v)
	if kind == numberKind {
		return t.hasKind[kind] && t.numbers.includes(getNumberType(v))
	}
	return t.hasKind[kind] && (kind < objectKind || t.acceptsChildren(kind, v))
}

func (t *valueType) acceptsChildren(kind jsonKind, v *schema.Value) bool {
	isAccepted := true
	forEachChild(v, func(name string, child schema.Value) {
		childType := t.element
		if kind == objectKind {
			childType = cmp.Or(t.mapValue, t.members[name])
		}
		isAccepted = isAccepted && childType.acceptsValue(&child)
	})
	return isAccepted
}

// forEachChild visits the members of an object or the elements of a list. v is canonical JSON, so parsing cannot fail.
func forEachChild(v *schema.Value, visit func(name string, child schema.Value)) {
	readChild := func(d *jx.Decoder, name []byte) error {
		var child schema.Value
		if d.Next() == jx.String {
			text, _ := d.StrBytes()
			child = schema.Text(wire.UnsafeString(text))
		} else {
			switch raw, _ := d.Raw(); raw[0] {
			case '{', '[':
				child = schema.Value{Kind: schema.Composite, Text: wire.UnsafeString(raw)}
			case 't', 'f':
				child = schema.Boolean(raw[0] == 't')
			case 'n':
			default:
				child = schema.ParseNumber(wire.UnsafeString(raw))
			}
		}
		visit(wire.UnsafeString(name), child)
		return nil
	}
	d := jx.GetDecoder()
	defer jx.PutDecoder(d)
	if d.ResetBytes(wire.UnsafeBytes(v.Text)); v.Text[0] == '{' {
		_ = d.ObjBytes(readChild)
	} else {
		_ = d.Arr(func(d *jx.Decoder) error { return readChild(d, nil) })
	}
}
