package file

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"spoor/schema"
)

// parquetNode assembles one schema.Column from the repetition and definition levels of its leaves.
type parquetNode struct {
	name      string
	kind      schema.ColumnKind
	isVariant bool
	children  []*parquetNode
	firstLeaf *leafReader
	nodeLevels
	presentLevel byte // the definition level of a value that is not null
}

// nodeLevels identifies the entries of a leaf that start a slot of a node: their definition level is at least slotLevel, and their
// repetition level at most repetitionLevel.
type nodeLevels struct{ slotLevel, repetitionLevel byte }

func getEntryLevels(repeated *parquet.Column) nodeLevels {
	return nodeLevels{byte(repeated.MaxDefinitionLevel()), byte(repeated.MaxRepetitionLevel())}
}

// nodeBuilder builds the nodes of a file.
type nodeBuilder struct {
	logicalTypes map[*parquet.Column]any // a string describes an unsupported type
	leaves       []*leafReader
	inVariant    bool
	err          error
}

func newNodeBuilder(file *parquet.File, source io.ReaderAt) (*nodeBuilder, error) {
	isAnnotated, err := findAnnotations(source, file.Size())
	if err != nil {
		return nil, err
	}
	var geo struct{ Columns map[string]struct{} } // GeoParquet 1 describes its binary columns in the file's metadata
	geoText, _ := file.Lookup("geo")
	_ = json.Unmarshal([]byte(geoText), &geo)
	b := &nodeBuilder{logicalTypes: map[*parquet.Column]any{}}
	var visit func(*parquet.Column)
	visit = func(column *parquet.Column) {
		index := len(b.logicalTypes) // the metadata is in preorder
		b.logicalTypes[column] = getLogicalType(column, &file.Metadata().Schema[index], isAnnotated[index])
		if _, isGeometry := geo.Columns[column.Name()]; isGeometry && column.Leaf() && column.Depth() == 1 {
			b.logicalTypes[column] = "GEOMETRY"
		}
		for _, child := range column.Columns() {
			visit(child)
		}
	}
	visit(file.Root())
	return b, nil
}

// findAnnotations reports for each schema element whether it has a logical type. The library drops those that it does not know.
func findAnnotations(source io.ReaderAt, size int64) ([]bool, error) {
	var trailer [8]byte
	if _, err := source.ReadAt(trailer[:4], size-int64(len(trailer))); err != nil {
		return nil, err
	}
	footer := make([]byte, binary.LittleEndian.Uint32(trailer[:])) // OpenFile has checked the length
	if _, err := source.ReadAt(footer, size-int64(len(trailer)+len(footer))); err != nil {
		return nil, err
	}
	var metadata struct {
		Schema []struct {
			LogicalType *struct{} `thrift:"10,optional"`
		} `thrift:"2,required"`
	}
	if err := thrift.NewDecoder(new(thrift.CompactProtocol).NewReaderFromBytes(footer)).Decode(&metadata); err != nil {
		return nil, err
	}
	isAnnotated := make([]bool, len(metadata.Schema))
	for i, element := range metadata.Schema {
		isAnnotated[i] = element.LogicalType != nil
	}
	return isAnnotated, nil
}

func getLogicalType(column *parquet.Column, element *format.SchemaElement, isAnnotated bool) any {
	logical, converted := element.LogicalType.Value, element.ConvertedType
	switch libraryType := column.Type().LogicalType(); {
	case converted == thrift.New(deprecated.Interval) && element.TypeLength.V == 12:
		return intervalType{}
	case converted == thrift.New(deprecated.MapKeyValue): // legacy writers annotate either group of a map with it
		return new(format.MapType)
	case libraryType != nil && libraryType.Value != nil: // it includes converted types
		logical = libraryType.Value
	case logical == nil && (isAnnotated || converted.Valid):
		return "an unknown logical type"
	case logical != nil && column.Leaf():
		return fmt.Sprint(logical, " on ", column.Type().Kind())
	}
	switch logical.(type) {
	case nil, *format.StringType, *format.EnumType, *format.UUIDType, *format.JsonType, *format.NullType,
		*format.IntType, *format.DecimalType, *format.Float16Type, *format.DateType, *format.TimeType, *format.TimestampType,
		*format.ListType, *format.MapType, *format.VariantType:
		return logical
	}
	return logical.String()
}

func (b *nodeBuilder) buildNode(column *parquet.Column, levels nodeLevels) *parquetNode {
	if !column.Repeated() {
		return b.buildSingleNode(column, levels)
	}
	// Without the LIST annotation, an empty list is the only way to store a null.
	return newParentNode(column, schema.ListColumn, levels, b.buildSingleNode(column, getEntryLevels(column)))
}

func newParentNode(column *parquet.Column, kind schema.ColumnKind, levels nodeLevels, children ...*parquetNode) *parquetNode {
	return &parquetNode{
		name: column.Name(), kind: kind, children: children, firstLeaf: children[0].firstLeaf,
		nodeLevels: levels, presentLevel: byte(column.MaxDefinitionLevel()),
	}
}

// buildSingleNode ignores whether column is repeated.
func (b *nodeBuilder) buildSingleNode(column *parquet.Column, levels nodeLevels) *parquetNode {
	logicalType, children := b.logicalTypes[column], column.Columns()
	if description, isUnsupported := logicalType.(string); isUnsupported && b.err == nil {
		b.err = fmt.Errorf("column %s has an unsupported Parquet type (%s): cast it to text, or list %s under a mapping's drop",
			strings.Join(column.Path(), "."), description, column.Path()[0])
	}
	if !utf8.ValidString(column.Name()) && b.err == nil {
		b.err = fmt.Errorf("the column name %q is not UTF-8", column.Name())
	}
	if column.Leaf() {
		if b.inVariant && column.Name() != shreddedValueName {
			logicalType = rawBytesType{}
		}
		leaf := &leafReader{column: column, converter: valueConverter{logicalType: logicalType}, slotLevel: levels.slotLevel}
		b.leaves = append(b.leaves, leaf)
		return &parquetNode{name: column.Name(), firstLeaf: leaf, nodeLevels: levels}
	}
	_, isList := logicalType.(*format.ListType)
	_, isMap := logicalType.(*format.MapType)
	if entry := children[0]; (isList || isMap) && len(children) == 1 && entry.Repeated() {
		switch members := entry.Columns(); {
		case isMap && len(members) == 2:
			return newParentNode(column, schema.MapColumn, levels, b.buildNodes(members, getEntryLevels(entry))...)
		case len(members) == 1 && entry.Name() != "array" && !strings.HasSuffix(entry.Name(), "_tuple"):
			return newParentNode(column, schema.ListColumn, levels, b.buildNodes(members, getEntryLevels(entry))...)
		default: // legacy writers omit the group around each element
			return newParentNode(column, schema.ListColumn, levels, b.buildSingleNode(entry, getEntryLevels(entry)))
		}
	}
	_, isVariant := logicalType.(*format.VariantType)
	wasInVariant := b.inVariant
	b.inVariant = b.inVariant || isVariant
	node := newParentNode(column, schema.StructColumn, levels, b.buildNodes(children, levels)...)
	node.isVariant, b.inVariant = isVariant, wasInVariant
	return node
}

func (b *nodeBuilder) buildNodes(columns []*parquet.Column, levels nodeLevels) (nodes []*parquetNode) {
	for _, column := range columns {
		nodes = append(nodes, b.buildNode(column, levels))
	}
	return nodes
}

// readRows replaces column by the next rowCount rows, and reuses its slices.
func (n *parquetNode) readRows(column *schema.Column, rowCount int) (err error) {
	*column = schema.Column{
		Name: n.name, Kind: n.kind, Indexes: column.Indexes[:0], Values: column.Values[:0], Offsets: column.Offsets[:0],
		Children: slices.Grow(column.Children[:0], len(n.children))[:len(n.children)],
	}
	if n.kind == schema.ScalarColumn {
		return n.firstLeaf.readRows(column, rowCount)
	}
	for i, child := range n.children {
		if err := child.readRows(&column.Children[i], rowCount); err != nil {
			return err
		}
	}
	childSlotCount := n.assembleSlots(column)
	for _, child := range column.Children {
		if len(child.Indexes) != childSlotCount { // the decoder relies on this
			return fmt.Errorf("the members of column %s have different lengths", n.name)
		}
	}
	if n.isVariant {
		*column, err = decodeVariants(column)
	}
	return err
}

// assembleSlots fills Indexes and Offsets, and returns the number of slots that each child must have.
func (n *parquetNode) assembleSlots(column *schema.Column) (childSlotCount int) {
	child, definitionLevels := n.children[0].nodeLevels, n.firstLeaf.definitionLevels
	indexes, offsets, hasOffsets := column.Indexes, column.Offsets, n.kind != schema.StructColumn
	for i, repetitionLevel := range n.firstLeaf.repetitionLevels {
		if definitionLevels[i] >= n.slotLevel && repetitionLevel <= n.repetitionLevel {
			var index int32
			if definitionLevels[i] >= n.presentLevel {
				index = 1
			}
			if indexes = append(indexes, index); hasOffsets {
				offsets = append(offsets, int32(childSlotCount))
			}
		}
		if definitionLevels[i] >= child.slotLevel && repetitionLevel <= child.repetitionLevel {
			childSlotCount++
		}
	}
	if column.Indexes = indexes; hasOffsets {
		column.Offsets = append(offsets, int32(childSlotCount))
	}
	return childSlotCount
}
