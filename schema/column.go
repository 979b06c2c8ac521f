package schema

// ColumnKind is the structure of a Column's values.
type ColumnKind uint8

// The kinds.
const (
	ScalarColumn ColumnKind = iota
	StructColumn            // an object with a member for each child
	GroupColumn             // a StructColumn that omits its null members, and is null if all are. It has no Indexes
	ListColumn              // its child has the elements
	MapColumn               // its children have the keys and the values
)

// Column holds one column of consecutive CSV or Parquet rows, which Decoder.DecodeRow decodes without converting them to JSON. A slot is
// the position of a value in its column. It must not be modified while it is being decoded.
type Column struct {
	Name string
	Kind ColumnKind
	// Indexes has 0 for each null slot. In a ScalarColumn, i > 0 selects Dictionary[i-1], and i < 0 selects Values[^i].
	Indexes []int32
	// Text is valid UTF-8. That of a Composite is valid JSON, which need not be canonical.
	Dictionary, Values []Value
	// In a ListColumn or a MapColumn, slot i has the children's slots from Offsets[i] to Offsets[i+1].
	Offsets  []int32
	Children []Column
}

// Row is a slot of a GroupColumn that has a table's columns.
type Row struct {
	Table *Column
	Index int32
	Size  int32 // roughly that of the row as JSON, in bytes
}

// AppendValue adds a slot to a ScalarColumn.
func (c *Column) AppendValue(v Value) {
	if v.Kind == None {
		c.Indexes = append(c.Indexes, 0)
		return
	}
	c.Indexes, c.Values = append(c.Indexes, ^int32(len(c.Values))), append(c.Values, v)
}

var nullValue Value

// GetScalar returns the value at slot of a ScalarColumn, which the caller must not modify.
func (c *Column) GetScalar(slot int) *Value {
	switch index := c.Indexes[slot]; {
	case index > 0:
		return &c.Dictionary[index-1]
	case index < 0:
		return &c.Values[^index]
	}
	return &nullValue
}

// GetValue returns the value at slot. An object or a list is a Composite that need not be canonical.
func (c *Column) GetValue(slot int) Value {
	if c.Kind == ScalarColumn {
		return *c.GetScalar(slot)
	} else if c.IsNull(slot) {
		return Value{}
	}
	return Value{Kind: Composite, Text: string(c.appendJSON(nil, slot, MaxMappedBytes))}
}

// IsNull reports whether slot has no value.
func (c *Column) IsNull(slot int) bool {
	switch c.Kind {
	case ScalarColumn:
		return c.GetScalar(slot).Kind == None
	case GroupColumn:
		for i := range c.Children {
			if !c.Children[i].IsNull(slot) {
				return false
			}
		}
		return true
	}
	return c.Indexes[slot] == 0
}

// GetEntryRange returns the children's slots that belong to slot of a ListColumn or a MapColumn.
func (c *Column) GetEntryRange(slot int) (start, end int) {
	return int(c.Offsets[slot]), int(c.Offsets[slot+1])
}

// AppendJSON appends the row as a JSON object. It truncates lists once it has appended more than maxBytes.
func (r Row) AppendJSON(dst []byte, maxBytes int) []byte {
	return r.Table.appendObject(dst, int(r.Index), len(dst)+maxBytes)
}

func (c *Column) appendJSON(dst []byte, slot, maxLength int) []byte {
	switch {
	case c.IsNull(slot):
		return append(dst, "null"...)
	case c.Kind == ScalarColumn:
		return c.GetScalar(slot).AppendJSON(dst)
	case c.Kind == ListColumn:
		return append(c.appendEntries(append(dst, '['), slot, maxLength), ']')
	case c.Kind == MapColumn:
		return append(c.appendEntries(append(dst, '{'), slot, maxLength), '}')
	}
	return c.appendObject(dst, slot, maxLength)
}

func (c *Column) appendObject(dst []byte, slot, maxLength int) []byte {
	dst = append(dst, '{')
	start := len(dst)
	for i := range c.Children {
		if child := &c.Children[i]; c.Kind == StructColumn || !child.IsNull(slot) {
			if len(dst) > start {
				dst = append(dst, ',')
			}
			dst = child.appendJSON(appendName(dst, child.Name), slot, maxLength)
		}
	}
	return append(dst, '}')
}

func (c *Column) appendEntries(dst []byte, slot, maxLength int) []byte {
	start, end := c.GetEntryRange(slot)
	for entry := start; entry < end && len(dst) <= maxLength; entry++ {
		if entry > start {
			dst = append(dst, ',')
		}
		if c.Kind == MapColumn {
			dst = appendName(dst, c.Children[0].formatKey(entry))
		}
		dst = c.Children[len(c.Children)-1].appendJSON(dst, entry, maxLength)
	}
	return dst
}

// formatKey returns a map's key as a member name.
func (c *Column) formatKey(slot int) string {
	return c.GetValue(slot).String()
}
