package publish

import (
	"context"
	"log/slog"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
)

// fakePublisher returns failures in order, and records the documents of the last call.
type fakePublisher struct {
	failures      []error
	lastDocuments []Document
}

func (p *fakePublisher) Close() {}

func (p *fakePublisher) Publish(_ context.Context, documents []Document) (err error) {
	p.lastDocuments, err, p.failures = documents, p.failures[0], p.failures[1:]
	return err
}

func TestForwardUsesStableIDsAndRetriesOutage(t *testing.T) {
	s, err := schema.Load("mobile")
	testutil.RequireNoError(t, err)
	sent := schema.Event{Entity: "a", Time: 1772323200000}
	revised, later, other := sent, sent, sent
	revised.Revision, revised.Position = 2, schema.Position{Lat: 1, Lon: 1, Source: schema.FromWiFi}
	later.Time++
	other.Entity = "b"
	destination := &fakePublisher{failures: []error{ErrUnavailable, &RejectedError{[]Rejection{{3, "no"}}}}}
	if err := (Forwarder{destination, slog.New(slog.DiscardHandler)}).Forward(t.Context(), s, []schema.Event{sent, revised, later, other}); err != nil || len(destination.failures) > 0 {
		t.Fatalf("got %v, with %d attempts remaining", err, len(destination.failures))
	}
	if d := destination.lastDocuments; d[0].ID != d[1].ID || d[0].ID == d[2].ID || d[0].ID == d[3].ID || d[1].Version != 2 || string(d[3].Body) != string(s.AppendJSON(nil, &other)) {
		t.Errorf("got %+v", d)
	}
}
