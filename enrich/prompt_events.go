package enrich

import (
	"context"
	"slices"

	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/schema"
)

// NeedsPromptMaintenance reports whether any of events is waiting for a station, or reveals what the library lacks: an opt-out, or a
// station that is unusable or has moved. Other events can only improve the precision of positions.
func (l *Locator) NeedsPromptMaintenance(ctx context.Context, events []*schema.Event) (bool, error) {
	if slices.ContainsFunc(events, func(e *schema.Event) bool { return NeedsFilling(e) || HasOptOut(e) }) {
		return true, nil
	}
	r := refinerPool.Get().(*refiner)
	defer refinerPool.Put(r)
	r.reset()
	for _, e := range events {
		if e.Position.Source == schema.FromGPS {
			r.requestStations(e)
		}
	}
	if len(r.keys) == 0 {
		return false, nil
	}
	if err := r.loadFootprints(ctx, l); err != nil {
		return false, err
	}
	return slices.ContainsFunc(events, r.contradictsLibrary), nil
}

// HasOptOut reports whether e observed an access point whose SSID has an opt-out marker.
func HasOptOut(e *schema.Event) bool {
	return slices.ContainsFunc(e.WiFi, func(w schema.WiFi) bool { return coverage.IsOptOutSSID(w.SSID) })
}

// contradictsLibrary reports whether e has a GPS fix that one of its requested stations has no footprint near.
func (c *stationCache) contradictsLibrary(e *schema.Event) bool {
	if e.Position.Source != schema.FromGPS {
		return false
	}
	fix := coverage.Footprint{Centre: geo.FromPosition(&e.Position), Radius: float32(e.Position.Radius())}
	projection := geo.NewProjection(fix.Centre)
	return slices.ContainsFunc(c.listStations(e), func(s observedStation) bool {
		footprint, params := &c.entries[c.indexByKey[s.key]].footprint, s.key.Kind().Params()
		return e.Position.Radius() <= params.MaxGPSRadius && (footprint.Radius == 0 || !footprint.Overlaps(&fix, projection, params.MaxGap))
	})
}
