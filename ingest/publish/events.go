package publish

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"log/slog"

	"spoor/ingest/stream"
	"spoor/schema"
)

// Forwarder publishes events.
type Forwarder struct {
	Destination Publisher
	Log         *slog.Logger
}

// Forward publishes events, retrying during outages. Permanently rejected events are logged and skipped, so that one cannot block the
// stream.
func (f Forwarder) Forward(ctx context.Context, s *schema.Schema, events []schema.Event) error {
	if len(events) == 0 {
		return nil
	}
	documents := make([]Document, len(events))
	var bodies []byte
	for i := range events {
		e, start := &events[i], len(bodies)
		bodies = s.AppendJSON(bodies, e)
		documents[i] = Document{ID: computeDocumentID(e), Key: e.Entity, Version: max(e.Revision, 0), Body: bodies[start:len(bodies):len(bodies)]}
	}
	err := stream.Retry(ctx, f.Log, "publishing", func() error { return f.Destination.Publish(ctx, documents) })
	if rejected, ok := errors.AsType[*RejectedError](err); ok {
		f.Log.Error("events are stored but not published", "error", rejected)
		return nil
	}
	return err
}

// Close releases the destination's connections. It returns an error if an index rejected every document.
func (f Forwarder) Close() error {
	f.Destination.Close()
	if index, ok := f.Destination.(*indexPublisher); ok {
		return index.checkAnyAccepted()
	}
	return nil
}

// computeDocumentID hashes e's entity, time and identity, so that duplicates and revisions have the same id in every store.
func computeDocumentID(e *schema.Event) string {
	identity, text := e.Identity(), make([]byte, 0, 96)
	for _, n := range [...]uint64{uint64(e.Time), identity.Hi, identity.Lo} {
		text = binary.BigEndian.AppendUint64(text, n)
	}
	sum := sha256.Sum256(append(text, e.Entity...))
	return hex.EncodeToString(sum[:16])
}
