package pebble

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/storetest"
)

func openStoreOnFS(t testing.TB, files vfs.FS, dir string) *Store {
	t.Helper()
	s, err := openFS(files, dir, true)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, s.Close()) })
	return s
}

func openStoreInDir(t testing.TB, dir string) *Store {
	return openStoreOnFS(t, privateFS{vfs.Default}, dir)
}

// makeRandomBatch returns a batch of n incompressible cells, each in a separate row.
func makeRandomBatch(t store.Table, seed, n, size int) *store.Batch {
	values := make([]byte, n*size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(values)
	var b store.Batch
	for i := range n {
		b.Put(t, store.NewRowKey(fmt.Sprint("row-", seed, "-", i)), []byte("column"), values[i*size:][:size])
	}
	return &b
}

func makeDeleteBatch(mutations []store.Mutation) *store.Batch {
	var b store.Batch
	for _, m := range mutations {
		b.Delete(m.Table, m.Row, m.Column)
	}
	return &b
}

// countStoredCells returns how many of b's cells are in s.
func countStoredCells(t *testing.T, s *Store, b *store.Batch) (n int) {
	t.Helper()
	for _, m := range b.Mutations() {
		value, err := store.Get(t.Context(), s, m.Table, m.Row, m.Column)
		testutil.RequireNoError(t, err)
		if bytes.Equal(value, m.Value) {
			n++
		}
	}
	return n
}

func assertStored(t *testing.T, s *Store, batches ...*store.Batch) {
	t.Helper()
	for i, b := range batches {
		if n := countStoredCells(t, s, b); n != len(b.Mutations()) {
			t.Fatalf("the store contains %d of the %d cells of batch %d", n, len(b.Mutations()), i)
		}
	}
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store { return openStoreInDir(t, t.TempDir()) })
}

// flushingStore flushes every write to an sstable, so that reads exercise bloom filters and indexes.
type flushingStore struct{ *Store }

func (f flushingStore) Apply(ctx context.Context, b *store.Batch) error {
	return errors.Join(f.Store.Apply(ctx, b), f.db.Flush())
}

func TestConformanceOnSSTables(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store { return flushingStore{openStoreOnFS(t, vfs.NewMem(), "db")} })
}

func TestOpenWithoutCreateWritesNoFiles(t *testing.T) {
	parent := t.TempDir()
	for _, dir := range []string{parent, filepath.Join(parent, "missing")} {
		if _, err := Open(dir, false); !errors.Is(err, store.ErrNoStore) {
			t.Errorf("got %v, expected ErrNoStore", err)
		}
	}
	if entries, _ := os.ReadDir(parent); len(entries) > 0 {
		t.Errorf("unexpected directory entries %v", entries)
	}
}

func TestOpenRejectsInvalidPaths(t *testing.T) {
	dir, orphans := t.TempDir(), t.TempDir()
	file := filepath.Join(dir, "notes.txt")
	for _, path := range []string{file, filepath.Join(orphans, "LOCK"), filepath.Join(orphans, "000005.sst")} {
		testutil.RequireNoError(t, os.WriteFile(path, nil, 0o600))
	}
	for path, expected := range map[string]string{
		file: "is a file", dir: "is not empty", filepath.Join(file, "below"): "not a directory", orphans: "no manifest",
	} {
		if _, err := Open(path, true); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", path, err, expected)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("unexpected directory entries %v", entries)
	}
}

func TestOpenLocksDirectoryExclusively(t *testing.T) {
	if dir := os.Getenv("LOCKED_STORE"); dir != "" {
		if _, err := Open(dir, false); !errors.Is(err, ErrLocked) {
			t.Fatalf("got %v, expected ErrLocked", err)
		}
		return
	}
	dir := t.TempDir()
	s := openStoreInDir(t, dir)
	if _, err := Open(dir, true); !errors.Is(err, ErrLocked) {
		t.Fatalf("got %v, expected ErrLocked", err)
	}
	other := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	other.Env = append(os.Environ(), "LOCKED_STORE="+dir)
	if out, err := other.CombinedOutput(); err != nil {
		t.Fatalf("another process: %s", out)
	}
	testutil.RequireNoError(t, s.Close())
	if err := s.Apply(t.Context(), &store.Batch{}); !errors.Is(err, errClosed) {
		t.Fatalf("after Close: got %v", err)
	}
	openStoreInDir(t, dir)
}

func TestCloseLeavesPrivateFilesAndEmptyWAL(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	s, err := Open(dir, true)
	testutil.RequireNoError(t, err)
	small, large := makeRandomBatch(store.Events, 1, 1000, 1000), makeRandomBatch(store.Postings, 2, 3000, 1000)
	testutil.RequireNoError(t, errors.Join(s.Apply(t.Context(), small), s.Apply(t.Context(), large), s.Close()))
	paths, _ := filepath.Glob(filepath.Join(dir, "*"))
	for _, path := range append(paths, dir) {
		info, err := os.Stat(path)
		testutil.RequireNoError(t, err)
		if info.Mode().Perm()&0o077 != 0 || strings.HasSuffix(path, ".log") && info.Size() > 100 {
			t.Errorf("%s has mode %v and %d bytes", path, info.Mode(), info.Size())
		}
	}
	leftover := filepath.Join(dir, incomingPrefix+"7.sst")
	testutil.RequireNoError(t, os.WriteFile(leftover, nil, 0o600))
	assertStored(t, openStoreInDir(t, dir), small, large)
	if _, err := os.Stat(leftover); err == nil {
		t.Error("Open did not remove a partially written sstable")
	}
}

func TestCorruptSSTableReturnsErrCorrupt(t *testing.T) {
	dir := t.TempDir()
	s := openStoreInDir(t, dir)
	testutil.RequireNoError(t, errors.Join(s.Apply(t.Context(), makeRandomBatch(store.Events, 1, 3000, 1000)), s.Close()))
	paths, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	data, err := os.ReadFile(paths[0])
	testutil.RequireNoError(t, err)
	clear(data[100:200])
	testutil.RequireNoError(t, os.WriteFile(paths[0], data, 0o600))
	err = openStoreInDir(t, dir).Scan(t.Context(), store.Events, store.NewFullSplit(), func(store.Cell) error { return nil })
	if !errors.Is(err, store.ErrCorrupt) || strings.Contains(err.Error(), "row-") {
		t.Fatalf("got %v, expected ErrCorrupt without any row's name", err)
	}
}

func TestKeyEncoding(t *testing.T) {
	long := strings.Repeat("n", 300)
	for row, expected := range map[string]string{"\xab\xcdname": "\x04\xab\xcd\x04namecol", "\xab\xcd" + long: "\x04\xab\xcd\x81\x2c" + long + "col"} {
		key := appendKey(nil, store.Events, []byte(row), []byte("col"))
		if string(key) != expected || string(key[findColumnOffset(key):]) != "col" {
			t.Errorf("got %q, expected %q", key, expected)
		}
	}
}

// Pebble requires keys to sort by prefix, then by suffix.
func FuzzSplitPreservesKeyOrder(f *testing.F) {
	f.Add([]byte("\x04ab\x01nc"), []byte("\x04ab\x01"))
	f.Add([]byte("\x04ab\x80"), []byte("\x04ab\x80\x00c"))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		i, j := findColumnOffset(a), findColumnOffset(b)
		if cmp.Or(bytes.Compare(a[:i], b[:j]), bytes.Compare(a[i:], b[j:])) != bytes.Compare(a, b) || findColumnOffset(a[:i]) != i {
			t.Fatalf("%q splits at %d and %q at %d", a, i, b, j)
		}
	})
}
