// Package table reads hand-written and spreadsheet-exported tables, and writes CSV that is safe from formula injection.
package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A zstd decoder allocates the whole window up front, however short the stream is.
const (
	maxFileWindowBytes    = 128 << 20 // the window size of zstd --long
	maxRequestWindowBytes = 8 << 20   // the window size limit for HTTP in RFC 9659
)

func isGzip(prefix []byte) bool { return bytes.HasPrefix(prefix, []byte("\x1f\x8b")) }

func isZstd(prefix []byte) bool { // pzstd starts with a skippable frame
	return bytes.HasPrefix(prefix, []byte("\x28\xb5\x2f\xfd")) || bytes.HasPrefix(prefix, []byte("\x50\x2a\x4d\x18"))
}

// DetectCompression reports from a body's first four bytes whether it is compressed, and the window size that DecompressRequest may
// allocate.
func DetectCompression(prefix []byte) (compressed bool, window int64) {
	if isZstd(prefix) {
		return true, maxRequestWindowBytes
	}
	return isGzip(prefix), 0
}

// Decompress returns the content of r, decompressed if it starts with the gzip or zstd magic number. Closing the result does not close r.
func Decompress(r io.Reader) (io.ReadCloser, error) { return decompress(r, maxFileWindowBytes) }

// DecompressRequest is Decompress for a server, which has many streams open at once.
func DecompressRequest(r io.Reader) (io.ReadCloser, error) {
	return decompress(r, maxRequestWindowBytes)
}

func decompress(r io.Reader, maxWindow uint64) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 32<<10)
	magic, err := buffered.Peek(4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case isGzip(magic):
		content, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, fmt.Errorf("corrupt gzip data: %w", err)
		}
		return decompressingReader{content, "gzip"}, nil
	case isZstd(magic):
		content, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decompressingReader{content.IOReadCloser(), "zstd"}, nil
	case string(magic) == "PK\x03\x04", string(magic) == "\xd0\xcf\x11\xe0":
		return nil, errors.New("the input is a workbook or a zip archive: save it as CSV, or unzip it")
	}
	return io.NopCloser(buffered), nil
}

// decompressingReader adds the compression format to errors such as "unexpected EOF".
type decompressingReader struct {
	io.ReadCloser
	format string
}

func (r decompressingReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		err = errors.New("the zstd window size exceeds the limit: compress without --long or --ultra")
	} else if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("the %s data is truncated or corrupt: %w", r.format, err)
	}
	return n, err
}

// DecodeText returns r as UTF-8, following its byte-order mark if it has one.
func DecodeText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
