package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	scyllalibrary "spoor/enrich/scylla"
	"spoor/store"
	"spoor/store/hbase"
	"spoor/store/scylla"
)

// GenerateDDL returns the statements that create the store's and the library's tables.
func (c Config) GenerateDDL() (storeDDL, libraryDDL string, err error) {
	if storeDDL, err = generateBackendDDL(c.Location(), scylla.GenerateDDL); err != nil {
		return "", "", err
	}
	if libraryDDL, err = generateBackendDDL(c.getLibraryAddress(c.getRequestedLibrary()), scyllalibrary.GenerateDDL); err == nil && storeDDL+libraryDDL == "" {
		err = errors.New("an embedded store has no tables to define: set --store or --library to an hbase:// or scylla:// URL")
	}
	return storeDDL, libraryDDL, err
}

func generateBackendDDL(location string, generateCQL func(string) (string, error)) (string, error) {
	switch k, err := parseBackendKind(location); k {
	case backendCQL:
		return generateCQL(location)
	case backendHBase:
		u, err := parseHBaseURL(location)
		if err != nil {
			return "", err
		}
		return hbase.GenerateDDL(u)
	default:
		return "", err
	}
}

// Diagnose checks the servers, tables and settings that a Config requires, without creating any.
func Diagnose(ctx context.Context, c Config, log *slog.Logger) []store.CheckResult {
	hasProblem := func(f store.CheckResult) bool { return f.Problem != "" }
	results, library := diagnoseBackend(ctx, c.Location(), scylla.Diagnose), c.getRequestedLibrary()
	if !slices.ContainsFunc(results, hasProblem) {
		if selection, err := c.readLibrarySelection(ctx, log); err == nil { // Open reports the error
			library = selection.location
		}
	}
	results = append(results, diagnoseBackend(ctx, c.getLibraryAddress(library), scyllalibrary.Diagnose)...)
	if slices.ContainsFunc(results, hasProblem) {
		return results
	}
	e, err := Open(ctx, c, Inspect, log)
	if err != nil {
		return append(results, store.CheckResult{Subject: "The store and its library", Problem: err.Error()})
	}
	defer e.Close(ctx) //nolint:errcheck // nothing was written
	return append(results, e.diagnoseContents(ctx, library)...)
}

func (c Config) readLibrarySelection(ctx context.Context, log *slog.Logger) (librarySelection, error) {
	s, err := c.openStore(ctx, c.Location(), false, log)
	if err != nil {
		return librarySelection{}, err
	}
	defer s.Close() //nolint:errcheck // nothing was written
	j, err := openExistingJournal(ctx, s)
	if err != nil {
		return librarySelection{}, err
	}
	return c.selectLibrary(ctx, j, log)
}

func diagnoseBackend(ctx context.Context, location string, diagnoseCQL func(context.Context, string) []store.CheckResult) []store.CheckResult {
	k, _ := parseBackendKind(location) // Open reports an invalid location
	if k == backendCQL {
		return diagnoseCQL(ctx, location)
	}
	if u, err := parseHBaseURL(location); k == backendHBase && err == nil {
		return hbase.Diagnose(ctx, u)
	}
	return nil
}

func (e *Engine) diagnoseContents(ctx context.Context, libraryLocation string) []store.CheckResult {
	st := e.Journal.LastState()
	results := []store.CheckResult{{Subject: fmt.Sprintf("The store: format %d, entity %s, days in %s", st.Format, st.Schema.Entity, st.Schema.Zone)}}
	if len(st.UnindexedDimensions) > 0 {
		results = append(results, store.CheckResult{Subject: "Indexes", Hint: "Run `spoor bitmap rebuild`.",
			Problem: "added to the schema, but not yet built for existing events: " + strings.Join(st.UnindexedDimensions, ", ")})
	}
	library := store.CheckResult{Subject: "The location library (" + describeLibrary(libraryLocation) + ")"}
	if version, err := e.Library.Version(ctx); err != nil {
		library.Problem = err.Error()
	} else if version.Imported == 0 && version.Learned == 0 {
		library.Subject += ": empty, so only events with GPS have positions"
	}
	return append(results, library)
}
