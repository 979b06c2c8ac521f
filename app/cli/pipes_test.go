//go:build unix

package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// pipeHarness runs commands on one store, and fails them if they deadlock.
type pipeHarness struct {
	cliHarness
	ctx context.Context
}

const pipeEventCount = 3000 // this many events overflow the buffers between two commands

func newPipeHarness(t *testing.T) pipeHarness {
	f := newCLIHarness(t)
	var events strings.Builder
	for i := range pipeEventCount {
		events.WriteString(formatEvent(fmt.Sprint("d", i), ""))
	}
	f.expectCommand(0, "library import -", oneStationCSV)
	f.expectCommand(0, "ingest -", events.String())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return pipeHarness{f, ctx}
}

func (h pipeHarness) runCommand(line string, in io.Reader, out io.Writer) {
	var errOut syncBuffer
	if code := Run(h.ctx, strings.Fields(line+" --store "+h.dir), in, out, &errOut); code != 0 {
		h.Errorf("%s: exit code %d: %s", line, code, &errOut)
	}
}

// startProducer runs produce concurrently, and returns a reader of its output.
func (h pipeHarness) startProducer(produce func(io.Writer)) io.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(h.ctx, func() { _ = reader.Close() })
	go func() {
		produce(writer)
		_ = writer.Close()
	}()
	return reader
}

func TestPipeWithTwoProducersFinishes(t *testing.T) {
	h := newPipeHarness(t)
	for _, c := range [][2]string{{"ingest - --dry-run", "3001 events would be accepted"}, {"ingest -", `"rejected":0`}} {
		var out syncBuffer
		h.runCommand(c[0], h.startProducer(func(w io.Writer) {
			// The second write returns only after the consumer has read the first.
			_, _ = io.WriteString(w, formatEvent("d0", ""))
			_, _ = io.WriteString(w, "\n")
			h.runCommand("export", nil, w)
			_, _ = io.WriteString(w, "\n")
			h.runCommand("segment true", nil, io.Discard)
		}), &out)
		if !strings.Contains(out.String(), c[1]) || !strings.Contains(out.String(), "3001") {
			t.Errorf("%s printed %.500s, expected 3001 events and %s", c[0], &out, c[1])
		}
	}
}

func TestConsumerUsesStoreBeforeReadingAllOutput(t *testing.T) {
	h := newPipeHarness(t)
	lines := bufio.NewScanner(h.startProducer(func(w io.Writer) { h.runCommand("export", nil, w) }))
	lineCount := 0
	for ; lines.Scan(); lineCount++ {
		if lineCount == 0 {
			h.runCommand("profile d1", nil, io.Discard)
		}
	}
	if lineCount != pipeEventCount {
		t.Errorf("read %d events, expected %d", lineCount, pipeEventCount)
	}
}

func TestNamedPipeConnectsCommandsOnOneStore(t *testing.T) {
	h := newPipeHarness(t)
	path := filepath.Join(t.TempDir(), "fifo")
	h.requireNoError(syscall.Mkfifo(path, 0o600))
	context.AfterFunc(h.ctx, func() { // the callback unblocks a deadlocked open
		if file, err := os.OpenFile(path, os.O_RDWR, 0); err == nil {
			_ = file.Close()
		}
	})
	for _, c := range [][2]string{{"export -o ", "ingest "}, {"export members true -o ", "bitmap load --label x "}} {
		producerOutput := h.startProducer(func(io.Writer) { h.runCommand(c[0]+path, nil, io.Discard) })
		var out syncBuffer
		h.runCommand(c[1]+path+" --json", nil, &out)
		if _, err := io.ReadAll(producerOutput); err != nil || !strings.Contains(out.String(), ":3000") {
			t.Errorf("%sprinted %s, expected a count of 3000; error: %v", c[1], &out, err)
		}
	}
}

func TestPipeWriterPreservesOrderAcrossOverflows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		random := rand.New(rand.NewPCG(1, 1))
		w := &pipeWriter{destination: writer, hasWaiter: func() bool { return random.IntN(8) > 0 }}
		var expected, actual bytes.Buffer
		go func() {
			for i := range 500 {
				_, _ = fmt.Fprintln(io.MultiWriter(w, &expected), i)
			}
			_ = w.Close()
		}()
		for err := error(nil); err == nil; _, err = io.CopyN(&actual, reader, 20) {
			time.Sleep(3 * stallTimeout)
		}
		if actual.String() != expected.String() {
			t.Errorf("read %q, expected %q", &actual, &expected)
		}
	})
}
