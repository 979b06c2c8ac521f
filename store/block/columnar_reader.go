package block

import (
	"context"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

// FieldFilter is a necessary condition on a top-level field. An event passes if the field has a list or an object, or a scalar for which
// Accepts is nil or returns true.
type FieldFilter struct {
	Name    string
	Accepts func(schema.Value) bool
}

// ColumnOptions speed up a selection that projects only top-level fields.
type ColumnOptions struct {
	// Filters, if there are any, let the reader omit an event that passes none of them. Their fields must be in the projection.
	Filters []FieldFilter
	// Cache, if set, serves and receives the decoded columns of compacted blocks.
	Cache *ColumnCache
}

// ReadColumns is ReadEventsWithRetry with options.
func (r *EntityReader) ReadColumns(ctx context.Context, s store.Store, h *Manifest, sel Selection, options ColumnOptions, visit func(*MergedBatch) error) error {
	r.columnar.ColumnOptions = options
	defer func() { r.columnar.ColumnOptions = ColumnOptions{} }()
	return r.ReadEventsWithRetry(ctx, s, h, sel, visit)
}

// columnarReader builds events from decoded columns, and only those events that pass the filters.
type columnarReader struct {
	ColumnOptions
	columnarDecoder
	// names are the selection's distinct dimensions.
	names []string
	// isFiltered is set if there are Filters, and names has all of their fields.
	isFiltered bool
	cachedRuns []*columnarRun
	// projectedEvents never have more than Entity, Time and Fields, so they are reused without being cleared.
	projectedEvents       []schema.Event
	projectedColumns      []*decodedColumn
	codePasses, eventMask []byte
	selectedIndexes       []uint16
}

// prepareSelection reports whether sel projects only top-level fields, which is what columns can serve.
func (cr *columnarReader) prepareSelection(sel *Selection) bool {
	cr.names = resize(cr.names, 1)[:0] // not nil, which would select every dimension
	for _, name := range sel.Dimensions {
		if !schema.IsTopLevelField(name) || name == AllFields {
			return false
		} else if !slices.Contains(cr.names, name) {
			cr.names = append(cr.names, name)
		}
	}
	cr.isFiltered = len(cr.Filters) > 0 && !slices.ContainsFunc(cr.Filters, func(f FieldFilter) bool { return !slices.Contains(cr.names, f.Name) })
	return sel.Dimensions != nil
}

func (cr *columnarReader) hasAllColumns(r *columnarRun) bool {
	return r != nil && !slices.ContainsFunc(cr.names, func(name string) bool { return r.findColumn(name) == nil })
}

// projectBlocks is decodeBlocks for disjoint blocks, and a selection that prepareSelection accepted.
func (r *EntityReader) projectBlocks(ctx context.Context, s store.Store, h *Manifest, blocks []Meta, sel *Selection) error {
	cr := &r.columnar
	r.reset()
	r.batch.reset()
	cr.cachedRuns, cr.projectedEvents = cr.cachedRuns[:0], cr.projectedEvents[:0]
	needsBodies := false
	for i := range blocks {
		cr.cachedRuns = append(cr.cachedRuns, cr.Cache.getRun(h.Row, &blocks[i]))
		needsBodies = needsBodies || !cr.hasAllColumns(cr.cachedRuns[i])
	}
	if needsBodies {
		r.bodies.Reset()
		if err := h.FetchBodies(ctx, s, blocks, &r.bodies); err != nil {
			return err
		}
	}
	for i := range blocks {
		if sel.Descending {
			i = len(blocks) - 1 - i
		}
		if cached := cr.cachedRuns[i]; !needsBodies || cr.hasAllColumns(cached) {
			r.appendProjectedEvents(h, cached, sel)
		} else if err := r.projectBody(h, &blocks[i], cached, sel); err != nil {
			return err
		}
	}
	return nil
}

// projectBody decodes a block into r.batch. cached is what the cache has of the block, or nil.
func (r *EntityReader) projectBody(h *Manifest, meta *Meta, cached *columnarRun, sel *Selection) error {
	for body, isFirst := wire.NewReader(meta.Body), true; body.Len() > 0; isFirst = false {
		run := readRun(&body)
		if body.IsCorrupt() {
			return errCorruptRun
		}
		if run.layout == RowLayout {
			events, err := r.decodeRun(run, sel.Window.To, nil)
			if err != nil {
				return err
			}
			for i := range events {
				if e := &events[i]; e.Time >= sel.Window.From && !h.hasErasedTime(e.Time) {
					r.batch.Events = append(r.batch.Events, e)
				}
			}
			continue
		}
		isCacheable, end := r.columnar.Cache != nil && isFirst && body.Len() == 0, sel.Window.To
		if isCacheable {
			end = run.Last + 1
		}
		decoded, err := r.columnar.decodeColumns(&r.decoder, run, end, r.columnar.names)
		if err != nil {
			return err
		}
		if r.appendProjectedEvents(h, decoded, sel); isCacheable {
			r.columnar.Cache.putRun(h.Row, meta, cached, decoded)
		}
	}
	return nil
}

// appendProjectedEvents adds the events of run that sel selects to r.batch.
func (r *EntityReader) appendProjectedEvents(h *Manifest, run *columnarRun, sel *Selection) {
	cr := &r.columnar
	cr.projectedColumns = cr.projectedColumns[:0]
	for _, name := range cr.names {
		cr.projectedColumns = append(cr.projectedColumns, run.findColumn(name))
	}
	indexes := cr.selectIndexes(run.times, sel)
	if len(h.ErasedTimes) > 0 {
		indexes = slices.DeleteFunc(indexes, func(index uint16) bool { return h.hasErasedTime(run.times[index]) })
	}
	events, fields := allocateSlice(&cr.projectedEvents, len(indexes)), allocateSlice(&r.fields, len(indexes)*len(cr.names))
	batch := slices.Grow(r.batch.Events, len(indexes))
	for i, index := range indexes {
		fieldCount := 0
		for n, c := range cr.projectedColumns {
			if len(c.values) > 0 && c.codes[index] != 0 {
				f := &fields[fieldCount]
				f.Name, f.Value = cr.names[n], c.values[c.codes[index]-1]
				fieldCount++
			}
		}
		e := &events[i]
		e.Entity, e.Time, e.Fields = run.entity, run.times[index], fields[:fieldCount:fieldCount]
		batch, fields = append(batch, e), fields[fieldCount:]
	}
	r.batch.Events = batch
}

// selectIndexes returns the indexes of the events that are in sel.Window and pass one of cr.Filters.
func (cr *columnarReader) selectIndexes(times []schema.Time, sel *Selection) []uint16 {
	start, end := 0, len(times)
	if end > 0 && times[0] < sel.Window.From {
		start, _ = slices.BinarySearch(times, sel.Window.From)
	}
	if end > 0 && times[end-1] >= sel.Window.To {
		end, _ = slices.BinarySearch(times, sel.Window.To)
	}
	end = max(start, end)
	cr.selectedIndexes = resize(cr.selectedIndexes, end-start)
	indexes := cr.selectedIndexes
	if !cr.isFiltered {
		for i := range indexes {
			indexes[i] = uint16(start + i)
		}
		return indexes
	}
	cr.eventMask = resize(cr.eventMask, end-start)
	mask, count := cr.eventMask, 0
	clear(mask)
	for n, c := range cr.projectedColumns {
		if cr.evaluateFilters(cr.names[n], c.values, cr.Filters) {
			passes := cr.codePasses
			for i, code := range c.codes[start:end] {
				mask[i] |= passes[code]
			}
		}
	}
	for i, bit := range mask { // branchless, since the mask is unpredictable
		indexes[count] = uint16(start + i)
		count += int(bit)
	}
	return indexes[:count]
}

// evaluateFilters sets cr.codePasses[code] to 1 if that value of the field name passes a filter, and reports whether any does.
func (cr *columnarReader) evaluateFilters(name string, values []schema.Value, filters []FieldFilter) (anyPasses bool) {
	cr.codePasses = resize(cr.codePasses, 1+len(values))
	clear(cr.codePasses)
	passes := cr.codePasses[1:]
	for _, f := range filters {
		if f.Name != name {
			continue
		}
		for i, v := range values {
			if passes[i] == 0 && (f.Accepts == nil || v.Kind == schema.Composite || f.Accepts(v)) {
				passes[i], anyPasses = 1, true
			}
		}
	}
	return anyPasses
}
