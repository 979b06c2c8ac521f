// Package wire decodes the varints and byte strings of the stored formats.
package wire

import (
	"encoding/binary"
	"unsafe"
)

// Reader decodes a byte slice. After an error it returns zeros, so a decoder need only check IsCorrupt in loops and at the end.
type Reader struct {
	data    []byte
	offset  int
	corrupt bool
}

// NewReader returns a reader of data, which it does not copy.
func NewReader(data []byte) Reader { return Reader{data: data} }

// Len returns the number of unread bytes.
func (r *Reader) Len() int { return len(r.data) - r.offset }

// IsCorrupt reports whether any read failed.
func (r *Reader) IsCorrupt() bool { return r.corrupt }

// MarkCorrupt sets the error state, and discards the remaining bytes.
func (r *Reader) MarkCorrupt() { r.corrupt, r.offset = true, len(r.data) }

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if r.offset >= len(r.data) {
		r.corrupt = true
		return 0
	}
	r.offset++
	return r.data[r.offset-1]
}

// ReadUint reads a varint.
func (r *Reader) ReadUint() uint64 {
	if r.offset < len(r.data) && r.data[r.offset] < 0x80 {
		r.offset++
		return uint64(r.data[r.offset-1])
	}
	return r.readMultiByteUint()
}

func (r *Reader) readMultiByteUint() uint64 {
	n, size := binary.Uvarint(r.data[r.offset:])
	if size <= 0 {
		r.MarkCorrupt()
		return 0
	}
	r.offset += size
	return n
}

// ReadInt reads a signed varint.
func (r *Reader) ReadInt() int64 { return Unzigzag(r.ReadUint()) }

// ReadCount reads an element count, which must not exceed the remaining bytes.
func (r *Reader) ReadCount() int {
	n := r.ReadUint()
	if n > uint64(r.Len()) {
		r.MarkCorrupt()
		return 0
	}
	return int(n)
}

// ReadN reads n bytes, or none if there are fewer.
func (r *Reader) ReadN(n int) []byte {
	if n < 0 || n > r.Len() {
		r.MarkCorrupt()
		return nil
	}
	r.offset += n
	return r.data[r.offset-n : r.offset : r.offset]
}

// ReadBytes reads a length-prefixed byte string, as written by AppendBytes.
func (r *Reader) ReadBytes() []byte { return r.ReadN(r.ReadCount()) }

// ReadRemaining reads all remaining bytes.
func (r *Reader) ReadRemaining() []byte { return r.ReadN(r.Len()) }

// AppendBytes appends a length and then the bytes.
func AppendBytes[T string | []byte](dst []byte, b T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// Zigzag maps small numbers of either sign to small unsigned ones.
func Zigzag(n int64) uint64 { return uint64(n<<1) ^ uint64(n>>63) }

// Unzigzag is the inverse of Zigzag.
func Unzigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }

// UnsafeString returns b as a string without copying it. b must not change while the string is in use.
func UnsafeString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Equal is a == b, with a fast path for strings that share memory, as decoders' repeated values do.
func Equal(a, b string) bool {
	return len(a) == len(b) && (unsafe.StringData(a) == unsafe.StringData(b) || a == b)
}

// UnsafeBytes returns a string's bytes without copying them. They must not be changed.
func UnsafeBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
