package schema_test

import (
	"bytes"
	"testing"
	"time"

	"spoor/app/demo/city"
	"spoor/internal/testutil"
	"spoor/schema"
)

func BenchmarkDecode(b *testing.B) {
	_, _, events := city.New(city.DefaultOptions(20_000, 1)).GenerateFiles()
	records := bytes.Split(bytes.TrimSpace(events), []byte("\n"))
	mobile, _ := schema.Load("mobile")
	var d schema.Decoder
	var e schema.Event
	for i := 0; b.Loop(); i++ {
		if i%2000 == 0 {
			d.Reset(mobile, schema.FromTime(time.Now()))
		}
		testutil.RequireNoError(b, d.Decode(records[i%len(records)], &e))
	}
}
