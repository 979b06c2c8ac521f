package block

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

// formatProjection returns e's entity, time and values of names.
func formatProjection(e *schema.Event, names []string) string {
	text := fmt.Sprint(e.Entity, e.Time)
	for _, name := range names {
		dimension := schema.NewDimension(name)
		text += fmt.Sprintf(" %#v", dimension.Append(nil, e))
	}
	return text
}

func passesFilters(e *schema.Event, filters []FieldFilter) bool {
	return len(filters) == 0 || slices.ContainsFunc(filters, func(filter FieldFilter) bool {
		return slices.ContainsFunc(e.Fields, func(f schema.Field) bool {
			return f.Name == filter.Name && (filter.Accepts == nil || f.Value.Kind == schema.Composite || filter.Accepts(f.Value))
		})
	})
}

func generateSelection(r *rand.Rand, events []*schema.Event) (sel Selection, filters []FieldFilter) {
	sel = Selection{Window: schema.UnboundedWindow(), Dimensions: []string{}, Descending: r.IntN(4) == 0}
	if r.IntN(2) == 0 {
		sel.Window = schema.Window{From: events[r.IntN(len(events)/2)].Time, To: events[len(events)/2+r.IntN(len(events)/2)].Time + schema.Time(r.IntN(2))}
	}
	for range r.IntN(4) {
		name := pickRandom(r, "nth", "absent", strings.Repeat("f", 1+r.IntN(4)), strings.Repeat("f", 1+r.IntN(11)))
		sel.Dimensions = append(sel.Dimensions, name)
		for range r.IntN(3) {
			accepts := pickRandom(r, nil, schema.Value.IsNumber, schema.Text("shop").Equal, schema.Boolean(true).Equal)
			filters = append(filters, FieldFilter{name, accepts})
		}
	}
	return sel, filters
}

// The selections share one cache, so they find blocks that are absent, that lack some columns, and that have all of them.
func TestColumnarReadMatchesFilteredEvents(t *testing.T) {
	var reader EntityReader
	cache := NewColumnCache(1 << 20)
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		events, h := generateEvents(r, 120), &Manifest{Row: store.NewRowKey(fmt.Sprint(seed))}
		for remaining := events; len(remaining) > 0; {
			count := min(1+r.IntN(60), len(remaining))
			for count < len(remaining) && remaining[count].Time == remaining[count-1].Time {
				count++
			}
			h.Blocks, remaining = append(h.Blocks, newCompactedMeta(remaining[:count])), remaining[count:]
		}
		for range 20 {
			sel, filters := generateSelection(r, events)
			options := ColumnOptions{filters, pickRandom(r, nil, cache, cache)}
			h.ErasedTimes = pickRandom(r, nil, []schema.Time{events[r.IntN(len(events))].Time})
			var actual, expected []string
			for _, e := range events {
				if sel.Window.Contains(e.Time) && !h.IsErased(e.Time) && passesFilters(e, filters) {
					expected = append(expected, formatProjection(e, sel.Dimensions))
				}
			}
			testutil.RequireNoError(t, reader.ReadColumns(t.Context(), nil, h, sel, options, func(batch *MergedBatch) error {
				for _, e := range batch.Events {
					actual = append(actual, formatProjection(e, sel.Dimensions))
				}
				return nil
			}))
			if !slices.Equal(actual, expected) {
				t.Fatalf("seed %d, selection %+v: got %d events that differ from the expected %d", seed, sel, len(actual), len(expected))
			}
		}
	}
}

func TestColumnCacheServesOnlyTheSameBlock(t *testing.T) {
	s, sel := storetest.NewMemory(), Selection{Window: schema.UnboundedWindow(), Dimensions: []string{"os"}}
	options := ColumnOptions{Cache: NewColumnCache(1 << 20)}
	var reader EntityReader
	readValue := func(row string, run uint32, value string, isOverflow bool) (actual string) {
		meta := newCompactedMeta([]*schema.Event{{Entity: "d", Time: 1, Fields: []schema.Field{{Name: "os", Value: schema.Text(value)}}}})
		if meta.Column = (ColumnNamer{Run: run}).EncodeColumn(0); isOverflow {
			meta.Body, meta.Overflow = nil, true
		}
		h := &Manifest{Table: store.Events, Row: store.NewRowKey(row), Blocks: []Meta{meta}}
		testutil.RequireNoError(t, reader.ReadColumns(t.Context(), s, h, sel, options, func(batch *MergedBatch) error {
			actual = strings.Clone(batch.Events[0].Fields[0].Value.Text)
			return nil
		}))
		return actual
	}
	// The store has no overflow body, so only the cache can serve the last read.
	actual := []string{readValue("a", 1, "one", false), readValue("b", 1, "two", false), readValue("a", 2, "six", false), readValue("a", 1, "one", true)}
	if expected := []string{"one", "two", "six", "one"}; !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestColumnCacheEvictsAtItsLimit(t *testing.T) {
	const maxBytes, eventCount = 64 << 10, 200
	sel, cache := Selection{Window: schema.UnboundedWindow(), Dimensions: []string{"nth"}}, NewColumnCache(maxBytes)
	h := &Manifest{Blocks: []Meta{newCompactedMeta(generateEvents(rand.New(rand.NewPCG(1, 0)), eventCount))}}
	for i := range 100 {
		h.Row = store.NewRowKey(fmt.Sprint(i))
		testutil.RequireNoError(t, new(EntityReader).ReadColumns(t.Context(), nil, h, sel, ColumnOptions{Cache: cache}, func(*MergedBatch) error { return nil }))
	}
	const minBytesPerEvent = 8 + 2 + 32 // a time, a code and a value
	cache.runs.CleanUp()
	if count := cache.runs.EstimatedSize(); count == 0 || count*eventCount*minBytesPerEvent > maxBytes {
		t.Errorf("the cache has %d blocks of %d events, with a limit of %d bytes", count, eventCount, maxBytes)
	}
}
