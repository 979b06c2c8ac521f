package aggregate

import (
	"errors"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
)

func FuzzSummaryBody(f *testing.F) {
	s, err := schema.Load("mobile")
	testutil.RequireNoError(f, err)
	builder := NewSummaryBuilder(s)
	testutil.RequireNoError(f, builder.Add([]*schema.Event{
		{Time: 1000, Fields: []schema.Field{{Name: "level", Value: schema.Integer(3)}}, Position: schema.NewGPSFix(52, 1, 10)},
		{Time: 2000, Fields: []schema.Field{{Name: "app", Value: schema.Text("shop")}}, WiFi: []schema.WiFi{{BSSID: 5}}},
	}))
	summary, body := builder.Encode()
	for length := range body {
		f.Add(body[:length+1])
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		a := NewSummaryBuilder(s)
		isUsed, err := NewSummaryVisitor(a, false).Use(&summary, func() ([]byte, error) { return input, nil })
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Fatalf("got %v, expected ErrCorrupt", err)
		}
		a.ListClusters()
		if _, encoded := a.Encode(); string(input) == string(body) && (!isUsed || string(encoded) != string(body)) {
			t.Errorf("a summary of a summary has the body %x, expected %x", encoded, body)
		}
	})
}
