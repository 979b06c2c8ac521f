package query

import (
	"context"
	"errors"
	"io"

	"spoor/query/geofence"
)

// ParseGeofences is geofence.ParseGeoJSON with errors that wrap ErrInvalid, and any error of r.
func ParseGeofences(r io.Reader, nameProperty string) ([]geofence.Definition, error) {
	definitions, err := geofence.ParseGeoJSON(r, nameProperty)
	if err != nil {
		return nil, requestError{errors.Join(ErrInvalid, err), err.Error()}
	}
	return definitions, nil
}

// ListGeofences lists the geofences in order of name.
func (q *Querier) ListGeofences(ctx context.Context) ([]geofence.Geofence, error) {
	st, err := q.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	catalog, err := q.Geofences.GetCatalog(ctx, st)
	if err != nil {
		return nil, err
	}
	return catalog.ListGeofences(), nil
}

// SaveGeofences creates or replaces geofences, each atomically. It saves none if a name is missing, invalid or repeated.
func (q *Querier) SaveGeofences(ctx context.Context, definitions []geofence.Definition) ([]geofence.Geofence, error) {
	numbersByName := make(map[string]int, len(definitions))
	for i, d := range definitions {
		if d.Name == "" {
			return nil, NewInvalidError(`feature %d has no name: give it the property "name", or choose another with name_property or --name-property`, i+1)
		} else if err := checkName("geofence", d.Name); err != nil {
			return nil, err
		} else if first := numbersByName[d.Name]; first > 0 {
			return nil, NewInvalidError("features %d and %d are both named %q: rename one, or merge them into a MultiPolygon", first, i+1, d.Name)
		}
		numbersByName[d.Name] = i + 1
	}
	saved, err := q.Geofences.Save(ctx, definitions)
	if errors.Is(err, geofence.ErrTooMany) {
		err = NewError(ErrLimitExceeded, "a store is limited to %d geofences: delete unused geofences", geofence.MaxGeofences)
	}
	return saved, err
}

// GetGeofence returns a geofence as a GeoJSON Feature.
func (q *Querier) GetGeofence(ctx context.Context, name string) (*geofence.GeoJSONFeature, error) {
	if err := checkName("geofence", name); err != nil {
		return nil, err
	}
	feature, err := q.Geofences.ReadFeature(ctx, name)
	return feature, wrapGeofenceError(err, name)
}

// DeleteGeofence removes a geofence.
func (q *Querier) DeleteGeofence(ctx context.Context, name string) error {
	if err := checkName("geofence", name); err != nil {
		return err
	}
	return wrapGeofenceError(q.Geofences.Delete(ctx, name), name)
}

func wrapGeofenceError(err error, name string) error {
	if errors.Is(err, geofence.ErrNotFound) {
		return NewError(ErrNotFound, "no geofence %q was found", name)
	}
	return err
}
