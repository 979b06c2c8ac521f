// Package enginetest provides an engine for tests, on an in-memory or caller-supplied store.
package enginetest

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/engine"
	"spoor/app/maintain"
	"spoor/enrich"
	"spoor/enrich/importer"
	"spoor/ingest"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
	"spoor/store/storetest"
)

// Options describe an engine. The zero value is the mobile schema on an empty store in memory, in real time.
type Options struct {
	Store   store.Store    // the store to open, which the caller closes
	Library enrich.Library // the location library; by default, the store's internal library
	// Schema is mobile, telemetry, or the text of a schema file.
	Schema   string
	Timezone string
	Buckets  int // the bucket count; the default of 8 keeps maintenance runs fast
	Clock    *Clock
	// Salt, if set, is a new store's hash salt, which makes shard assignment deterministic.
	Salt string
	// LeaseDuration must be set if several engines use the store concurrently.
	LeaseDuration time.Duration
}

// Clock is a fake clock that changes only by Set and Advance. It is safe for concurrent use.
type Clock struct{ now atomic.Int64 }

// NewClock returns a Clock set to an RFC 3339 time.
func NewClock(text string) *Clock {
	c := new(Clock)
	c.Set(MustParseTime(text))
	return c
}

// MustParseTime parses an RFC 3339 time, and panics on error.
func MustParseTime(text string) (t schema.Time) {
	if err := t.UnmarshalText([]byte(text)); err != nil {
		panic(err)
	}
	return t
}

// Now returns the clock's current time.
func (c *Clock) Now() schema.Time { return schema.Time(c.now.Load()) }

// Set sets the clock to t.
func (c *Clock) Set(t schema.Time) { c.now.Store(int64(t)) }

// Advance adds d to the clock.
func (c *Clock) Advance(d time.Duration) { c.now.Add(d.Milliseconds()) }

// Engine wraps engine.Engine with methods that fail the test on error. Test cleanup stops it.
type Engine struct {
	*engine.Engine
	// Options has the defaults applied. New(t, e.Options) simulates a second process on the same store.
	Options Options

	t      testing.TB
	closed bool
}

// New opens an engine, and creates the store if it is empty.
func New(t testing.TB, o Options) *Engine {
	t.Helper()
	e, err := Open(t, o)
	if err != nil {
		t.Fatalf("opening an engine: %v", err)
	}
	return e
}

// Open is New for a test that expects an error.
func Open(t testing.TB, o Options) (*Engine, error) {
	c := engine.Config{Schema: o.Schema, Timezone: o.Timezone, Buckets: o.Buckets}
	if o.Store == nil {
		o.Store = storetest.NewMemory()
	}
	if _, err := journal.Open(t.Context(), o.Store); o.Buckets == 0 && errors.Is(err, store.ErrNoStore) {
		c.Buckets = 8
	}
	if strings.Contains(o.Schema, ": ") {
		c.Schema = filepath.Join(t.TempDir(), "schema.yaml")
		if err := os.WriteFile(c.Schema, []byte(o.Schema), 0o600); err != nil {
			return nil, err
		}
	}
	if o.Salt != "" {
		s, err := c.ResolveSchema(nil)
		if err == nil {
			err = journal.Create(t.Context(), o.Store, journal.Settings{Schema: s, Buckets: max(c.Buckets, 1), Salt: []byte(o.Salt)})
		}
		if err != nil {
			return nil, err
		}
	}
	parts := engine.Dependencies{Store: o.Store, Library: o.Library, LeaseDuration: o.LeaseDuration}
	if o.Library == nil {
		parts.Library = enrich.NewStoreLibrary(o.Store)
	}
	if o.LeaseDuration == 0 {
		parts.Exclusive, parts.LeaseDuration = true, time.Hour // the lease is never renewed, so the write sequence is deterministic
	}
	opened, err := engine.New(t.Context(), parts, c, engine.Write, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	if o.Clock != nil {
		opened.Journal.Now = o.Clock.Now
	}
	e := &Engine{Engine: opened, Options: o, t: t}
	t.Cleanup(e.Stop)
	return e, nil
}

// Stop discards in-flight writes, and leaves the store open.
func (e *Engine) Stop() {
	if !e.closed {
		e.closed = true
		cancelledCtx, cancel := context.WithCancel(context.Background())
		cancel()
		e.Jobs.Close()
		e.Pipeline.Close(cancelledCtx)
		_ = e.Audit.Close(cancelledCtx) // pending audit records are discarded too
	}
}

// Restart stops the engine and returns a new one on the same store, with empty caches.
func (e *Engine) Restart() *Engine {
	e.t.Helper()
	e.Stop()
	return New(e.t, e.Options)
}

// SendRecords stores records as one chunk. Each argument is one or more lines of JSON.
func (e *Engine) SendRecords(lines ...string) (ingest.Outcome, error) {
	c := ingest.Chunk{Source: "test"}
	for _, text := range lines {
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); line != "" {
				c.Records = append(c.Records, ingest.Record{Data: []byte(line), Line: int64(len(c.Records) + 1)})
			}
		}
	}
	return ingest.SubmitAndWait(e.t.Context(), e.Pipeline, c)
}

// MustSendRecords is SendRecords that fails the test on an error or a rejected record.
func (e *Engine) MustSendRecords(lines ...string) ingest.Outcome {
	e.t.Helper()
	outcome, err := e.SendRecords(lines...)
	if err != nil {
		e.t.Fatalf("sending records: %v", err)
	}
	for _, r := range outcome.Rejected {
		e.t.Fatalf("line %d was rejected: %s: %.300s", r.Line, r.Reason, r.Data)
	}
	return outcome
}

// ImportLibrary adds the text of a library file to the library.
func (e *Engine) ImportLibrary(file string) {
	e.t.Helper()
	if _, err := importer.Load(e.t.Context(), e.Library, strings.NewReader(file)); err != nil {
		e.t.Fatalf("importing: %v", err)
	}
}

// Maintain runs maintenance with default options and one worker.
func (e *Engine) Maintain() maintain.Report {
	e.t.Helper()
	return e.MaintainWithOptions(maintain.Options{})
}

// MaintainWithOptions runs maintenance with o.
func (e *Engine) MaintainWithOptions(o maintain.Options) maintain.Report {
	e.t.Helper()
	report, err := e.Maintainer.Run(e.t.Context(), o)
	if err != nil {
		e.t.Fatalf("running maintenance: %v", err)
	}
	return report
}

// Erase erases entities by their normalised ids.
func (e *Engine) Erase(ids ...string) {
	e.t.Helper()
	if _, err := e.Maintainer.Erase(e.t.Context(), ids); err != nil {
		e.t.Fatalf("erasing: %v", err)
	}
}

// Verify fails the test unless every posting and bit matches the events.
func (e *Engine) Verify() *maintain.VerifyResult {
	e.t.Helper()
	result, err := e.Maintainer.Verify(e.t.Context())
	if err != nil {
		e.t.Fatalf("verifying: %v", err)
	}
	if len(result.Mismatches) > 0 {
		e.t.Fatalf("the index does not match the events:\n%s", strings.Join(result.Mismatches, "\n"))
	}
	return result
}
