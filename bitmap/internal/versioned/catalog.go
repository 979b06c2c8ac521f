// Package versioned has what labels and traits share: a catalog of immutable versions that are replaced atomically, the bulk writing of
// their cells, and their members that have no ordinal yet.
package versioned

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// ErrNotFound means that the catalog has no entry with the name.
var ErrNotFound = errors.New("name not found")

// record is a name's compare-and-set cell. It lists every version that may have cells, so that a crash leaks none. A deleted name keeps an
// empty record.
type record struct {
	Current  *Version  `json:"current,omitempty"`
	Pending  []Version `json:"pending,omitempty"` // the versions that are being written
	Obsolete []Version `json:"dead,omitempty"`    // the versions whose cells are to be deleted
}

// Version locates immutable cells, which are sharded by ordinal range.
type Version struct {
	ID        string      `json:"id"`
	Shards    []uint16    `json:"shards"` // the non-empty shards, sorted
	CreatedAt schema.Time `json:"began,omitempty"`
	// Revision is the ID of the saved version that maintenance derived this one from. It is empty in the saved version.
	Revision string `json:"revision,omitempty"`

	Unresolved    *UnresolvedList `json:"waiting,omitempty"`
	CheckedShards []uint16        `json:"examined,omitempty"` // the shards of the checked set

	// A patch log is a row of later changes to single entities. Only the active log is written, and it overrides the sealed ones.
	SealedLogs []string `json:"sealed_logs,omitempty"`
	ActiveLog  string   `json:"active_log,omitempty"`
}

// GetRevision identifies the save that v is from, as in etag.Check. It is empty if v is nil.
func (v *Version) GetRevision() string {
	if v == nil {
		return ""
	}
	return cmp.Or(v.Revision, v.ID)
}

// GetCheckedVersion returns the storage location of the checked set.
func (v *Version) GetCheckedVersion() *Version {
	return &Version{ID: v.ID + "e", Shards: v.CheckedShards}
}

// ListLogs returns the ids of v's patch logs, oldest first.
func (v *Version) ListLogs() []string {
	if v.ActiveLog == "" {
		return v.SealedLogs
	}
	return append(slices.Clip(v.SealedLogs), v.ActiveLog)
}

// No dimension starts with "+", and manifest scans skip the columns that start with 0.
const rowPrefix = "\x07+"

// EncodeRow returns the Bitmaps row of a shard.
func (v *Version) EncodeRow(shard uint16) []byte {
	return store.NewRowKey(string(binary.BigEndian.AppendUint16([]byte(rowPrefix+v.ID), shard)))
}

func (v *Version) encodeRows() [][]byte {
	rows := make([][]byte, len(v.Shards))
	for i, shard := range v.Shards {
		rows[i] = v.EncodeRow(shard)
	}
	return rows
}

// EncodeLogRow returns the Bitmaps row of a patch log.
func EncodeLogRow(id string) []byte { return store.NewRowKey(rowPrefix + id) }

// EncodeColumn returns a column of a version's row. With no suffix, it is the row's first.
func EncodeColumn(suffix ...byte) []byte { return append([]byte{0}, suffix...) }

// Catalog has the current version of each name. It is immutable.
type Catalog struct {
	Names    []string // sorted
	Versions map[string]*Version
}

// Options describe a Store.
type Options struct {
	// Name is the name of the catalog's Control row, and its cache version key.
	Name string
	// Kind is what errors call one entry.
	Kind string
	// HasWideRows is set if a shard's row can have more than its first column.
	HasWideRows bool
	Journal     *journal.Journal
	Dictionary  *dictionary.Dictionary
	Cache       *ordinalset.Cache
}

// Store is one catalog and its versions' cells. It is safe for concurrent use.
type Store struct {
	Options
	catalog journal.VersionedCache[*Catalog]
}

// NewStore returns the store that o describes.
func NewStore(o Options) *Store {
	s := &Store{Options: o}
	s.catalog.VersionKey, s.catalog.Load = o.Name, s.ReadCatalog
	return s
}

func (s *Store) parseRecord(stored []byte) (r record, err error) {
	if len(stored) > 0 && json.Unmarshal(stored, &r) != nil {
		err = fmt.Errorf("%w: invalid JSON in a record of %d bytes in the row %s", store.ErrCorrupt, len(stored), s.Name)
	}
	return r, err
}

// readRecords reads the records of names, or all if there are no names.
func (s *Store) readRecords(ctx context.Context, names ...string) (map[string]record, error) {
	row := store.NewRowKey(s.Name)
	ranges := []store.Range{{Row: row}}
	for i, name := range names {
		ranges = append(ranges[:i], store.NewColumnRange(row, []byte(name)))
	}
	records := map[string]record{}
	return records, s.Journal.Store.Read(ctx, store.Control, ranges, func(_ int, name, stored []byte) (err error) {
		records[string(name)], err = s.parseRecord(stored)
		return err
	})
}

// ReadCurrentVersions reads, without the cache, the current version of each of names that has one, or of all if there are no names.
func (s *Store) ReadCurrentVersions(ctx context.Context, names ...string) (map[string]*Version, error) {
	records, err := s.readRecords(ctx, names...)
	versions := map[string]*Version{}
	for name, r := range records {
		if r.Current != nil {
			versions[name] = r.Current
		}
	}
	return versions, err
}

// ReadCatalog reads the catalog without the cache.
func (s *Store) ReadCatalog(ctx context.Context) (*Catalog, error) {
	versions, err := s.ReadCurrentVersions(ctx)
	return &Catalog{Names: slices.Sorted(maps.Keys(versions)), Versions: versions}, err
}

// GetCatalog returns the catalog as of st, or later.
func (s *Store) GetCatalog(ctx context.Context, st *journal.State) (*Catalog, error) {
	return s.catalog.Get(ctx, st)
}

// ListNames returns the sorted names. The caller must not modify the slice.
func (s *Store) ListNames(ctx context.Context, st *journal.State) ([]string, error) {
	c, err := s.GetCatalog(ctx, st)
	if err != nil {
		return nil, err
	}
	return c.Names, nil
}

// WithCatalog calls read, and retries with a newer catalog if a version was replaced concurrently.
func (s *Store) WithCatalog(ctx context.Context, st *journal.State, read func(*Catalog) error) error {
	c, err := s.GetCatalog(ctx, st)
	if err != nil {
		return err
	}
	return block.RetryIfMoved(func() (err error) {
		if c == nil {
			if c, err = s.ReadCatalog(ctx); err != nil {
				return err
			}
		}
		defer func() { c = nil }()
		return read(c)
	})
}
