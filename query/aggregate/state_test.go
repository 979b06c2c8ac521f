package aggregate

import (
	"reflect"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/internal/testutil"
	"spoor/internal/wire"
	"spoor/schema"
)

func FuzzMergeState(f *testing.F) {
	newTable := func() *Table {
		return NewTable(&Definition{Schema: &schema.Schema{Entity: "device"}, GroupBy: []string{"app"}, Budget: &Budget{MaxBytes: 1 << 20},
			Metrics: []Metric{{Function: Entities}, {Distinct, "app"}, {Min, "amount"}, {Sum, "absent"}}, CountEntities: (*roaring.Bitmap).GetCardinality})
	}
	source, merged := newTable(), newTable()
	source.StartEntity(7)
	testutil.RequireNoError(f, source.Add([]*schema.Event{{Fields: []schema.Field{{Name: "amount", Value: schema.Integer(3)}, {Name: "app", Value: schema.Text("shop")}}}, {}}))
	state := source.AppendState(nil)
	r := wire.NewReader(state)
	if err := merged.MergeState(&r); err != nil || r.IsCorrupt() || !reflect.DeepEqual(merged.ListRows(), source.ListRows()) {
		f.Fatalf("got %v and %v, expected %v", merged.ListRows(), err, source.ListRows())
	}
	f.Add(state)
	f.Add(NewFunnelCounter(2, true, nil).AppendState(nil))
	f.Fuzz(func(_ *testing.T, state []byte) { // invalid input must not panic
		for _, merge := range []func(*wire.Reader) error{newTable().MergeState,
			NewFunnelCounter(2, true, &Budget{MaxBytes: 1 << 20}).MergeState, NewFunnelCounter(2, false, &Budget{MaxBytes: 1 << 20}).MergeState} {
			_ = merge(new(wire.NewReader(state)))
		}
	})
}
