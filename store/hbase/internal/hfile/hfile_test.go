package hfile

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"spoor/internal/testutil"
	"spoor/store"
)

func makeRandomCells(seed uint64) []store.Cell {
	r := rand.New(rand.NewPCG(seed, 0))
	text := func(maxLength int) []byte { return bytes.Repeat([]byte{byte(r.Uint32())}, 1+r.IntN(maxLength)) }
	cells := make([]store.Cell, 1+r.IntN(400))
	for i := range cells {
		cells[i] = store.Cell{Row: text(300), Column: binary.BigEndian.AppendUint16(text(9), uint16(i)), Value: text(1 << r.IntN(17))}
	}
	slices.SortFunc(cells, Compare)
	return cells
}

// readBlock checks a block's checksums, and returns its magic, data and full size.
func readBlock(t *testing.T, b []byte) (magic string, data []byte, size int) {
	size, checksummedBytes := 33+int(binary.BigEndian.Uint32(b[8:])), int(binary.BigEndian.Uint32(b[29:]))
	var sums []byte
	for span := range slices.Chunk(b[:checksummedBytes], int(binary.BigEndian.Uint32(b[25:]))) {
		sums = binary.BigEndian.AppendUint32(sums, crc32.Checksum(span, crc32.MakeTable(crc32.Castagnoli)))
	}
	if !bytes.Equal(sums, b[checksummedBytes:size]) {
		t.Fatalf("checksums are %x, expected %x", b[checksummedBytes:size], sums)
	}
	return string(b[:8]), b[33:checksummedBytes], size
}

func TestFileContainsCellsChecksumsAndIndex(t *testing.T) {
	for seed := range uint64(20) {
		cells := makeRandomCells(seed)
		var out bytes.Buffer
		testutil.RequireNoError(t, Write(&out, slices.Values(cells), 7))
		file := out.Bytes()
		trailer, _ := protowire.ConsumeBytes(file[len(file)-4096+8:])
		indexOffset, _ := protowire.ConsumeVarint(Fields(trailer).FindField(2))
		count, _ := protowire.ConsumeVarint(Fields(trailer).FindField(7))

		var framed, expectedIndex, index []byte
		for offset := 0; offset < len(file)-4096; {
			magic, data, size := readBlock(t, file[offset:])
			if offset == int(indexOffset) {
				index = data
			}
			if magic == "DATABLK*" {
				key := data[8:][:binary.BigEndian.Uint32(data)]
				expectedIndex = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(expectedIndex, uint64(offset)), uint32(size))
				expectedIndex = append(appendHadoopInt(expectedIndex, len(key)), key...)
				for len(data) > 0 {
					n := 8 + binary.BigEndian.Uint32(data) + binary.BigEndian.Uint32(data[4:])
					framed, data = append(binary.BigEndian.AppendUint32(framed, n), data[:n]...), data[n:]
				}
			}
			offset += size
		}
		got, err := ParseBlock(nil, framed)
		if err != nil || !reflect.DeepEqual(got, cells) || int(count) != len(cells) || !bytes.Equal(index, expectedIndex) {
			t.Fatalf("seed %d: read %d of %d cells, trailer count %d, index matches: %v, error %v",
				seed, len(got), len(cells), count, bytes.Equal(index, expectedIndex), err)
		}
	}
}

func TestWriteRejectsUnsortedCells(t *testing.T) {
	cell := func(row, column string) store.Cell {
		return store.Cell{Row: []byte(row), Column: []byte(column), Value: []byte("v")}
	}
	for name, cells := range map[string][]store.Cell{
		"rows":      {cell("b", "a"), cell("a", "b")},
		"columns":   {cell("a", "\x80"), cell("a", "\x7f")},
		"duplicate": {cell("a", "a"), cell("a", "a")},
		"empty":     nil,
	} {
		if Write(io.Discard, slices.Values(cells), 1) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestAppendHadoopInt(t *testing.T) {
	for n, expected := range map[int]string{0: "\x00", 127: "\x7f", 128: "\x8f\x80", 256: "\x8e\x01\x00"} {
		if got := appendHadoopInt(nil, n); string(got) != expected {
			t.Errorf("%d is %x, expected %x", n, got, expected)
		}
	}
}

func FuzzParseBlock(f *testing.F) {
	f.Add(AppendToBlock(nil, store.Cell{Row: []byte("row"), Column: []byte("c"), Value: []byte("v")}, 1))
	f.Fuzz(func(t *testing.T, block []byte) {
		Fields(block).FindField(3)
		cells, _ := ParseBlock(nil, block)
		var reencoded []byte
		for _, c := range cells {
			reencoded = AppendToBlock(reencoded, c, 1)
		}
		if reparsed, err := ParseBlock(nil, reencoded); err != nil || !reflect.DeepEqual(reparsed, cells) {
			t.Errorf("%q became %q, %v", cells, reparsed, err)
		}
	})
}
