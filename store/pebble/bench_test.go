package pebble

import (
	"fmt"
	"testing"

	"spoor/internal/testutil"
	"spoor/store"
)

func benchmarkApply(b *testing.B, cells, size int) {
	s := openStoreInDir(b, b.TempDir())
	batches := make([]*store.Batch, 8)
	for i := range batches {
		batches[i] = makeRandomBatch(store.IndexLog, i, cells, size)
	}
	b.SetBytes(int64(batches[0].Bytes()))
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		batch := batches[i%len(batches)]
		for _, m := range batch.Mutations() {
			m.Column[0], m.Column[1] = byte(i>>8), byte(i)
		}
		testutil.RequireNoError(b, s.Apply(b.Context(), batch))
	}
}

func BenchmarkApplyStream(b *testing.B) { benchmarkApply(b, 500, 300) }

func BenchmarkApplyFile(b *testing.B) { benchmarkApply(b, 40_000, 600) }

// BenchmarkReadRow reads from a data set larger than the block cache.
func BenchmarkReadRow(b *testing.B) {
	const batches, rows = 10, 5000
	for _, layers := range []string{"layered", "compacted"} {
		b.Run(layers, func(b *testing.B) {
			s := openStoreInDir(b, b.TempDir())
			var ranges []store.Range
			for seed := range batches {
				testutil.RequireNoError(b, s.Apply(b.Context(), makeRandomBatch(store.Events, seed, rows, 5000)))
			}
			for i := range batches * rows {
				ranges = append(ranges, store.Range{Row: store.NewRowKey(fmt.Sprint("row-", i%batches, "-", i/batches))})
			}
			testutil.RequireNoError(b, s.Reclaim(b.Context(), layers == "compacted"))
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := s.Read(b.Context(), store.Events, ranges[i%len(ranges):][:1], func(int, []byte, []byte) error { return nil }); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkSwap(b *testing.B) {
	s := openStoreInDir(b, b.TempDir())
	swaps := make([]store.Swap, 10_000)
	for n := 0; b.Loop(); n++ {
		for i := range swaps {
			swaps[i] = store.Swap{Row: store.NewRowKey(fmt.Sprint(n, "-", i)), Column: []byte("o"), New: []byte("1234")}
		}
		testutil.RequireNoError(b, s.Swap(b.Context(), store.Dictionary, swaps, store.Deferred))
	}
}

// BenchmarkReclaimAfterCompaction deletes 250 MB and keeps 100 MB, a fifth of it in small rows.
func BenchmarkReclaimAfterCompaction(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		dir := b.TempDir()
		s, liveBytes := openStoreInDir(b, dir), 0
		var deletes []store.Mutation
		for seed := range 10 {
			indexLog := makeRandomBatch(store.IndexLog, seed, 40_000, 600)
			deletes = append(deletes, makeDeleteBatch(indexLog.Mutations()).Mutations()...)
			testutil.RequireNoError(b, s.Apply(b.Context(), indexLog))
			for _, batch := range []*store.Batch{makeRandomBatch(store.Events, seed, 1600, 5000), makeRandomBatch(store.Postings, seed, 30_000, 50)} {
				testutil.RequireNoError(b, s.Apply(b.Context(), batch))
				liveBytes += batch.Bytes()
			}
		}
		testutil.RequireNoError(b, s.Apply(b.Context(), makeDeleteBatch(deletes)))
		b.StartTimer()
		testutil.RequireNoError(b, s.Reclaim(b.Context(), false))
		b.ReportMetric(float64(getDirectoryBytes(b, dir))/float64(liveBytes), "size/data")
	}
}

func BenchmarkOpenAndClose(b *testing.B) {
	dir := b.TempDir()
	s := openStoreInDir(b, dir)
	testutil.RequireNoError(b, s.Apply(b.Context(), makeRandomBatch(store.Events, 1, 1000, 1000)))
	for b.Loop() {
		testutil.RequireNoError(b, s.Close())
		s = openStoreInDir(b, dir)
	}
}
