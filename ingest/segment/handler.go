// Package segment serves Segment's tracking API, so that Segment and RudderStack
// SDKs can send events unchanged.
package segment

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"spoor/ingest"
	"spoor/internal/table"
	"spoor/schema"
)

// maxBodyBytes limits a decompressed request body. It is RudderStack's limit; Segment's is lower.
const maxBodyBytes = 4 << 20

const batchCallType = "batch"

// callTypes has the call type of each path. Browser and mobile SDKs use the short ones.
var callTypes = map[string]string{
	"/v1/batch": batchCallType, "/v1/b": batchCallType, "/v1/import": batchCallType,
	"/v1/track": "track", "/v1/t": "track",
	"/v1/identify": "identify", "/v1/i": "identify",
	"/v1/screen": "screen", "/v1/s": "screen",
	"/v1/page": "page", "/v1/p": "page",
	"/v1/group": "group", "/v1/g": "group",
	"/v1/alias": "alias", "/v1/a": "alias",
}

// ListPaths returns the paths that SDKs post to.
func ListPaths() []string { return slices.Sorted(maps.Keys(callTypes)) }

// Handler stores the messages posted to Paths. It does not authenticate them.
type Handler struct {
	sink       ingest.Sink
	translator translator
}

// NewHandler returns a handler that converts messages to events of a schema.
func NewHandler(sink ingest.Sink, s *schema.Schema) (*Handler, error) {
	t, err := newTranslator(s)
	return &Handler{sink, t}, err
}

// Receipt is the response body. The status is 200 even if messages were rejected, since an SDK would otherwise resend or drop the whole
// batch.
type Receipt struct {
	Success  bool               `json:"success"`
	Accepted int                `json:"accepted"`
	Rejected []ingest.Rejection `json:"rejected,omitempty"`
}

// ErrInvalidRequest wraps errors caused by the request, as opposed to the sink.
var ErrInvalidRequest = errors.New("invalid Segment request")

// ReserveFunc charges bytes of memory to a budget before they are allocated. Its error fails the call.
type ReserveFunc func(bytes int64) error

// IngestMessages returns once the messages that were posted to one of Paths are durable.
func (h *Handler) IngestMessages(ctx context.Context, requestPath string, requestBody io.Reader, reserve ReserveFunc) (Receipt, error) {
	body, err := readBody(requestBody)
	if err != nil {
		return Receipt{}, fmt.Errorf("%w: %w", ErrInvalidRequest, err)
	}
	records, err := h.translator.translateBody(callTypes[requestPath], body, schema.FromTime(time.Now()), reserve)
	if err != nil {
		return Receipt{}, err
	}
	outcome, err := h.submitRecords(ctx, records)
	return Receipt{err == nil, outcome.Accepted, outcome.Rejected}, err
}

func (h *Handler) submitRecords(ctx context.Context, records []ingest.Record) (ingest.Outcome, error) {
	if len(records) == 0 {
		return ingest.Outcome{}, nil
	}
	var outcome ingest.Outcome
	done := make(chan error, 1)
	err := h.sink.Submit(ctx, ingest.Chunk{Source: "segment", Mapping: ingest.SegmentMapping, Records: records}, func(o ingest.Outcome, err error) {
		outcome = o
		done <- err
	})
	if err != nil {
		return ingest.Outcome{}, err
	}
	select {
	case err := <-done:
		return outcome, err
	case <-ctx.Done():
		return ingest.Outcome{}, ctx.Err()
	}
}

func readBody(r io.Reader) ([]byte, error) {
	content, err := table.DecompressRequest(http.MaxBytesReader(nil, io.NopCloser(r), maxBodyBytes))
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, content, maxBodyBytes))
	return schema.ReplaceNonFinite(body), errors.Join(err, content.Close())
}

// ReadWriteKey returns r's write key, or "": the basic authentication user name or, from newer SDKs, the body's writeKey. r.Body remains
// readable.
func ReadWriteKey(r *http.Request) (string, error) {
	if key, _, _ := r.BasicAuth(); key != "" {
		return key, nil
	}
	var consumed bytes.Buffer
	body, err := readBody(io.TeeReader(r.Body, &consumed))
	r.Body = io.NopCloser(io.MultiReader(&consumed, r.Body))
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalidRequest, err)
	}
	var request struct {
		WriteKey string `json:"writeKey"`
	}
	_ = json.Unmarshal(body, &request) // invalid JSON has no key
	return request.WriteKey, nil
}

// generationSize is the minimum number of recent messages that a timestampCache retains.
const generationSize = 100_000

// timestampCache holds the times that the server assigned to recent messages. The time is part of
// an event's identity, so a retry is deduplicated only if it gets that of its first attempt.
type timestampCache struct {
	mu                          sync.Mutex
	currentGeneration, previous map[xxh3.Uint128]schema.Time
}

// getOrAdd returns the time cached for message, or caches and returns candidate.
func (c *timestampCache) getOrAdd(message []byte, candidate schema.Time) schema.Time {
	key := xxh3.Hash128(message)
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached := cmp.Or(c.currentGeneration[key], c.previous[key]); cached != 0 {
		return cached
	}
	if c.currentGeneration == nil || len(c.currentGeneration) == generationSize {
		c.currentGeneration, c.previous = map[xxh3.Uint128]schema.Time{}, c.currentGeneration
	}
	c.currentGeneration[key] = candidate
	return candidate
}
