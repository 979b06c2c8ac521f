//go:build cluster

package hbase

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"spoor/internal/testutil"
	"spoor/store"
)

// BenchmarkWrite compares Load with Apply on the same cells, in random order.
func BenchmarkWrite(b *testing.B) {
	for _, shape := range []struct{ cells, size int }{{500_000, 100}, {20_000, 8000}} {
		cells := makeCells("row", shape.cells/2, 2, shape.size)
		rand.New(rand.NewPCG(1, 1)).Shuffle(len(cells), func(i, j int) { cells[i], cells[j] = cells[j], cells[i] })
		for _, method := range []string{"Load", "Apply"} {
			b.Run(fmt.Sprintf("%dB/%s", shape.size, method), func(b *testing.B) {
				s := openStore(b, newURL(b, ""))
				b.SetBytes(int64(shape.cells * shape.size))
				b.ReportAllocs()
				// Rotating tables keeps compactions of earlier iterations out of the first few measurements.
				tables := []store.Table{store.Bitmaps, store.Postings, store.Events, store.IndexLog}
				for iteration := 0; b.Loop(); iteration++ {
					table := tables[iteration%len(tables)]
					if method == "Load" {
						testutil.RequireNoError(b, s.Load(b.Context(), table, cells))
						continue
					}
					b.StopTimer()
					batch := buildPutBatch(table, cells)
					b.StartTimer()
					testutil.RequireNoError(b, s.Apply(b.Context(), batch))
				}
				b.ReportMetric(float64(b.N*len(cells))/b.Elapsed().Seconds(), "cells/s")
			})
		}
	}
}

func BenchmarkCalls(b *testing.B) {
	u := newURL(b, "")
	s := openStore(b, u)
	const columns = 4
	cells := makeCells("row", 10_000, columns, 200)
	testutil.RequireNoError(b, applyCells(b.Context(), s, store.Events, cells))
	var points, rows []store.Range
	for i := 0; i < len(cells); i += columns {
		points, rows = append(points, store.NewColumnRange(cells[i].Row, cells[i].Column)), append(rows, store.Range{Row: cells[i].Row})
	}
	read := func(name string, ranges []store.Range, n int) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i = (i + n) % len(ranges) {
				testutil.RequireNoError(b, s.Read(b.Context(), store.Events, ranges[i:i+n], func(int, []byte, []byte) error { return nil }))
			}
		})
	}
	read("ReadColumn", points, 1)
	read("ReadRow", rows, 1)
	read("Read2Rows", rows, 2)
	read("Read5000Columns", points, 5000)
	wide := makeCells("wide", 1, 20_000, 5000)
	testutil.RequireNoError(b, applyCells(b.Context(), s, store.Events, wide))
	read("Read100MBRow", []store.Range{{Row: wide[0].Row}}, 1)
	b.Run("Commit", func(b *testing.B) {
		var batch store.Batch
		for i, c := range makeCells("commit", 300, 1, 200) {
			if batch.Put(store.IndexLog, c.Row, c.Column, c.Value); i%75 == 74 {
				batch.AddBarrier()
			}
		}
		for b.Loop() {
			testutil.RequireNoError(b, s.Apply(b.Context(), &batch))
		}
	})
	b.Run("Open", func(b *testing.B) {
		for b.Loop() {
			reopened, err := Open(b.Context(), u, true)
			testutil.RequireNoError(b, err)
			testutil.RequireNoError(b, reopened.Close())
		}
	})
	b.Run("Swap5000New", func(b *testing.B) {
		swaps := make([]store.Swap, 5000)
		for n := 0; b.Loop(); {
			for i := range swaps {
				n++
				swaps[i] = store.Swap{Row: store.NewRowKey(strconv.Itoa(n)), Column: []byte("o"), New: []byte("1234")}
			}
			testutil.RequireNoError(b, s.Swap(b.Context(), store.Dictionary, swaps, store.Durable))
		}
	})
}
