package trait

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/versioned"
	"spoor/schema"
	"spoor/store/block"
	"spoor/store/journal"
)

// Compact rewrites the traits whose patches or newly seen entities slow their readers, and deletes the cells of replaced versions.
func (s *Store) Compact(ctx context.Context) error {
	c, err := s.versions.ReadCatalog(ctx)
	if err != nil {
		return err
	}
	for _, name := range c.Names {
		isDue, err := s.needsCompaction(ctx, name, c.Versions[name])
		if isDue && err == nil {
			err = s.rewriteTrait(ctx, name)
		}
		if err != nil && !errors.Is(err, block.ErrMoved) && !errors.Is(err, versioned.ErrSaveTimeout) { // ErrMoved means that it was replaced
			return err
		}
	}
	return s.versions.CollectGarbage(ctx)
}

func (s *Store) needsCompaction(ctx context.Context, name string, v *versioned.Version) (bool, error) {
	patches, err := s.readPatches(ctx, name, v)
	if isDue := len(patches) >= versioned.MinSavedLookups || len(v.SealedLogs) > 0; isDue || err != nil || v.Unresolved == nil {
		return isDue, err
	}
	st, err := s.versions.Journal.State(ctx)
	if err != nil {
		return false, err
	}
	active, err := s.readActive(ctx, st)
	if err != nil {
		return false, err
	}
	checked, err := s.versions.ReadSet(ctx, v.GetCheckedVersion())
	if err != nil {
		return false, err
	}
	erased, err := s.versions.Dictionary.GetErased(ctx, st)
	if err != nil {
		return false, err
	}
	const entitiesPerLookup = 256 // a rewrite costs the whole trait, so its threshold grows with the store
	lookupCount := min(roaring.AndNot(active, roaring.Or(checked, erased)).GetCardinality(), uint64(v.Unresolved.Count))
	return lookupCount >= max(versioned.MinSavedLookups, active.GetCardinality()/entitiesPerLookup), nil
}

// Purge rewrites the traits that have a value of a retired ordinal, or one that a key of erasedBefore had before its erasure.
func (s *Store) Purge(ctx context.Context, erasedBefore map[journal.Key]schema.Time) error {
	c, err := s.versions.ReadCatalog(ctx)
	if err != nil {
		return err
	}
	return s.purgeTraits(ctx, c.Names, erasedBefore)
}

func (s *Store) purgeTraits(ctx context.Context, names []string, erasedBefore map[journal.Key]schema.Time) error {
	for _, name := range names {
		err := block.RetryIfMoved(func() error {
			hasErased, err := s.hasErasedValues(ctx, name, erasedBefore)
			if err != nil || !hasErased {
				return err
			}
			if err := s.rewriteTrait(ctx, name); err != nil {
				return err
			}
			return block.ErrMoved // check again, since a version that was begun before the erasure may have committed first
		})
		if err != nil {
			return err
		}
	}
	return s.versions.CollectGarbage(ctx)
}

func (s *Store) hasErasedValues(ctx context.Context, name string, erasedBefore map[journal.Key]schema.Time) (found bool, err error) {
	versions, err := s.versions.ReadCurrentVersions(ctx, name)
	v := versions[name]
	if err != nil || v == nil {
		return false, err
	}
	checkMember := func(m versioned.Member) {
		current := versioned.NewMember(dictionary.Entry{Key: m.GetKey(), ErasedBefore: erasedBefore[m.GetKey()]})
		found = found || versioned.CompareMembers(m, current) < 0
	}
	patches, err := s.readPatches(ctx, name, v)
	for m := range patches {
		checkMember(m)
	}
	if err == nil && v.Unresolved != nil {
		err = s.versions.FindKeys(ctx, v.Unresolved, slices.Collect(maps.Keys(erasedBefore)), func(entries []versioned.Entry) error {
			for _, e := range entries {
				checkMember(e.Member)
			}
			return nil
		})
	}
	if err != nil || found {
		return found, err
	}
	_, erased, err := s.readErased(ctx)
	if err != nil {
		return false, err
	}
	err = s.eachShard(ctx, v, listShards(v, erased), func(locations []cellLocation, shards []*shard) error {
		for i, location := range locations {
			for it := selectShard(erased, location.shard).Iterator(); it.HasNext() && !found; {
				found = shards[i].getCode(uint16(it.Next())) != 0
			}
		}
		return nil
	})
	return found, err
}

// readErased returns a state that has every earlier erasure, and its retired ordinals.
func (s *Store) readErased(ctx context.Context) (st *journal.State, erased *roaring.Bitmap, err error) {
	if st, err = s.versions.Journal.Refresh(ctx); err == nil {
		erased, err = s.versions.Dictionary.GetErased(ctx, st)
	}
	return st, erased, err
}

// rewriteTrait replaces a trait's version by one with its patches and resolved members, and without erased entities. It has no effect if
// the trait is replaced meanwhile.
func (s *Store) rewriteTrait(ctx context.Context, name string) error {
	source, err := s.versions.UpdateCurrent(ctx, name, func(v *versioned.Version) *versioned.Version {
		if v != nil {
			v.SealedLogs, v.ActiveLog = v.ListLogs(), ""
		}
		return v
	})
	if err != nil || source == nil {
		return err
	}
	b, t, w := s.newBuilder(), &pendingTrait{name: name}, s.versions.NewCellWriter()
	defer b.spool.close()
	if b.checked, err = s.readActive(ctx, s.versions.Journal.LastState()); err != nil {
		return err
	}
	if err := s.eachEntry(ctx, name, source, func(e entry) error { return b.addEntry(t, e) }); err != nil {
		return err
	}
	v, err := b.writeVersion(ctx, w, t)
	if err == nil {
		err = w.Flush(ctx)
	}
	if err != nil {
		return err
	}
	v.Revision = source.GetRevision()
	return errors.Join(s.versions.CommitVersion(ctx, name, v, source), s.versions.PublishChanges(ctx))
}

// eachEntry visits each value of v and its patch logs once, except those of erased entities.
func (s *Store) eachEntry(ctx context.Context, name string, v *versioned.Version, visit func(entry) error) error {
	visitValue := func(e entry) error {
		if e.value.Kind == schema.None {
			return nil
		}
		return visit(e)
	}
	st, erased, err := s.readErased(ctx)
	if err != nil {
		return err
	}
	patches, err := s.readPatches(ctx, name, v)
	if err != nil {
		return err
	}
	skipped := roaring.New()
	skipped.Or(erased)
	err = s.resolvePatches(ctx, st, patches, func(e entry) error {
		skipped.Add(e.ordinal)
		return visitValue(e)
	})
	if err != nil {
		return err
	}
	err = s.eachLoadedShard(ctx, v, v.Shards, func(number uint16, loaded loadedShard) (err error) {
		for offset := 0; offset < shardSize && err == nil; offset++ {
			o := dictionary.Ordinal(number)<<shardBits | dictionary.Ordinal(offset)
			if value := loaded.getValue(o); value.Kind != schema.None && !skipped.Contains(o) {
				err = visit(entry{ordinal: o, value: value})
			}
		}
		return err
	})
	if err != nil || v.Unresolved == nil {
		return err
	}
	return s.versions.EachUnresolved(ctx, v.Unresolved, func(entries []versioned.Entry) error {
		return s.versions.ResolveEntries(ctx, entries, func(o dictionary.Ordinal, e versioned.Entry) error {
			value, err := parseValue(e.Payload)
			if _, isPatched := patches[e.Member]; isPatched || err != nil {
				return err
			}
			return visitValue(entry{o, e.Member, value})
		})
	})
}
