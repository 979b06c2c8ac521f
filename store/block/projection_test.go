package block

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
)

func newCompactedMeta(events []*schema.Event) Meta {
	body := packEvents(new(Encoder), events, ColumnLayout)
	return Meta{First: events[0].Time, Last: events[len(events)-1].Time, Column: []byte{compactedKind}, Count: len(events), Size: len(body), Body: body}
}

// The sizes cover a single frame, three frames, and frames of several zstd blocks.
func TestProjectionDecodesOnlyNamedDimensions(t *testing.T) {
	var reader EntityReader
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		events := generateEvents(r, pickRandom(r, 1, 5, 40, 40, 300, 3000))
		// A later delta block must not disable the projection of the compacted one.
		late := &schema.Event{Entity: "d", Time: events[len(events)-1].Time + 1}
		h := &Manifest{Blocks: []Meta{newCompactedMeta(events),
			{First: late.Time, Last: late.Time, Column: []byte{deltaKind, 1}, Body: packEvents(new(Encoder), []*schema.Event{late}, RowLayout)}}}
		names := []string{"nth", strings.Repeat("f", 1+r.IntN(11)), pickRandom(r, "absent", "absent", schema.WiFiField, schema.PlaceName)}
		remaining := append(events, late)
		err := reader.ReadEvents(t.Context(), nil, h, Selection{Window: schema.UnboundedWindow(), Dimensions: names}, func(batch *MergedBatch) error {
			for _, e := range batch.Events {
				for _, name := range names {
					dimension := schema.NewDimension(name)
					if actual, expected := dimension.Append(nil, e), dimension.Append(nil, remaining[0]); e.Time != remaining[0].Time || !slices.Equal(actual, expected) {
						t.Fatalf("seed %d: %s is %v, expected %v", seed, name, actual, expected)
					}
				}
				if remaining = remaining[1:]; len(e.Fields) > 3 || e.ID.Kind != schema.None {
					t.Fatalf("seed %d: event %v was not projected", seed, e)
				}
			}
			return nil
		})
		if err != nil || len(remaining) > 0 {
			t.Fatalf("seed %d: %d events are missing: %v", seed, len(remaining), err)
		}
	}
}

func TestLocationFrameIsSkipped(t *testing.T) {
	for _, size := range []int{minLocationFrameBytes, 300 << 10} { // the larger has run-length blocks
		frames := appendFrames(nil, []byte("time"+strings.Repeat("x", size)+"columns"), 4, 4+size)
		actual, err := decompressFrames(nil, frames, false)
		testutil.RequireNoError(t, err)
		if string(actual) != "time\x00\x00\x00columns" {
			t.Errorf("got %.40q for location streams of %d bytes", actual, size)
		}
	}
}

func FuzzProjectedRun(f *testing.F) {
	f.Add(newCompactedMeta(generateEvents(rand.New(rand.NewPCG(1, 0)), 20)).Body)
	f.Fuzz(func(t *testing.T, body []byte) {
		h := newInlineManifest(body)
		h.Blocks[0].Column[0] = compactedKind
		err := new(EntityReader).ReadEvents(t.Context(), nil, h, Selection{Window: schema.UnboundedWindow(), Dimensions: []string{"ff"}}, func(*MergedBatch) error { return nil })
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("expected nil or ErrCorrupt, got %v", err)
		}
	})
}
