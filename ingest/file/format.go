package file

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"spoor/internal/table"
)

// Format is an input format. If empty, it is detected from the content.
type Format string

// Supported formats. JSON and JSONLines share a parser, as do CSV and TSV.
const (
	JSON      Format = "json"
	JSONLines Format = "jsonl"
	CSV       Format = "csv"
	TSV       Format = "tsv"
	Parquet   Format = "parquet"
)

// CheckSupported returns an error unless the format is known or empty.
func (f Format) CheckSupported() error {
	switch f {
	case "", JSON, JSONLines, CSV, TSV, Parquet:
		return nil
	}
	return fmt.Errorf("unknown format %.40q: use jsonl, json, csv, tsv or parquet", string(f))
}

func (f Format) isJSON() bool { return f == JSON || f == JSONLines }

const (
	parquetMagic = "PAR1"
	sniffBytes   = 16 << 10
	sniffLines   = 40
)

// readContent reads decompressed input. sourcePrefix is the first bytes of the raw source.
func (in *input) readContent(content io.Reader, sourcePrefix string) error {
	format := in.options.Format
	raw := bufio.NewReaderSize(content, 16)
	if magic, _ := raw.Peek(len(parquetMagic)); format == Parquet || format == "" && string(magic) == parquetMagic {
		if in.options.NoParquet {
			return errors.New("the input is Parquet, which only `spoor ingest` reads: send JSON or CSV here")
		}
		if !strings.HasPrefix(sourcePrefix, parquetMagic) {
			return in.spoolParquet(raw)
		}
		return in.readParquetInPlace(raw)
	}
	text := table.DecodeText(raw)
	if format == "" {
		sample := bufio.NewReaderSize(text, sniffBytes)
		format, text = in.detectFormat(sample), sample
	}
	if format.isJSON() {
		in.json.reset(text, &in.batcher)
		return in.readJSON()
	}
	return in.readTable(text)
}

// detectFormat searches for a JSON or header line, since the first may be malformed or a title. It reads as little as possible, so that
// slow pipes are not delayed.
func (in *input) detectFormat(text *bufio.Reader) Format {
	expected := in.listExpectedColumns()
	for offset, lines := 0, 0; lines < sniffLines; {
		_, err := text.Peek(text.Buffered() + 1)
		sample, _ := text.Peek(text.Buffered())
		for line := range bytes.Lines(sample[offset:]) {
			if format := detectLineFormat(string(line), expected); format != "" {
				return format
			}
			if bytes.HasSuffix(line, []byte("\n")) {
				offset, lines = offset+len(line), lines+1
			}
		}
		if err != nil {
			if errors.Is(err, io.EOF) && len(bytes.Trim(sample, "[] \t\r\n")) == 0 {
				return JSON
			}
			break
		}
	}
	if strings.Contains(strings.ToLower(in.options.ContentType+" "+filepath.Base(in.options.Name)), "json") {
		return JSON
	}
	return CSV
}

func detectLineFormat(line string, expected []string) Format {
	if strings.HasPrefix(strings.TrimLeft(line, "[ \t\r\x1e"), "{") || line[0] == '[' && strings.Contains(line, `{"`) {
		return JSON
	}
	if strings.Contains(line, `":`) || !strings.ContainsAny(line, "\r\n") {
		return ""
	}
	cells := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(",;\t|\"\r\n", r) })
	if len(cells) > 1 && slices.ContainsFunc(cells, func(cell string) bool { return matchColumnName(expected, cell) != "" }) {
		return CSV
	}
	return ""
}
