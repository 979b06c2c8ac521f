package query

import (
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/posting"
	"spoor/schema"
)

// FindLinkedIDs returns the sorted ids of the primary entities with an event that references id. entityType must be a linked type.
func (q *Querier) FindLinkedIDs(ctx context.Context, entityType, id string) ([]string, error) {
	st, err := q.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	if entityType == st.Schema.Entity {
		return nil, NewInvalidError("%s is the primary entity type, not a linked type", entityType)
	}
	if err := checkEntityType(st, entityType); err != nil {
		return nil, err
	}
	s, err := q.resolveSubject(ctx, Subject{Type: entityType, ID: id, Window: schema.UnboundedWindow()})
	if errors.Is(err, ErrNotFound) {
		return nil, NewInvalidError("%q is not a valid %s", id, entityType)
	} else if err != nil {
		return nil, err
	}
	// Expired events are included: they remain stored until maintenance deletes them.
	ordinals := roaring.New()
	err = q.scanPostings(ctx, s, schema.UnboundedWindow(), ordinals.Clear, func(postings []posting.Posting) error {
		for i := range postings {
			ordinals.Add(postings[i].Ordinal)
		}
		return nil
	})
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	ids, err := q.index.Dictionary.ReadIDs(ctx, ordinals.ToArray())
	slices.Sort(ids)
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" }), err
}
