// Package numbering assigns consecutive indexes to distinct keys.
package numbering

// Interner indexes keys from 0. Most uses have few keys, so it searches the first ones linearly. The zero value is ready to use.
type Interner[K comparable] struct {
	Keys    []K
	indexes map[K]int
}

const maxLinearSearchKeys = 16

// Reset removes all keys, and retains the memory.
func (in *Interner[K]) Reset() {
	if in.Keys = in.Keys[:0]; len(in.indexes) > 0 {
		clear(in.indexes)
	}
}

// Intern returns the index of key, adding it if necessary, and whether it was already present.
func (in *Interner[K]) Intern(key K) (int, bool) {
	if i, known := in.Find(key); known {
		return i, true
	}
	return in.Add(key), false
}

// Find returns the index of key, if it is present.
func (in *Interner[K]) Find(key K) (int, bool) {
	for i := range in.Keys[:min(len(in.Keys), maxLinearSearchKeys)] {
		if in.Keys[i] == key {
			return i, true
		}
	}
	if len(in.Keys) > maxLinearSearchKeys {
		if i, ok := in.indexes[key]; ok {
			return i, true
		}
	}
	return 0, false
}

// Add appends key, which must not be present, and returns its index.
func (in *Interner[K]) Add(key K) int {
	if len(in.Keys) >= maxLinearSearchKeys {
		if in.indexes == nil {
			in.indexes = map[K]int{}
		}
		in.indexes[key] = len(in.Keys)
	}
	in.Keys = append(in.Keys, key)
	return len(in.Keys) - 1
}
