package label

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/internal/versioned"
	"spoor/store/journal"
)

// CountUnresolved returns the number of a label's unresolved members that are not in live. Only their hashes are stored.
func (s *Store) CountUnresolved(ctx context.Context, st *journal.State, name string, live *roaring.Bitmap) (count int, err error) {
	err = s.versions.WithCatalog(ctx, st, func(c *versioned.Catalog) error {
		v := c.Versions[name]
		if count = 0; v == nil || v.Unresolved == nil {
			return nil
		}
		resolved, err := s.resolveMembers(ctx, st, v, live)
		if err != nil {
			return err
		}
		stored, err := s.versions.ReadSet(ctx, v)
		if err == nil {
			count = v.Unresolved.RemainingCount - int(resolved.Set.GetCardinality()-stored.GetCardinality())
		}
		return err
	})
	return count, err
}
