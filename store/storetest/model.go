package storetest

import (
	"fmt"
	"math/rand/v2"

	"spoor/store"
)

// testAgainstModel applies the same random writes to the store and to NewMemory, and compares their read results.
func testAgainstModel(p harness) {
	reference := harness{p.T, NewMemory(), p.table}
	for seed := range uint64(3) {
		p.Log("seed", seed)
		h := operationGenerator{p, rand.New(rand.NewPCG(seed, 0))}
		for step := range 60 {
			write, ranges := h.generateWrite(step), h.generateRanges()
			write(p)
			write(reference)
			expected := reference.readRanges(ranges...)
			for i, got := range p.readRanges(ranges...) {
				p.assertCellsEqual(fmt.Sprintf("step %d, range %q", step, ranges[i]), got, expected[i])
			}
		}
		got, expected := p.scanSplit(store.NewFullSplit()), reference.scanSplit(store.NewFullSplit())
		for row := range expected {
			p.assertCellsEqual("scan", got[row], expected[row])
		}
		if len(got) != len(expected) {
			p.Fatalf("scanned %d rows, expected %d", len(got), len(expected))
		}
	}
}

type operationGenerator struct {
	harness
	random *rand.Rand
}

// generateKey uses a key space small enough that writes collide.
func (g operationGenerator) generateKey(minLength int) string {
	key := make([]byte, minLength+g.random.IntN(3-minLength))
	for i := range key {
		key[i] = "\x00\x01a\xff"[g.random.IntN(4)]
	}
	return string(key)
}

func (g operationGenerator) generateWrite(step int) func(harness) {
	var cells []store.Cell
	var b store.Batch
	usedKeys := map[[2]string]bool{}
	for i := range g.random.IntN(40) {
		row, column := g.generateKey(1), g.generateKey(1)
		if usedKeys[[2]string{row, column}] {
			continue
		}
		usedKeys[[2]string{row, column}] = true
		c := newCell(g.makeRowKey(row), column, fmt.Sprint(g.random.Uint32(), "@", step))
		cells = append(cells, c)
		if g.random.IntN(3) == 0 {
			b.Delete(g.table, c.Row, c.Column)
		} else {
			b.Put(g.table, c.Row, c.Column, c.Value)
		}
		if i%16 == 15 {
			b.AddBarrier()
		}
	}
	if g.random.IntN(30) == 0 {
		return func(p harness) { p.loadCells(cells...) }
	}
	b.Durability = g.random.IntN(2) == 0
	return func(p harness) { p.requireNoError(p.store.Apply(p.Context(), &b)) }
}

func (g operationGenerator) generateRanges() []store.Range {
	var ranges []store.Range
	for range 4 {
		row := g.makeRowKey(g.generateKey(1))
		ranges = append(ranges, newRange(row, g.generateKey(0), g.generateKey(0)), store.NewColumnRange(row, []byte(g.generateKey(1))), store.NewPrefixRange(row, []byte(g.generateKey(0))))
	}
	return ranges
}
