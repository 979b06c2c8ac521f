package modeltest_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/app/modeltest"
	"spoor/bitmap"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/storetest"
)

func withStore(s store.Store) enginetest.Options { return enginetest.Options{Store: s} }

func forEachCell(t testing.TB, s store.Store, visit func(store.Table, store.Cell)) {
	for _, table := range store.ListTables() {
		testutil.RequireNoError(t, s.Scan(t.Context(), table, store.NewFullSplit(), func(c store.Cell) error {
			visit(table, c)
			return nil
		}))
	}
}

func cloneStore(t testing.TB, s store.Store) store.Store {
	var b store.Batch
	forEachCell(t, s, func(table store.Table, c store.Cell) {
		b.Put(table, bytes.Clone(c.Row), bytes.Clone(c.Column), bytes.Clone(c.Value))
	})
	clone := storetest.NewMemory()
	testutil.RequireNoError(t, clone.Apply(t.Context(), &b))
	return clone
}

// listEncodings returns the byte sequences in which a UUID or hex id can be stored.
func listEncodings(ids ...string) (all [][]byte) {
	for _, id := range ids {
		packed, _ := hex.DecodeString(strings.ReplaceAll(id, "-", ""))
		all = append(all, []byte(id), []byte(strings.ToUpper(id)), packed)
	}
	return all
}

func containsAny(content []byte, encodings [][]byte) bool {
	return slices.ContainsFunc(encodings, func(encoding []byte) bool { return bytes.Contains(content, encoding) })
}

func assertPurged(t testing.TB, s store.Store, id string) {
	t.Helper()
	encodings := listEncodings(id)
	forEachCell(t, s, func(table store.Table, c store.Cell) {
		if containsAny(c.Value, encodings) {
			t.Fatalf("table %s still has the erased id, in column %x", table, c.Column)
		}
	})
}

// generateBurst returns enough events of one entity and hour to create an overflow block.
func generateBurst(r *modeltest.Harness, id string) (lines []string) {
	for i := range int64(260) {
		lines = append(lines, fmt.Sprintf(`{%q:%q,%q:%d,"app":"maps"}`, r.Model.Entity, id, r.Model.Time, r.Now()-3_600_000+1000*i))
	}
	return lines
}

func newRebuildOptions() maintain.Options {
	return maintain.Options{Workers: 1, Rebuild: &maintain.Rebuild{Days: bitmap.AllDays()}}
}

func newMaintenanceJob(o maintain.Options) func(*modeltest.Harness) error {
	return func(r *modeltest.Harness) error {
		_, err := r.Engine.Maintainer.Run(context.Background(), o)
		return err
	}
}

func newErasureJob(id string) func(*modeltest.Harness) error {
	return func(r *modeltest.Harness) error {
		_, err := r.Engine.Maintainer.Erase(context.Background(), []string{id})
		return err
	}
}

func newIngestJob(lines []string) func(*modeltest.Harness) error {
	return func(r *modeltest.Harness) error {
		_, err := r.Engine.SendRecords(lines...)
		return err
	}
}

// isLease reports whether w only acquires, renews or releases a task's lease.
func isLease(w storetest.Write) bool {
	return w.Method == "Swap" && bytes.Contains(w.Mutations[0].Value, []byte(`"beat"`))
}

// process is a job in a separate engine, which blocks before each write until step is called.
type process struct {
	mu            sync.Mutex
	pendingWrites chan storetest.Write // the blocked writes; the channel is closed when the job ends
	resume        chan struct{}
	nextWrite     storetest.Write
	isRunning     bool
	err           error
}

func startProcess(t testing.TB, r *modeltest.Harness, s store.Store, job func(*modeltest.Harness) error) *process {
	p := &process{pendingWrites: make(chan storetest.Write), resume: make(chan struct{})}
	faulty := &storetest.FaultInjector{Store: s, Hook: func(storetest.Write) error { return nil }}
	harness := r.NewPeer(withStore(faulty))
	faulty.Hook = func(w storetest.Write) error {
		if !isLease(w) {
			p.pendingWrites <- w
			<-p.resume
		}
		return nil
	}
	go func() {
		defer close(p.pendingWrites)
		p.err = job(harness)
	}()
	p.nextWrite, p.isRunning = <-p.pendingWrites
	t.Cleanup(func() { p.runToCompletion(t) })
	return p
}

// runStep allows one write, and reports whether the job has another.
func (p *process) runStep() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isRunning {
		p.resume <- struct{}{}
		p.nextWrite, p.isRunning = <-p.pendingWrites
	}
	return p.isRunning
}

// stepUntilTable steps until the next write is to table.
func (p *process) stepUntilTable(table store.Table) {
	for p.nextWrite.Mutations[0].Table != table && p.runStep() {
	}
}

func (p *process) runToCompletion(t testing.TB) {
	t.Helper()
	for p.runStep() {
	}
	testutil.RequireNoError(t, p.err)
}

// readHookStore is a store that calls beforeRead before each Read.
type readHookStore struct {
	store.Store
	beforeRead func(store.Table)
}

func (w readHookStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	w.beforeRead(t)
	return w.Store.Read(ctx, t, ranges, visit)
}

// rangeCountingStore counts the ranges read from the Postings table.
type rangeCountingStore struct {
	store.Store
	postingRanges atomic.Int64
}

func (s *rangeCountingStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	if t == store.Postings {
		s.postingRanges.Add(int64(len(ranges)))
	}
	return s.Store.Read(ctx, t, ranges, visit)
}

// cellByCellStore reads each cell of the Postings table separately, and calls beforeCell before each.
type cellByCellStore struct {
	store.Store
	beforeCell func()
}

func (s cellByCellStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	if t != store.Postings {
		return s.Store.Read(ctx, t, ranges, visit)
	}
	for i, remaining := range ranges {
		for found := true; found; {
			s.beforeCell()
			found = false
			err := s.Store.Read(ctx, t, []store.Range{remaining}, func(_ int, column, value []byte) error {
				if found {
					return store.ErrStopIteration
				}
				found, remaining.From = true, append(bytes.Clone(column), 0)
				return visit(i, column, value)
			})
			if store.IgnoreStopIteration(err) != nil {
				return err
			}
		}
	}
	return nil
}
