package trait

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/bitmap/internal/versioned"
	"spoor/schema"
	"spoor/store/journal"
)

// ErrTooManyValues means that a trait's distinct values exceed a caller's limit.
var ErrTooManyValues = errors.New("the trait has too many distinct values")

// View is a snapshot of one trait, which may include erased or expired entities. Its methods return block.ErrMoved if the trait has since
// been replaced and they need a cell that is not cached.
type View struct {
	store   *Store
	version *versioned.Version
	// overrides has the resolved members and the patches, which take precedence over the shards. It is immutable.
	overrides map[dictionary.Ordinal]schema.Value
}

// OpenView returns a trait as of st, or later. It is complete for the entities in live.
func (s *Store) OpenView(ctx context.Context, st *journal.State, name string, live *roaring.Bitmap) (view *View, err error) {
	err = s.versions.WithCatalog(ctx, st, func(c *versioned.Catalog) (err error) {
		if view = (&View{store: s, version: c.Versions[name]}); view.version == nil {
			return ErrNotFound
		}
		if view.overrides, err = s.resolveMembers(ctx, st, view.version, live); err != nil {
			return err
		}
		patches, err := s.readPatches(ctx, name, view.version)
		if err != nil || len(patches) == 0 {
			return err
		}
		resolved := view.overrides
		view.overrides = make(map[dictionary.Ordinal]schema.Value, len(resolved)+len(patches))
		maps.Copy(view.overrides, resolved)
		return s.resolvePatches(ctx, st, patches, func(e entry) error {
			if e.ordinal != dictionary.InvalidOrdinal {
				view.overrides[e.ordinal] = e.value
			}
			return nil
		})
	})
	return view, err
}

// resolvePatches visits the patches whose entities have not since been erased.
func (s *Store) resolvePatches(ctx context.Context, st *journal.State, patches map[versioned.Member]schema.Value, visit func(entry) error) error {
	for members := range slices.Chunk(slices.Collect(maps.Keys(patches)), 1<<14) {
		keys := make([]journal.Key, len(members))
		for i := range members {
			keys[i] = members[i].GetKey()
		}
		entities, err := s.versions.Dictionary.FindByKey(ctx, st, keys)
		for i := 0; i < len(entities) && err == nil; i++ {
			if versioned.NewMember(entities[i]) == members[i] {
				err = visit(entry{entities[i].Ordinal, members[i], patches[members[i]]})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// resolveMembers returns the values of v's unresolved members that are in live. The caller must not modify them.
func (s *Store) resolveMembers(ctx context.Context, st *journal.State, v *versioned.Version, live *roaring.Bitmap) (_ map[dictionary.Ordinal]schema.Value, err error) {
	if v.Unresolved == nil {
		return nil, nil
	}
	cacheKey := ordinalset.CacheKey{Name: v.ID}
	base, isCached := s.versions.Cache.GetIfPresent(cacheKey)
	if !isCached {
		base = &ordinalset.CacheEntry{Decoded: map[dictionary.Ordinal]schema.Value{}}
		if base.Checked, err = s.versions.ReadSet(ctx, v.GetCheckedVersion()); err != nil {
			return nil, err
		}
		s.versions.Cache.Set(cacheKey, base)
	}
	resolved, unchecked := base.Decoded.(map[dictionary.Ordinal]schema.Value), roaring.AndNot(live, base.Checked)
	if unchecked.IsEmpty() {
		return resolved, nil
	}
	next := &ordinalset.CacheEntry{Checked: roaring.Or(base.Checked, unchecked), DecodedBytes: base.DecodedBytes}
	resolved = maps.Clone(resolved)
	err = s.versions.ResolveUnchecked(ctx, st, v.Unresolved, unchecked, func(o dictionary.Ordinal, e versioned.Entry) (err error) {
		if _, exists := resolved[o]; !exists {
			resolved[o], err = parseValue(e.Payload)
			next.DecodedBytes += 2*valueBytes + len(e.Payload)
		}
		return err
	})
	if next.Decoded = resolved; err == nil {
		s.versions.Cache.Set(cacheKey, next)
	}
	return resolved, err
}

// Summary describes a trait's values. It includes those that were erased or patched since the last compaction.
type Summary struct {
	HasKind [kindCount]bool
	// DistinctCount counts a value once in each shard that has it.
	EntityCount, DistinctCount int
	// MaxShardValues is the size of the largest dictionary.
	MaxShardValues int
}

// DescribeKind returns the name of the values' kind, or mixed or empty.
func (s Summary) DescribeKind() string {
	index := slices.Index(s.HasKind[:], true)
	if index < 0 {
		return "empty"
	} else if slices.Contains(s.HasKind[index+1:], true) {
		return "mixed"
	}
	return Kind(index).String()
}

// Summarize reads only the shards' headers.
func (v *View) Summarize(ctx context.Context) (s Summary, err error) {
	distinct := map[schema.Value]struct{}{}
	for _, value := range v.overrides {
		if value.Kind != schema.None {
			s.HasKind[GetKind(value)], distinct[value], s.EntityCount = true, struct{}{}, s.EntityCount+1
		}
	}
	s.DistinctCount = len(distinct)
	err = v.store.eachShard(ctx, v.version, v.version.Shards, func(_ []cellLocation, shards []*shard) error {
		for _, header := range shards {
			s.EntityCount, s.DistinctCount = s.EntityCount+header.entityCount, s.DistinctCount+header.countValues()
			s.MaxShardValues = max(s.MaxShardValues, header.countValues())
			for kind := range kindCount {
				s.HasKind[kind] = s.HasKind[kind] || header.kindBounds[kind+1] > header.kindBounds[kind]
			}
		}
		return nil
	})
	return s, err
}

// selectShard returns the members whose ordinals are in a shard.
func selectShard(members *roaring.Bitmap, number uint16) *roaring.Bitmap {
	shardRange := roaring.New()
	shardRange.AddRange(uint64(number)<<shardBits, (uint64(number)+1)<<shardBits)
	return roaring.And(shardRange, members)
}

// listShards returns the numbers of v's shards that have an ordinal of members.
func listShards(v *versioned.Version, members *roaring.Bitmap) []uint16 {
	return slices.DeleteFunc(slices.Clone(v.Shards), func(number uint16) bool {
		return !members.IntersectsWithInterval(uint64(number)<<shardBits, (uint64(number)+1)<<shardBits)
	})
}

// loadedShard is a shard with its whole dictionary.
type loadedShard struct {
	*shard
	values []schema.Value
}

func (s loadedShard) getValue(o dictionary.Ordinal) schema.Value {
	if s.shard != nil {
		if code := s.getCode(uint16(o)); code > 0 {
			return s.values[code-1]
		}
	}
	return schema.Value{}
}

func (s *Store) eachLoadedShard(ctx context.Context, v *versioned.Version, numbers []uint16, visit func(number uint16, s loadedShard) error) error {
	return s.eachShard(ctx, v, numbers, func(locations []cellLocation, shards []*shard) error {
		for i, location := range locations {
			values, err := s.readDictionary(ctx, location, shards[i])
			if err == nil {
				err = visit(location.shard, loadedShard{shards[i], values})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// CountValues returns the number of members that have each value, or ErrTooManyValues if there are more than maxValues.
func (v *View) CountValues(ctx context.Context, members *roaring.Bitmap, maxValues int) (map[schema.Value]uint64, error) {
	counts := map[schema.Value]uint64{}
	var overridden []dictionary.Ordinal
	for o, value := range v.overrides {
		if overridden = append(overridden, o); value.Kind != schema.None && members.Contains(o) {
			counts[value]++
		}
	}
	slices.Sort(overridden)
	members = roaring.AndNot(members, roaring.BitmapOf(overridden...))
	err := v.store.eachLoadedShard(ctx, v.version, listShards(v.version, members), func(number uint16, s loadedShard) error {
		countsByCode := make([]uint64, len(s.values)+1)
		ordinalset.EachChunk(selectShard(members, number), func(ordinals []uint32) {
			for _, o := range ordinals {
				countsByCode[s.getCode(uint16(o))]++
			}
		})
		for rank, count := range countsByCode[1:] {
			if count > 0 {
				counts[s.values[rank]] += count
			}
		}
		if len(counts) > maxValues {
			return ErrTooManyValues
		}
		return nil
	})
	if err == nil && len(counts) > maxValues {
		err = ErrTooManyValues
	}
	return counts, err
}

// Column has a trait's values in memory. It is safe for concurrent use.
type Column struct {
	shards    map[uint16]loadedShard
	overrides map[dictionary.Ordinal]schema.Value
}

// ReadColumn returns a column that has at least the values of members. It calls reserve with the size of each part that it retains.
func (v *View) ReadColumn(ctx context.Context, members *roaring.Bitmap, reserve func(size int) error) (*Column, error) {
	c := &Column{map[uint16]loadedShard{}, v.overrides}
	return c, v.store.eachLoadedShard(ctx, v.version, listShards(v.version, members), func(number uint16, s loadedShard) error {
		size := len(s.slices)*shardWords*8 + len(s.values)*valueBytes
		for i := range s.values {
			size += len(s.values[i].Text)
		}
		c.shards[number] = s
		return reserve(size)
	})
}

// GetValue returns an entity's value, or null.
func (c *Column) GetValue(o dictionary.Ordinal) schema.Value {
	if v, isOverridden := c.overrides[o]; isOverridden {
		return v
	}
	return c.shards[getShardNumber(o)].getValue(o)
}
