package store

import (
	"context"
	"fmt"
)

// Mutation puts a cell or, if its Value is nil, deletes it.
type Mutation struct {
	Table Table
	Cell
}

// Batch is a list of stages of mutations. A stage is applied in any order, and only after all earlier stages are durable. A cell appears at
// most once in a batch. The batch retains its argument slices without copying them.
type Batch struct {
	Durability Durability

	mutations []Mutation
	barriers  []int
	byteCount int
}

// Put adds a cell to the current stage.
func (b *Batch) Put(t Table, row, column, value []byte) {
	if value == nil {
		value = []byte{} // an empty non-nil value is rejected by Validate, and not treated as a delete
	}
	b.addMutation(Mutation{t, Cell{row, column, value}})
}

// Delete adds the removal of a cell to the current stage.
func (b *Batch) Delete(t Table, row, column []byte) {
	b.addMutation(Mutation{t, Cell{row, column, nil}})
}

func (b *Batch) addMutation(m Mutation) {
	b.mutations = append(b.mutations, m)
	b.byteCount += len(m.Row) + len(m.Column) + len(m.Value)
}

// AddBarrier ends the current stage.
func (b *Batch) AddBarrier() { b.barriers = append(b.barriers, len(b.mutations)) }

// Stages returns the stages that are not empty, in order.
func (b *Batch) Stages() [][]Mutation {
	var stages [][]Mutation
	start := 0
	for _, end := range append(b.barriers[:len(b.barriers):len(b.barriers)], len(b.mutations)) {
		if end > start {
			stages = append(stages, b.mutations[start:end])
		}
		start = end
	}
	return stages
}

// Mutations returns all stages as one, for a back end that writes atomically.
func (b *Batch) Mutations() []Mutation { return b.mutations }

// Bytes returns the total size of the keys and values.
func (b *Batch) Bytes() int { return b.byteCount }

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	clear(b.mutations)
	b.mutations, b.barriers, b.byteCount = b.mutations[:0], b.barriers[:0], 0
}

// Validate returns an error if any cell violates the size limits documented on Store.
func (b *Batch) Validate() error {
	for i := range b.mutations {
		if err := b.mutations[i].Validate(); err != nil {
			return err
		}
	}
	return nil
}

// Validate returns an error if c violates the size limits documented on Store. A nil Value (a delete) is valid.
func (c *Cell) Validate() error {
	if len(c.Row) < 3 || len(c.Row) > MaxKeyBytes || len(c.Column) == 0 || len(c.Column) > MaxKeyBytes ||
		len(c.Value) > MaxValueBytes || c.Value != nil && len(c.Value) == 0 {
		return fmt.Errorf("invalid cell size: row of %d, column of %d or value of %d bytes is outside the store's limits",
			len(c.Row), len(c.Column), len(c.Value))
	}
	return nil
}

// ValidatePuts is Validate for the cells of a Load, where a nil Value is invalid.
func ValidatePuts(cells []Cell) error {
	for _, c := range cells {
		if err := c.validatePut(); err != nil {
			return err
		}
	}
	return nil
}

// ValidateSwaps is ValidatePuts for the cells that swaps would write.
func ValidateSwaps(swaps []Swap) error {
	for _, s := range swaps {
		if err := (Cell{s.Row, s.Column, s.New}).validatePut(); err != nil {
			return err
		}
	}
	return nil
}

func (c Cell) validatePut() error {
	if c.Value == nil {
		c.Value = []byte{}
	}
	return c.Validate()
}

// LoadAll writes each stage of b with s.Load. b must contain no deletes.
func (b *Batch) LoadAll(ctx context.Context, s Store) error {
	for _, stage := range b.Stages() {
		byTable := map[Table][]Cell{}
		for i := range stage {
			byTable[stage[i].Table] = append(byTable[stage[i].Table], stage[i].Cell)
		}
		for t, cells := range byTable {
			if err := s.Load(ctx, t, cells); err != nil {
				return err
			}
		}
	}
	return nil
}
