//go:build cluster

package hbase

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tsuna/gohbase"
	"github.com/tsuna/gohbase/hrpc"
	"golang.org/x/sync/errgroup"

	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/hbase/internal/hfile"
	"spoor/store/storetest"
)

// getLocalAddress returns the address of a server that dev/servers runs.
func getLocalAddress(port int) string {
	offset, _ := strconv.Atoi(os.Getenv("SERVERS_OFFSET"))
	return fmt.Sprintf("127.0.0.1:%d", port+offset)
}

// newURL returns the URL of a new namespace on the local server, and drops the namespace after the test.
func newURL(t testing.TB, options string) *url.URL {
	u := &url.URL{Scheme: "hbase", Host: getLocalAddress(2181), Path: "/test_" + rand.Text()[:10], RawQuery: options}
	t.Cleanup(func() { testutil.RequireNoError(t, Drop(context.Background(), u)) })
	return u
}

func openStore(t testing.TB, u *url.URL) *Store {
	t.Helper()
	s, err := Open(t.Context(), u, true)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, s.Close()) })
	return s
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store {
		s := openStore(t, newURL(t, ""))
		s.minBulkBytes = 1 // even the suite's small loads then use HFiles
		return s
	})
}

// makeCells returns cells sorted by row and column.
func makeCells(name string, rows, columns, size int) []store.Cell {
	var cells []store.Cell
	for r := range rows {
		row := store.NewRowKey(name + strconv.Itoa(r))
		for c := range columns {
			value := make([]byte, size)
			_, _ = rand.Read(value)
			cells = append(cells, store.Cell{Row: row, Column: binary.BigEndian.AppendUint32(nil, uint32(c)), Value: value})
		}
	}
	slices.SortFunc(cells, hfile.Compare)
	return cells
}

func buildPutBatch(table store.Table, cells []store.Cell) *store.Batch {
	var b store.Batch
	for _, c := range cells {
		b.Put(table, c.Row, c.Column, c.Value)
	}
	return &b
}

func applyCells(ctx context.Context, s *Store, table store.Table, cells []store.Cell) error {
	return s.Apply(ctx, buildPutBatch(table, cells))
}

// assertScan compares a whole table with expected, and calls onCell, if not nil, with each cell's index.
func assertScan(t *testing.T, s *Store, table store.Table, expected []store.Cell, onCell func(n int)) {
	t.Helper()
	n := 0
	testutil.RequireNoError(t, s.Scan(t.Context(), table, store.NewFullSplit(), func(c store.Cell) error {
		if n == len(expected) || hfile.Compare(c, expected[n]) != 0 || !bytes.Equal(c.Value, expected[n].Value) {
			return fmt.Errorf("cell %d of %d is unexpected: %q %q", n, len(expected), c.Row, c.Column)
		}
		if onCell != nil {
			onCell(n)
		}
		n++
		return nil
	}))
	if n != len(expected) {
		t.Fatalf("scanned %d cells, expected %d", n, len(expected))
	}
}

func formatProblems(results []store.CheckResult) (text string) {
	for _, f := range results {
		if f.Problem != "" {
			text += fmt.Sprintln(f.Subject, f.Problem, f.Hint)
		}
	}
	return text
}

func TestCreateAndDiagnoseStore(t *testing.T) {
	u := newURL(t, "")
	assertProblem := func(u *url.URL, expected string) {
		t.Helper()
		if got := formatProblems(Diagnose(t.Context(), u)); !strings.Contains(got, expected) || (got == "") != (expected == "") {
			t.Errorf("problems are %q, expected %q", got, expected)
		}
	}
	if _, err := Open(t.Context(), u, false); !errors.Is(err, store.ErrNoStore) {
		t.Fatalf("opening a missing store: %v", err)
	}
	assertProblem(u, "spoor init")

	var creators errgroup.Group
	for i := range 4 {
		creators.Go(func() error {
			s, err := Open(t.Context(), u, true)
			if err != nil {
				return err
			}
			return errors.Join(applyCells(t.Context(), s, store.Library, makeCells(strconv.Itoa(i), 9, 1, 1)), s.Close())
		})
	}
	testutil.RequireNoError(t, creators.Wait())
	assertProblem(u, "")
	assertProblem(mustParseURL(t, u.String()+"?znode=/elsewhere"), "?znode=")
	assertProblem(mustParseURL(t, u.String()+"?staging=file://"+os.DevNull), "staging directory")

	degraded := *u
	degraded.Host = startClosingServer(t) + "," + u.Host
	assertProblem(&degraded, "cannot reach ZooKeeper")
	s, err := Open(t.Context(), &degraded, false)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, s.Close())

	other := newURL(t, "")
	c, err := connect(t.Context(), other)
	testutil.RequireNoError(t, err)
	defer c.close()
	expiring := c.defineTable("events")
	expiring.familyAttributes["TTL"] = "60"
	testutil.RequireNoError(t, c.createTables(t.Context(), []tableDefinition{expiring}))
	assertProblem(other, "TTL => ")
}

func TestOperationsSurviveRegionSplits(t *testing.T) {
	u := newURL(t, "regions=1")
	s := openStore(t, u)
	split := func(t *testing.T, table store.Table) {
		testutil.RequireNoError(t, SplitRegion(t.Context(), u, table, []byte{0x80, 0}))
		s, err := Open(t.Context(), u, false)
		testutil.RequireNoError(t, err)
		if located, _ := s.client.getCachedRegions(table.String()); len(located) != 2 {
			t.Fatalf("%d regions after a split", len(located))
		}
		testutil.RequireNoError(t, s.Close())
	}

	t.Run("writes", func(t *testing.T) {
		var expected []store.Cell
		done, stop := context.WithCancel(t.Context())
		defer stop()
		var writer errgroup.Group
		writer.Go(func() error {
			for iteration, last := 0, false; !last; iteration++ {
				last = done.Err() != nil
				cells := makeCells(fmt.Sprint(iteration, "-"), 100, 2, 20)
				if err := applyCells(t.Context(), s, store.Events, cells); err != nil {
					return err
				}
				expected = append(expected, cells...)
			}
			return nil
		})
		split(t, store.Events)
		stop()
		testutil.RequireNoError(t, writer.Wait())
		slices.SortFunc(expected, hfile.Compare)
		assertScan(t, s, store.Events, expected, nil)
	})
	t.Run("scan", func(t *testing.T) {
		expected := makeCells("wide", 7, 300, 10_000) // the rows are wide, so that pages end within rows
		testutil.RequireNoError(t, applyCells(t.Context(), s, store.Postings, expected))
		assertScan(t, s, store.Postings, expected, func(n int) {
			if n == 1 {
				split(t, store.Postings)
			}
		})
	})
	t.Run("load", func(t *testing.T) {
		split(t, store.Bitmaps) // s still has one region cached
		expected := makeCells("loaded", 3000, 3, 200)
		testutil.RequireNoError(t, s.Load(t.Context(), store.Bitmaps, slices.Clone(expected)))
		assertScan(t, s, store.Bitmaps, expected, nil)
	})
}

func TestSwapSucceedsWithLaggingClock(t *testing.T) {
	u := newURL(t, "regions=1")
	fast, slow := openStore(t, u), openStore(t, u)
	fast.lastTimestamp.Store(time.Now().Add(time.Hour).UnixMicro())
	row, column := store.NewRowKey("lease"), []byte("c")
	for i, s := range []*Store{fast, slow, slow, fast, slow} {
		_, err := store.Update(t.Context(), s, store.Control, row, column, func(old []byte) ([]byte, error) { return append(old, 'x'), nil })
		testutil.RequireNoError(t, err)
		got, err := store.Get(t.Context(), s, store.Control, row, column)
		if err != nil || len(got) != i+1 {
			t.Fatalf("after %d swaps: %q, %v", i+1, got, err)
		}
	}
}

func TestLoadStagesFilesAndRemovesThem(t *testing.T) {
	directory := t.TempDir()
	s := openStore(t, newURL(t, "staging=file://"+directory+"/new"))
	expected := makeCells("row", 2000, 2, 500)
	testutil.RequireNoError(t, s.Load(t.Context(), store.Bitmaps, slices.Clone(expected)))
	assertScan(t, s, store.Bitmaps, expected, nil)
	if entries, err := os.ReadDir(directory + "/new"); err != nil || len(entries) > 0 {
		t.Errorf("the staging directory contains %v, %v", entries, err)
	}
}

func TestLoadWithStagingDirectoryInaccessibleToServer(t *testing.T) {
	const directory = "/proc/self/cwd" // this path resolves differently in each process
	t.Chdir(t.TempDir())
	t.Setenv("TMPDIR", directory)
	u := newURL(t, "")
	s, expected := openStore(t, u), makeCells("row", 2000, 2, 500)
	testutil.RequireNoError(t, s.Load(t.Context(), store.Bitmaps, slices.Clone(expected)))
	assertScan(t, s, store.Bitmaps, expected, nil)

	err := openStore(t, mustParseURL(t, u.String()+"?staging=file://"+directory)).Load(t.Context(), store.Postings, expected)
	if !errors.Is(err, errNotLoaded) || errors.Is(err, store.ErrUnavailable) || !strings.Contains(err.Error(), directory) {
		t.Errorf("with an explicit staging directory: %v", err)
	}
}

func TestExportedCellsAreReadableByStandardClient(t *testing.T) {
	u := newURL(t, "")
	w, err := OpenCellWriter(t.Context(), u, "cells")
	testutil.RequireNoError(t, err)
	for i := range int64(5) {
		testutil.RequireNoError(t, w.Add(t.Context(), "d", "a=b", "x=y", 1000+i, i+1))
	}
	if w.Add(t.Context(), "d", "app", "shop", -1, 1) == nil {
		t.Error("a negative time was accepted")
	}
	testutil.RequireNoError(t, errors.Join(w.Flush(t.Context()), w.Close()))

	reader := gohbase.NewClient(u.Host)
	defer reader.Close()
	get, err := hrpc.NewGetStr(t.Context(), u.Path[1:]+":cells", "d", hrpc.MaxVersions(9))
	testutil.RequireNoError(t, err)
	row, err := reader.Get(get)
	testutil.RequireNoError(t, err)
	var got []string
	for _, c := range row.Cells {
		got = append(got, fmt.Sprintf("%s:%s %d %d", c.Family, c.Qualifier, *c.Timestamp, binary.BigEndian.Uint64(c.Value)))
	}
	if len(got) != 5 || got[0] != "d:a%3Db=x=y 1004 5" || got[4] != "d:a%3Db=x=y 1000 1" {
		t.Errorf("got %q", got)
	}
}
