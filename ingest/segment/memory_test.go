package segment

import (
	"errors"
	"strings"
	"testing"

	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/schema"
)

func reserveUnlimited(int64) error { return nil }

func TestExpansionIsReservedBeforeTranslation(t *testing.T) {
	s, err := schema.Parse([]byte("entity: device"))
	testutil.RequireNoError(t, err)
	handler, err := NewHandler(ingest.NewDryRun(s, nil), s)
	testutil.RequireNoError(t, err)
	formatBatch := func(messageCount int) *strings.Reader {
		return strings.NewReader(`{"context":{"a":"` + strings.Repeat("x", 10_000) + `"},"batch":[` + strings.Repeat("{},", messageCount-1) + "{}]}")
	}
	errNoMemory := errors.New("no memory")
	var reservedBytes int64
	reserve := func(bytes int64) error {
		reservedBytes = bytes
		return errNoMemory
	}
	_, err = handler.IngestMessages(t.Context(), "/v1/batch", formatBatch(1000), reserve)
	if !errors.Is(err, errNoMemory) || errors.Is(err, ErrInvalidRequest) || reservedBytes < 10_000*1000 {
		t.Errorf("reserved %d bytes for 1,000 copies of 10 KB, with error %v", reservedBytes, err)
	}
	_, err = handler.IngestMessages(t.Context(), "/v1/batch", formatBatch(maxMessages+1), reserve)
	if !errors.Is(err, ErrInvalidRequest) || !strings.Contains(err.Error(), "more than 50000 messages") {
		t.Errorf("an oversize batch returned %v", err)
	}
}
