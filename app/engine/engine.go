// Package engine opens a store and its library, and constructs the components that use them.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"spoor/app/access"
	"spoor/app/alert"
	"spoor/app/audit"
	"spoor/app/maintain"
	"spoor/app/metrics"
	"spoor/bitmap"
	"spoor/enrich"
	"spoor/ingest"
	"spoor/ingest/publish"
	"spoor/internal/hits"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/job"
	"spoor/query/rule"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// AccessMode controls what Open may create or change.
type AccessMode int

const (
	// Read creates nothing, and leaves the library closed.
	Read AccessMode = iota
	// Inspect is like Read, but also opens the library.
	Inspect
	// Write creates missing tables, records the library, and applies additive schema changes from the Config.
	Write
)

// Engine is an open store.
type Engine struct {
	Journal    *journal.Journal
	Leases     *journal.Leases
	Index      *bitmap.Index
	Querier    *query.Querier
	Rules      *rule.Registry
	Jobs       *job.Runner
	Alerts     *alert.Service
	Library    enrich.Library
	Locator    *enrich.Locator
	Pipeline   *ingest.Pipeline
	Maintainer *maintain.Maintainer
	Metrics    *metrics.Metrics
	Keys       *access.Keys
	Audit      *audit.Log
	Log        *slog.Logger
	// Workers is the concurrency that saturates this machine with this backend.
	Workers int

	closers []io.Closer
	// libraryGeneration is the generation of the store's library record at the time the library was opened.
	libraryGeneration int
}

// Schema returns the store's schema, as last read.
func (e *Engine) Schema() *schema.Schema { return e.Journal.LastState().Schema }

// Open opens the store and library that c selects.
func Open(ctx context.Context, c Config, access AccessMode, log *slog.Logger) (_ *Engine, err error) {
	if _, err := c.ResolveSchema(nil); err != nil { // validate the schema before creating any file or table
		return nil, err
	}
	s, err := c.openStore(ctx, c.Location(), access == Write, log)
	if err != nil {
		return nil, wrapOpenError("store", err)
	}
	dependencies := c.newDependencies(s)
	dependencies.Library = enrich.NewStoreLibrary(s)
	closers := []io.Closer{s}
	defer func() {
		if err != nil {
			_ = closeAll(closers) // report the original error
		}
	}()
	var selection librarySelection
	if access != Read {
		j, err := openExistingJournal(ctx, s)
		if err != nil {
			return nil, wrapOpenError("store", err)
		}
		if selection, err = c.selectLibrary(ctx, j, log); err != nil {
			return nil, err
		}
	}
	if address := c.getLibraryAddress(selection.location); address != "" && access != Read {
		library, closer, err := c.openLibrary(ctx, address, access == Write && !selection.mustExist, log)
		if err != nil {
			return nil, selection.explainOpenError(err)
		}
		dependencies.Library, closers = library, append(closers, closer)
	}
	if c.Publish != "" {
		forwarder := publish.Forwarder{Log: log}
		if forwarder.Destination, err = publish.Open(ctx, c.Publish, log); err != nil {
			return nil, fmt.Errorf("--publish: %w", err)
		}
		dependencies.Forward, closers = forwarder.Forward, append(closers, forwarder)
	}
	e, err := New(ctx, dependencies, c, access, log)
	if err != nil {
		return nil, wrapOpenError("store", err)
	}
	e.closers, closers = closers, nil
	if access == Write {
		err = e.recordLibrary(ctx, c, selection)
	}
	e.libraryGeneration = e.getLibraryGeneration()
	if err == nil && c.Share {
		err = e.serveEmbeddedStores()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close(ctx))
	}
	return e, nil
}

func wrapOpenError(flagName string, err error) error {
	if errors.Is(err, store.ErrNoStore) {
		return fmt.Errorf("opening the %[1]s: %[2]w; check --%[1]s, or create one with `spoor init`", flagName, err)
	}
	return fmt.Errorf("opening the %s: %w", flagName, err)
}

// Dependencies are an open store and library, and their properties.
type Dependencies struct {
	Store   store.Store
	Library enrich.Library
	Forward ingest.ForwardFunc
	// Remote is true if store calls use the network.
	Remote bool
	// Exclusive is true if no other process can have the store open.
	Exclusive     bool
	LeaseDuration time.Duration
	// InstanceID identifies one opening of an embedded store, for journal.Leases.
	InstanceID string
}

// New constructs an Engine from p. The caller must close p's store and library.
func New(ctx context.Context, p Dependencies, c Config, mode AccessMode, log *slog.Logger) (*Engine, error) {
	engineMetrics := metrics.New()
	p.Store = engineMetrics.InstrumentStore(p.Store)
	j, err := openJournal(ctx, p, c, mode)
	if err != nil {
		return nil, err
	}
	cacheBytes := max(c.CacheMB, 16) << 20
	e := &Engine{Journal: j, Leases: journal.NewLeases(p.Store, p.LeaseDuration, p.Exclusive), Library: p.Library, Log: log, Metrics: engineMetrics,
		Index: bitmap.NewIndex(j, cacheBytes/24*13), Locator: enrich.NewLocator(p.Library, cacheBytes/24*6), Workers: runtime.GOMAXPROCS(0)}
	e.Leases.SessionID = p.InstanceID
	e.Keys, e.Audit = access.NewKeys(j), audit.New(j, log)
	if err := e.adoptSchema(ctx, c, mode); err != nil {
		return nil, err
	}
	writers := 1
	if p.Remote {
		e.Workers, writers = 2*e.Workers, 2
	}
	e.Querier = query.New(j, e.Index, expr.PlanSegment, cacheBytes/24*5)
	e.Rules = rule.NewRegistry(j, e.Querier, e.Index.Dictionary, engineMetrics.Registry)
	e.Jobs = job.NewRunner(job.Dependencies{Journal: j, Leases: e.Leases, Dictionary: e.Index.Dictionary, Querier: e.Querier, Rules: e.Rules, Log: log})
	e.Alerts = alert.New(alert.Dependencies{Journal: j, Leases: e.Leases, Dictionary: e.Index.Dictionary, Querier: e.Querier, Rules: e.Rules, Log: log}, engineMetrics.Registry)
	e.Maintainer = maintain.New(maintain.Dependencies{Follower: follower{e.Alerts, e.Jobs}, Journal: j, Leases: e.Leases, Index: e.Index, Library: p.Library, Locator: e.Locator, Log: log})
	e.Pipeline = ingest.NewPipeline(j, e.Index.Dictionary, e.Locator, ingest.Options{Packers: e.Workers, Writers: writers, Remote: p.Remote, Forward: p.Forward, Log: log,
		Admit: e.Maintainer.BackPressure.Admit, Observe: engineMetrics.ObserveChunk})
	engineMetrics.RegisterSources(metrics.Sources{Journal: j, Maintainer: e.Maintainer, Library: p.Library,
		Caches: map[string]*hits.Counter{"entities": &e.Index.Dictionary.Hits, "bitmaps": &e.Index.Hits, "stations": &e.Locator.Hits}})
	return e, nil
}

func openJournal(ctx context.Context, p Dependencies, c Config, access AccessMode) (*journal.Journal, error) {
	j, err := journal.Open(ctx, p.Store)
	if !errors.Is(err, store.ErrNoStore) || access != Write {
		return j, err
	}
	settings := journal.Settings{Buckets: cmp.Or(c.Buckets, 128)}
	if p.Remote {
		settings.Buckets = cmp.Or(c.Buckets, 512)
	}
	if settings.Schema, err = c.ResolveSchema(nil); err != nil {
		return nil, err
	}
	if err := journal.Create(ctx, p.Store, settings); err != nil {
		return nil, err
	}
	return journal.Open(ctx, p.Store)
}

// Close flushes submitted events until ctx is cancelled, and closes the store.
func (e *Engine) Close(ctx context.Context) error {
	e.Jobs.Close()
	e.Pipeline.Close(ctx)
	return errors.Join(e.Audit.Close(ctx), closeAll(e.closers))
}

func closeAll(closers []io.Closer) (err error) {
	for _, c := range slices.Backward(closers) {
		err = errors.Join(err, c.Close())
	}
	return err
}
