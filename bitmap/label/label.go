// Package label stores named sets of entities, and replaces each atomically.
package label

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/bitmap/internal/versioned"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

const (
	catalogName = "labels"
	// UnresolvedMemberBytes is the size of an UnresolvedMember, in memory and as stored.
	UnresolvedMemberBytes = versioned.MemberBytes
)

// ErrNotFound means that no label has the name.
var ErrNotFound = versioned.ErrNotFound

// CatalogRow returns the Control row that has one record per label.
func CatalogRow() []byte { return store.NewRowKey(catalogName) }

// UnresolvedMember is a member that had no ordinal at load time.
type UnresolvedMember = versioned.Member

// NewUnresolvedMember returns the value that identifies e, until its next erasure, in labels that lack its ordinal.
func NewUnresolvedMember(e dictionary.Entry) UnresolvedMember { return versioned.NewMember(e) }

// Members is the content of a label.
type Members struct {
	Ordinals   *roaring.Bitmap
	Unresolved []UnresolvedMember
	// Checked, if set, has entities that were live before the dictionary lookup that found Unresolved.
	Checked *roaring.Bitmap
	// Revision is set by Save.
	Revision string
}

// Store holds labels: named sets of ordinals and unresolved ids. A set may include erased, expired or unobserved entities.
type Store struct {
	versions   *versioned.Store
	readActive versioned.ActiveReader
}

// NewStore returns the labels of j's store.
func NewStore(j *journal.Journal, d *dictionary.Dictionary, cache *ordinalset.Cache, readActive versioned.ActiveReader) *Store {
	return &Store{versioned.NewStore(versioned.Options{Name: catalogName, Kind: "label", Journal: j, Dictionary: d, Cache: cache}), readActive}
}

// ListNames returns the sorted label names. The caller must not modify the slice.
func (s *Store) ListNames(ctx context.Context, st *journal.State) ([]string, error) {
	return s.versions.ListNames(ctx, st)
}

// ListRevisions returns the revision of each label, which changes when the label is saved.
func (s *Store) ListRevisions(ctx context.Context, st *journal.State) (map[string]string, error) {
	c, err := s.versions.GetCatalog(ctx, st)
	if err != nil {
		return nil, err
	}
	revisions := make(map[string]string, len(c.Versions))
	for name, v := range c.Versions {
		revisions[name] = v.GetRevision()
	}
	return revisions, nil
}

// ReadSet returns a label's ordinals, including those of its unresolved members that are in live. The caller must not modify it.
func (s *Store) ReadSet(ctx context.Context, st *journal.State, name string, live *roaring.Bitmap) (set *roaring.Bitmap, err error) {
	err = s.versions.WithCatalog(ctx, st, func(c *versioned.Catalog) error {
		if c.Versions[name] == nil {
			return ErrNotFound
		}
		resolved, err := s.resolveMembers(ctx, st, c.Versions[name], live)
		if err == nil {
			set = resolved.Set
		}
		return err
	})
	return set, err
}

// ReadMembers returns a label's ordinals and unresolved members, for a backup.
func (s *Store) ReadMembers(ctx context.Context, st *journal.State, name string) (r Members, err error) {
	err = s.versions.WithCatalog(ctx, st, func(c *versioned.Catalog) (err error) {
		v := c.Versions[name]
		if r = (Members{}); v == nil {
			return ErrNotFound
		}
		if r.Ordinals, err = s.versions.ReadSet(ctx, v); err != nil || v.Unresolved == nil {
			return err
		}
		r.Unresolved = make([]UnresolvedMember, 0, v.Unresolved.Count)
		return s.versions.EachUnresolved(ctx, v.Unresolved, func(entries []versioned.Entry) error {
			for i := range entries {
				r.Unresolved = append(r.Unresolved, entries[i].Member)
			}
			return nil
		})
	})
	return r, err
}

// FindLabels returns the sorted label names of each entry.
func (s *Store) FindLabels(ctx context.Context, st *journal.State, entries []dictionary.Entry) (labels [][]string, err error) {
	err = s.versions.WithCatalog(ctx, st, func(c *versioned.Catalog) error {
		labels = make([][]string, len(entries))
		return s.findMemberships(ctx, c, c.Names, entries, func(i int, name string) { labels[i] = append(labels[i], name) })
	})
	for i := range labels {
		slices.Sort(labels[i])
		labels[i] = slices.Compact(labels[i])
	}
	return labels, err
}

// HasMember reports whether label name contains e. It reads only the cells that could contain e.
func (s *Store) HasMember(ctx context.Context, st *journal.State, name string, e dictionary.Entry) (has bool, err error) {
	err = s.versions.WithCatalog(ctx, st, func(c *versioned.Catalog) error {
		if has = false; c.Versions[name] == nil {
			return ErrNotFound
		}
		return s.findMemberships(ctx, c, []string{name}, []dictionary.Entry{e}, func(int, string) { has = true })
	})
	return has, err
}

type shardLocation struct {
	name    string
	version *versioned.Version
	shard   uint16
}

func (l shardLocation) GetCacheKey() ordinalset.CacheKey {
	return ordinalset.CacheKey{Name: l.version.ID, From: -1, To: schema.Day(l.shard)}
}

func (l shardLocation) GetRange() store.Range {
	return store.NewColumnRange(l.version.EncodeRow(l.shard), versioned.EncodeColumn())
}

func parseShard(stored []byte) (*roaring.Bitmap, int, error) {
	set, err := versioned.ParseSet(stored)
	return set, int(set.GetSizeInBytes()), err
}

// findMemberships may visit a member twice: by ordinal, and as an unresolved member.
func (s *Store) findMemberships(ctx context.Context, c *versioned.Catalog, names []string, entries []dictionary.Entry, visit func(i int, name string)) error {
	byShard := map[uint16][]int{}
	for i, e := range entries {
		shard := uint16(e.Ordinal >> versioned.SetShardBits)
		byShard[shard] = append(byShard[shard], i)
	}
	for shard, entryIndexes := range byShard {
		var locations []shardLocation
		for _, name := range names {
			if _, isStored := slices.BinarySearch(c.Versions[name].Shards, shard); isStored {
				locations = append(locations, shardLocation{name, c.Versions[name], shard})
			}
		}
		for chunk := range slices.Chunk(locations, 256) {
			sets, err := versioned.ReadCells(ctx, s.versions, chunk, parseShard)
			if err != nil {
				return err
			}
			for n, set := range sets {
				for _, i := range entryIndexes {
					if set.Contains(entries[i].Ordinal) {
						visit(i, chunk[n].name)
					}
				}
			}
		}
	}
	return s.versions.FindUnresolved(ctx, c, names, entries, func(i int, name string, _ []byte) error {
		visit(i, name)
		return nil
	})
}
