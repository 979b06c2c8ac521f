package server

import (
	"net/http"

	"spoor/query"
	"spoor/query/geofence"
)

// Geofences lists geofences, without their geometry.
type Geofences struct {
	Geofences []geofence.Geofence `json:"geofences"`
}

const maxGeoJSONBodyBytes = 32 << 20

func (a *API) buildGeofenceRoutes() []route {
	const collectionPath, geofencePath = "/v1/geofences", "/v1/geofences/{name}"
	geoJSON := mediaTypes{"application/geo+json", "application/json"}
	return []route{
		{method: http.MethodGet, path: collectionPath, id: "listGeofences", scope: scopeCount, summary: "List the geofences, with their bounding boxes.",
			response: Geofences{}, handle: a.listGeofences},
		{method: http.MethodPost, path: collectionPath, id: "loadGeofences", summary: "Create or replace a geofence for each feature of a GeoJSON FeatureCollection.",
			query: []parameter{{"name_property", "string", "The property that names each feature. Default: name."}},
			body:  geoJSON, response: Geofences{}, noTimeout: true, isConditional: true, handle: a.loadGeofences},
		{method: http.MethodPut, path: geofencePath, id: "putGeofence", summary: "Create or replace a geofence from a GeoJSON Polygon or MultiPolygon, bare or in a Feature.",
			body: geoJSON, response: geofence.Geofence{}, noTimeout: true, isConditional: true, handle: a.putGeofence},
		{method: http.MethodGet, path: geofencePath, id: "getGeofence", scope: scopeRead, summary: "Get a geofence as a GeoJSON Feature.",
			response: geofence.GeoJSONFeature{}, handle: a.getGeofence},
		{method: http.MethodDelete, path: geofencePath, id: "deleteGeofence", summary: "Delete a geofence.", response: Deletion{}, isConditional: true,
			handle: a.deleteGeofence},
	}
}

func (a *API) listGeofences(c *call) error {
	all, err := a.Querier.ListGeofences(c.ctx)
	return c.writeJSON(Geofences{all}, err)
}

func (c *call) readGeofences() ([]geofence.Definition, error) {
	if c.r.ContentLength > maxGeoJSONBodyBytes {
		return nil, &http.MaxBytesError{Limit: maxGeoJSONBodyBytes}
	}
	return query.ParseGeofences(http.MaxBytesReader(c.w, c.r.Body, maxGeoJSONBodyBytes), c.query.Get("name_property"))
}

func (a *API) loadGeofences(c *call) error {
	definitions, err := c.readGeofences()
	if err != nil {
		return err
	}
	saved, err := a.Querier.SaveGeofences(c.ctx, definitions)
	return c.writeJSON(Geofences{saved}, err)
}

func (a *API) putGeofence(c *call) error {
	definitions, err := c.readGeofences()
	if err != nil {
		return err
	}
	if len(definitions) > 1 {
		return query.NewInvalidError("the FeatureCollection has %d features, and this route takes one: use POST /v1/geofences", len(definitions))
	}
	definitions[0].Name = c.r.PathValue("name")
	saved, err := a.Querier.SaveGeofences(c.ctx, definitions)
	if err != nil {
		return err
	}
	c.w.Header().Set("ETag", saved[0].ETag)
	return c.writeJSON(saved[0], nil)
}

func (a *API) getGeofence(c *call) error {
	feature, err := a.Querier.GetGeofence(c.ctx, c.r.PathValue("name"))
	if err == nil {
		c.w.Header().Set("ETag", feature.Properties.ETag)
	}
	return c.writeJSON(feature, err)
}

func (a *API) deleteGeofence(c *call) error {
	name := c.r.PathValue("name")
	return c.writeJSON(Deletion{name}, a.Querier.DeleteGeofence(c.ctx, name))
}
