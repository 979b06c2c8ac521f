package feature

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"spoor/bitmap/dictionary"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
	"spoor/store/journal"
)

// Row is an entity as of a time.
type Row struct {
	Entity string // normalised
	Time   schema.Time
	// Err is set by Compute to the error of the row's first failed feature. A feature without a result is null.
	Err error
}

// Compute is ComputeBatch for a slice of rows.
func (s *Set) Compute(ctx context.Context, rows []Row) ([]expr.Result, error) {
	var b Batch
	for _, row := range rows {
		b.AddRow(row.Entity, row.Time)
	}
	compact, rowErrors, err := s.ComputeBatch(ctx, &b, 0, len(rows))
	if err != nil {
		return nil, err
	}
	for index, err := range rowErrors {
		rows[index].Err = err
	}
	results := make([]expr.Result, len(compact.Kinds))
	for i := range results {
		results[i] = compact.GetResult(i)
	}
	return results, nil
}

// computation is the state that the workers of one call of ComputeBatch share.
type computation struct {
	*Set
	rowGroups
	state *journal.State
	ids   []string
	times []schema.Time

	mu        sync.Mutex // guards results.Text and rowErrors
	results   Results
	rowErrors map[int]error
}

// ComputeBatch computes the rows of b in [from, to), and reads each entity once. Feature j of row from+i is at index i*len(s.Names)+j of
// results, and rowErrors[i] is the error of that row's first failed feature.
func (s *Set) ComputeBatch(ctx context.Context, b *Batch, from, to int) (results Results, rowErrors map[int]error, err error) {
	st, err := s.source.Journal.State(ctx)
	if err != nil {
		return Results{}, nil, err
	}
	resultCount := (to - from) * len(s.Names)
	c := &computation{Set: s, rowGroups: b.groupRows(st, from, to), state: st, ids: b.ids, times: b.times[from:to], rowErrors: map[int]error{},
		results: Results{Kinds: make([]expr.ResultKind, resultCount), Bits: make([]int64, resultCount)}}
	entities, workerCount := c.entities, runtime.GOMAXPROCS(0)
	const maxChunkEntities = 128
	chunkSize := min(maxChunkEntities, len(entities)/workerCount+1)
	var nextOffset atomic.Int64
	workers, workerCtx := errgroup.WithContext(ctx)
	for range min(workerCount, len(entities)) {
		workers.Go(func() error {
			w := &worker{computation: c, sweep: expr.NewSweep(workerCtx, s.programs, s.source.Rules.Budget)}
			for {
				end := int(nextOffset.Add(int64(chunkSize)))
				if end-chunkSize >= len(entities) {
					return nil
				}
				if err := w.computeEntities(workerCtx, entities[end-chunkSize:min(end, len(entities))]); err != nil {
					return err
				}
			}
		})
	}
	if err := workers.Wait(); err != nil {
		return Results{}, nil, err
	}
	return c.results, c.rowErrors, nil
}

// worker is the state of one goroutine of a computation.
type worker struct {
	*computation
	sweep *expr.Sweep
	// rows are those of the current entity, oldest first.
	rows []timedRow
}

type timedRow struct {
	time  schema.Time
	index int
}

func (w *worker) computeEntities(ctx context.Context, entities []entityRows) (err error) {
	ids, keys := make([]string, len(entities)), make([]journal.Key, len(entities))
	for i, e := range entities {
		ids[i], keys[i] = w.ids[e.idIndex], e.key
	}
	var entries []dictionary.Entry
	if w.members != nil {
		if entries, err = w.source.Dictionary.Read(ctx, keys); err != nil {
			return err
		}
	}
	return w.source.Querier.ReadPrimaryEntities(ctx, w.state, ids, keys, func(i int, h *query.EntityReader) error {
		if w.members != nil && !w.members.Contains(entries[i].Ordinal) {
			return nil
		}
		w.rows = w.rows[:0]
		for _, index := range w.rowIndexes[entities[i].start:entities[i].end] {
			w.rows = append(w.rows, timedRow{w.times[index], int(index)})
		}
		slices.SortFunc(w.rows, func(a, b timedRow) int { return cmp.Compare(a.time, b.time) })
		w.sweep.BeginEntity(h, schema.Window{From: w.window.From, To: min(w.window.To, w.rows[len(w.rows)-1].time)})
		for _, row := range w.rows {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := w.computeRow(row); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *worker) computeRow(row timedRow) error {
	if err := w.sweep.AdvanceTo(row.time); err != nil {
		return err
	}
	for i, name := range w.Names {
		result, err := w.sweep.Evaluate(i)
		switch {
		case err != nil && !rule.IsRuleError(err):
			return err
		case err != nil:
			w.recordError(row.index, name, err)
		case result.Kind >= expr.StringResult:
			if result.Bits, err = w.storeText(result.Text); err != nil {
				return err
			}
		}
		index := row.index*len(w.Names) + i
		w.results.Kinds[index], w.results.Bits[index] = result.Kind, result.Bits
	}
	return nil
}

func (c *computation) recordError(rowIndex int, featureName string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rowErrors[rowIndex] == nil {
		c.rowErrors[rowIndex] = fmt.Errorf("feature %s: %w", featureName, err)
	}
}

func (c *computation) storeText(text string) (int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.results.appendText(text)
}
