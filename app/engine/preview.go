package engine

import (
	"context"
	"errors"
	"log/slog"

	"spoor/enrich"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// OpenPreview calls callback with the schema and locator that a writer would use, without modifying the store. The locator is nil if there is
// no library.
func OpenPreview(ctx context.Context, c Config, log *slog.Logger, callback func(*schema.Schema, *enrich.Locator) error) error {
	var j *journal.Journal
	var library enrich.Library
	s, err := c.openStore(ctx, c.Location(), false, log)
	if err == nil {
		defer s.Close() //nolint:errcheck // nothing was written
		library = enrich.NewStoreLibrary(s)
		j, err = openExistingJournal(ctx, s)
	}
	if err != nil && !errors.Is(err, store.ErrNoStore) {
		return wrapOpenError("store", err)
	}
	selection, err := c.selectLibrary(ctx, j, log)
	if err != nil {
		return err
	}
	if address := c.getLibraryAddress(selection.location); address != "" {
		opened, closer, err := c.openLibrary(ctx, address, false, log)
		if library = nil; err == nil {
			defer closer.Close() //nolint:errcheck // nothing was written
			library = opened
		} else if selection.mustExist || !errors.Is(err, store.ErrNoStore) {
			return selection.explainOpenError(err)
		}
	}
	var update schemaUpdate
	if j == nil {
		update.next, err = c.ResolveSchema(nil)
	} else {
		update, err = c.planSchemaUpdate(ctx, j)
	}
	if err != nil {
		return err
	}
	if library == nil {
		return callback(update.next, nil)
	}
	return callback(update.next, enrich.NewLocator(library, enrich.DefaultCacheBytes))
}
