package enrich

import (
	"context"

	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/schema"
)

// CalibrationKey is the key under which a library stores the calibration of radii. No station has it, since an area has no id.
var CalibrationKey = Key{uint64(Area) << 60, 1}

const calibrationName = "calibration"

// ReadCalibration returns the calibration in lib, which is empty if there is none.
func ReadCalibration(ctx context.Context, lib Library) (*coverage.Calibration, error) {
	c := new(coverage.Calibration)
	return c, lib.Get(ctx, []Key{CalibrationKey}, func(_ int, s Station) error { return c.Decode(s.Learned) })
}

// versionedScales are the scales of one version of the library.
type versionedScales struct {
	version Version
	scales  *coverage.Scales
}

// getScales returns the library's scales, which it reads once for each version.
func (l *Locator) getScales(ctx context.Context) (*coverage.Scales, error) {
	if err := l.syncIfExpired(ctx); err != nil {
		return nil, err
	}
	l.mu.RLock()
	version := l.version
	l.mu.RUnlock()
	if cached := l.scales.Load(); cached != nil && cached.version == version {
		return cached.scales, nil
	}
	c := new(coverage.Calibration)
	if version.Learned != 0 {
		var err error
		if c, err = ReadCalibration(ctx, l.lib); err != nil {
			return nil, err
		}
	}
	scales := c.ComputeScales()
	l.scales.Store(&versionedScales{version, scales})
	return scales, nil
}

// MeasureErrors locates a track of GPS events without their fixes, as ingest and maintenance would, and calls visit with each estimate and
// its error in metres. lib must not have learned from the track.
func MeasureErrors(ctx context.Context, lib Library, track []schema.Event, visit func(estimate *schema.Position, errorMetres float64)) error {
	var r refiner
	r.scales = new(coverage.Calibration).ComputeScales()
	hidden := trackSegment{events: cloneWithoutPositions([][]schema.Event{track})[0]}
	r.requestAllStations([]trackSegment{hidden})
	if err := r.loadStations(ctx, lib.Get); err != nil {
		return err
	}
	measure := func(index int, estimate schema.Position) {
		if estimate.Source != schema.NoSource {
			visit(&estimate, geo.FromPosition(&estimate).DistanceTo(geo.FromPosition(&track[index].Position)))
		}
	}
	for i := range track {
		selected := r.selectStations(&hidden.events[i])
		measure(i, selected.computePosition())
	}
	for _, s := range findCoarseSegments([][]schema.Event{hidden.events}) {
		if err := r.refineSegment(s); err != nil {
			return err
		}
	}
	for _, c := range r.changes {
		measure(c.Event, c.OldPosition)
	}
	return nil
}
