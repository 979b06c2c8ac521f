//go:build cluster

package scylla

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spoor/internal/testutil"
	"spoor/store"
)

func TestFaultsOnServerWithTLSAndPassword(t *testing.T) {
	server := startServer(t)
	// The login is Cassandra's default superuser account.
	address, login := server.address+"/secured", "scylla://cassandra:cassandra@"
	client := "?cert=" + server.identityPath + "&key=" + server.identityPath
	secure := client + "&ca=" + server.identityPath
	var s *Store
	testutil.WaitForSuccess(t, func() (err error) { s, err = Open(t.Context(), login+address+secure, true); return err })
	defer func() { testutil.RequireNoError(t, s.Close()) }()
	openStore(t, login+address+secure+"&servername=db.test", false)

	for name, c := range map[string]struct{ url, expected string }{
		"wrong password":        {"scylla://cassandra:hunter2@" + address + secure, "password"},
		"no password":           {"scylla://" + address + secure, "authentication required"},
		"unknown authority":     {login + address + client, "unknown authority"},
		"wrong name":            {login + address + secure + "&servername=other.test", "not other.test"},
		"no client certificate": {login + address + "?ca=" + server.identityPath, "TLS"},
		"no TLS":                {login + address, "TLS"},
	} {
		_, err := Open(t.Context(), c.url, false)
		if err == nil || !strings.Contains(err.Error(), c.expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, expected %q", name, err, c.expected)
		}
		// A server that closes the connection is indistinguishable from one that is shutting down.
		if c.expected != "TLS" && errors.Is(err, store.ErrUnavailable) {
			t.Errorf("%s: got %v, expected a non-retryable error", name, err)
		}
	}

	assertRecovery(t, s, "frozen", func() { server.sendSignal(syscall.SIGSTOP) }, func() { server.sendSignal(syscall.SIGCONT) })
	assertRecovery(t, s, "killed", func() { server.runCommand("kill") }, func() { server.runCommand("up") })
}

// assertRecovery calls fail during a stream of writes, then restore, and checks that no acknowledged write is lost.
func assertRecovery(t *testing.T, s *Store, name string, fail, restore func()) {
	row, value := store.NewRowKey(name), []byte("v")
	var acknowledged atomic.Int64
	stopped := make(chan error)
	go func() {
		for {
			if err := store.Put(t.Context(), s, store.Events, row, fmt.Append(nil, acknowledged.Load()), value); err != nil {
				stopped <- err
				return
			}
			acknowledged.Add(1)
		}
	}()
	for acknowledged.Load() < 50 {
		select {
		case err := <-stopped:
			t.Fatal(err)
		case <-time.After(time.Millisecond):
		}
	}
	fail()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, read := store.Get(ctx, s, store.Events, row, value)
	swap := []store.Swap{{Row: row, Column: value, New: value}}
	for _, err := range []error{read, s.Swap(ctx, store.Control, swap, store.Durable), <-stopped} {
		if !errors.Is(err, store.ErrUnavailable) {
			t.Errorf("%s: got %v, expected ErrUnavailable", name, err)
		}
	}
	restore()
	testutil.WaitForSuccess(t, func() error { return s.Swap(t.Context(), store.Control, swap, store.Durable) })
	for i := range acknowledged.Load() {
		if got, err := store.Get(t.Context(), s, store.Events, row, fmt.Append(nil, i)); got == nil {
			t.Fatalf("%s: acknowledged write %d is lost (%v)", name, i, err)
		}
	}
}
