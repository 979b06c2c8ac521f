package label

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/bitmap/internal/versioned"
	"spoor/store/block"
	"spoor/store/journal"
)

// resolveMembers returns v's ordinals, including those of its unresolved members that are in live.
func (s *Store) resolveMembers(ctx context.Context, st *journal.State, v *versioned.Version, live *roaring.Bitmap) (*ordinalset.CacheEntry, error) {
	cacheKey := ordinalset.CacheKey{Name: "\x07+" + v.ID}
	base, ok := s.versions.Cache.GetIfPresent(cacheKey)
	if !ok {
		var err error
		if base, err = s.readVersion(ctx, v); err != nil {
			return nil, err
		}
		s.versions.Cache.Set(cacheKey, base)
	}
	if v.Unresolved == nil {
		return base, nil
	}
	next, err := s.checkNewEntities(ctx, st, v.Unresolved, base, live)
	if err == nil && next != base {
		s.versions.Cache.Set(cacheKey, next)
	}
	return next, err
}

func (s *Store) readVersion(ctx context.Context, v *versioned.Version) (stored *ordinalset.CacheEntry, err error) {
	stored = &ordinalset.CacheEntry{}
	if stored.Set, err = s.versions.ReadSet(ctx, v); err == nil && v.Unresolved != nil {
		stored.Checked, err = s.versions.ReadSet(ctx, v.GetCheckedVersion())
	}
	return stored, err
}

// checkNewEntities resolves the live entities that base has not checked. It returns base if all are checked.
func (s *Store) checkNewEntities(ctx context.Context, st *journal.State, list *versioned.UnresolvedList, base *ordinalset.CacheEntry, live *roaring.Bitmap) (*ordinalset.CacheEntry, error) {
	unchecked := roaring.AndNot(live, base.Checked)
	if unchecked.IsEmpty() {
		return base, nil
	}
	resolved := roaring.New()
	err := s.versions.ResolveUnchecked(ctx, st, list, unchecked, func(o dictionary.Ordinal, _ versioned.Entry) error {
		resolved.Add(o)
		return nil
	})
	if err != nil {
		return nil, err
	}
	next := &ordinalset.CacheEntry{Set: base.Set, Checked: roaring.Or(base.Checked, unchecked)}
	if !resolved.IsEmpty() {
		next.Set = roaring.Or(base.Set, resolved)
	}
	return next, nil
}

// PersistResolved stores newly resolved members, which readers would recompute after each restart. It skips concurrently replaced labels.
func (s *Store) PersistResolved(ctx context.Context) error {
	c, err := s.versions.ReadCatalog(ctx)
	if err != nil {
		return err
	}
	changed := false
	for _, name := range c.Names {
		if c.Versions[name].Unresolved == nil {
			continue
		}
		wrote, persistErr := s.persistResolvedMembers(ctx, name, c.Versions[name])
		if changed = changed || wrote; persistErr != nil && !errors.Is(persistErr, block.ErrMoved) && !errors.Is(persistErr, versioned.ErrSaveTimeout) {
			err = persistErr
			break
		}
	}
	if changed {
		err = errors.Join(err, s.versions.InvalidateCatalog(ctx))
	}
	return err
}

func (s *Store) persistResolvedMembers(ctx context.Context, name string, old *versioned.Version) (wrote bool, err error) {
	st, err := s.versions.Journal.State(ctx)
	if err != nil {
		return false, err
	}
	live, err := s.readActive(ctx, st)
	if err != nil {
		return false, err
	}
	stored, err := s.readVersion(ctx, old)
	if err != nil {
		return false, err
	}
	updated, err := s.checkNewEntities(ctx, st, old.Unresolved, stored, live)
	if err != nil {
		return false, err
	}
	list := *old.Unresolved
	list.RemainingCount -= int(updated.Set.GetCardinality() - stored.Set.GetCardinality())
	if list == *old.Unresolved && min(int(updated.Checked.GetCardinality()-stored.Checked.GetCardinality()), list.Count) < versioned.MinSavedLookups {
		return false, nil
	}
	v := s.versions.NewVersion(versioned.ListSetShards(updated.Set), 0, nil)
	v.Revision = old.GetRevision()
	if list.RemainingCount > 0 {
		v.Unresolved, v.CheckedShards = &list, versioned.ListSetShards(updated.Checked)
	}
	w := s.versions.NewCellWriter()
	if err := s.beginVersion(ctx, w, name, v, Members{Ordinals: updated.Set, Checked: updated.Checked}); err != nil {
		return false, err
	}
	if err := w.Flush(ctx); err != nil {
		return false, err
	}
	return true, s.versions.CommitVersion(ctx, name, v, old)
}
