package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

const stdinName = "stdin"

// checkInputs fails before any work is done if one of the files is missing.
func checkInputs(paths []string) error {
	for _, path := range paths {
		if path == "-" {
			continue
		}
		if info, err := os.Stat(path); err != nil {
			return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
		} else if info.IsDir() {
			return fmt.Errorf("%s is a directory: specify the files in it", path)
		}
	}
	return nil
}

// forEachInput reads each file, or standard input for "-", with a progress bar on a terminal. It continues after an error unless isFatal
// returns true.
func (s *session) forEachInput(paths []string, isFatal func(error) bool, read func(name string, r io.Reader) error) (failures error) {
	for _, path := range paths {
		if err := s.readInput(path, read); err != nil {
			if failures = errors.Join(failures, fmt.Errorf("%s: %w", path, err)); isFatal(err) {
				break
			}
		}
	}
	return failures
}

func isAlwaysFatal(error) bool { return true }

func (s *session) readInput(path string, read func(name string, r io.Reader) error) error {
	spooled := s.spooledInputs[path]
	if path == "-" {
		return read(stdinName, cmp.Or(spooled, s.in))
	}
	if spooled != nil {
		return read(path, spooled)
	}
	file, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer file.Close() //nolint:errcheck // a failed Close loses no data that was read
	info, err := file.Stat()
	terminal := s.err
	if err != nil || !info.Mode().IsRegular() || !isTerminal(terminal) {
		return read(path, file)
	}
	progress := mpb.New(mpb.WithOutput(terminal), mpb.WithWidth(40))
	bar := progress.AddBar(info.Size(), mpb.BarRemoveOnComplete(), mpb.PrependDecorators(decor.Name(escapeControlCharacters(filepath.Base(path))+" ")),
		mpb.AppendDecorators(decor.Percentage(decor.WCSyncSpace), decor.AverageETA(decor.ET_STYLE_GO, decor.WCSyncSpace)))
	s.err = progress // route stderr through progress, so that notices appear above the bar
	defer func() {
		bar.Abort(true)
		progress.Wait()
		s.err = terminal
	}()
	return read(path, progressReader{file, file, file, bar})
}

// progressReader advances bar on Read, and supports the random access that Parquet requires.
type progressReader struct {
	reader io.Reader
	io.ReaderAt
	io.Seeker
	bar *mpb.Bar
}

func (r progressReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	r.bar.IncrBy(n)
	return n, err
}
