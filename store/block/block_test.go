package block

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

func pickRandom[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func generateValue(r *rand.Rand) schema.Value {
	return pickRandom(r, schema.Boolean(r.IntN(2) == 0), schema.Integer(pickRandom[int64](r, 0, 7, math.MaxInt64, math.MinInt64, 1<<61-1, 1-1<<61)),
		schema.Decimal(r.Int64N(2000)-1000, uint8(r.IntN(19))), schema.ParseNumber("1e99"), schema.Value{Kind: schema.Composite, Text: `[1,{"a":2}]`},
		schema.Text(pickRandom(r, "", "shop", "shopping", "6780c78f6780", "6780C78F6780", "6780c78f678", strings.Repeat("x", 300)+fmt.Sprint(r.IntN(3)),
			"c58faf29-71d3-4b6e-9a02-abcdef000000", "c58faf29-71d3-4b6e-9a02-abcdef00000G")))
}

// generateEvents returns n events with distinct identities, sorted by time and identity.
func generateEvents(r *rand.Rand, n int) []*schema.Event {
	events, eventTime := make([]*schema.Event, n), schema.Time(1_772_323_200_000)
	for i := range events {
		eventTime += pickRandom[schema.Time](r, 0, 1, 1000, 1000, 86_400_000)
		e := &schema.Event{Entity: "d", Time: eventTime, Revision: pickRandom[int64](r, 0, 0, math.MaxInt64), ID: pickRandom(r, schema.Value{}, schema.Integer(int64(i)), schema.Text(fmt.Sprint("e", i)))}
		e.Fields = []schema.Field{{Name: "nth", Value: schema.Integer(int64(i))}}
		for _, name := range r.Perm(12)[:pickRandom(r, 0, 1, 1, 12)] {
			e.Fields = append(e.Fields, schema.Field{Name: strings.Repeat("f", name), Value: generateValue(r)})
		}
		for range r.IntN(4) {
			e.WiFi = append(e.WiFi, schema.WiFi{BSSID: pickRandom[schema.MAC](r, 1, 2, 3, 1<<48-2), RSSI: -int16(r.IntN(201)), Connected: r.IntN(4) == 0,
				SSID: pickRandom(r, "", "", "cafe"), Extra: pickRandom(r, "", "", `{"band":5}`)})
		}
		for range r.IntN(3) {
			id := pickRandom(r, schema.CellID{Radio: schema.GSM, MCC: 1, Cell: 1}, schema.CellID{Radio: schema.CDMA, MCC: 999, MNC: 32767, Area: 1<<24 - 1, Cell: 1<<36 - 1})
			e.Cells = append(e.Cells, schema.Cell{CellID: id, RSSI: -int16(r.IntN(201)), Extra: pickRandom(r, "", `{"ta":1}`)})
		}
		lat, lon := pickRandom(r, 90, -90, r.Float64()), pickRandom(r, 180, -180, r.Float64())
		fix, estimate := schema.NewGPSFix(lat, lon, pickRandom(r, 0, 5, 5.25, 4e7)), schema.NewEstimate(lat, lon, 80, schema.FromTrack)
		fix.Extra, estimate.StationMask, estimate.Refined = pickRandom(r, "", `{"speed":3}`), r.Uint64(), r.IntN(2) == 0
		e.Position, events[i] = pickRandom(r, schema.Position{}, fix, estimate), e
	}
	slices.SortStableFunc(events, func(a, b *schema.Event) int {
		if a.Time != b.Time {
			return int(a.Time - b.Time)
		}
		return a.Identity().Compare(b.Identity())
	})
	return events
}

func packEvents(w *Encoder, events []*schema.Event, layout Layout) (body []byte) {
	var n int
	for ; len(events) > 0; events = events[n:] {
		body, n = w.AppendRun(body, events, layout)
	}
	return body
}

func newInlineManifest(body []byte) *Manifest {
	return &Manifest{Blocks: []Meta{{Last: schema.MaxTime - 1, Column: []byte{deltaKind, 1}, Size: len(body), Body: body}}}
}

// expectEvents returns a visitor that checks each batch against the front of remaining, or its back if descending, and removes it.
func expectEvents(t *testing.T, remaining *[]*schema.Event, descending bool) func(*MergedBatch) error {
	return func(batch *MergedBatch) error {
		n, all := min(len(batch.Events), len(*remaining)), *remaining
		expected := all[:n]
		if *remaining = all[n:]; descending {
			expected, *remaining = all[len(all)-n:], all[:len(all)-n]
		}
		if !slices.EqualFunc(batch.Events, expected, (*schema.Event).Equal) {
			t.Fatalf("batch of %d events differs from the encoded events", len(batch.Events))
		}
		return nil
	}
}

func TestEncodedRunsRoundTripEvents(t *testing.T) {
	var w Encoder
	var reader EntityReader
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		events := generateEvents(r, pickRandom(r, 1, 2, 30, 30, 1+r.IntN(1500)))
		body := packEvents(&w, events, pickRandom(r, RowLayout, ColumnLayout))
		if err := reader.ReadEvents(t.Context(), nil, newInlineManifest(body), Selection{Window: schema.UnboundedWindow()}, expectEvents(t, &events, false)); err != nil || len(events) > 0 {
			t.Fatalf("seed %d: %d events are missing: %v", seed, len(events), err)
		}
	}
}

// The overlapping blocks overstate Count, so that they exceed one batch.
func TestReaderMergesOverlappingBlocksInBatches(t *testing.T) {
	for seed := range uint64(100) {
		r, s := rand.New(rand.NewPCG(seed, 0)), storetest.NewMemory()
		events, h := generateEvents(r, 120), Manifest{Table: store.Events, Row: store.NewRowKey("d")}
		var edit Edit
		var b store.Batch
		for part := 0; part < len(events); part += 15 {
			chunk := slices.Concat(events[part:part+15], events[part+15:min(part+15+r.IntN(60), len(events))])
			meta := Meta{TimeRange: TimeRange{chunk[0].Time, chunk[len(chunk)-1].Time}, Column: AppendDeltaColumn(nil, chunk[len(chunk)-1].Time, []byte{1}, part), Count: maxBatchEvents / 2, Overflow: r.IntN(2) == 0}
			h.Blocks = append(h.Blocks, edit.Put(store.Events, h.Row, meta, packEvents(new(Encoder), chunk, RowLayout)))
		}
		edit.AppendPuts(&b)
		sel := Selection{Window: schema.Window{From: events[r.IntN(20)].Time, To: events[100+r.IntN(20)].Time}, Descending: seed%2 == 0}
		events = slices.DeleteFunc(events, func(e *schema.Event) bool { return !sel.Window.Contains(e.Time) })
		batchCount, expect := 0, expectEvents(t, &events, sel.Descending)
		err := errors.Join(s.Apply(t.Context(), &b), new(EntityReader).ReadEvents(t.Context(), s, &h, sel, func(batch *MergedBatch) error {
			batchCount++
			return expect(batch)
		}))
		if err != nil || len(events) > 0 || batchCount < 2 {
			t.Fatalf("seed %d: %d events are missing after %d batches: %v", seed, len(events), batchCount, err)
		}
	}
}

// Each block has a Count of 1,024, so a query's batch is expected to have 4 of the 30.
func TestQueryReadLimitsBatchSize(t *testing.T) {
	for name, c := range map[string]struct {
		sel  Selection
		late bool
	}{
		"all events":            {Selection{Window: schema.UnboundedWindow()}, false},
		"page with late events": {Selection{Window: schema.UnboundedWindow(), Descending: true, LimitHint: 51}, true},
	} {
		var h Manifest
		events := slices.CompactFunc(generateEvents(rand.New(rand.NewPCG(1, 0)), 500), func(a, b *schema.Event) bool { return a.Time == b.Time })[:300]
		for part := 0; part < len(events); part += 10 {
			chunk := events[part : part+10]
			if c.late {
				chunk = slices.Concat(events[:1], chunk)
			}
			body := packEvents(new(Encoder), chunk, RowLayout)
			h.Blocks = append(h.Blocks, Meta{TimeRange: TimeRange{chunk[0].Time, chunk[len(chunk)-1].Time}, Column: AppendDeltaColumn(nil, chunk[len(chunk)-1].Time, []byte{1}, part), Count: 1024, Size: len(body), Body: body})
		}
		maxBatchLength, expect := 0, expectEvents(t, &events, c.sel.Descending)
		err := new(EntityReader).ReadEventsWithRetry(t.Context(), nil, &h, c.sel, func(batch *MergedBatch) error {
			maxBatchLength = max(maxBatchLength, len(batch.Events))
			return expect(batch)
		})
		if err != nil || len(events) > 0 || maxBatchLength > 150 {
			t.Errorf("%s: %d events are missing, and the largest batch had %d: %v", name, len(events), maxBatchLength, err)
		}
	}
}

func TestCompactedColumnsSortAfterTheirInputs(t *testing.T) {
	last := AppendDeltaColumn(nil, 0, slices.Repeat([]byte{0xff}, 16), 300)
	for _, maintenanceRun := range []uint32{1, 256} {
		for _, sequence := range []uint32{0, 254, 255, 1 << 20} {
			for _, index := range []int{0, 254, 255, 70_000} {
				column := ColumnNamer{maintenanceRun, sequence}.EncodeColumn(index)
				if string(column) <= string(last) {
					t.Fatalf("%x does not sort after %x", column, last)
				}
				last = column
			}
		}
	}
}

func FuzzRun(f *testing.F) {
	for seed := range uint64(6) {
		f.Add(packEvents(new(Encoder), generateEvents(rand.New(rand.NewPCG(seed, 0)), 4), Layout(seed%2)))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		err := new(EntityReader).ReadEvents(t.Context(), nil, newInlineManifest(body), Selection{Window: schema.UnboundedWindow()}, func(r *MergedBatch) error {
			for _, e := range r.Events {
				new(schema.Schema).AppendJSON(nil, e)
			}
			return nil
		})
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("expected nil or ErrCorrupt, got %v", err)
		}
	})
}

func FuzzManifest(f *testing.F) {
	var edit Edit
	var b store.Batch
	events := generateEvents(rand.New(rand.NewPCG(1, 0)), 3)
	for _, overflow := range []bool{false, true} {
		edit.Put(store.Events, store.NewRowKey("d"), Meta{Column: ColumnNamer{}.EncodeColumn(0), Overflow: overflow, Summary: SummarizeFields(events)}, packEvents(new(Encoder), events, RowLayout))
	}
	edit.AppendPuts(&b)
	MarkErased(&b, store.NewRowKey("d"), 5)
	edit.UpdateTimeIndex(&Manifest{Row: store.NewRowKey("d")}, slices.Repeat([]Meta{{Column: ColumnNamer{}.EncodeColumn(0)}}, 2*maxShortManifestBlocks))
	edit.AppendRemovals(&b)
	for _, m := range b.Mutations() {
		f.Add(m.Column[0], m.Column[1:], m.Value)
	}
	f.Fuzz(func(t *testing.T, kind byte, column, value []byte) {
		var h Manifest
		if err := h.AddCell(new(Arena), append([]byte{kind}, column...), value, schema.UnboundedWindow()); err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("expected nil or ErrCorrupt, got %v", err)
		}
		h.seekTimeIndex(schema.MaxTime)
		for _, meta := range h.Blocks {
			meta.Run()
			meta.Origin()
			meta.AppendRunRanges(nil)
			(&Summary{FieldStats: meta.Summary}).ReadFieldStats("nth", new(schema.Stats))
		}
	})
}
