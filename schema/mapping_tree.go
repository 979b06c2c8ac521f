package schema

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/go-faster/jx"

	"spoor/internal/wire"
)

// jsonNode is a lazily parsed JSON value. Unparsed parts are copied verbatim, which keeps numbers exact.
type jsonNode struct {
	name       string
	raw        []byte // valid JSON; once isParsed, only the first byte is used
	childNodes []*jsonNode
	isParsed   bool
	isRemoved  bool // whether the node was moved or dropped
}

func newObject(name string) *jsonNode { return &jsonNode{name: name, raw: []byte("{}")} }

func (n *jsonNode) isObject() bool { return n.raw[0] == '{' }
func (n *jsonNode) isList() bool   { return n.raw[0] == '[' }
func (n *jsonNode) isNull() bool   { return n.raw[0] == 'n' }

// parse reads one level of an object or a list, and checks the syntax of all of it.
func (n *jsonNode) parse(d *jx.Decoder) error {
	n.isParsed = true
	childNodes := make([]jsonNode, 0, min(len(n.raw)/24+1, 24))
	read := func(d *jx.Decoder, key []byte) error {
		raw, err := d.Raw()
		childNodes = append(childNodes, jsonNode{name: wire.UnsafeString(key), raw: bytes.TrimLeft(raw, jsonSpace)})
		return err
	}
	var err error
	if n.isObject() {
		err = d.ObjBytes(read)
	} else if n.isList() {
		err = d.Arr(func(d *jx.Decoder) error { return read(d, nil) })
	}
	n.childNodes = make([]*jsonNode, len(childNodes), len(childNodes)+4)
	for i := range childNodes {
		n.childNodes[i] = &childNodes[i]
	}
	return err
}

const jsonSpace = " \t\r\n"

func (n *jsonNode) getChildren() []*jsonNode {
	if !n.isParsed && (n.isObject() || n.isList()) {
		d := jx.GetDecoder()
		d.ResetBytes(n.raw)
		_ = n.parse(d) // parseRecord has validated the syntax
		jx.PutDecoder(d)
	}
	return n.childNodes
}

// getChild returns an object's last member with the given name, or the array item at that index.
func (n *jsonNode) getChild(name string) *jsonNode {
	if n.isList() {
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(n.getChildren()) && !n.childNodes[i].isRemoved {
			return n.childNodes[i]
		}
		return nil
	}
	for _, child := range slices.Backward(n.getChildren()) {
		if child.name == name && !child.isRemoved {
			return child
		}
	}
	return nil
}

// findPath resolves a dotted path. Names may themselves contain dots, as CSV column names do.
func (n *jsonNode) findPath(path string) *jsonNode {
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '.') {
		found := n.getChild(path[:end])
		if found != nil && end < len(path) {
			found = found.findPath(path[end+1:])
		}
		if found != nil {
			return found
		}
	}
	return nil
}

// setPath sets the value at a dotted path. A different existing value is renamed to sent_NAME.
func (n *jsonNode) setPath(path string, value []byte) {
	name, suffix, nested := strings.Cut(path, ".")
	old := n.getChild(name)
	if old != nil && nested && old.isObject() {
		old.setPath(suffix, value)
		return
	}
	if old != nil {
		old.name, old.isRemoved = "sent_"+name, old.isNull() || !old.isParsed && bytes.Equal(old.raw, value)
	}
	node := &jsonNode{name: name, raw: value}
	if nested {
		node = newObject(name)
		node.setPath(suffix, value)
	}
	n.childNodes = append(n.childNodes, node)
}

// isEmptied reports whether n, or every descendant of it, has been removed.
func (n *jsonNode) isEmptied() bool {
	return n.isRemoved || len(n.childNodes) > 0 && !slices.ContainsFunc(n.childNodes, func(child *jsonNode) bool { return !child.isEmptied() })
}

func (n *jsonNode) toJSON() []byte {
	if !n.isParsed {
		return n.raw
	}
	return n.appendJSON(nil)
}

func (n *jsonNode) appendJSON(dst []byte) []byte {
	if !n.isParsed {
		return append(dst, n.raw...)
	}
	dst = append(dst, n.raw[0])
	start := len(dst)
	for _, child := range n.childNodes {
		if child.isEmptied() {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		if n.isObject() {
			dst = appendName(dst, child.name)
		}
		dst = child.appendJSON(dst)
	}
	if n.isObject() {
		return append(dst, '}')
	}
	return append(dst, ']')
}

// toScalar returns the node's value, which is of kind None unless it is text, a number or a boolean.
func (n *jsonNode) toScalar() Value {
	if n == nil || n.isObject() || n.isList() {
		return Value{}
	}
	d := jx.GetDecoder()
	defer jx.PutDecoder(d)
	d.ResetBytes(n.raw)
	v, _ := readScalar(d, d.Next()) // parseRecord has validated the syntax
	return v
}
