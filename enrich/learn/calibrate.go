package learn

import (
	"context"
	"time"

	"spoor/enrich"
	"spoor/enrich/internal/coverage"
	"spoor/schema"
)

const (
	// A maintenance run samples up to initialSampleLimit events until the calibration has that many samples, and then steadySampleLimit.
	initialSampleLimit, steadySampleLimit = 4096, 128
	// Events less than sessionGap apart are held out together, since each would reveal the other's position.
	sessionGap = 30 * time.Minute
	// maxReferenceRadius is the largest radius in metres of a GPS fix that is used as ground truth.
	maxReferenceRadius = 50
)

// IsCalibrationSample reports whether e can measure the error of an estimate.
func IsCalibrationSample(e *schema.Event) bool {
	return e.Position.Source == schema.FromGPS && e.Position.Radius() <= maxReferenceRadius && len(e.WiFi)+len(e.Cells) > 0
}

// Calibrator updates a library's calibration of radii by cross-validation, in one maintenance run. A retry of the run adds nothing.
type Calibrator struct {
	// RemainingCount is the number of events that the run may still add.
	RemainingCount int

	lib         enrich.Library
	calibration *coverage.Calibration
}

// NewCalibrator reads the calibration in lib.
func NewCalibrator(ctx context.Context, lib enrich.Library, runNumber uint32) (*Calibrator, error) {
	calibration, err := enrich.ReadCalibration(ctx, lib)
	if err != nil {
		return nil, err
	}
	c := &Calibrator{RemainingCount: steadySampleLimit, lib: lib, calibration: calibration}
	if calibration.RunNumber == runNumber {
		c.RemainingCount = 0
	} else if calibration.CountSamples() < initialSampleLimit {
		c.RemainingCount = initialSampleLimit
	}
	calibration.RunNumber = runNumber
	return c, nil
}

// AddTrack measures the errors of one device's events, which are sorted by time, satisfy IsCalibrationSample and have been learned from.
func (c *Calibrator) AddTrack(ctx context.Context, events []schema.Event) error {
	c.RemainingCount -= len(events)
	for len(events) > 0 {
		n := 1
		for n < len(events) && int64(events[n].Time-events[n-1].Time) < sessionGap.Milliseconds() {
			n++
		}
		if err := c.addSession(ctx, events[:n]); err != nil {
			return err
		}
		events = events[n:]
	}
	return nil
}

func (c *Calibrator) addSession(ctx context.Context, events []schema.Event) error {
	observations := Observations{Operation: Retract}
	for i := range events {
		observations.Add(&events[i])
	}
	var encoded [][]byte
	for _, chunk := range observations.Drain(1) {
		encoded = append(encoded, chunk.Data)
	}
	retraction, err := NewPreview(encoded)
	if err != nil {
		return err
	}
	return enrich.MeasureErrors(ctx, previewLibrary{c.lib, retraction}, events, c.calibration.AddSample)
}

// Save writes the calibration, if it has samples. A retry writes too, since the previous attempt may have crashed before changing the version.
func (c *Calibrator) Save(ctx context.Context) error {
	if c.calibration.CountSamples() == 0 {
		return nil
	}
	return c.lib.PutLearned(ctx, []enrich.Station{{Key: enrich.CalibrationKey, Learned: c.calibration.Append(nil)}})
}

// previewLibrary is a library whose Get returns stations with a Preview applied.
type previewLibrary struct {
	enrich.Library
	preview *Preview
}

func (l previewLibrary) Get(ctx context.Context, keys []enrich.Key, visit func(int, enrich.Station) error) error {
	return l.Library.Get(ctx, keys, func(i int, s enrich.Station) error {
		if err := l.preview.Apply(&s); err != nil {
			return err
		}
		return visit(i, s)
	})
}
