package hfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"math/bits"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"spoor/store"
)

const (
	targetBlockBytes = 64 << 10
	headerSize       = 33
	bytesPerChecksum = 16 << 10
	trailerSize      = 4096
	flushSize        = 1 << 20

	dataMagic    = "DATABLK*"
	indexMagic   = "IDXROOT2"
	infoMagic    = "FILEINF2"
	trailerMagic = `TRABLK"$`
	version      = 3<<24 | 3 // the minor version in the high byte, and the major version in the low bytes

	checksumCRC32C = 2
	codecNone      = 2
)

// Compare is the order of cells in a file.
func Compare(a, b store.Cell) int {
	if order := bytes.Compare(a.Row, b.Row); order != 0 {
		return order
	}
	return bytes.Compare(a.Column, b.Column)
}

// Write writes an uncompressed version 3 HFile: data blocks, their index, an empty meta block index, file info and a trailer. It rejects
// unsorted cells, which HBase would load but fail to find.
func Write(out io.Writer, cells iter.Seq[store.Cell], timestamp int64) error {
	w := writer{out: out, timestamp: timestamp, lastOffsets: map[string]int{}, pendingBlock: make([]byte, 0, flushSize+2*targetBlockBytes)}
	for c := range cells {
		if err := w.addCell(c); err != nil {
			return err
		}
	}
	if w.cellCount == 0 {
		return errors.New("an HFile requires at least one cell")
	}
	return w.finish()
}

type writer struct {
	out       io.Writer
	timestamp int64

	writtenBytes int            // bytes written to out
	pendingBlock []byte         // complete blocks not yet written to out
	lastOffsets  map[string]int // offset of the last block with each magic

	data, index         []byte
	firstCell, lastCell store.Cell // the first and last cells of the open data block

	blockCount, cellCount, keyBytes, valueBytes int
}

func (w *writer) offset() int { return w.writtenBytes + len(w.pendingBlock) }

func (w *writer) addCell(c store.Cell) error {
	if w.cellCount > 0 && Compare(w.lastCell, c) >= 0 {
		return fmt.Errorf("cells to load are duplicated or not sorted at index %d", w.cellCount)
	}
	if len(w.data) == 0 {
		w.firstCell = c
	}
	w.data, w.lastCell = appendCell(w.data, c, w.timestamp), c
	w.cellCount++
	w.keyBytes += getKeySize(c)
	w.valueBytes += len(c.Value)
	if len(w.data) < targetBlockBytes {
		return nil
	}
	w.finishDataBlock()
	if len(w.pendingBlock) < flushSize {
		return nil
	}
	return w.flush()
}

func (w *writer) flush() error {
	n, err := w.out.Write(w.pendingBlock)
	w.writtenBytes, w.pendingBlock = w.writtenBytes+n, w.pendingBlock[:0]
	return err
}

func (w *writer) finishDataBlock() {
	offset := w.appendBlock(dataMagic, w.data)
	w.index = binary.BigEndian.AppendUint64(w.index, uint64(offset))
	w.index = binary.BigEndian.AppendUint32(w.index, uint32(w.offset()-offset))
	w.index = appendKey(appendHadoopInt(w.index, getKeySize(w.firstCell)), w.firstCell, w.timestamp)
	w.data = w.data[:0]
	w.blockCount++
}

// appendBlock adds a header, the data and their checksums, and returns their offset.
func (w *writer) appendBlock(magic string, data []byte) int {
	offset, start, checksummedBytes := w.offset(), len(w.pendingBlock), headerSize+len(data)
	previous, ok := w.lastOffsets[magic]
	if !ok {
		previous = -1
	}
	w.lastOffsets[magic] = offset

	b := append(w.pendingBlock, magic...)
	b = binary.BigEndian.AppendUint32(b, uint32(len(data)+4*((checksummedBytes+bytesPerChecksum-1)/bytesPerChecksum)))
	b = binary.BigEndian.AppendUint32(b, uint32(len(data)))
	b = binary.BigEndian.AppendUint64(b, uint64(previous))
	b = binary.BigEndian.AppendUint32(append(b, checksumCRC32C), bytesPerChecksum)
	b = binary.BigEndian.AppendUint32(b, uint32(checksummedBytes))
	b = append(b, data...)
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	for chunkStart := 0; chunkStart < checksummedBytes; chunkStart += bytesPerChecksum {
		b = binary.BigEndian.AppendUint32(b, crc32.Checksum(b[start+chunkStart:start+min(chunkStart+bytesPerChecksum, checksummedBytes)], castagnoli))
	}
	w.pendingBlock = b
	return offset
}

func (w *writer) finish() error {
	if len(w.data) > 0 {
		w.finishDataBlock()
	}
	indexOffset := w.appendBlock(indexMagic, w.index)
	w.appendBlock(indexMagic, nil)
	infoOffset := w.appendBlock(infoMagic, w.encodeFileInfo())

	trailer := Fields{}.AppendInt(1, infoOffset).AppendInt(2, indexOffset).AppendInt(3, len(w.index)).
		AppendInt(4, w.offset()). // the total uncompressed size
		AppendInt(5, w.blockCount).AppendInt(6, 0).AppendInt(7, w.cellCount).
		AppendInt(8, 1). // the number of index levels
		AppendInt(9, 0).AppendInt(10, w.lastOffsets[dataMagic]).AppendInt(12, codecNone)
	tail := make([]byte, trailerSize)
	copy(tail, protowire.AppendBytes([]byte(trailerMagic), trailer))
	binary.BigEndian.PutUint32(tail[trailerSize-4:], version)
	w.pendingBlock = append(w.pendingBlock, tail...)
	return w.flush()
}

func (w *writer) encodeFileInfo() []byte {
	var info Fields
	set := func(name string, value []byte) {
		info = info.AppendBytes(1, Fields{}.AppendBytes(1, []byte(name)).AppendBytes(2, value))
	}
	now := binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixMilli()))
	stamp := binary.BigEndian.AppendUint64(nil, uint64(w.timestamp))
	set("hfile.LASTKEY", appendKey(nil, w.lastCell, w.timestamp))
	set("hfile.AVG_KEY_LEN", binary.BigEndian.AppendUint32(nil, uint32(w.keyBytes/w.cellCount)))
	set("hfile.AVG_VALUE_LEN", binary.BigEndian.AppendUint32(nil, uint32(w.valueBytes/w.cellCount)))
	set("hfile.CREATE_TIME_TS", now)
	set("BULKLOAD_TIMESTAMP", now)
	set("TIMERANGE", bytes.Repeat(stamp, 2))
	set("EARLIEST_PUT_TS", stamp)
	return protowire.AppendBytes([]byte("PBUF"), info)
}

// appendHadoopInt appends Hadoop's variable-length form of n, which is not negative.
func appendHadoopInt(dst []byte, n int) []byte {
	if n < 128 {
		return append(dst, byte(n))
	}
	size := (bits.Len(uint(n)) + 7) / 8
	return append(append(dst, byte(-112-size)), binary.BigEndian.AppendUint64(nil, uint64(n))[8-size:]...)
}
