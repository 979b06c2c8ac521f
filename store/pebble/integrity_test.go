package pebble

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"spoor/internal/testutil"
	"spoor/store"
)

func readDirectory(t *testing.T, files vfs.FS) map[string]string {
	t.Helper()
	names, err := files.List("db")
	testutil.RequireNoError(t, err)
	contents := map[string]string{}
	for _, name := range names {
		data, err := readFile(files, "db/"+name)
		testutil.RequireNoError(t, err)
		contents[name] = string(data)
	}
	return contents
}

func writeDirectory(t *testing.T, contents map[string]string) *vfs.MemFS {
	t.Helper()
	files := vfs.NewMem()
	testutil.RequireNoError(t, files.MkdirAll("db", 0o700))
	for name, data := range contents {
		f, err := files.Create("db/"+name, vfs.WriteCategoryUnspecified)
		testutil.RequireNoError(t, err)
		_, err = f.Write([]byte(data))
		testutil.RequireNoError(t, errors.Join(err, f.Close()))
	}
	return files
}

// findNewestFile returns the name of the newest manifest or WAL.
func findNewestFile(contents map[string]string, isManifest bool) string {
	return slices.Max(slices.DeleteFunc(slices.Collect(maps.Keys(contents)), func(name string) bool {
		prefix, ok := parseFileName(name)
		return !ok || prefix.IsManifest != isManifest
	}))
}

// buildStore returns a store's files after a power loss and after a clean close. The last two batches are in the WAL.
func buildStore(t *testing.T) (crashed, closed map[string]string, batches []*store.Batch) {
	files := vfs.NewCrashableMem()
	s := openStoreOnFS(t, files, "db")
	for seed := range 4 {
		batches = append(batches, makeRandomBatch(store.Events, seed, 10, 100))
		if testutil.RequireNoError(t, s.Apply(t.Context(), batches[seed])); seed < 2 {
			testutil.RequireNoError(t, s.db.Flush())
		}
	}
	s.disk.checksums.syncFile()
	crashed = readDirectory(t, files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}))
	testutil.RequireNoError(t, s.Close())
	return crashed, readDirectory(t, files), batches
}

func flipBit(data string, offset int) string {
	return data[:offset] + string([]byte{data[offset] ^ 0x10}) + data[offset+1:]
}

// forEachCorruption visits copies of contents in which one file is missing, truncated or has a flipped bit.
func forEachCorruption(contents map[string]string, name string, visit func(map[string]string)) {
	corrupt := maps.Clone(contents)
	delete(corrupt, name)
	visit(corrupt)
	for offset := range len(contents[name]) {
		if offset%7 == 0 || offset > len(contents[name])-30 {
			for _, data := range []string{contents[name][:offset], flipBit(contents[name], offset)} {
				corrupt[name] = data
				visit(corrupt)
			}
		}
	}
}

func assertOpenRejected(t *testing.T, contents map[string]string, expectedTexts ...string) {
	t.Helper()
	files := writeDirectory(t, contents)
	_, err := openFS(files, "db", true)
	if !errors.Is(err, store.ErrCorrupt) {
		t.Fatalf("got %v, expected ErrCorrupt", err)
	}
	for _, text := range expectedTexts {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("got %v, expected it to contain %q", err, text)
		}
	}
	after := readDirectory(t, files)
	if after[lockName] = contents[lockName]; !maps.Equal(after, contents) {
		t.Fatal("the failed Open modified files")
	}
}

func TestCorruptWALIsRejected(t *testing.T) {
	crashed, closed, batches := buildStore(t)
	name := findNewestFile(crashed, false)
	forEachCorruption(crashed, name, func(corrupt map[string]string) {
		assertOpenRejected(t, corrupt, name, "spoor restore", "delete CHECKSUMS and *.log")
	})
	assertStored(t, openStoreOnFS(t, writeDirectory(t, crashed), "db"), batches...)

	isWAL := func(name, _ string) bool { return strings.HasSuffix(name, walSuffix) }
	delete(crashed, checksumsName) // deleting the checksum file accepts the data loss, as the error message advises
	maps.DeleteFunc(crashed, isWAL)
	assertStored(t, openStoreOnFS(t, writeDirectory(t, crashed), "db"), batches[:2]...)

	maps.DeleteFunc(closed, isWAL) // the WALs are empty after a clean close
	assertStored(t, openStoreOnFS(t, writeDirectory(t, closed), "db"), batches...)
}

func TestCorruptManifestIsRejectedAndRecoveredFromMirror(t *testing.T) {
	crashed, closed, batches := buildStore(t)
	for _, contents := range []map[string]string{crashed, closed} {
		name := findNewestFile(contents, true)
		mirrorName := strings.Replace(name, manifestPrefix, mirrorPrefix, 1)
		forEachCorruption(contents, name, func(corrupt map[string]string) {
			assertOpenRejected(t, corrupt, "copy db/"+mirrorName+", which is intact, to db/"+name)
		})
		contents[name] = contents[mirrorName]
		assertStored(t, openStoreOnFS(t, writeDirectory(t, contents), "db"), batches...)
		contents[name], contents[mirrorName] = flipBit(contents[name], 9), flipBit(contents[name], 20)
		assertOpenRejected(t, contents, name, "spoor restore")
	}
}

func TestCorruptChecksumFileLosesNoData(t *testing.T) {
	crashed, _, batches := buildStore(t)
	crashed[checksumsName] = flipBit(crashed[checksumsName], 20)
	assertStored(t, openStoreOnFS(t, writeDirectory(t, crashed), "db"), batches...)
}

func TestStoreOpensAfterWritesByBuildWithoutChecksums(t *testing.T) {
	crashed, closed, batches := buildStore(t)
	for _, contents := range []map[string]string{crashed, closed} {
		files := writeDirectory(t, contents)
		options := newOptions(newGuardedFS(files, "db"))
		options.FS = files
		db, err := pebble.Open("db", options)
		testutil.RequireNoError(t, err)
		added := makeRandomBatch(store.Events, 9, 1, 100)
		m := added.Mutations()[0]
		testutil.RequireNoError(t, db.Set(appendKey(nil, m.Table, m.Row, m.Column), m.Value, pebble.Sync))
		assertStored(t, openStoreOnFS(t, writeDirectory(t, readDirectory(t, files)), "db"), append(batches, added)...)
		testutil.RequireNoError(t, errors.Join(db.Flush(), db.Close()))

		contents = readDirectory(t, files)
		assertStored(t, openStoreOnFS(t, files, "db"), append(batches, added)...)
		name := findNewestFile(contents, true)
		contents[name] = flipBit(contents[name], len(contents[name])-20)
		assertOpenRejected(t, contents, name)
	}
}

func TestPowerLossBeforeEveryFileOperationRecovers(t *testing.T) {
	type snapshot struct {
		files             *vfs.MemFS
		acknowledgedCount int64
	}
	var mu sync.Mutex
	var snapshots []snapshot
	var acknowledgedCount atomic.Int64
	memory, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(2, 0))
	files := errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			mu.Lock()
			defer mu.Unlock()
			count := acknowledgedCount.Load()
			snapshots = append(snapshots, snapshot{memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random}), count})
		}
		return nil
	}))
	var batches []*store.Batch
	for range 2 {
		s := openStoreOnFS(t, files, "db")
		for step := range 4 {
			b := makeRandomBatch(store.Events, len(batches), 3, 2000)
			if batches = append(batches, b); step == 1 {
				testutil.RequireNoError(t, b.LoadAll(t.Context(), s))
			} else {
				testutil.RequireNoError(t, s.Apply(t.Context(), b))
			}
			if acknowledgedCount.Add(1); step == 2 {
				testutil.RequireNoError(t, s.Reclaim(t.Context(), false))
			}
		}
		testutil.RequireNoError(t, s.Close())
	}
	for _, crashed := range snapshots {
		s, err := openFS(crashed.files, "db", true)
		testutil.RequireNoError(t, err)
		assertStored(t, s, batches[:crashed.acknowledgedCount]...)
		testutil.RequireNoError(t, s.Close())
	}
}

func TestCommitSyncsOnce(t *testing.T) {
	var syncCount atomic.Int64
	s := openStoreOnFS(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			syncCount.Add(1)
		}
		return nil
	})), "db")
	const commitCount = 200
	syncCount.Store(0)
	for seed := range commitCount {
		testutil.RequireNoError(t, s.Apply(t.Context(), makeRandomBatch(store.Events, seed, 1, 10)))
	}
	if count := syncCount.Load(); count > commitCount*11/10 {
		t.Errorf("%d commits made %d syncs", commitCount, count)
	}
}

func FuzzDecodeChecksumsAndManifest(f *testing.F) {
	f.Add(encodeChecksums(slices.Repeat([]syncedPrefix{{true, 1, 2, 3}}, maxManifestEntries+maxWALEntries)))
	f.Fuzz(func(t *testing.T, data []byte) {
		scanManifest(data)
		if entries := decodeChecksums(data); !slices.Equal(decodeChecksums(encodeChecksums(entries)), entries) {
			t.Fatalf("%v does not survive a round trip", entries)
		}
	})
}
