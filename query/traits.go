package query

import (
	"context"
	"errors"
	"maps"
	"slices"

	"spoor/bitmap/trait"
	"spoor/schema"
	"spoor/store/journal"
)

// MaxTraits limits the number of traits in a store, since a profile reads each.
const MaxTraits = 1000

// CheckTraitNames rejects an invalid name, and new names that would exceed MaxTraits.
func (q *Querier) CheckTraitNames(ctx context.Context, names []string) error {
	existing, err := q.ListTraitNames(ctx)
	if err != nil {
		return err
	}
	total := len(existing)
	for _, name := range names {
		if err := checkName("trait", name); err != nil {
			return err
		}
		if _, exists := slices.BinarySearch(existing, name); !exists {
			if total++; total > MaxTraits {
				return NewError(ErrLimitExceeded, "a store is limited to %d traits: delete unused traits", MaxTraits)
			}
		}
	}
	return nil
}

// ListTraitNames returns the sorted trait names. The caller must not modify the slice.
func (q *Querier) ListTraitNames(ctx context.Context) ([]string, error) {
	st, err := q.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	return q.index.Traits.ListNames(ctx, st)
}

// DeleteTrait removes a trait from every entity.
func (q *Querier) DeleteTrait(ctx context.Context, name string) error {
	if err := checkName("trait", name); err != nil {
		return err
	}
	err := q.index.Traits.Delete(ctx, name)
	if errors.Is(err, trait.ErrNotFound) {
		return NewError(ErrNotFound, "no trait %.150q was found", name)
	}
	return err
}

// PatchTraits sets values of one entity, even if it has no events yet, and returns all its traits. A null removes a value.
func (q *Querier) PatchTraits(ctx context.Context, entityType, id string, values map[string]schema.Value) (map[string]schema.Value, error) {
	s, err := q.resolveSubject(ctx, Subject{Type: entityType, ID: id})
	if err != nil {
		return nil, err
	}
	if s.isLinked() {
		return nil, NewInvalidError("only entities of type %s have traits, got %s", s.st.Schema.Entity, s.Type)
	}
	names := slices.Sorted(maps.Keys(values))
	if err := q.CheckTraitNames(ctx, names); err != nil {
		return nil, err
	}
	for _, name := range names {
		if err := trait.CheckValue(values[name]); err != nil {
			return nil, NewInvalidError("trait %s: %v", name, err)
		}
	}
	entries, err := q.index.Dictionary.Read(ctx, []journal.Key{s.st.ComputeKey(s.ID)})
	if err == nil {
		err = q.index.Traits.Patch(ctx, entries[0], values)
	}
	if err != nil {
		return nil, err
	}
	found, err := q.index.Traits.FindValues(ctx, q.journal.LastState(), entries)
	if err != nil {
		return nil, err
	} else if found[0] == nil {
		return map[string]schema.Value{}, nil
	}
	return found[0], nil
}

// addTraits sets Traits in each non-nil profile.
func (q *Querier) addTraits(ctx context.Context, st *journal.State, ids []string, profiles []*Profile) error {
	if names, err := q.index.Traits.ListNames(ctx, st); len(names) == 0 {
		return err
	}
	entries, err := q.index.Dictionary.Find(ctx, st, ids, nil)
	if err != nil {
		return err
	}
	values, err := q.index.Traits.FindValues(ctx, st, entries)
	for i := range values {
		if profiles[i] != nil {
			profiles[i].Traits = values[i]
		}
	}
	return err
}

// ReadTrait returns the entity's current value of a trait, or null. Only primary entities have traits.
func (er *EntityReader) ReadTrait(ctx context.Context, name string) (schema.Value, error) {
	if er.subject.isLinked() {
		return schema.Value{}, nil
	}
	st, err := er.q.journal.State(ctx)
	if err != nil {
		return schema.Value{}, err
	}
	entries, err := er.q.index.Dictionary.FindByKey(ctx, st, []journal.Key{journal.Key(er.Manifest.Row)})
	if err != nil {
		return schema.Value{}, err
	}
	values, err := er.q.index.Traits.FindValues(ctx, st, entries, name)
	if err != nil {
		return schema.Value{}, err
	}
	return values[0][name], nil
}
