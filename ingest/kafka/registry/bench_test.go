//go:build unix

package registry

import (
	"syscall"
	"testing"

	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/schema"
)

func getCPUNanoseconds(b *testing.B) int64 {
	var usage syscall.Rusage
	testutil.RequireNoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// BenchmarkRecordToEvent reports the CPU time, including garbage collection, to make an event from a framed record and from the same JSON.
func BenchmarkRecordToEvent(b *testing.B) {
	fake, records := startRegistry(b)
	s, err := schema.Load("mobile")
	testutil.RequireNoError(b, err)
	for _, r := range []testRecord{records[0], records[2], records[4]} {
		for _, form := range []string{"framed", "json"} {
			b.Run(r.Name+"/"+form, func(b *testing.B) {
				decoder, sink := newDecoder(b, Options{URL: fake.URL()}), ingest.NewDryRun(s, nil)
				chunk := ingest.Chunk{Records: make([]ingest.Record, 1000)}
				text, err := decoder.Decode(b.Context(), nil, r.Value)
				testutil.RequireNoError(b, err)
				start := getCPUNanoseconds(b)
				for b.Loop() {
					for i := range chunk.Records {
						if form == "framed" {
							text, _ = decoder.Decode(b.Context(), nil, r.Value)
						}
						chunk.Records[i].Data = text
					}
					testutil.RequireNoError(b, sink.Submit(b.Context(), chunk, func(outcome ingest.Outcome, err error) {
						if outcome.Accepted != len(chunk.Records) {
							b.Fatalf("got error %v and rejections %.200v", err, outcome.Rejected)
						}
					}))
				}
				b.ReportMetric(float64(getCPUNanoseconds(b)-start)/float64(b.N*len(chunk.Records)), "cpu-ns/record")
			})
		}
	}
}
