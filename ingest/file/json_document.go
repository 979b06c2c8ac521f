package file

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"spoor/ingest"
	"spoor/internal/spool"
	"spoor/schema"
)

var errInvalidDocument = errors.New("not valid JSON: the document is truncated or malformed, so none of its events is stored")

// documentSplitter splits a JSON document of any size, whose mapping explodes a list, into a document for each element of that list. Each
// has the original's other members, its envelope. Those may follow the list, so the elements wait in a temporary file.
type documentSplitter struct {
	*jsonReader
	spool        *bufio.Writer // its error is sticky, and Flush returns it
	elementCount int
	envelope     []byte
	listOffset   int // in envelope, after the list's opening bracket, or 0 if there is no list
	value        []byte
}

// splitDocument reads the object at the start of data.
func (r *jsonReader) splitDocument() error {
	rejected := ingest.Record{Data: bytes.Clone(r.data[:maxSampleBytes]), Line: r.line}
	var file spool.File
	defer file.Close()
	s := documentSplitter{jsonReader: r, spool: bufio.NewWriter(&file)}
	isValid := s.readObject("", 0)
	switch {
	case r.getError() != nil && !isValid:
		r.data = nil // the read error is reported instead
		return nil
	case !isValid:
		rejected.ParseError = errInvalidDocument.Error()
		r.dropLines(true)
	case len(s.envelope) > ingest.MaxRecordBytes:
		rejected.ParseError = fmt.Sprintf("%s without %s, and each event would inherit all of it: list the large members under the mapping's drop", oversizeReason, r.mapping.Explode)
	case s.elementCount == 0:
		rejected.Data = s.envelope
	case r.options.MaxBytes > 0 && int64(s.elementCount)*int64(len(s.envelope)) > max(r.options.MaxBytes, schema.MaxMappedBytes):
		return fmt.Errorf("%w: its %d events each inherit %d bytes", ErrTooLarge, s.elementCount, len(s.envelope))
	default:
		return s.addElements(&file)
	}
	r.addRecord(rejected, nil)
	return nil
}

// peekToken skips white space and commas, and returns the next byte, or 0 at the end of the input.
func (s *documentSplitter) peekToken() byte {
	for ; s.hasByte(0); s.data = s.data[1:] {
		switch s.data[0] {
		case '\n':
			s.line++
		case ' ', '\t', '\r', ',':
		default:
			return s.data[0]
		}
	}
	return 0
}

// consumeValue reads a value into s.value, which is truncated once it is larger than an event may be.
func (s *documentSplitter) consumeValue() (isValid bool) {
	var scanner jsonScanner
	for s.value = s.value[:0]; scanner.state == scanIncomplete && s.hasByte(0); {
		n := scanner.scan(s.data)
		s.value, s.data = append(s.value, s.data[:min(n, ingest.MaxRecordBytes+1-len(s.value))]...), s.data[n:]
	}
	s.line += scanner.newlineCount
	return scanner.state == scanComplete && len(s.value) > 0
}

// consumeName reads a member's name and colon, and appends them to the envelope.
func (s *documentSplitter) consumeName() (name string, isValid bool) {
	s.hasByte(sniffBytes)
	name, err := jx.DecodeBytes(s.data).Str()
	raw, _ := jx.DecodeBytes(s.data).Raw()
	if s.data = s.data[len(raw):]; err != nil || s.peekToken() != ':' {
		return "", false
	}
	if s.data = s.data[1:]; s.envelope[len(s.envelope)-1] != '{' {
		s.envelope = append(s.envelope, ',')
	}
	s.envelope = append(schema.AppendString(s.envelope, name), ':')
	return name, true
}

// readObject reads the object whose members' paths start with pathPrefix.
func (s *documentSplitter) readObject(pathPrefix string, depth int) (isValid bool) {
	s.data, s.envelope = s.data[1:], append(s.envelope, '{')
	for s.peekToken() != '}' {
		start := len(s.envelope)
		name, isValid := s.consumeName()
		if !isValid {
			return false
		}
		if depth == 0 {
			name = cmp.Or(s.options.Rename[name], name)
		}
		switch path, first := pathPrefix+name, s.peekToken(); {
		case first == '[' && path == s.mapping.Explode && s.listOffset == 0:
			isValid = s.readList()
		case first == '{' && strings.HasPrefix(s.mapping.Explode, path+"."):
			isValid = s.readObject(path+".", depth+1)
		default:
			if isValid = s.consumeValue(); slices.Contains(s.mapping.Drop, path) || start > ingest.MaxRecordBytes {
				s.envelope = s.envelope[:start]
			} else {
				s.envelope = append(s.envelope, s.value...)
			}
		}
		if !isValid {
			return false
		}
	}
	s.data, s.envelope = s.data[1:], append(s.envelope, '}')
	return true
}

// readList spools each element after its line number and length.
func (s *documentSplitter) readList() (isValid bool) {
	s.data, s.listOffset, s.envelope = s.data[1:], len(s.envelope)+1, append(s.envelope, "[]"...)
	for ; s.peekToken() != ']'; s.elementCount++ {
		line := s.line
		if !s.consumeValue() {
			return false
		}
		_ = binary.Write(s.spool, binary.LittleEndian, [2]int64{line, int64(len(s.value))})
		_, _ = s.spool.Write(s.value)
	}
	s.data = s.data[1:]
	return true
}

func (s *documentSplitter) addElements(file *spool.File) error {
	if err := s.spool.Flush(); err != nil {
		return err
	}
	elements := bufio.NewReader(file.NewReader())
	document := slices.Clone(s.envelope[:s.listOffset])
	for i := 0; i < s.elementCount && s.batcher.err == nil; i++ {
		var header [2]int64
		if err := binary.Read(elements, binary.LittleEndian, &header); err != nil {
			return err
		}
		document = append(document[:s.listOffset], make([]byte, header[1])...)
		if _, err := io.ReadFull(elements, document[s.listOffset:]); err != nil {
			return err
		}
		document = append(document, s.envelope[s.listOffset:]...)
		s.addRecord(ingest.Record{Data: document, Line: header[0]}, nil)
	}
	return nil
}
