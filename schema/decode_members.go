package schema

import (
	"fmt"

	"github.com/go-faster/jx"

	"spoor/internal/numbering"
	"spoor/internal/wire"
)

// jsonScanner iterates over a record's objects and arrays, and delegates names and values to jx. Consecutive records mostly repeat names,
// order and values, so bytes equal to the previous record's are not parsed again, which more than halves the time.
type jsonScanner struct {
	text   string
	offset int
	err    error
	json   jx.Decoder
	values valueReader
	columnCursor
}

// member caches the last occurrence of one name in one type of object.
type member struct {
	name  string
	role  role
	value Value
	// text spans from the end of the previous member to the end of the value, which starts at valueOffset.
	text        string
	valueOffset int
	isFirst     bool
	next        *member

	// recordNumber and fieldIndex locate this member's last occurrence in Decoder.fields, to detect duplicate keys.
	recordNumber, fieldIndex int
}

// memberCache holds the members seen in one type of object.
type memberCache struct {
	classify func(name string) role
	first    *member
	names    numbering.Interner[string]
	entries  []*member

	// When reading a Row: the object's column, a member for each of its children, and the index of the next.
	object        *Column
	columnMembers []member
	nextColumn    int
}

func (ms *memberCache) reset(classify func(string) role) {
	ms.classify, ms.first, ms.object = classify, nil, nil
	ms.names.Reset()
}

func (ms *memberCache) getMember(name string) *member {
	i, known := ms.names.Intern(name)
	if i == len(ms.entries) {
		ms.entries = append(ms.entries, new(member))
	}
	if !known {
		*ms.entries[i] = member{name: name, role: ms.classify(name)}
	}
	return ms.entries[i]
}

// peek returns the next byte that is not white space, or 0 at the end.
func (s *jsonScanner) peek() byte {
	for ; s.offset < len(s.text); s.offset++ {
		if c := s.text[s.offset]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *jsonScanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.offset = len(s.text)
}

func (s *jsonScanner) expect(c byte) {
	if s.peek() == c {
		s.offset++
	} else if s.offset == len(s.text) {
		s.fail(fmt.Errorf("unexpected end of input, expected %q", c))
	} else {
		s.fail(fmt.Errorf("at byte %d: expected %q", s.offset+1, c))
	}
}

// nextMember consumes the member after last, or the first if last is nil, and returns nil at the end of the object. It does not consume the
// value of a nested role.
func (s *jsonScanner) nextMember(ms *memberCache, last *member, depth int) *member {
	if s.column != nil {
		return s.nextColumnMember(ms, last, depth)
	}
	nextPointer := &ms.first
	if last != nil {
		nextPointer = &last.next
	}
	m, start, remaining := *nextPointer, s.offset, s.text[s.offset:]
	if last != nil && len(remaining) > 0 && remaining[0] == '}' {
		s.offset++
		return nil
	}
	if m == nil || m.isFirst != (last == nil) || m.valueOffset > len(remaining) {
		m = nil
	} else if n := len(m.text); n > m.valueOffset && n < len(remaining) && (remaining[n] == ',' || remaining[n] == '}') && remaining[:n] == m.text {
		s.offset += n
		return m
	}
	if m != nil && remaining[:m.valueOffset] == m.text[:m.valueOffset] {
		s.offset += m.valueOffset
	} else if m = s.readName(ms, last == nil); m == nil {
		return nil
	} else {
		*nextPointer = m
	}
	if m.valueOffset, m.isFirst = s.offset-start, last == nil; m.role < firstNestedRole {
		m.value = s.readValue(depth)
	}
	if m.text = s.text[start:s.offset]; s.err != nil {
		m.text = m.text[:m.valueOffset]
		return nil
	}
	return m
}

func (s *jsonScanner) readName(ms *memberCache, isFirst bool) *member {
	if isFirst {
		s.expect('{')
	}
	if s.peek() == '}' {
		s.offset++
		return nil
	}
	if !isFirst {
		s.expect(',')
	}
	if s.peek() != '"' {
		s.expect('"')
	}
	name := s.readValue(0).Text
	if s.expect(':'); s.err != nil {
		return nil
	}
	s.peek()
	return ms.getMember(name)
}

// nextItem consumes the delimiter before an array's next item, and reports whether an item follows.
func (s *jsonScanner) nextItem(isFirst bool) bool {
	if s.list != nil || s.column != nil {
		return s.nextColumnItem(isFirst)
	}
	if isFirst {
		s.expect('[')
	}
	if s.peek() == ']' {
		s.offset++
		return false
	}
	if !isFirst {
		s.expect(',')
	}
	return s.err == nil
}

// readValue reads any JSON value at nesting level depth.
func (s *jsonScanner) readValue(depth int) Value {
	if s.column != nil {
		var v Value
		s.readSlot(&v, s.column, s.slot, depth)
		return v
	}
	first := s.peek()
	if first >= '-' && first <= '9' {
		if v, length := parseNumberPrefix(s.text[s.offset:]); length > 0 {
			s.offset += length
			return v
		}
	}
	remaining := wire.UnsafeBytes(s.text[s.offset:])
	if s.json.ResetBytes(remaining); first == '"' {
		// A string without escapes aliases the record, so its length gives its end offset.
		if text, err := s.json.StrBytes(); err == nil && len(text) > 0 && &text[0] == &remaining[1] {
			s.offset += len(text) + 2
			return Text(wire.UnsafeString(text))
		}
		s.json.ResetBytes(remaining)
	}
	raw, err := s.json.Raw()
	if err != nil {
		if first >= 'A' && first <= 'Z' {
			err = errInvalidValue
		}
		s.fail(err)
		return Value{}
	}
	if s.offset += len(raw); first >= '-' && first <= '9' {
		return ParseNumber(wire.UnsafeString(raw))
	}
	s.json.ResetBytes(raw)
	v, err := s.values.readNested(&s.json, depth+1)
	if err != nil {
		s.fail(err)
	}
	return v
}
