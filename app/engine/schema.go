package engine

import (
	"context"
	"fmt"
	"strings"

	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store/journal"
)

// isStoreUnused reports whether the store has never had an entity.
func isStoreUnused(ctx context.Context, j *journal.Journal) (bool, error) {
	const cacheBytes = 1 << 20
	ordinalCount, err := dictionary.New(j, cacheBytes).ReadOrdinalLimit(ctx)
	return ordinalCount == 0, err
}

// schemaUpdate replaces a store's schema with next, if no change exceeds maxImpact.
type schemaUpdate struct {
	next      *schema.Schema
	maxImpact schema.Impact
	isUnused  bool
}

func (u schemaUpdate) validate(current *journal.Settings) error {
	if err := current.CheckCompatibility(u.next); err != nil && !u.isUnused {
		return err
	}
	var rejected []schema.Change
	command := "spoor schema apply FILE"
	for _, change := range current.Schema.Diff(u.next) {
		if change.Impact > u.maxImpact {
			rejected = append(rejected, change)
		}
		if change.Impact == schema.Destructive {
			command = "spoor schema apply --force FILE"
		}
	}
	if len(rejected) == 0 {
		return nil
	}
	hint := "if that is intended, run `" + command + "`"
	if u.maxImpact == schema.Additive {
		hint = "--schema only adds to a schema: omit it to use the store's own or, " + hint
	}
	return fmt.Errorf("the schema would %s; %s", strings.Join(describeChanges(rejected), ", "), hint)
}

func describeChanges(changes []schema.Change) []string {
	descriptions := make([]string, len(changes))
	for i, change := range changes {
		descriptions[i] = change.Description
	}
	return descriptions
}

// planSchemaUpdate returns the update that --schema and --timezone request of an existing store.
func (c Config) planSchemaUpdate(ctx context.Context, j *journal.Journal) (u schemaUpdate, err error) {
	current := j.LastState().Settings
	if u.next, err = c.ResolveSchema(current.Schema); err != nil || string(u.next.Marshal()) == current.SchemaText {
		return u, err
	}
	if u.isUnused, err = isStoreUnused(ctx, j); err != nil {
		return u, err
	}
	if u.isUnused { // an unused store has no data to lose
		u.maxImpact = schema.Destructive
	}
	return u, u.validate(current)
}

// adoptSchema applies --schema, --timezone and --buckets to the open store.
func (e *Engine) adoptSchema(ctx context.Context, c Config, access AccessMode) error {
	current := e.Journal.LastState()
	if c.Buckets != 0 && c.Buckets != current.Buckets {
		return fmt.Errorf("--buckets cannot change from the store's %d to %d: back up the store, and restore into a new one", current.Buckets, c.Buckets)
	}
	if c.KeepSchema {
		return nil
	}
	if access != Write {
		requested, err := c.ResolveSchema(current.Schema)
		if err != nil {
			return err
		}
		return current.CheckCompatibility(requested)
	}
	update, err := c.planSchemaUpdate(ctx, e.Journal)
	if err != nil {
		return err
	}
	// An audit record would make an unused store ineligible for a restore.
	if changes := current.Schema.Diff(update.next); len(changes) > 0 && !update.isUnused {
		if err := e.auditChanges(ctx, c, describeChanges(changes)...); err != nil {
			return err
		}
		e.Log.Info("--schema is changing the store's schema", "changes", describeChanges(changes))
	}
	return e.Journal.SetSchema(ctx, update.next, update.isUnused, update.validate)
}

// ApplySchema replaces the store's schema with the one that c names, and returns the changes.
// Destructive changes need force.
func (e *Engine) ApplySchema(ctx context.Context, c Config, force bool) (_ []schema.Change, err error) {
	current := e.Journal.LastState().Settings
	update := schemaUpdate{maxImpact: schema.Modifying}
	if force {
		update.maxImpact = schema.Destructive
	}
	if update.next, err = c.ResolveSchema(current.Schema); err != nil {
		return nil, err
	}
	if update.isUnused, err = isStoreUnused(ctx, e.Journal); err != nil {
		return nil, err
	}
	if err := update.validate(current); err != nil {
		return nil, err
	}
	changes := current.Schema.Diff(update.next)
	if err := e.auditChanges(ctx, c, describeChanges(changes)...); err != nil {
		return nil, err
	}
	return changes, e.Journal.SetSchema(ctx, update.next, update.isUnused, update.validate)
}

// auditChanges durably records changes to the store's settings, before they are made.
// Each has its own record, since a record's detail is truncated.
func (e *Engine) auditChanges(ctx context.Context, c Config, details ...string) error {
	for _, detail := range details {
		record := c.AuditRecord
		record.Detail = detail
		if err := e.Audit.Write(ctx, record, ""); err != nil {
			return err
		}
	}
	return nil
}
