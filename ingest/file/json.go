package file

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-faster/jx"

	"spoor/ingest"
	"spoor/schema"
)

// jsonReader splits JSON Lines, arrays and pretty-printed objects into records. The pipeline validates their content.
type jsonReader struct {
	readBuffer
	options          *Options
	mapping          schema.MappingSpec
	partitioned      []byte // the current record, with Options.Partitions
	line             int64  // the line number at the start of data
	indent           int    // the indentation of the current line
	lastRecordNumber int64
	inArray          bool
	arrayStartLine   int64 // the line of the array's bracket, until it has an item
	isConcatenated   bool  // whether a line can have multiple objects
}

func (r *jsonReader) reset(in io.Reader, batch *batcher) {
	r.close()
	*r = jsonReader{in: in, batcher: batch, line: 1}
}

func (r *jsonReader) readRecords() error {
	for r.skipSpace() {
		var err error
		switch first := r.data[0]; {
		case r.inArray && first == ']':
			r.data, r.inArray = r.data[1:], false
		case r.inArray:
			err = r.readValue()
		case first == '[' && r.isArrayStart():
			r.data, r.inArray, r.arrayStartLine = r.data[1:], true, r.line
		case first != '{':
			r.readInvalidLines(false)
		case r.isConcatenated || !r.tryReadLine():
			err = r.readValue()
		}
		if err != nil {
			return err
		}
	}
	if r.inArray && r.getError() == nil {
		return errors.New("JSON array has no closing bracket: the input may be truncated")
	}
	return r.getError()
}

// skipSpace skips separators between records, and reports whether a record follows.
func (r *jsonReader) skipSpace() bool {
	const byteOrderMark = "\ufeff" // a byte order mark can occur mid-stream in concatenated files
	for indenting := r.lastRecordNumber == 0 && !r.inArray; r.hasByte(0); r.data = r.data[1:] {
		switch r.data[0] {
		case '\n':
			r.line, r.indent, indenting = r.line+1, 0, true
		case ' ', '\t':
			if indenting {
				r.indent++
			}
		case '\r', ',', '\x1e':
		case byteOrderMark[0]:
			if !r.hasByte(2) || string(r.data[:3]) != byteOrderMark {
				return true
			}
			r.data = r.data[2:]
		default:
			return true
		}
	}
	return false
}

// tryReadLine is the fast path: it emits a line that starts with { and ends with } as one record.
func (r *jsonReader) tryReadLine() bool {
	end := r.findLineEnd(0)
	if r.data[end-1] == '\r' {
		end--
	}
	line := r.data[:end]
	if r.lastRecordNumber == 0 && (bytes.Contains(line, []byte("}{")) || bytes.Contains(line, []byte("}\r{"))) {
		r.isConcatenated = true
	}
	if r.isConcatenated || end > ingest.MaxRecordBytes || line[end-1] != '}' {
		return false
	}
	r.emitRecord(end, "")
	return true
}

// emitRecord submits the first n bytes. Records on one line get consecutive numbers, so a single-line array is numbered by item.
func (r *jsonReader) emitRecord(n int, parseError string) {
	if r.inArray || r.isConcatenated {
		r.lastRecordNumber = max(r.line, r.lastRecordNumber+1)
	} else {
		r.lastRecordNumber = r.line
	}
	r.addRecord(ingest.Record{Data: r.data[:n:n], Line: r.lastRecordNumber, ParseError: parseError}, r.block)
	r.data, r.arrayStartLine = r.data[n:], 0
}

func (r *jsonReader) addRecord(record ingest.Record, owner *block) {
	if len(r.options.Partitions) > 0 && len(record.Data) <= ingest.MaxRecordBytes {
		r.partitioned = appendWithPartitions(r.partitioned[:0], record.Data, r.options.Partitions)
		record.Data, owner = r.partitioned, nil
	}
	r.batcher.addRecord(record, owner)
}

// isArrayStart distinguishes an array of events from a line such as [1,2] or [INFO].
func (r *jsonReader) isArrayStart() bool {
	blank := true
	for i := 1; i < sniffBytes && r.hasByte(i); i++ {
		switch c := r.data[i]; {
		case c == '{':
			return true
		case c == '\n', c == ']' && blank:
			return blank && r.lastRecordNumber == 0
		case c != ' ' && c != '\t' && c != '\r':
			if blank = false; r.lastRecordNumber > 0 {
				return false
			}
		}
	}
	return blank
}

// readValue reads one value by matching brackets.
func (r *jsonReader) readValue() error {
	var b jsonScanner
	n := 0
	for b.state == scanIncomplete && n <= ingest.MaxRecordBytes && r.hasByte(n) {
		n += b.scan(r.data[n:min(len(r.data), ingest.MaxRecordBytes+1)])
	}
	switch {
	case b.state == scanIncomplete && n <= ingest.MaxRecordBytes && r.getError() != nil:
		r.data = nil // the read error is reported instead
	case n > ingest.MaxRecordBytes && r.mapping.Explode != "" && r.data[0] == '{':
		r.lastRecordNumber, r.arrayStartLine = r.line, 0
		return r.splitDocument()
	case b.newlineCount == 0 && n > ingest.MaxRecordBytes:
		r.dropOversize(&b, n)
	case b.newlineCount == 0 && (r.inArray || r.isConcatenated) && (b.state == scanComplete || n < len(r.data) && r.data[n] != '\n'):
		r.emitRecord(max(n, 1), "")
	case b.state == scanComplete && b.newlineCount == 0 && r.isRecordEnd(n), b.state == scanComplete && b.newlineCount > 0 && isValidRecord(r.data[:n]):
		r.emitRecord(n, "")
		r.line += b.newlineCount
	default:
		// A truncated first line may resemble the start of an array.
		r.inArray = r.inArray && (r.arrayStartLine != r.line || r.lastRecordNumber > 0)
		r.readInvalidLines(true)
	}
	return nil
}

func isValidRecord(text []byte) bool {
	return jx.Valid(text) || jx.Valid(schema.ReplaceNonFinite(text))
}

// isRecordEnd reports whether the line has only separators, or another object, at index from.
func (r *jsonReader) isRecordEnd(from int) bool {
	end := r.findLineEnd(from)
	remaining := bytes.TrimLeft(r.data[from:end], " \t\r,")
	return len(remaining) == 0 || remaining[0] == '{'
}

// dropOversize rejects a value of which n bytes are scanned, and discards the remainder.
func (r *jsonReader) dropOversize(b *jsonScanner, n int) {
	r.emitRecord(n, oversizeReason)
	for (r.inArray || r.isConcatenated) && b.state == scanIncomplete && r.hasByte(0) {
		r.data = r.data[b.scan(r.data):]
	}
	if r.line += b.newlineCount; !r.inArray && !r.isConcatenated {
		r.dropLines(true)
	}
}

// readInvalidLines emits a malformed record for the pipeline to reject: one line and, if pretty is set, its continuation lines.
func (r *jsonReader) readInvalidLines(pretty bool) {
	end, lines := r.findLineEnd(0), int64(0)
	for pretty && end <= ingest.MaxRecordBytes && r.isContinuationLine(end) {
		end, lines = r.findLineEnd(end+1), lines+1
	}
	if end <= ingest.MaxRecordBytes && end == len(r.data) && r.getError() != nil {
		r.data = nil
		return
	}
	r.emitRecord(end, "")
	if r.line += lines; end > ingest.MaxRecordBytes {
		r.dropLines(pretty)
	}
}

func (r *jsonReader) dropLines(pretty bool) {
	for r.hasByte(0) {
		if end := r.findLineEnd(0); end == len(r.data) {
			r.data = nil
		} else if pretty && r.isContinuationLine(end) {
			r.data, r.line = r.data[end+1:], r.line+1
		} else {
			r.data = r.data[end:]
			return
		}
	}
}

// isContinuationLine reports whether the line after index newline is indented beyond r.indent, or closes the object.
func (r *jsonReader) isContinuationLine(newline int) bool {
	for depth := 0; depth < maxSampleBytes && r.hasByte(newline+1+depth); depth++ {
		if c := r.data[newline+1+depth]; c != ' ' && c != '\t' {
			return c != '\n' && c != '\r' && depth > r.indent && (c != '{' || depth > r.indent+1) || c == '}' && depth == r.indent
		}
	}
	return false
}
