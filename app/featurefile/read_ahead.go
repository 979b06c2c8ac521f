package featurefile

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"spoor/ingest/file"
)

// rowChunk is a copy of consecutive rows, whose Cells are slices of cells.
type rowChunk struct {
	rows      []file.Row
	cells     []string
	byteCount int
}

// readAhead is input.ReadRows with visit on a second goroutine, concurrent with parsing. It visits the rows before an input error.
func readAhead(ctx context.Context, input *file.Table, needsCells bool, visit func(*file.Row) error) error {
	const chunkCount, chunkBytes, rowBytes, cellBytes = 4, 256 << 10, 80, 16
	filled, free := make(chan *rowChunk, chunkCount), make(chan *rowChunk, chunkCount)
	for range chunkCount - 1 {
		free <- new(rowChunk)
	}
	consumer, ctx := errgroup.WithContext(ctx)
	consumer.Go(func() error {
		for c := range filled {
			for i := range c.rows {
				if err := visit(&c.rows[i]); err != nil {
					return err
				}
			}
			clear(c.cells)
			c.rows, c.cells, c.byteCount = c.rows[:0], c.cells[:0], 0
			free <- c
		}
		return nil
	})
	c := new(rowChunk)
	readErr := input.ReadRows(needsCells, func(row *file.Row) error {
		if c.byteCount >= chunkBytes {
			select {
			case next := <-free:
				filled <- c
				c = next
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		c.rows, c.cells = append(c.rows, *row), append(c.cells, row.Cells...)
		c.rows[len(c.rows)-1].Cells = c.cells[len(c.cells)-len(row.Cells):]
		c.byteCount += rowBytes + len(row.Entity)
		for _, cell := range row.Cells {
			c.byteCount += cellBytes + len(cell)
		}
		return ctx.Err()
	})
	filled <- c
	close(filled)
	return cmp.Or(consumer.Wait(), readErr)
}
