package maintain_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spoor/app/audit"
	"spoor/app/backup"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/remote"
	"spoor/store/storetest"
)

// fullDiskStore rejects the writes that an embedded store rejects when only its reserve is free.
type fullDiskStore struct {
	store.Store
	isFull atomic.Bool
}

func (s *fullDiskStore) isRejected(ctx context.Context) bool {
	return s.isFull.Load() && !store.CanUseReserve(ctx)
}

func (s *fullDiskStore) Apply(ctx context.Context, b *store.Batch) error {
	if s.isRejected(ctx) && slices.ContainsFunc(b.Mutations(), func(m store.Mutation) bool { return m.Value != nil }) {
		return syscall.ENOSPC
	}
	return s.Store.Apply(ctx, b)
}

func (s *fullDiskStore) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	if s.isRejected(ctx) {
		return syscall.ENOSPC
	}
	return s.Store.Load(ctx, t, cells)
}

func (s *fullDiskStore) Swap(ctx context.Context, t store.Table, swaps []store.Swap, d store.Durability) error {
	if s.isRejected(ctx) && t != store.Control {
		return syscall.ENOSPC
	}
	return s.Store.Swap(ctx, t, swaps, d)
}

func TestAuditBackupErasureAndExpiryWorkOnAFullDisk(t *testing.T) {
	disk, directory := &fullDiskStore{Store: storetest.NewMemory()}, t.TempDir()
	// Use the remote client, as a command does to reach a running server's store.
	server, err := remote.Serve(directory, disk, "opening", func(context.Context, store.Table) error { return nil })
	testutil.RequireNoError(t, err)
	client, err := remote.Dial(t.Context(), directory)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	clock := enginetest.NewClock("2026-03-02T12:00:00Z")
	e := enginetest.New(t, enginetest.Options{Store: client, Schema: "entity: user\nretention: 2d", Clock: clock})
	e.MustSendRecords(`{"user":"expired","time":"2026-03-01T00:00:00Z"}`, `{"user":"erased","time":"2026-03-02T11:00:00Z"}`, `{"user":"kept","time":"2026-03-02T11:00:00Z"}`)

	disk.isFull.Store(true)
	if err := e.Audit.Write(t.Context(), audit.Record{Actor: "test", Action: "read"}, "", "kept"); err != nil {
		t.Errorf("auditing a read: %v", err)
	}
	if _, err := backup.Write(t.Context(), e.Engine, io.Discard); err != nil {
		t.Errorf("backup: %v", err)
	}
	e.Erase("erased")
	clock.Advance(48 * time.Hour)
	if report := e.Maintain(); report.Expired != 1 || report.Purged != 1 {
		t.Errorf("got %+v, expected 1 event expired and 1 purged", report)
	}
	if _, err := e.SendRecords(`{"user":"new","time":"2026-03-04T11:00:00Z"}`); err == nil || errors.Is(err, store.ErrUnavailable) {
		t.Errorf("ingest returned %v, expected a full disk", err)
	}
}
