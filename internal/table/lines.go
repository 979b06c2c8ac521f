package table

import (
	"bufio"
	"bytes"
	"io"
)

// maxRowBytes is the length, in bytes, of the longest row that is read.
const maxRowBytes = 256 << 10

type line struct {
	text    string
	number  int64
	tooLong bool // whether text is only a prefix of the line
}

// lineReader splits text at LF, CR or CRLF, and supports pushing lines back.
type lineReader struct {
	scanner           *bufio.Scanner
	pushedBack        []line
	count             int64
	tooLong, skipping bool
	afterCR           bool
}

func newLineReader(r io.Reader) *lineReader {
	l := &lineReader{scanner: bufio.NewScanner(r)}
	l.scanner.Buffer(nil, 2*maxRowBytes)
	l.scanner.Split(l.split)
	return l
}

func (l *lineReader) readLine() (line, bool) {
	if len(l.pushedBack) > 0 {
		first := l.pushedBack[0]
		l.pushedBack = l.pushedBack[1:]
		return first, true
	}
	if !l.scanner.Scan() {
		return line{}, false
	}
	l.count++
	return line{l.scanner.Text(), l.count, l.tooLong}, true
}

func (l *lineReader) unread(pushedBack []line) { l.pushedBack = append(pushedBack, l.pushedBack...) }

func (l *lineReader) split(data []byte, atEOF bool) (advance int, token []byte, err error) {
	for advance < len(data) {
		remaining := data[advance:]
		if l.afterCR {
			if l.afterCR = false; remaining[0] == '\n' {
				advance++
				continue
			}
		}
		end := findLineEnd(remaining)
		ended, skipped := end < len(remaining), l.skipping
		// A failed read leaves a partial line, which must not be returned as complete.
		if !ended && !skipped && end <= maxRowBytes && (!atEOF || l.scanner.Err() != nil) {
			break
		}
		advance += min(end+1, len(remaining))
		l.skipping, l.afterCR, l.tooLong = !ended, ended && remaining[end] == '\r', end > maxRowBytes
		if l.tooLong {
			end = 1 << 10
		}
		if !skipped {
			return advance, remaining[:end], nil
		}
	}
	return advance, nil, nil
}

func findLineEnd(data []byte) int {
	for _, terminator := range [...]byte{'\n', '\r'} {
		if index := bytes.IndexByte(data, terminator); index >= 0 {
			data = data[:index]
		}
	}
	return len(data)
}
