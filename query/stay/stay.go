// Package stay finds the periods in which a device remained at one location, from its positions and their radii.
package stay

import (
	"math"
	"time"

	"spoor/schema"
)

// Options define a stay.
type Options struct {
	// Radius is the distance in metres from a stay's centre within which the device remains.
	Radius      float64
	MinDuration time.Duration
	// MaxGap is the longest interval between two consecutive fixes of a stay.
	MaxGap time.Duration
}

// DefaultOptions has a MaxGap that spans a night without events, but not the interval between two working days.
func DefaultOptions() Options {
	return Options{Radius: 100, MinDuration: 5 * time.Minute, MaxGap: 14 * time.Hour}
}

const (
	// maxFixRadius is the radius in metres above which a fix is ignored: it is consistent with any location in a city.
	maxFixRadius = 5000
	// minFixRadius limits the weight of one fix, and applies to a GPS fix that states no accuracy.
	minFixRadius = 10
	// maxExcursion is the longest absence that does not end a stay.
	maxExcursion = 5 * time.Minute
	// minTravelSpeed and maxTravelSpeed bound the speed of a local journey, in m/s.
	minTravelSpeed, maxTravelSpeed = 1, 50
)

func toMillis(d time.Duration) schema.Time { return schema.Time(d.Milliseconds()) }

// ExpandWindow returns the window of the events that determine the stays in w, since a stay can cross a bound between two fixes.
func (o Options) ExpandWindow(w schema.Window) schema.Window {
	margin := toMillis(max(o.MaxGap, o.MinDuration))
	return schema.Window{From: max(w.From-margin, 0), To: min(w.To+margin, schema.MaxTime)}
}

// IsVisit reports whether s lasted for MinDuration, and too long for a device in transit to cross the circles of its fixes.
func (o Options) IsVisit(s *Stay) bool {
	isSufficient := func(duration schema.Time, radius float64) bool {
		return duration >= toMillis(o.MinDuration) && (radius <= o.Radius/2 || float64(duration)/1000 >= 4*radius/minTravelSpeed)
	}
	return isSufficient(s.End-s.Start, s.maxRadius) || s.preciseStart != 0 && isSufficient(s.preciseEnd-s.preciseStart, s.Accuracy)
}

// Stay is a run of fixes at one location. It can be a single fix.
type Stay struct {
	// Start and End are the times of its first and last fixes.
	Start, End schema.Time
	// StartOffset is the number of events in the millisecond Start that precede the first fix.
	StartOffset int
	// Departure is the time of the first later fix that is not part of it, or 0.
	Departure schema.Time
	Centroid
	// MarkedCount is the number of marked events from its first fix to its last.
	MarkedCount int64
	// IsCentreMatch is the result of Detector.MatchesCentre for the fix nearest to its centre.
	IsCentreMatch bool

	centralFix   Centroid
	markedBefore int64 // the detector's count before the first fix
	// preciseStart and preciseEnd are Start and End for the fixes whose radius is within Options.Radius.
	preciseStart, preciseEnd schema.Time
	maxRadius                float64
}

// Clip returns the part of s that is in w, and whether there is one.
func (s *Stay) Clip(w schema.Window) (start, end schema.Time, overlaps bool) {
	start, end = max(s.Start, w.From), min(s.End, w.To)
	return start, end, start < end || s.Start == s.End && w.Contains(s.Start)
}

// Centroid is the mean of positions, weighted by their precision. The zero value is empty.
type Centroid struct {
	Lat, Lon float64
	// Accuracy is the smallest radius among the positions, in metres.
	Accuracy float64

	weight   float64
	hasPlace bool
}

func newCentroid(p *schema.Position) Centroid {
	c := Centroid{Accuracy: p.Radius(), weight: math.Pow(max(p.Radius(), minFixRadius), -2), hasPlace: p.HasPlace()}
	c.Lat, c.Lon = p.Degrees()
	return c
}

// Merge adds the positions of other. Positions that have a place supersede those that have none, since a cell tower's bias does not
// average out.
func (c *Centroid) Merge(other Centroid) {
	if c.isEmpty() || other.hasPlace && !c.hasPlace {
		*c = other
	} else if other.hasPlace == c.hasPlace {
		c.weight += other.weight
		fraction := other.weight / c.weight
		c.Lat += (other.Lat - c.Lat) * fraction
		c.Lon = math.Remainder(c.Lon+math.Remainder(other.Lon-c.Lon, 360)*fraction, 360)
		c.Accuracy = min(c.Accuracy, other.Accuracy)
	}
}

func (c *Centroid) isEmpty() bool { return c.weight == 0 }

// DistanceTo returns the distance in metres.
func (c *Centroid) DistanceTo(other *Centroid) float64 {
	return schema.DistanceMetres(c.Lat, c.Lon, other.Lat, other.Lon)
}

// ToPosition returns c as an event's position, which has a place if any of c's positions has one.
func (c *Centroid) ToPosition() schema.Position { return schema.NewGPSFix(c.Lat, c.Lon, c.Accuracy) }
