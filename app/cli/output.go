package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// printResult writes value as JSON with --json, and otherwise calls render.
func (s *session) printResult(value any, render func(*textTable)) error {
	if s.json {
		return s.printJSON(value)
	}
	p := &textTable{tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)}
	render(p)
	return p.w.Flush()
}

func (s *session) printJSON(value any) error {
	encoder := json.NewEncoder(s.out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// textTable writes column-aligned text. An empty row starts a new table.
type textTable struct{ w *tabwriter.Writer }

func (t *textTable) writeRow(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = escapeControlCharacters(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.w, strings.Join(texts, "\t"))
}

// escapeControlCharacters quotes text with non-graphic characters, which prevents terminal escape sequence injection.
func escapeControlCharacters(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) || r == unicode.ReplacementChar }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// printNotice writes a line that is not part of a command's result.
func printNotice(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, escapeControlCharacters(fmt.Sprintf(format, args...)))
}

// writeOutput writes to standard output for "-". Otherwise it writes a private temporary file, syncs it and renames it to path, so a
// failure leaves no partial file and preserves an existing one.
func (s *session) writeOutput(path string, write func(io.Writer) error) (err error) {
	if path == "-" {
		return writeBuffered(s.out, write)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // a non-regular file, such as a pipe, must not be replaced
		return writeBuffered(s.pipes.addPipe(newLazyFile(path)), write)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// Spark and Hadoop ignore names that start with a dot.
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*.part")
	if err != nil {
		return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name()) //nolint:errcheck // Remove fails after a successful rename
	output := &syncingFile{file: file}
	if err = writeBuffered(output, write); err == nil {
		err = output.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	if directory, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = directory.Sync(), directory.Close() // some platforms cannot sync a directory
	}
	return nil
}

func writeBuffered(w io.Writer, write func(io.Writer) error) error {
	b := bufio.NewWriterSize(w, 64<<10)
	if err := write(b); err != nil {
		return err
	}
	return b.Flush()
}

// writeCompressed is writeOutput with compression if path ends in .gz or .zst.
func (s *session) writeCompressed(path string, write func(io.Writer) error) error {
	return s.writeOutput(path, func(w io.Writer) (err error) {
		var compressor io.WriteCloser
		switch filepath.Ext(path) {
		case ".gz":
			compressor = gzip.NewWriter(w)
		case ".zst":
			compressor, err = zstd.NewWriter(w)
		default:
			return write(w)
		}
		if err == nil {
			err = write(compressor)
		}
		if err != nil {
			return err
		}
		return compressor.Close()
	})
}

// trimCompressionSuffix removes .gz or .zst from path.
func trimCompressionSuffix(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(path, ".gz"), ".zst")
}

// printSummary prints a command's result, to standard error if one of paths is standard output.
func (s *session) printSummary(paths []string, value any, render func(*textTable)) error {
	summarySession := *s
	if slices.Contains(paths, "-") {
		summarySession.out = s.err
	}
	return summarySession.printResult(value, render)
}
