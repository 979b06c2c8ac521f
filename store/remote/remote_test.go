package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/storetest"
)

func ignoreWrite(context.Context, store.Table) error { return nil }

func startServerAndClient(t *testing.T, s store.Store, onWrite WriteHook) (*Server, *Client) {
	dir := t.TempDir()
	server, err := Serve(dir, s, "first", onWrite)
	testutil.RequireNoError(t, err)
	client, err := Dial(t.Context(), dir)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, errors.Join(client.Close(), server.Close())) })
	return server, client
}

func putValue(ctx context.Context, s store.Store, value string) error {
	return store.Put(ctx, s, store.Control, store.NewRowKey("row"), []byte("column"), []byte(value))
}

// applyHookStore is a store that calls a function before each Apply.
type applyHookStore struct {
	store.Store
	beforeApply func(*store.Batch) error
}

func (h applyHookStore) Apply(ctx context.Context, b *store.Batch) error {
	if err := h.beforeApply(b); err != nil {
		return err
	}
	return h.Store.Apply(ctx, b)
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store {
		_, client := startServerAndClient(t, storetest.NewMemory(), ignoreWrite)
		return client
	})
}

func TestErrorsPreserveKindAndText(t *testing.T) {
	for _, kind := range []error{store.ErrUnavailable, store.ErrNoStore, store.ErrCorrupt, syscall.ENOSPC, errors.New("other")} {
		sent := fmt.Errorf("writing: %w", kind)
		_, client := startServerAndClient(t, applyHookStore{storetest.NewMemory(), func(*store.Batch) error { return sent }}, ignoreWrite)
		got := putValue(t.Context(), client, "x")
		for _, known := range listErrorKinds() {
			if errors.Is(got, known) != errors.Is(sent, known) || got.Error() != sent.Error() {
				t.Errorf("%q was received as %#v", sent, got)
			}
		}
	}
}

func TestWriteHookRunsBeforeResponse(t *testing.T) {
	writtenTables := make(chan store.Table, 3)
	_, client := startServerAndClient(t, storetest.NewMemory(), func(_ context.Context, t store.Table) error { writtenTables <- t; return nil })
	row, x := store.NewRowKey("row"), []byte("x")
	testutil.RequireNoError(t, putValue(t.Context(), client, "x"))
	testutil.RequireNoError(t, client.Load(t.Context(), store.Library, []store.Cell{{Row: row, Column: x, Value: x}}))
	testutil.RequireNoError(t, client.Swap(t.Context(), store.Dictionary, []store.Swap{{Row: row, Column: x, New: x}}, store.Durable))
	if len(writtenTables) != 3 || !slices.Equal([]store.Table{<-writtenTables, <-writtenTables, <-writtenTables}, []store.Table{store.Control, store.Library, store.Dictionary}) {
		t.Error("the write hook did not run for each table before the response")
	}
}

func TestCanceledWriteIsOrderedBeforeLaterWrite(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	s := storetest.NewMemory()
	server, client := startServerAndClient(t, applyHookStore{s, func(b *store.Batch) error {
		if string(b.Mutations()[0].Value) == "early" {
			cancel()
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	}}, ignoreWrite)
	if err := putValue(ctx, client, "early"); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	testutil.RequireNoError(t, putValue(t.Context(), client, "late"))
	testutil.RequireNoError(t, client.Close())
	time.Sleep(100 * time.Millisecond)
	testutil.RequireNoError(t, server.Close())
	if got, _ := store.Get(t.Context(), s, store.Control, store.NewRowKey("row"), []byte("column")); string(got) != "late" {
		t.Errorf("cell value is %q, expected late", got)
	}
}

func TestCallsFailAfterServerStops(t *testing.T) {
	server, client := startServerAndClient(t, storetest.NewMemory(), ignoreWrite)
	testutil.RequireNoError(t, putValue(t.Context(), client, "x"))
	testutil.RequireNoError(t, server.Close())
	if err := putValue(t.Context(), client, "y"); !errors.Is(err, errServerStopped) || errors.Is(err, store.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	<-client.Context().Done()
	if _, err := Dial(t.Context(), server.dir); !errors.Is(err, ErrNotServed) {
		t.Errorf("got %v", err)
	}
}

func TestEndpointFileIsPrivateAndBothSecretsAreRequired(t *testing.T) {
	server, _ := startServerAndClient(t, storetest.NewMemory(), ignoreWrite)
	info, err := os.Stat(filepath.Join(server.dir, endpointFileName))
	if testutil.RequireNoError(t, err); info.Mode().Perm() != 0o600 {
		t.Errorf("endpoint file mode is %v, expected 0600", info.Mode())
	}
	o := server.endpoint
	for _, secrets := range [][2]string{{o.ServerSecret, o.ServerSecret}, {o.ClientSecret, o.ClientSecret}} {
		dir := t.TempDir()
		stale := fmt.Appendf(nil, `{"protocol":1,"address":%q,"guest_secret":%q,"host_secret":%q}`, o.Address, secrets[0], secrets[1])
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, endpointFileName), stale, 0o600))
		if _, err := Dial(t.Context(), dir); !errors.Is(err, ErrNotServed) {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzHandleRequest(f *testing.F) {
	f.Add(requestApply, []byte("\x00\x01\x01\x03row\x01c\x01v"))
	f.Add(requestSwap, []byte("\x01\x00\x01\x03row\x01c\x00\x01v"))
	f.Add(requestScan, []byte("\x01\x00\x00"))
	f.Fuzz(func(t *testing.T, call byte, body []byte) {
		h := &Server{store: storetest.NewMemory(), onWrite: ignoreWrite}
		if err := h.handleRequest(t.Context(), newFrameConn(nil), call, body); err == nil && (call < requestApply || call > requestReclaim) {
			t.Error("an unknown request kind returned no error")
		}
	})
}
