package segment

import (
	"context"
	"strings"
	"testing"

	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/schema"
)

type mappingRecorder struct {
	ingest.Sink
	mapping string
}

func (r *mappingRecorder) Submit(ctx context.Context, c ingest.Chunk, done func(ingest.Outcome, error)) error {
	r.mapping = c.Mapping
	return r.Sink.Submit(ctx, c, done)
}

func TestRejectedMessageIsKeptUnmappedAndWithoutItsKey(t *testing.T) {
	s, err := schema.Parse([]byte("entity: device"))
	testutil.RequireNoError(t, err)
	sink := &mappingRecorder{Sink: ingest.NewDryRun(s, nil)}
	handler, err := NewHandler(sink, s)
	testutil.RequireNoError(t, err)
	receipt, err := handler.IngestMessages(t.Context(), "/v1/track", strings.NewReader(`{"writeKey":"k","properties":{"n":1},"timestamp":1772344800}`), reserveUnlimited)
	if err != nil || len(receipt.Rejected) != 1 {
		t.Fatalf("receipt is %+v with error %v, expected 1 reject", receipt, err)
	}
	const expected = `{"properties":{"n":1},"type":"track","timestamp":1772344800}`
	if actual := string(receipt.Rejected[0].Data); actual != expected || sink.mapping != ingest.SegmentMapping {
		t.Errorf("kept %s with mapping %q, expected %s with %q", actual, sink.mapping, expected, ingest.SegmentMapping)
	}
}
