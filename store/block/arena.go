package block

// Arena allocates block bytes from reusable slabs. The zero value is ready to use.
type Arena struct {
	slabs     [][]byte
	usedSlabs int // the number of slabs in use, of which the last is being filled
	// blocks is the memory of one manifest's descriptors, since growing a long list costs a quarter as much as reading it.
	blocks         []Meta
	areBlocksInUse bool
}

// Reset invalidates every allocation and keeps the slabs for reuse.
func (a *Arena) Reset() {
	const maxRetainedSlabs, maxRetainedBlocks = 64, 1 << 16
	if clear(a.blocks); cap(a.blocks) > maxRetainedBlocks {
		a.blocks = nil
	}
	a.blocks, a.areBlocksInUse = a.blocks[:0], false
	clear(a.slabs[min(len(a.slabs), maxRetainedSlabs):])
	a.slabs, a.usedSlabs = a.slabs[:min(len(a.slabs), maxRetainedSlabs)], 0
}

func (a *Arena) allocate(n int) []byte {
	const minSlabBytes, maxDoublings = 16 << 10, 6
	for a.usedSlabs == 0 || cap(a.slabs[a.usedSlabs-1])-len(a.slabs[a.usedSlabs-1]) < n {
		if a.usedSlabs == len(a.slabs) {
			a.slabs = append(a.slabs, make([]byte, 0, max(minSlabBytes<<min(a.usedSlabs, maxDoublings), n)))
		}
		a.slabs[a.usedSlabs] = a.slabs[a.usedSlabs][:0]
		a.usedSlabs++
	}
	return allocateSlice(&a.slabs[a.usedSlabs-1], n)
}

// Clone returns a copy of b that is valid until Reset.
func (a *Arena) Clone(b []byte) []byte { return append(a.allocate(len(b))[:0], b...) }
