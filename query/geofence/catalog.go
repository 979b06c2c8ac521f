package geofence

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/maypok86/otter/v2"
	"github.com/paulmach/orb"

	"spoor/internal/etag"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// ErrNotFound means that no geofence has the requested name.
var ErrNotFound = errors.New("geofence not found")

const (
	catalogRowName   = "geofences"
	outlineRowPrefix = "geofence/"
	// maxCachedShapeBytes holds 3,300 shapes of 2,000 points.
	maxCachedShapeBytes = 128 << 20
)

func getCatalogRow() []byte            { return store.NewRowKey(catalogRowName) }
func getOutlineRow(name string) []byte { return store.NewRowKey(outlineRowPrefix + name) }

// OwnsRow reports whether a Control row holds geofences. Registry.ForEachCell reads those rows consistently, which a scan does not.
func OwnsRow(row []byte) bool {
	name := store.GetRowName(row)
	return name == catalogRowName || strings.HasPrefix(name, outlineRowPrefix)
}

// Geofence describes a saved geofence.
type Geofence struct {
	Name    string      `json:"name"`
	ETag    string      `json:"etag" doc:"The value for If-Match."`
	Updated schema.Time `json:"updated"`
	Points  int         `json:"points"`
	Bounds  [4]float64  `json:"bbox" doc:"West, south, east and north. Across the antimeridian, a longitude continues past ±180."`
}

// entry is a cell of the catalog row. A deleted geofence leaves the zero entry, since a swapped cell cannot be deleted and used again.
type entry struct {
	// Version is the column of the outline, and is never reused.
	Version string      `json:"version,omitempty"`
	Updated schema.Time `json:"updated,omitempty"`
	Points  int         `json:"points,omitempty"`
	Bounds  [4]float64  `json:"bbox,omitzero"`

	name string
}

func (e *entry) describe() Geofence {
	return Geofence{e.name, etag.Format(e.Version), e.Updated, e.Points, e.Bounds}
}

func (e *entry) getBound() orb.Bound {
	return orb.Bound{Min: orb.Point(e.Bounds[:2]), Max: orb.Point(e.Bounds[2:])}
}

// decodeEntry takes an absent cell for the zero entry.
func decodeEntry(name string, stored []byte) (entry, error) {
	e := entry{name: name}
	if err := json.Unmarshal(stored, &e); len(stored) > 0 && err != nil {
		return e, fmt.Errorf("%w: the catalog entry of geofence %q: %w", store.ErrCorrupt, name, err)
	}
	return e, nil
}

// Registry is one process's view of a store's geofences. It is safe for concurrent use.
type Registry struct {
	journal *journal.Journal
	catalog journal.VersionedCache[*Catalog]
	// shapes is keyed by version.
	shapes *otter.Cache[string, *Shape]
}

// NewRegistry returns the geofences of a store. It reads nothing.
func NewRegistry(j *journal.Journal) *Registry {
	r := &Registry{journal: j, shapes: otter.Must(&otter.Options[string, *Shape]{
		MaximumWeight: maxCachedShapeBytes, Weigher: func(_ string, s *Shape) uint32 { return uint32(s.estimateBytes()) }})}
	r.catalog.VersionKey, r.catalog.Load = catalogRowName, r.readCatalog
	return r
}

// Catalog is an immutable list of geofences, without their outlines.
type Catalog struct {
	registry *Registry
	entries  []entry // sorted by name
	// values has each entry's name, as the list of an event that is only in that geofence.
	values [][]schema.Value
	index  boundIndex
}

// GetCatalog returns the catalog as of st, or later.
func (r *Registry) GetCatalog(ctx context.Context, st *journal.State) (*Catalog, error) {
	return r.catalog.Get(ctx, st)
}

func (r *Registry) readCatalog(ctx context.Context) (*Catalog, error) {
	c := &Catalog{registry: r}
	return c, r.journal.Store.Read(ctx, store.Control, []store.Range{{Row: getCatalogRow()}}, func(_ int, column, value []byte) error {
		e, err := decodeEntry(string(column), value)
		if err == nil && e.Version != "" {
			c.index.addBound(e.getBound(), len(c.entries))
			c.entries, c.values = append(c.entries, e), append(c.values, []schema.Value{schema.Text(e.name)})
		}
		return err
	})
}

// ListGeofences returns the geofences in order of name.
func (c *Catalog) ListGeofences() []Geofence {
	geofences := make([]Geofence, len(c.entries))
	for i := range c.entries {
		geofences[i] = c.entries[i].describe()
	}
	return geofences
}

func (c *Catalog) findEntry(name string) (index int, exists bool) {
	return slices.BinarySearchFunc(c.entries, name, func(e entry, name string) int { return strings.Compare(e.name, name) })
}

// GetShape returns the shape of the geofence name, or ErrNotFound.
func (c *Catalog) GetShape(ctx context.Context, name string) (*Shape, error) {
	index, exists := c.findEntry(name)
	if !exists {
		return nil, ErrNotFound
	}
	return c.registry.loadShape(ctx, &c.entries[index])
}

// loadShape returns the shape of e or, if that version has been replaced or deleted since, its successor.
func (r *Registry) loadShape(ctx context.Context, e *entry) (*Shape, error) {
	if s, isCached := r.shapes.GetIfPresent(e.Version); isCached {
		return s, nil
	}
	var decoded outline
	_, encoded, err := r.readOutline(ctx, *e)
	if err == nil {
		decoded, err = decodeOutline(encoded)
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	s := newShape(decoded)
	r.shapes.Set(e.Version, s)
	return s, nil
}

// readOutline returns e with its encoded outline. If e has no version, or its outline has been deleted, it uses the current entry.
func (r *Registry) readOutline(ctx context.Context, e entry) (entry, []byte, error) {
	for {
		if e.Version != "" {
			if encoded, err := store.Get(ctx, r.journal.Store, store.Control, getOutlineRow(e.name), []byte(e.Version)); err != nil || encoded != nil {
				return e, encoded, err
			}
		}
		stored, err := store.Get(ctx, r.journal.Store, store.Control, getCatalogRow(), []byte(e.name))
		if err != nil {
			return e, nil, err
		}
		current, err := decodeEntry(e.name, stored)
		switch {
		case err != nil:
			return e, nil, err
		case current.Version == "":
			return e, nil, ErrNotFound
		case current.Version == e.Version:
			return e, nil, fmt.Errorf("%w: the outline of geofence %q is missing: save the geofence again", store.ErrCorrupt, e.name)
		}
		e = current
	}
}

// ReadFeature reads the current version of the geofence name, or returns ErrNotFound.
func (r *Registry) ReadFeature(ctx context.Context, name string) (*GeoJSONFeature, error) {
	e, encoded, err := r.readOutline(ctx, entry{name: name})
	if err != nil {
		return nil, err
	}
	decoded, err := decodeOutline(encoded)
	return &GeoJSONFeature{"Feature", e.describe(), decoded.toGeometry()}, err
}

// ForEachCell visits the Control cells that restore every geofence.
func (r *Registry) ForEachCell(ctx context.Context, visit func(store.Cell) error) error {
	c, err := r.readCatalog(ctx)
	if err != nil {
		return err
	}
	for _, listed := range c.entries {
		e, encodedOutline, err := r.readOutline(ctx, listed)
		if errors.Is(err, ErrNotFound) { // the geofence was deleted concurrently
			continue
		} else if err != nil {
			return err
		}
		encodedEntry, err := json.Marshal(e)
		if err == nil {
			err = visit(store.Cell{Row: getOutlineRow(e.name), Column: []byte(e.Version), Value: encodedOutline})
		}
		if err == nil {
			err = visit(store.Cell{Row: getCatalogRow(), Column: []byte(e.name), Value: encodedEntry})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
