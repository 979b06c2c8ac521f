package bulkload

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/query"
)

// MaxBitmapBytes is the size of the largest Roaring file.
const MaxBitmapBytes = 128 << 20

// These constants are defined by the Roaring format specification.
const (
	plainCookie             = 12346
	runCookie               = 12347
	maxContainerCardinality = 1 << 16
	maxArrayCardinality     = 4096
)

var littleEndian = binary.LittleEndian

// portableFile is a validated Roaring file. The library's validation is unsafe for untrusted input: it allocates the count in a 64-bit
// header unchecked, and is quadratic in runs.
type portableFile struct {
	data           []byte
	is64Bit        bool
	cardinality    uint64
	input          *bufio.Reader
	maxCardinality uint64
	err            error
}

// readPortable reads a 32-bit or 64-bit file. It stops at the first error, or when the cardinality exceeds maxCardinality.
func readPortable(r io.Reader, is64Bit bool, maxCardinality uint64) (*portableFile, error) {
	p := &portableFile{is64Bit: is64Bit, input: bufio.NewReaderSize(r, 64<<10), maxCardinality: maxCardinality}
	if !is64Bit {
		p.checkBitmap()
	} else {
		last := int64(-1)
		for remaining := littleEndian.Uint64(p.readBytes(8)); remaining > 0 && p.err == nil; remaining-- {
			high := int64(littleEndian.Uint32(p.readBytes(4)))
			p.requireBytes(high > last, "the 32-bit buckets are not in ascending order")
			last = high
			p.checkBitmap()
		}
	}
	if _, err := p.input.ReadByte(); err == nil {
		p.requireBytes(false, "trailing data after the last container")
	} else if p.err == nil && !errors.Is(err, io.EOF) {
		p.err = wrapReadError(err)
	}
	return p, p.err
}

func (p *portableFile) requireBytes(ok bool, reason string) {
	if !ok && p.err == nil {
		width := 32
		if p.is64Bit {
			width = 64
		}
		p.err = query.NewInvalidError("invalid %d-bit portable Roaring bitmap: %s", width, reason)
	}
}

// readBytes returns the next n bytes, or zeros after an error.
func (p *portableFile) readBytes(n int) []byte {
	at := len(p.data)
	if at+n > MaxBitmapBytes && p.err == nil {
		p.err = query.NewError(query.ErrLimitExceeded, "the bitmap exceeds the limit of %d MB", MaxBitmapBytes>>20)
	}
	if p.err != nil {
		return make([]byte, n)
	}
	p.data = slices.Grow(p.data, n)[:at+n]
	if _, err := io.ReadFull(p.input, p.data[at:]); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		p.requireBytes(false, "the file is truncated")
	} else if err != nil {
		p.err = wrapReadError(err)
	}
	return p.data[at:]
}

func (p *portableFile) checkBitmap() {
	start := len(p.data)
	var size int
	var isRun, offsets []byte
	if cookie := littleEndian.Uint32(p.readBytes(4)); cookie&0xffff == runCookie {
		size = int(cookie>>16) + 1
		isRun = p.readBytes((size + 7) / 8)
	} else {
		p.requireBytes(cookie == plainCookie, "unknown cookie in the header")
		size = int(littleEndian.Uint32(p.readBytes(4)))
	}
	if p.requireBytes(size <= maxContainerCardinality, "the container count exceeds 65536"); p.err != nil {
		return
	}
	headers := p.readBytes(4 * size)
	if isRun == nil || size >= 4 {
		offsets = p.readBytes(4 * size)
	}
	for i := 0; i < size && p.err == nil; i++ {
		p.requireBytes(i == 0 || littleEndian.Uint16(headers[4*i:]) > littleEndian.Uint16(headers[4*i-4:]), "the container keys are not in ascending order")
		p.requireBytes(offsets == nil || int(littleEndian.Uint32(offsets[4*i:])) == len(p.data)-start, "a container's offset does not match the header")
		declaredCount := int(littleEndian.Uint16(headers[4*i+2:])) + 1
		p.requireBytes(p.checkContainer(declaredCount, isRun != nil && isRun[i/8]>>(i%8)&1 == 1) == declaredCount, "a container's cardinality does not match the header")
		if p.cardinality += uint64(declaredCount); p.cardinality > p.maxCardinality && p.err == nil {
			p.err = newTooManyIDsError()
		}
	}
}

// checkContainer returns the next container's cardinality, or 0 if its values are not sorted.
func (p *portableFile) checkContainer(declaredCount int, isRun bool) (count int) {
	minValue := 0
	switch {
	case isRun:
		for run := range slices.Chunk(p.readBytes(4*int(littleEndian.Uint16(p.readBytes(2)))), 4) {
			first, length := int(littleEndian.Uint16(run)), int(littleEndian.Uint16(run[2:]))+1
			if first < minValue || first+length > maxContainerCardinality {
				return 0
			}
			minValue, count = first+length+1, count+length
		}
	case declaredCount > maxArrayCardinality:
		for word := range slices.Chunk(p.readBytes(maxContainerCardinality/8), 8) {
			count += bits.OnesCount64(littleEndian.Uint64(word))
		}
	default:
		for value := range slices.Chunk(p.readBytes(2*declaredCount), 2) {
			if int(littleEndian.Uint16(value)) < minValue {
				return 0
			}
			minValue, count = int(littleEndian.Uint16(value))+1, count+1
		}
	}
	return count
}

// eachBitmap visits each 32-bit bitmap with its high bits. It decodes one at a time, since hashed ids need one bitmap each.
func (p *portableFile) eachBitmap(visit func(high uint64, low *roaring.Bitmap) error) error {
	remaining := p.data
	if p.is64Bit {
		remaining = remaining[8:]
	}
	for len(remaining) > 0 {
		var high uint64
		if p.is64Bit {
			high, remaining = uint64(littleEndian.Uint32(remaining))<<32, remaining[4:]
		}
		low := roaring.New()
		n, err := low.ReadFrom(bytes.NewReader(remaining))
		if err == nil {
			err = visit(high, low)
		}
		if err != nil {
			return err
		}
		remaining = remaining[n:]
	}
	return nil
}
