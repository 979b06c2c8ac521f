//go:build cluster

package scylla

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/cql/cqltest"
	"spoor/store/storetest"
)

func openStore(t testing.TB, url string, create bool) *Store {
	t.Helper()
	s, err := Open(t.Context(), url, create)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, s.Close()) })
	return s
}

func formatProblems(results []store.CheckResult) (text string) {
	for _, f := range results {
		text += f.Problem
	}
	return text
}

func TestStoreOnCassandra(t *testing.T) {
	url, keyspace := cqltest.NewKeyspaceURL(t)
	t.Run("OpenWithoutCreateCreatesNothing", func(t *testing.T) {
		if _, err := Open(t.Context(), url, false); !errors.Is(err, store.ErrNoStore) {
			t.Fatalf("got %v, expected ErrNoStore", err)
		}
		for options, expected := range map[string]string{"?replication=3": "exceeds the node count", "?dc=moon": "datacenter1"} {
			if _, err := Open(t.Context(), url+options, true); err == nil || errors.Is(err, store.ErrUnavailable) || !strings.Contains(err.Error(), expected) {
				t.Errorf("%s: got %v, expected %q", options, err, expected)
			}
		}
		if got := formatProblems(Diagnose(t.Context(), url)); !strings.Contains(got, "missing tables control") {
			t.Errorf("got the problems %q", got)
		}
	})
	t.Run("ConcurrentCreation", func(t *testing.T) {
		var group errgroup.Group
		for i := range 4 {
			group.Go(func() error {
				s, err := Open(t.Context(), url, true)
				if err != nil {
					return err
				}
				return errors.Join(store.Put(t.Context(), s, store.Events, store.NewRowKey("creator"), []byte{byte(i)}, []byte("v")), s.Close())
			})
		}
		testutil.RequireNoError(t, group.Wait())
		if got := formatProblems(Diagnose(t.Context(), url+"?dc=datacenter1")); got != "" {
			t.Errorf("got the problems %q", got)
		}
		if got := formatProblems(Diagnose(t.Context(), url+"?replication=2")); !strings.Contains(got, "replication factor is 1") {
			t.Errorf("got the problems %q", got)
		}
	})
	s := openStore(t, url, false)
	t.Run("Conformance", func(t *testing.T) { storetest.Run(t, func(*testing.T) store.Store { return s }) })
	t.Run("ReadPastManyDeletions", func(t *testing.T) {
		row := store.NewRowKey("queue")
		var b store.Batch
		for i := range 110_000 {
			b.Delete(store.IndexLog, row, fmt.Appendf(nil, "%06d", i))
		}
		b.Put(store.IndexLog, row, []byte("last"), []byte("v"))
		testutil.RequireNoError(t, s.Apply(t.Context(), &b))
		cells := 0
		testutil.RequireNoError(t, s.Read(t.Context(), store.IndexLog, []store.Range{{Row: row}}, func(int, []byte, []byte) error { cells++; return nil }))
		if cells != 1 {
			t.Fatalf("read %d cells, expected 1", cells)
		}
	})
	t.Run("DroppedTable", func(t *testing.T) {
		cqltest.Exec(t, "DROP TABLE "+keyspace+".links")
		if _, err := store.Get(t.Context(), s, store.Postings, store.NewRowKey("r"), []byte("c")); !errors.Is(err, store.ErrNoStore) {
			t.Fatalf("got %v, expected ErrNoStore", err)
		}
	})
}

func TestGeneratedDDLCreatesStore(t *testing.T) {
	url, _ := cqltest.NewKeyspaceURL(t)
	text, err := GenerateDDL(url + "?replication=1")
	testutil.RequireNoError(t, err)
	for statement := range strings.SplitSeq(strings.TrimSuffix(text, ";\n"), ";\n") {
		cqltest.Exec(t, statement)
	}
	testutil.RequireNoError(t, store.Put(t.Context(), openStore(t, url, false), store.Events, store.NewRowKey("r"), []byte("c"), []byte("v")))
}

func BenchmarkStore(b *testing.B) {
	url, _ := cqltest.NewKeyspaceURL(b)
	s, column, value := openStore(b, url, true), []byte("c"), make([]byte, 300)
	const rows = 2000
	var batch store.Batch
	var ranges []store.Range
	for i := range rows {
		row := store.NewRowKey(fmt.Sprint(i))
		batch.Put(store.Events, row, column, value)
		ranges = append(ranges, store.NewColumnRange(row, column))
	}
	testutil.RequireNoError(b, s.Apply(b.Context(), &batch))
	iteration := 0
	for name, call := range map[string]func() error{
		"Apply": func() error { return s.Apply(b.Context(), &batch) },
		"Read": func() error {
			return s.Read(b.Context(), store.Events, ranges, func(int, []byte, []byte) error { return nil })
		},
		"Swap": func() error {
			swaps := make([]store.Swap, rows)
			for i := range swaps {
				swaps[i] = store.Swap{Row: store.NewRowKey(fmt.Sprint(iteration, "-", i)), Column: column, New: column}
			}
			iteration++
			return s.Swap(b.Context(), store.Dictionary, swaps, store.Durable)
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				testutil.RequireNoError(b, call())
			}
			b.ReportMetric(float64(b.N*rows)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}
