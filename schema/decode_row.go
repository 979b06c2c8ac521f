package schema

import (
	"fmt"

	"spoor/internal/wire"
)

// MaxEventBytes is the size limit of one event, as JSON.
const MaxEventBytes = 256 << 10

// ErrEventTooLarge is the error for an event of more than MaxEventBytes.
var ErrEventTooLarge = fmt.Errorf("the event is larger than %d KB", MaxEventBytes>>10)

// columnCursor is the position of a jsonScanner in a Row. While column is set, the scanner's methods read its slot, and the scanner's text
// is only the value's opening bracket. The code that builds events therefore does not depend on the input format.
type columnCursor struct {
	column *Column
	slot   int
	// The list that nextItem iterates over, and the slots of its remaining elements.
	list                 *Column
	nextElement, listEnd int
	// rowBytes is the length of the names and text read from the row. It is at least an eighth of the row's length as JSON, and at most
	// twice that length, since an ignored station is read twice.
	rowBytes int
}

// DecodeRow decodes row into e, exactly as Decode decodes row.AppendJSON. It also returns the approximate size of that JSON.
func (d *Decoder) DecodeRow(row Row, e *Event) (size int, err error) {
	d.beginEvent(e, "")
	members := d.eventMembers.getColumnMembers(row.Table)
	for i := range members {
		m, column := &members[i], &row.Table.Children[i]
		if m.role < firstNestedRole {
			if d.readSlot(&m.value, column, int(row.Index), 1); m.value.Kind == None {
				continue
			}
		} else if column.IsNull(int(row.Index)) {
			continue
		} else {
			d.seek(column, int(row.Index), 1)
		}
		d.rowBytes += len(m.name) + memberOverheadBytes
		d.applyMember(m)
	}
	if d.err == nil && d.rowBytes > MaxEventBytes/8 && len(row.AppendJSON(nil, MaxEventBytes)) > MaxEventBytes {
		d.fail(ErrEventTooLarge)
	}
	return d.rowBytes, d.endEvent()
}

// memberOverheadBytes is the length of a member's quotes, colon and comma.
const memberOverheadBytes = 4

// getColumnMembers returns a member for each child of object.
func (ms *memberCache) getColumnMembers(object *Column) []member {
	if ms.object != object {
		ms.object, ms.columnMembers = object, ms.columnMembers[:0]
		for i := range object.Children {
			name := object.Children[i].Name
			ms.columnMembers = append(ms.columnMembers, member{name: name, role: ms.classify(name)})
		}
	}
	return ms.columnMembers
}

// seek makes slot of c the next value. A map, or a cell that contains JSON, is scanned as text.
func (s *jsonScanner) seek(c *Column, slot, depth int) {
	s.column, s.slot, s.text, s.offset = c, slot, "", 0
	switch {
	case c.Kind == ScalarColumn:
		if v := c.GetScalar(slot); v.Kind == Composite {
			s.column, s.text, s.rowBytes = nil, v.Text, s.rowBytes+len(v.Text)
		}
	case c.IsNull(slot):
	case c.Kind == MapColumn:
		s.column, s.text = nil, s.readContainer(c, slot, depth).Text
	case c.Kind == ListColumn:
		s.text = "["
	default:
		s.text = "{"
	}
}

// nextColumnMember is nextMember for the object at the cursor. It skips null members.
func (s *jsonScanner) nextColumnMember(ms *memberCache, last *member, depth int) *member {
	if last == nil {
		ms.getColumnMembers(s.column)
		ms.nextColumn = 0
	}
	for s.err == nil && ms.nextColumn < len(ms.columnMembers) {
		m, column := &ms.columnMembers[ms.nextColumn], &s.column.Children[ms.nextColumn]
		ms.nextColumn++
		s.rowBytes += len(m.name) + memberOverheadBytes
		if s.readSlot(&m.value, column, s.slot, depth); m.value.Kind != None {
			return m
		}
	}
	return nil
}

// nextColumnItem is nextItem for the list at the cursor.
func (s *jsonScanner) nextColumnItem(isFirst bool) bool {
	if isFirst {
		s.list = s.column
		s.nextElement, s.listEnd = s.list.GetEntryRange(s.slot)
	}
	if s.nextElement == s.listEnd || !s.chargeEntry() {
		s.list = nil
		return false
	}
	s.seek(&s.list.Children[0], s.nextElement, entryDepth-1)
	s.nextElement++
	return true
}

// chargeEntry reports whether another entry of a list or a map may be read. With a dictionary, a small file can have a huge row.
func (s *jsonScanner) chargeEntry() bool {
	if s.rowBytes += 2; s.rowBytes > 4*MaxEventBytes {
		s.fail(ErrEventTooLarge)
	}
	return s.err == nil
}

// readSlot sets *v to the canonical value at slot of c, whose parent is at nesting level depth.
func (s *jsonScanner) readSlot(v *Value, c *Column, slot, depth int) {
	if c.Kind != ScalarColumn {
		*v = s.readContainer(c, slot, depth)
		return
	}
	*v = *c.GetScalar(slot)
	if s.rowBytes += len(v.Text); v.Kind == Composite {
		var err error
		s.json.ResetBytes(wire.UnsafeBytes(v.Text))
		if *v, err = s.values.readNested(&s.json, depth+1); err != nil {
			s.fail(err)
		}
	}
}

func (s *jsonScanner) readContainer(c *Column, slot, depth int) Value {
	if c.IsNull(slot) {
		return Value{}
	}
	if depth >= maxNesting {
		s.fail(errTooDeep)
		return Value{}
	}
	var child Value
	if c.Kind == ListColumn {
		items := make([]Value, 0, 8)
		for entry, end := c.GetEntryRange(slot); entry < end && s.chargeEntry(); entry++ {
			s.readSlot(&child, &c.Children[0], entry, depth+1)
			items = append(items, child)
		}
		return s.values.encodeArray(items)
	}
	members := make([]Field, 0, 8)
	if c.Kind == MapColumn {
		for entry, end := c.GetEntryRange(slot); entry < end && s.chargeEntry(); entry++ {
			s.readSlot(&child, &c.Children[1], entry, depth+1)
			members = append(members, Field{c.Children[0].formatKey(entry), child})
			s.rowBytes += len(members[len(members)-1].Name)
		}
	} else {
		for i := range c.Children {
			if s.readSlot(&child, &c.Children[i], slot, depth+1); child.Kind != None || c.Kind == StructColumn {
				members, s.rowBytes = append(members, Field{c.Children[i].Name, child}), s.rowBytes+len(c.Children[i].Name)+memberOverheadBytes
			}
		}
	}
	if len(members) > MaxFields {
		s.fail(errTooManyFields)
	}
	return s.values.encodeObject(members)
}
