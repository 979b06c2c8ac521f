package pebble

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"spoor/internal/testutil"
	"spoor/store"
)

func globFiles(t testing.TB, dir, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	testutil.RequireNoError(t, err)
	return paths
}

func getDirectoryBytes(t testing.TB, dir string) (total int64) {
	for _, path := range globFiles(t, dir, "*") {
		if info, err := os.Stat(path); err == nil && info.Name() != ballastName {
			total += info.Size()
		}
	}
	return total
}

func TestReclaimRemovesGarbage(t *testing.T) {
	for name, restart := range map[string]bool{"running": false, "restarted": true} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := openStoreInDir(t, dir)
			retained := makeRandomBatch(store.Events, 0, 1000, 1000)
			testutil.RequireNoError(t, s.Apply(t.Context(), retained))
			var toDelete []store.Mutation
			for seed, n := range []int{500, 500, 3000, 500, 3000, 500, 500} {
				b := makeRandomBatch(store.IndexLog, seed, n, 1000)
				testutil.RequireNoError(t, s.Apply(t.Context(), b))
				toDelete = append(toDelete, b.Mutations()...)
			}
			testutil.RequireNoError(t, s.Apply(t.Context(), makeDeleteBatch(toDelete)))
			if restart {
				testutil.RequireNoError(t, s.Close())
				s = openStoreInDir(t, dir)
			}
			testutil.RequireNoError(t, s.Reclaim(t.Context(), false))
			if size := getDirectoryBytes(t, dir); size > int64(retained.Bytes())*105/100 {
				t.Errorf("the directory has %d bytes for %d bytes of data", size, retained.Bytes())
			}
			assertStored(t, s, retained)
		})
	}
}

func TestReclaimSkipsGarbageBelowThreshold(t *testing.T) {
	dir := t.TempDir()
	s := openStoreInDir(t, dir)
	b := makeRandomBatch(store.Events, 1, 3000, 1000)
	testutil.RequireNoError(t, s.Apply(t.Context(), b))
	before := globFiles(t, dir, "*.sst")
	testutil.RequireNoError(t, errors.Join(s.Apply(t.Context(), makeDeleteBatch(b.Mutations()[:100])), s.Reclaim(t.Context(), false)))
	if !slices.Contains(globFiles(t, dir, "*.sst"), before[0]) {
		t.Error("the data was rewritten")
	}
}

func TestForcedReclaimRemovesAllDeletedBytes(t *testing.T) {
	row, secret := store.NewRowKey("person"), makeRandomBatch(store.Events, 9, 1, 40).Mutations()[0].Value
	for name, setUp := range map[string]func(*Store) error{
		"value in a log": func(s *Store) error { return store.Put(t.Context(), s, store.Events, row, secret, secret) },
		"value at the bottom": func(s *Store) error {
			return s.Load(t.Context(), store.Events, []store.Cell{{Row: row, Column: secret, Value: secret}})
		},
		"tombstone alone": func(*Store) error { return nil },
	} {
		for path, paddingCells := range map[string]int{"logged": 100, "ingested": 3000} {
			t.Run(name+"/"+path, func(t *testing.T) {
				dir := t.TempDir()
				s := openStoreInDir(t, dir)
				testutil.RequireNoError(t, setUp(s))
				b := makeRandomBatch(store.Events, 1, paddingCells, 1000)
				b.Delete(store.Events, row, secret)
				testutil.RequireNoError(t, errors.Join(s.Apply(t.Context(), b), s.Reclaim(t.Context(), true)))
				for _, path := range globFiles(t, dir, "*") {
					if data, _ := os.ReadFile(path); bytes.Contains(data, secret) {
						t.Errorf("%s still contains the deleted cell", filepath.Base(path))
					}
				}
				cells := 0
				testutil.RequireNoError(t, s.Scan(t.Context(), store.Events, store.NewFullSplit(), func(store.Cell) error { cells++; return nil }))
				if cells != paddingCells {
					t.Errorf("%d cells remain, expected %d", cells, paddingCells)
				}
			})
		}
	}
}
