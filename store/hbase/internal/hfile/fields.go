package hfile

import "google.golang.org/protobuf/encoding/protowire"

// Fields is a manually encoded protobuf message, for types that gohbase lacks or whose generated code would allocate per cell.
type Fields []byte

// AppendBytes adds a field of bytes, text or a message.
func (f Fields) AppendBytes(number protowire.Number, value []byte) Fields {
	return protowire.AppendBytes(protowire.AppendTag(f, number, protowire.BytesType), value)
}

// AppendInt adds an integer, boolean or enum field.
func (f Fields) AppendInt(number protowire.Number, value int) Fields {
	return protowire.AppendVarint(protowire.AppendTag(f, number, protowire.VarintType), uint64(value))
}

// FindField returns the encoding of a field's first value, or nil.
func (f Fields) FindField(number protowire.Number) []byte {
	for len(f) > 0 {
		found, _, size := protowire.ConsumeField(f)
		if size < 0 {
			break
		}
		if found == number {
			_, _, tag := protowire.ConsumeTag(f)
			return f[tag:size]
		}
		f = f[size:]
	}
	return nil
}
