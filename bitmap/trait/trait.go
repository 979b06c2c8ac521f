// Package trait stores attributes of entities that have no time, such as an age band or a churn score.
//
// A trait is an immutable version, sharded by ordinal range, and logs of later patches. A shard has the sorted dictionary of its values, and
// a bit-sliced index of each entity's rank in it. So any comparison is a range of ranks, whatever the values' type or precision.
package trait

import (
	"context"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/bitmap/internal/versioned"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

const catalogName = "traits"

// ErrNotFound means that no trait has the name.
var ErrNotFound = versioned.ErrNotFound

// CatalogRow returns the Control row that has one record per trait.
func CatalogRow() []byte { return store.NewRowKey(catalogName) }

// Store holds traits. It is safe for concurrent use.
type Store struct {
	versions   *versioned.Store
	readActive versioned.ActiveReader
}

// NewStore returns the traits of j's store.
func NewStore(j *journal.Journal, d *dictionary.Dictionary, cache *ordinalset.Cache, readActive versioned.ActiveReader) *Store {
	return &Store{versioned.NewStore(versioned.Options{Name: catalogName, Kind: "trait", HasWideRows: true, Journal: j, Dictionary: d, Cache: cache}), readActive}
}

// ListNames returns the sorted trait names. The caller must not modify the slice.
func (s *Store) ListNames(ctx context.Context, st *journal.State) ([]string, error) {
	return s.versions.ListNames(ctx, st)
}

// Delete removes a trait.
func (s *Store) Delete(ctx context.Context, name string) error { return s.versions.Delete(ctx, name) }

// FindValues returns the values of each of entities, or nil if it has none. It reads the traits in names that exist, or all if there are no
// names.
func (s *Store) FindValues(ctx context.Context, st *journal.State, entities []dictionary.Entry, names ...string) (values []map[string]schema.Value, err error) {
	setValue := func(i int, name string, v schema.Value) {
		if v.Kind == schema.None {
			delete(values[i], name)
		} else if values[i] == nil {
			values[i] = map[string]schema.Value{name: v}
		} else {
			values[i][name] = v
		}
	}
	err = s.versions.WithCatalog(ctx, st, func(c *versioned.Catalog) error {
		existing := c.Names
		if len(names) > 0 {
			existing = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return c.Versions[name] == nil })
		}
		values = make([]map[string]schema.Value, len(entities))
		if err := s.findInShards(ctx, c, existing, entities, setValue); err != nil {
			return err
		}
		err := s.versions.FindUnresolved(ctx, c, existing, entities, func(i int, name string, payload []byte) error {
			v, err := parseValue(payload)
			setValue(i, name, v)
			return err
		})
		if err != nil {
			return err
		}
		return s.findPatches(ctx, c, existing, entities, setValue)
	})
	return values, err
}

// valueVisitor receives a trait's value for the entity at index i.
type valueVisitor func(i int, name string, v schema.Value)

func (s *Store) findInShards(ctx context.Context, c *versioned.Catalog, names []string, entities []dictionary.Entry, visit valueVisitor) error {
	type lookup struct {
		entityIndex, rank int
		name              string
	}
	var lookups []lookup
	var locations []cellLocation
	for i, e := range entities {
		for _, name := range names {
			number := getShardNumber(e.Ordinal)
			if _, isStored := slices.BinarySearch(c.Versions[name].Shards, number); isStored {
				lookups, locations = append(lookups, lookup{entityIndex: i, name: name}), append(locations, cellLocation{c.Versions[name], number, headerPage})
			}
		}
	}
	shards, err := readDistinctCells(ctx, s, locations, parseShard)
	if err != nil {
		return err
	}
	var pageLookups []lookup
	var pageLocations []cellLocation
	for n, l := range lookups {
		if l.rank = shards[n].getCode(uint16(entities[l.entityIndex].Ordinal)) - 1; l.rank < 0 {
			continue
		} else if !shards[n].hasPages() {
			visit(l.entityIndex, l.name, shards[n].headerValues[l.rank])
			continue
		}
		locations[n].page = l.rank / pageSize
		pageLookups, pageLocations = append(pageLookups, l), append(pageLocations, locations[n])
	}
	pages, err := readDistinctCells(ctx, s, pageLocations, parsePage)
	if err != nil {
		return err
	}
	for n, l := range pageLookups {
		if l.rank%pageSize >= pages[n].countValues() {
			return errCorrupt
		}
		visit(l.entityIndex, l.name, pages[n].getValue(l.rank%pageSize))
	}
	return nil
}
