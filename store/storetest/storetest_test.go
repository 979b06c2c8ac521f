package storetest

import (
	"errors"
	"testing"

	"spoor/store"
)

func TestMemoryStoreConformance(t *testing.T) {
	Run(t, func(*testing.T) store.Store { return NewMemory() })
}

func TestFaultInjectorConformanceWithoutFaults(t *testing.T) {
	Run(t, func(*testing.T) store.Store { return &FaultInjector{NewMemory(), func(Write) error { return nil }} })
}

func TestFaultInjectorStopsAtFailedStage(t *testing.T) {
	crash := errors.New("crash")
	for name, c := range map[string]struct {
		hookErr            error
		minCells, maxCells int
	}{
		"before":         {crash, 0, 0},
		"partial write":  {FailAfterPartialWrite(crash, 1), 1, 99},
		"complete write": {FailAfterWrite(crash), 100, 100},
	} {
		t.Run(name, func(t *testing.T) {
			p := harness{t, &FaultInjector{NewMemory(), func(w Write) error { return []error{nil, c.hookErr, nil}[w.Stage] }}, store.Events}
			var b store.Batch
			for stage := range 3 {
				for _, c := range makeNumberedCells(p.makeRowKey(stage), 100, 1) {
					b.Put(p.table, c.Row, c.Column, c.Value)
				}
				b.AddBarrier()
			}
			if err := p.store.Apply(t.Context(), &b); !errors.Is(err, crash) {
				t.Fatalf("got %v, expected the hook's error", err)
			}
			got := p.readRanges(store.Range{Row: p.makeRowKey(0)}, store.Range{Row: p.makeRowKey(1)}, store.Range{Row: p.makeRowKey(2)})
			if len(got[0]) != 100 || len(got[1]) < c.minCells || len(got[1]) > c.maxCells || len(got[2]) != 0 {
				t.Fatalf("stages contain %d, %d and %d cells", len(got[0]), len(got[1]), len(got[2]))
			}
		})
	}
}
