package parquetwriter

import (
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// Type is a column's logical type.
type Type uint8

// The types.
const (
	String Type = iota
	Boolean
	Int64
	Timestamp // Unix milliseconds, written with PutInt64
	Double
	Decimal // of DecimalDigits digits
	Struct
	List // its child is the element
	Map  // its children are the key and the value
)

// DecimalDigits is the precision of a Decimal, and the most that DuckDB and Spark read.
const DecimalDigits = 38

const decimalBytes = 16

// Field describes a column.
type Field struct {
	Name         string // ignored for the children of a List or a Map
	Type         Type
	Required     bool
	Unique       bool // a String whose values do not repeat, and so get no dictionary
	HasFewValues bool // an Int64 that gets a dictionary
	Scale        int  // of a Decimal
	Children     []Field
}

var physicalTypes = [...]format.Type{
	String: format.ByteArray, Boolean: format.Boolean, Int64: format.Int64, Timestamp: format.Int64, Double: format.Double, Decimal: format.FixedLenByteArray,
}

// getEntryNames returns the standard names of the repeated group in a List or a Map, and of that group's children.
func (f *Field) getEntryNames() (group string, children []string) {
	if f.Type == List {
		return "list", []string{"element"}
	}
	return "key_value", []string{"key", "value"}
}

// appendSchema appends f and its descendants in preorder. Converted types are for readers that predate logical types.
func appendSchema(elements []format.SchemaElement, f Field) []format.SchemaElement {
	element := format.SchemaElement{Name: f.Name, RepetitionType: thrift.New(format.Optional)}
	if f.Required {
		element.RepetitionType.Set(format.Required)
	}
	annotate := func(logical format.LogicalTypeValue, converted deprecated.ConvertedType) {
		element.LogicalType.Value, element.ConvertedType = logical, thrift.New(converted)
	}
	switch f.Type {
	case String:
		annotate(new(format.StringType), deprecated.UTF8)
	case Timestamp:
		annotate(&format.TimestampType{IsAdjustedToUTC: true, Unit: format.TimeUnit{Value: new(format.MilliSeconds)}}, deprecated.TimestampMillis)
	case Decimal:
		annotate(&format.DecimalType{Scale: int32(f.Scale), Precision: DecimalDigits}, deprecated.Decimal)
		element.TypeLength, element.Scale, element.Precision = thrift.New[int32](decimalBytes), thrift.New(int32(f.Scale)), thrift.New[int32](DecimalDigits)
	case List:
		annotate(new(format.ListType), deprecated.List)
	case Map:
		annotate(new(format.MapType), deprecated.Map)
	}
	if f.Type < Struct {
		element.Type.Set(physicalTypes[f.Type])
		return append(elements, element)
	}
	var entryNames []string
	if f.Type != Struct {
		element.NumChildren.Set(1)
		elements, element = append(elements, element), format.SchemaElement{RepetitionType: thrift.New(format.Repeated)}
		element.Name, entryNames = f.getEntryNames()
	}
	element.NumChildren.Set(int32(len(f.Children)))
	elements = append(elements, element)
	for i, child := range f.Children {
		if entryNames != nil {
			child.Name = entryNames[i]
		}
		elements = appendSchema(elements, child)
	}
	return elements
}
