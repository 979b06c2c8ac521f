package file

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/parquet-go/parquet-go/variant"

	"spoor/internal/wire"
	"spoor/schema"
)

// shreddedValueName is the column for the part of a variant that is stored with a Parquet type. The rest is binary, in "value".
const shreddedValueName = "typed_value"

// variantDecoder reassembles variants as the Parquet specification's VariantShredding.md describes.
type variantDecoder struct {
	metadata  variant.Metadata
	converter valueConverter
	err       error
}

// decodeVariants converts the struct that stores a VARIANT column to a ScalarColumn.
func decodeVariants(group *schema.Column) (schema.Column, error) {
	column, metadata := schema.Column{Name: group.Name}, findChild(group, "metadata")
	var d variantDecoder
	for slot := range group.Indexes {
		var v schema.Value
		if !group.IsNull(slot) {
			d.metadata, d.err = variant.DecodeMetadata(wire.UnsafeBytes(metadata.GetScalar(slot).Text))
			if v, _ = d.readShredded(group, slot); d.err != nil {
				return column, fmt.Errorf("variant column %s: %w", group.Name, d.err)
			}
		}
		column.AppendValue(v)
	}
	return column, nil
}

func findChild(group *schema.Column, name string) *schema.Column {
	if index := slices.IndexFunc(group.Children, func(child schema.Column) bool { return child.Name == name }); index >= 0 {
		return &group.Children[index]
	}
	return nil
}

// readShredded returns the value in group's value and typed_value. If both are null, it is an object's absent member.
func (d *variantDecoder) readShredded(group *schema.Column, slot int) (_ schema.Value, isPresent bool) {
	var unshredded variant.Value
	if binary := findChild(group, "value"); binary != nil && !binary.IsNull(slot) {
		var err error
		unshredded, err = variant.Decode(d.metadata, wire.UnsafeBytes(binary.GetScalar(slot).Text))
		d.err, isPresent = cmp.Or(d.err, err), true
	}
	shredded := findChild(group, shreddedValueName)
	if shredded == nil || shredded.IsNull(slot) {
		return d.convertVariant(unshredded), isPresent
	}
	var members []schema.Field
	switch shredded.Kind {
	case schema.ScalarColumn:
		return *shredded.GetScalar(slot), true
	case schema.ListColumn:
		for element, end := shredded.GetEntryRange(slot); element < end; element++ {
			v, _ := d.readShredded(&shredded.Children[0], element)
			members = append(members, schema.Field{Value: v})
		}
		return encodeContainer("[]", members), true
	}
	members = d.convertMembers(unshredded)
	for i := range shredded.Children {
		if v, isPresent := d.readShredded(&shredded.Children[i], slot); isPresent {
			members = append(members, schema.Field{Name: shredded.Children[i].Name, Value: v})
		}
	}
	return encodeContainer("{}", members), true
}

// encodeContainer stops after schema.MaxMappedBytes, which is far past the size limit of an event.
func encodeContainer(brackets string, members []schema.Field) schema.Value {
	text := []byte{brackets[0]}
	for i := 0; i < len(members) && len(text) <= schema.MaxMappedBytes; i++ {
		if i > 0 {
			text = append(text, ',')
		}
		if brackets == "{}" {
			text = append(schema.AppendString(text, members[i].Name), ':')
		}
		text = members[i].Value.AppendJSON(text)
	}
	return schema.Value{Kind: schema.Composite, Text: wire.UnsafeString(append(text, brackets[1]))}
}

func (d *variantDecoder) convertMembers(v variant.Value) (members []schema.Field) {
	if v.Basic() == variant.BasicObject {
		for _, field := range v.ObjectValue().Fields {
			members = append(members, schema.Field{Name: field.Name, Value: d.convertVariant(field.Value)})
		}
	}
	return members
}

// convertVariant converts a primitive as it would the equivalent Parquet value.
func (d *variantDecoder) convertVariant(v variant.Value) schema.Value {
	convert := func(logicalType any, physical parquet.Value) schema.Value {
		d.converter.logicalType = logicalType
		return d.converter.convertValue(physical)
	}
	switch v.Basic() {
	case variant.BasicObject:
		return encodeContainer("{}", d.convertMembers(v))
	case variant.BasicArray:
		var elements []schema.Field
		for _, element := range v.ArrayValue().Elements {
			elements = append(elements, schema.Field{Value: d.convertVariant(element)})
		}
		return encodeContainer("[]", elements)
	}
	integer, microseconds, nanoseconds := parquet.Int64Value(v.Int()), parquet.Microsecond.TimeUnit(), parquet.Nanosecond.TimeUnit()
	switch t := v.Type(); {
	case v.Basic() == variant.BasicShortString || t == variant.PrimitiveString:
		return convert(new(format.StringType), parquet.ByteArrayValue([]byte(v.Str())))
	case t == variant.PrimitiveNull:
		return schema.Value{}
	case t == variant.PrimitiveTrue || t == variant.PrimitiveFalse:
		return schema.Boolean(t == variant.PrimitiveTrue)
	case t >= variant.PrimitiveInt8 && t <= variant.PrimitiveInt64:
		return schema.Integer(v.Int())
	case t == variant.PrimitiveFloat:
		return d.converter.convertFloat(v.FloatValue(), 32)
	case t == variant.PrimitiveDouble:
		return d.converter.convertFloat(v.FloatValue(), 64)
	case t == variant.PrimitiveDecimal4 || t == variant.PrimitiveDecimal8:
		return d.converter.convertDecimal(integer, int32(v.Scale()))
	case t == variant.PrimitiveDecimal16:
		digits := v.Decimal16Value()
		slices.Reverse(digits[:]) // to big-endian
		return d.converter.convertDecimal(parquet.FixedLenByteArrayValue(digits[:]), int32(v.Scale()))
	case t == variant.PrimitiveDate:
		return convert(new(format.DateType), parquet.Int32Value(int32(v.Int())))
	case t == variant.PrimitiveTime:
		return convert(&format.TimeType{Unit: microseconds}, integer)
	case t == variant.PrimitiveTimestamp || t == variant.PrimitiveTimestampNTZ:
		return d.converter.convertTimestamp(toTime(v.Int(), microseconds), t == variant.PrimitiveTimestamp)
	case t == variant.PrimitiveTimestampNanos || t == variant.PrimitiveTimestampNTZNanos:
		return d.converter.convertTimestamp(toTime(v.Int(), nanoseconds), t == variant.PrimitiveTimestampNanos)
	case t == variant.PrimitiveUUID:
		return schema.Text(v.UUIDValue().String())
	case t == variant.PrimitiveBinary:
		return convert(nil, parquet.ByteArrayValue(v.Bytes()))
	}
	d.err = cmp.Or(d.err, fmt.Errorf("unsupported variant type %d", v.Type()))
	return schema.Value{}
}
