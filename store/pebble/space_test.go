package pebble

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"spoor/internal/testutil"
	"spoor/store"
)

// limitedFS is a disk of a fixed capacity, which fails writes once the files in "db" fill it.
type limitedFS struct {
	vfs.FS
	memory        *vfs.MemFS
	capacityBytes atomic.Int64
}

func newLimitedFS(capacityBytes int64) *limitedFS {
	files := &limitedFS{memory: vfs.NewMem()}
	files.capacityBytes.Store(capacityBytes)
	files.FS = errorfs.Wrap(files.memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && files.getUsedBytes() >= files.capacityBytes.Load() {
			return syscall.ENOSPC
		}
		return nil
	}))
	return files
}

func (l *limitedFS) getUsedBytes() (total int64) {
	names, _ := l.memory.List("db")
	for _, name := range names {
		if info, err := l.memory.Stat("db/" + name); err == nil {
			total += info.Size()
		}
	}
	return total
}

func (l *limitedFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(max(l.capacityBytes.Load()-l.getUsedBytes(), 0))}, nil
}

func TestDeletingFewCellsFreesSpaceOnFullDisk(t *testing.T) {
	files := newLimitedFS(200 << 20)
	s := openStoreOnFS(t, files, "db")
	var batches []*store.Batch
	for {
		b := makeRandomBatch(store.Events, len(batches), 30, 100<<10)
		if err := s.Apply(t.Context(), b); err != nil {
			assertDiskFull(t, err)
			break
		}
		batches = append(batches, b)
	}
	ctx, usedBytes := store.WithReserve(t.Context()), files.getUsedBytes()
	expiry := makeDeleteBatch(batches[0].Mutations())
	expiry.Put(store.Control, store.NewRowKey("progress"), []byte{1}, make([]byte, 1000))
	testutil.RequireNoError(t, errors.Join(s.Apply(ctx, expiry), s.Reclaim(ctx, false)))
	if freedBytes := usedBytes - files.getUsedBytes(); freedBytes < int64(batches[0].Bytes())*9/10 {
		t.Errorf("deleting %d bytes freed %d", batches[0].Bytes(), freedBytes)
	}
	// Maintenance may rewrite more data than the size of the reserve.
	for range 3 {
		for _, b := range batches[1:] {
			testutil.RequireNoError(t, s.Apply(ctx, b))
		}
	}
	testutil.RequireNoError(t, s.Reclaim(ctx, true))
	assertStored(t, s, batches[1:]...)
}

func TestTableLargerThanFreeSpaceIsCompacted(t *testing.T) {
	files := newLimitedFS(1 << 30)
	s := openStoreOnFS(t, files, "db")
	var retained, deleted store.Batch
	for hashPrefix := range byte(16) { // disjoint key ranges, so each load is a bottom-level file
		var cells []store.Cell
		for i, m := range makeRandomBatch(store.Events, int(hashPrefix), 10, 100<<10).Mutations() {
			m.Row = append([]byte{hashPrefix, 0}, m.Row...)
			cells = append(cells, m.Cell)
			if i == 0 {
				deleted.Delete(m.Table, m.Row, m.Column)
			} else {
				retained.Put(m.Table, m.Row, m.Column, m.Value)
			}
		}
		testutil.RequireNoError(t, s.Load(t.Context(), store.Events, cells))
	}
	for _, m := range deleted.Mutations() {
		testutil.RequireNoError(t, s.ingestMutations(t.Context(), 1, func(int) store.Mutation { return m }))
	}
	usedBytes := files.getUsedBytes()
	files.capacityBytes.Store(usedBytes + 4<<20)
	testutil.RequireNoError(t, s.Reclaim(t.Context(), false))
	if freedBytes := usedBytes - files.getUsedBytes(); freedBytes < 15*100<<10 {
		t.Errorf("deleting 16 cells of 100 KB freed %d bytes", freedBytes)
	}
	assertStored(t, s, &retained)
}

func TestStoreOpensWithZeroFreeBytes(t *testing.T) {
	files := newLimitedFS(1 << 30)
	s := openStoreOnFS(t, files, "db")
	before, audit := makeRandomBatch(store.Events, 1, 10, 10), makeRandomBatch(store.Control, 2, 1, 10)
	testutil.RequireNoError(t, errors.Join(s.Apply(t.Context(), before), s.Close()))
	files.capacityBytes.Store(files.getUsedBytes())
	s = openStoreOnFS(t, files, "db")
	assertDiskFull(t, s.Apply(t.Context(), audit))
	testutil.RequireNoError(t, s.Apply(store.WithReserve(t.Context()), audit))
	assertStored(t, s, before, audit)
}
