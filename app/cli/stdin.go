package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"spoor/internal/spool"
)

// One process at a time can open an embedded store, and the other end of a pipe may be waiting for it.
// So no command blocks on a pipe while it has the lock: input goes through spoolInput or
// withReleasingSink, and output through pipeWriter.

// spoolInput checks paths, copies those that are pipes to temporary files, and calls callback.
func (s *session) spoolInput(paths []string, callback func(*session) error) error {
	if err := checkInputs(paths); err != nil {
		return err
	}
	spooled := map[string]io.Reader{}
	for _, path := range paths {
		if !s.isPipe(path) || spooled[path] != nil {
			continue
		}
		copied := new(spool.File)
		defer copied.Close()
		err := s.readInput(path, func(_ string, r io.Reader) error {
			_, err := io.Copy(copied, r)
			return err
		})
		if err != nil {
			return fmt.Errorf("copying input %s to TMPDIR: %w", path, err)
		}
		spooled[path] = copied.NewReader()
	}
	s.spooledInputs = spooled
	return callback(s)
}

// streamInput handles input of unbounded size, which it spools only if the command will take the store lock.
func (s *session) streamInput(paths []string, callback func(*session) error) error {
	if s.config.UsesDirectory() {
		return s.spoolInput(paths, callback)
	}
	if err := checkInputs(paths); err != nil {
		return err
	}
	return callback(s)
}

// isPipe reports whether reading the input at path can block on another process.
func (s *session) isPipe(path string) bool {
	if path == "-" {
		return !isRegularFile(s.in)
	}
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

func isRegularFile(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// newCancellableReader wraps r so that a Read blocked on a terminal or pipe returns when ctx is cancelled.
func newCancellableReader(ctx context.Context, r io.Reader) io.Reader {
	if isRegularFile(r) {
		return r
	}
	return &cancellableReader{ctx: ctx, source: r, done: make(chan struct{}, 1)}
}

type cancellableReader struct {
	ctx    context.Context
	source io.Reader
	buffer []byte // a private buffer, since a cancelled read may still write to it
	done   chan struct{}
}

func (r *cancellableReader) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	if r.buffer == nil {
		r.buffer = make([]byte, 256<<10)
	}
	var n int
	var err error
	scratch := r.buffer[:min(len(p), len(r.buffer))]
	go func() {
		n, err = r.source.Read(scratch)
		r.done <- struct{}{}
	}()
	select {
	case <-r.done:
		return copy(p, scratch[:n]), err
	case <-r.ctx.Done():
		return 0, context.Cause(r.ctx)
	}
}
