//go:build cluster && unix

package hbase

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spoor/internal/testutil"
	"spoor/store"
)

// runServersCommand runs `dev/servers/servers VERB hbase`.
func runServersCommand(t *testing.T, verb string) {
	if out, err := exec.Command("../../dev/servers/servers", verb, "hbase").CombinedOutput(); err != nil {
		t.Fatalf("servers %s: %v\n%s", verb, err, out)
	}
}

// retryUntilAvailable retries operation on ErrUnavailable, as a consumer does. Any other error fails the test.
func retryUntilAvailable(t *testing.T, operation func() error) {
	t.Helper()
	var err error
	testutil.WaitUntil(t, "HBase to recover", func() bool { err = operation(); return !errors.Is(err, store.ErrUnavailable) })
	testutil.RequireNoError(t, err)
}

// assertUnavailable checks that each store method returns store.ErrUnavailable at its deadline.
func assertUnavailable(t *testing.T, s *Store, cells []store.Cell) {
	t.Helper()
	row, column := cells[0].Row, cells[0].Column
	for name, operation := range map[string]func(context.Context) error{
		"Apply": func(ctx context.Context) error { return applyCells(ctx, s, store.Events, cells) },
		"Load":  func(ctx context.Context) error { return s.Load(ctx, store.Postings, cells) },
		"Read": func(ctx context.Context) error {
			_, err := store.Get(ctx, s, store.Events, row, column)
			return err
		},
		"Swap": func(ctx context.Context) error {
			return s.Swap(ctx, store.Control, []store.Swap{{Row: row, Column: column, New: column}}, store.Durable)
		},
		"Scan": func(ctx context.Context) error {
			return s.Scan(ctx, store.Events, store.NewFullSplit(), func(store.Cell) error { return nil })
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		if err := operation(ctx); !errors.Is(err, store.ErrUnavailable) {
			t.Errorf("%s in an outage: %v", name, err)
		}
		cancel()
	}
}

func TestFaultSuspendedServer(t *testing.T) {
	s := openStore(t, newURL(t, ""))
	s.client.callTimeout = 3 * time.Second
	expected := makeCells("row", 300, 1, 100_000) // the cells exceed the socket buffers
	testutil.RequireNoError(t, applyCells(t.Context(), s, store.Events, expected))

	text, err := os.ReadFile(filepath.Join(cmp.Or(os.Getenv("SERVERS_DIR"), filepath.Join(os.TempDir(), "spoor-servers")), "hbase", "pid"))
	testutil.RequireNoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	testutil.RequireNoError(t, err)
	func() {
		testutil.RequireNoError(t, syscall.Kill(pid, syscall.SIGSTOP))
		defer func() { testutil.RequireNoError(t, syscall.Kill(pid, syscall.SIGCONT)) }()
		assertUnavailable(t, s, expected)
		if err := applyCells(t.Context(), s, store.Events, expected); !errors.Is(err, store.ErrUnavailable) {
			t.Errorf("Apply with no deadline: %v", err)
		}
	}()

	expected = makeCells("row", 300, 1, 10) // these cells must supersede the writes that the server processes after SIGCONT
	retryUntilAvailable(t, func() error { return applyCells(t.Context(), s, store.Events, expected) })
	assertScan(t, s, store.Events, expected, nil)
}

func TestFaultKilledServer(t *testing.T) {
	s := openStore(t, newURL(t, ""))
	put, loaded := makeCells("put", 5, 200, 10_000), makeCells("loaded", 3000, 2, 300)
	testutil.RequireNoError(t, applyCells(t.Context(), s, store.Events, put))
	testutil.RequireNoError(t, s.Load(t.Context(), store.Bitmaps, loaded))

	assertScan(t, s, store.Events, put, func(n int) {
		if n == 1 {
			runServersCommand(t, "kill")
			assertUnavailable(t, s, put)
			runServersCommand(t, "up")
			retryUntilAvailable(t, func() error { return s.client.probeRegions(t.Context(), store.Events.String()) })
		}
	})
	retryUntilAvailable(t, func() error { return s.client.probeRegions(t.Context(), store.Bitmaps.String()) })
	assertScan(t, s, store.Bitmaps, loaded, nil)
}

// startResponseDroppingProxy proxies a table's RPCs until one fails. When the returned flag is set, the proxy closes the connection instead
// of forwarding a response.
func startResponseDroppingProxy(t *testing.T, s *Store, table store.Table) *atomic.Bool {
	located, err := s.client.waitForRegions(t.Context(), table.String())
	testutil.RequireNoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	target, dropNext := located[0].server, new(atomic.Bool)
	for _, l := range located {
		l.server = listener.Addr().String()
	}
	relay := func(downstream net.Conn) {
		defer func() { _ = downstream.Close() }()
		upstream, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(upstream, downstream)
			_ = upstream.Close()
		}()
		response := make([]byte, 64<<10)
		for n, err := upstream.Read(response); err == nil && !dropNext.Swap(false); n, err = upstream.Read(response) {
			_, _ = downstream.Write(response[:n])
		}
	}
	go func() {
		for downstream, err := listener.Accept(); err == nil; downstream, err = listener.Accept() {
			go relay(downstream)
		}
	}()
	return dropNext
}

func TestOperationsSurviveDroppedResponses(t *testing.T) {
	s := openStore(t, newURL(t, "regions=1"))
	expected := makeCells("wide", 3, 500, 10_000)
	testutil.RequireNoError(t, applyCells(t.Context(), s, store.Events, expected))

	dropNext := startResponseDroppingProxy(t, s, store.Events)
	assertScan(t, s, store.Events, expected, func(n int) { dropNext.CompareAndSwap(false, n == 1) })
	if dropNext.Load() {
		t.Error("no response was dropped during the scan")
	}

	dropNext, n := startResponseDroppingProxy(t, s, store.Events), 0
	testutil.RequireNoError(t, s.Read(t.Context(), store.Events, []store.Range{{Row: expected[0].Row}}, func(_ int, _, value []byte) error {
		if !bytes.Equal(value, expected[n].Value) {
			return errors.New("unexpected cell value")
		}
		dropNext.CompareAndSwap(false, n == 1)
		n++
		return nil
	}))
	if dropNext.Load() || n != 500 {
		t.Errorf("read %d cells; response dropped: %v", n, !dropNext.Load())
	}

	dropNext = startResponseDroppingProxy(t, s, store.Dictionary)
	dropNext.Store(true)
	swaps := []store.Swap{{Row: store.NewRowKey("new"), Column: []byte("c"), New: []byte("mine")}}
	testutil.RequireNoError(t, s.Swap(t.Context(), store.Dictionary, swaps, store.Durable))
	if dropNext.Load() || !swaps[0].Succeeded() {
		t.Errorf("a retried swap has Current %q; response dropped: %v", swaps[0].Current, !dropNext.Load())
	}
}
