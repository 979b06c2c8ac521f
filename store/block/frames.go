package block

import (
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"spoor/store"
)

// A ColumnLayout run has one zstd frame or, so that a reader can skip the location streams, three: time and shape; stations, signals and
// position; and the columns. Decompressing all of them in sequence gives the same bytes either way.
const (
	// Shorter location streams do not repay the headers of two more frames.
	minLocationFrameBytes = 256
	// Reading a Huffman table takes longer than decoding shorter columns, and it saves few bytes, so they get only LZ compression.
	minEntropyCodedBytes = 2 << 10
	locationStreamCount  = fixedStreamCount - stationStream
)

// The options are constant and valid. The store checksums its own blocks.
var (
	getCompressor   = sync.OnceValue(func() *zstd.Encoder { return newCompressor(zstd.WithAllLitEntropyCompression(true)) })
	getLZCompressor = sync.OnceValue(func() *zstd.Encoder { return newCompressor(zstd.WithNoEntropyCompression(true)) })
	getDecompressor = sync.OnceValue(func() *zstd.Decoder {
		z, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(2*store.MaxValueBytes))
		return z
	})
)

func newCompressor(entropyOption zstd.EOption) *zstd.Encoder {
	z, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<18), entropyOption)
	return z
}

// appendFrames compresses streams, whose location streams are streams[locationStart:locationEnd].
func appendFrames(dst, streams []byte, locationStart, locationEnd int) []byte {
	compressor := getCompressor()
	if locationEnd-locationStart < minLocationFrameBytes {
		return compressor.EncodeAll(streams, dst)
	}
	dst = compressor.EncodeAll(streams[:locationStart], dst)
	dst = compressor.EncodeAll(streams[locationStart:locationEnd], dst)
	if len(streams)-locationEnd < minEntropyCodedBytes {
		compressor = getLZCompressor()
	}
	return compressor.EncodeAll(streams[locationEnd:], dst)
}

// decompressFrames appends the streams in frames. Unless needsLocation is set, the location streams may be empty.
func decompressFrames(dst, frames []byte, needsLocation bool) ([]byte, error) {
	if needsLocation {
		return getDecompressor().DecodeAll(frames, dst)
	}
	remaining, err := skipFrame(frames)
	if err == nil {
		dst, err = getDecompressor().DecodeAll(frames[:len(frames)-len(remaining)], dst)
	}
	if err != nil || len(remaining) == 0 {
		return dst, err
	}
	if remaining, err = skipFrame(remaining); err != nil {
		return nil, err
	}
	return getDecompressor().DecodeAll(remaining, append(dst, make([]byte, locationStreamCount)...))
}

// skipFrame returns the bytes after the first frame, which has no checksum. RFC 8878, section 3.1.1.2, defines the block headers.
func skipFrame(frames []byte) ([]byte, error) {
	const blockHeaderBytes, runLengthBlock = 3, 1
	remaining, err := new(zstd.Header).DecodeAndStrip(frames)
	for isLast := false; err == nil && !isLast; {
		if len(remaining) < blockHeaderBytes {
			return nil, io.ErrUnexpectedEOF
		}
		header := int(remaining[0]) | int(remaining[1])<<8 | int(remaining[2])<<16
		size := header >> 3
		if isLast = header&1 != 0; header>>1&3 == runLengthBlock {
			size = 1
		}
		if len(remaining) < blockHeaderBytes+size {
			return nil, io.ErrUnexpectedEOF
		}
		remaining = remaining[blockHeaderBytes+size:]
	}
	return remaining, err
}
