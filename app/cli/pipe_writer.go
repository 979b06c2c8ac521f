package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"spoor/internal/spool"
)

// stallTimeout is how long a pipe may block before a command checks for processes that wait for its store.
const stallTimeout = 200 * time.Millisecond

// pipeWriter applies a pipe's backpressure unless another process is waiting for the store. The pipe's
// reader may depend on that process, so output then goes to a temporary file and the command can finish.
type pipeWriter struct {
	destination io.WriteCloser
	hasWaiter   func() bool

	mu           sync.Mutex
	pendingWrite chan error // the result of the write in progress, or nil
	buffer       []byte     // a copy of the data, since a pending write can outlive the call to Write
	overflow     spool.File // the output queued behind the pending write
	err          error
}

func (w *pipeWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.waitUntilDrained(w.hasWaiter) {
		if _, err := w.overflow.Write(data); err != nil {
			w.err = fmt.Errorf("buffering output in TMPDIR while another command waits for the store: %w", err)
		}
	} else if w.err == nil {
		w.buffer = append(w.buffer[:0], data...)
		w.startWrite(func() error {
			_, err := w.destination.Write(w.buffer)
			return err
		})
		w.waitUntilDrained(w.hasWaiter)
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(data), nil
}

func (w *pipeWriter) startWrite(write func() error) {
	result := make(chan error, 1)
	w.pendingWrite = result
	go func() { result <- write() }()
}

// waitUntilDrained returns true once no write is in progress, or false if the pipe is blocked and shouldStop is true.
func (w *pipeWriter) waitUntilDrained(shouldStop func() bool) bool {
	for w.pendingWrite != nil {
		if w.overflow.Size() > 0 && len(w.pendingWrite) == 0 && shouldStop() {
			return false
		}
		select {
		case err := <-w.pendingWrite:
			w.finishWrite(err)
		case <-time.After(stallTimeout):
			if shouldStop() {
				return false
			}
		}
	}
	return true
}

func (w *pipeWriter) finishWrite(err error) {
	overflow := w.overflow
	w.pendingWrite, w.overflow, w.err = nil, spool.File{}, errors.Join(w.err, err)
	if w.err != nil || overflow.Size() == 0 {
		overflow.Close()
		return
	}
	w.startWrite(func() error {
		defer overflow.Close()
		_, err := io.Copy(w.destination, overflow.NewReader())
		return err
	})
}

// Close blocks until all output is written, so the store must be closed first.
// It returns only an error that Write has not returned.
func (w *pipeWriter) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	reported := w.err != nil
	w.waitUntilDrained(func() bool { return false })
	if err := errors.Join(w.err, w.destination.Close()); !reported {
		return err
	}
	return nil
}

// pipeSet is the pipes that a command writes to.
type pipeSet struct {
	hasWaiter func() bool
	writers   []*pipeWriter
}

func (p *pipeSet) addPipe(destination io.WriteCloser) io.Writer {
	w := &pipeWriter{destination: destination, hasWaiter: p.hasWaiter}
	p.writers = append(p.writers, w)
	return w
}

// wrapStream returns a standard stream unchanged if it is a regular file or a terminal.
func (p *pipeSet) wrapStream(stream io.Writer) io.Writer {
	if isRegularFile(stream) || isTerminal(stream) {
		return stream
	}
	return p.addPipe(nopWriteCloser{stream})
}

// Close closes the pipes concurrently, since their readers may read them in any order.
func (p *pipeSet) Close() error {
	var group sync.WaitGroup
	errs := make([]error, len(p.writers))
	for i, w := range p.writers {
		group.Go(func() { errs[i] = w.Close() })
	}
	group.Wait()
	return errors.Join(errs...)
}

type nopWriteCloser struct{ io.Writer }

func (nopWriteCloser) Close() error { return nil }

// lazyFile is opened by its first Write or Close, since opening a named pipe blocks until it has a reader.
type lazyFile struct{ open func() (*os.File, error) }

func newLazyFile(path string) lazyFile {
	return lazyFile{sync.OnceValues(func() (*os.File, error) { return os.OpenFile(path, os.O_WRONLY, 0) })}
}

func (f lazyFile) Write(data []byte) (int, error) {
	file, err := f.open()
	if err != nil {
		return 0, err
	}
	return file.Write(data)
}

func (f lazyFile) Close() error {
	file, err := f.open()
	if err != nil {
		return err
	}
	return file.Close()
}
