package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"spoor/enrich"
	"spoor/store"
	"spoor/store/journal"
)

const changeLibraryHint = "`spoor init --library LOCATION --change-library`"

// librarySelection is the library that a process uses, resolved from --library and the store's record.
type librarySelection struct {
	// location is empty for the library inside the store.
	location string
	// mustExist prevents the creation of an empty library in place of a missing one.
	mustExist bool
	// previous is the store's record. A writer replaces it with next, unless next is nil.
	previous, next *journal.LibraryRecord
}

func describeLibrary(location string) string {
	return cmp.Or(stripCredentials(location), "inside the store")
}

// openExistingJournal returns nil if the store has no settings yet.
func openExistingJournal(ctx context.Context, s store.Store) (*journal.Journal, error) {
	j, err := journal.Open(ctx, s)
	if errors.Is(err, store.ErrNoStore) {
		return nil, nil
	}
	return j, err
}

// selectLibrary reconciles --library with the store's record. j is nil if there is no store yet.
func (c Config) selectLibrary(ctx context.Context, j *journal.Journal, log *slog.Logger) (selection librarySelection, err error) {
	selection.location = c.getRequestedLibrary()
	if j != nil {
		selection.previous = j.LastState().Library
	}
	previous := cmp.Or(selection.previous, &journal.LibraryRecord{})
	isReplacement := false
	switch {
	case j == nil:
	case c.ChangeLibrary:
		isReplacement = !isSameLibrary(previous.Location, selection.location)
	case previous.Location != "":
		if selection.location, err = c.resolveRecordedLibrary(*previous); err != nil {
			return selection, err
		}
		if selection.mustExist = true; isURL(selection.location) { // only a directory can have moved
			return selection, nil
		}
	case selection.location == "":
		// A store with no library record is not given one here, since --library may have been omitted by mistake.
		return selection, nil
	default:
		if err := c.checkInternalLibraryUnused(ctx, j, log); err != nil {
			return selection, err
		}
		isReplacement = true
	}
	next, err := c.newLibraryRecord(selection.location)
	if next.Generation = previous.Generation; isReplacement {
		next.Generation++
	}
	selection.next = &next
	return selection, err
}

func isSameLibrary(a, b string) bool {
	if a == "" || b == "" {
		return a == b
	}
	return isSameLocation(a, b)
}

func (c Config) newLibraryRecord(location string) (record journal.LibraryRecord, err error) {
	if location == "" || isURL(location) {
		record.Location = stripCredentials(location)
		record.NeedsCredentials = record.Location != location
		return record, nil
	}
	if record.Location, err = filepath.Abs(location); err != nil || isURL(c.Location()) {
		return record, err
	}
	storeDirectory, err := filepath.Abs(c.Location())
	if err == nil {
		record.RelativePath, err = filepath.Rel(storeDirectory, record.Location)
	}
	return record, err
}

// resolveRelativePath returns the library's directory, assuming that it was moved together with the store.
func (c Config) resolveRelativePath(record journal.LibraryRecord) string {
	storeDirectory, err := filepath.Abs(c.Location())
	if err != nil || record.RelativePath == "" {
		return record.Location
	}
	return filepath.Join(storeDirectory, record.RelativePath)
}

func (c Config) isStoreAtRecordedPath(record journal.LibraryRecord) bool {
	return isSameDirectory(c.resolveRelativePath(record), record.Location)
}

// resolveRecordedLibrary returns the location of the external library that a record names.
func (c Config) resolveRecordedLibrary(record journal.LibraryRecord) (string, error) {
	moved := c.resolveRelativePath(record)
	switch {
	case c.Library != "":
		if !isSameLocation(c.Library, record.Location) && !isSameLocation(c.Library, moved) {
			return "", newLibraryMismatchError(record.Location, c.Library)
		}
		return c.Library, nil
	case record.NeedsCredentials:
		return "", fmt.Errorf("the store's library %s requires credentials, which are not stored: set --library or SPOOR_LIBRARY to its URL with USER:PASSWORD@", record.Location)
	case isURL(record.Location) || !isDirectory(moved) || c.isStoreAtRecordedPath(record):
		return record.Location, nil
	case isDirectory(record.Location):
		return "", fmt.Errorf("the store was moved or copied, and its library is either %s or %s: select one with `spoor init --library DIRECTORY`", record.Location, moved)
	}
	return moved, nil
}

func newLibraryMismatchError(recorded, requested string) error {
	return fmt.Errorf("--library is %s, but the store's library is %s: omit --library, or change the store's library with %s",
		describeLibrary(requested), describeLibrary(recorded), changeLibraryHint)
}

// checkInternalLibraryUnused returns an error unless the store can take an external library without --change-library.
func (c Config) checkInternalLibraryUnused(ctx context.Context, j *journal.Journal, log *slog.Logger) error {
	library := enrich.NewStoreLibrary(j.Store)
	if location := c.getLibraryAddress(""); location != "" {
		typedTables, closer, err := c.openLibrary(ctx, location, false, log)
		if err == nil {
			defer closer.Close() //nolint:errcheck // nothing was written
			library = typedTables
		} else if !errors.Is(err, store.ErrNoStore) {
			return err
		}
	}
	version, err := library.Version(ctx)
	if err != nil {
		return err
	}
	// A store with no record may always have used --library, except for a maintenance run that learned stations.
	isUnused := version.Imported == 0
	if isUnused && j.LastState().Library != nil {
		if isUnused, err = isStoreUnused(ctx, j); err != nil {
			return err
		}
	}
	if !isUnused {
		return newLibraryMismatchError("", c.Library)
	}
	return nil
}

// explainOpenError names the cause of a failure to open the selected library.
func (s librarySelection) explainOpenError(err error) error {
	if s.mustExist && errors.Is(err, store.ErrNoStore) {
		return fmt.Errorf("the store's library %s is missing: restore it, or specify its new location with %s", describeLibrary(s.location), changeLibraryHint)
	}
	return wrapOpenError("library", err)
}

// recordLibrary stores the selected library in the store's settings.
func (e *Engine) recordLibrary(ctx context.Context, c Config, s librarySelection) error {
	if s.next == nil || s.previous != nil && *s.previous == *s.next {
		return nil
	}
	if c.ChangeLibrary && (s.previous != nil || s.next.Generation > 0) {
		if err := e.auditChanges(ctx, c, "change library to "+describeLibrary(s.next.Location)); err != nil {
			return err
		}
	}
	return e.Journal.SetLibrary(ctx, *s.next, func(current *journal.LibraryRecord) error {
		if current == nil || s.previous != nil && *current == *s.previous || isSameLibrary(current.Location, s.next.Location) {
			return nil
		}
		return newLibraryMismatchError(current.Location, s.next.Location) // another process recorded a library first
	})
}

func (e *Engine) getLibraryGeneration() int {
	return cmp.Or(e.Journal.LastState().Library, &journal.LibraryRecord{}).Generation
}

// watchLibrary calls stop if the store changes to another library, which this process cannot reopen.
func (e *Engine) watchLibrary(ctx context.Context, stop context.CancelCauseFunc) {
	ticker := time.NewTicker(journal.MaxStaleness)
	defer ticker.Stop()
	for e.getLibraryGeneration() <= e.libraryGeneration {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
	stop(fmt.Errorf("the store's library has changed to %s: restart this command", describeLibrary(e.Journal.LastState().Library.Location)))
}
