// Package sim generates stations and device tracks for the tests of locating, learning and importing.
package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"spoor/enrich"
	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/enrich/learn"
	"spoor/schema"
	"spoor/store/storetest"
)

var (
	Munich   = geo.Point{Lat: 481371000, Lon: 115754000}
	Berlin   = geo.Point{Lat: 525200000, Lon: 134050000}
	BaseTime = schema.FromTime(time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC))
	TestCell = schema.CellID{Radio: schema.LTE, MCC: 262, MNC: 1, Area: 1200, Cell: 0x1234501}
)

func OffsetPoint(p geo.Point, east, north float64) geo.Point {
	return geo.NewProjection(p).Unproject(geo.Vec{X: east, Y: north})
}

func AddDays(n float64) schema.Time { return BaseTime + schema.Time(n*86_400_000) }

// Fixture is an in-memory library with helpers to write and query it.
type Fixture struct {
	testing.TB
	Lib       enrich.Library
	RunNumber uint32
}

func NewFixture(t testing.TB) *Fixture {
	return &Fixture{TB: t, Lib: enrich.NewStoreLibrary(storetest.NewMemory())}
}

func (f *Fixture) RequireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *Fixture) PutStation(key enrich.Key, at geo.Point, radius int32) {
	f.RequireNoError(f.Lib.PutImported(f.Context(), []enrich.Station{{Key: key, Imported: enrich.Imported{Lat: at.Lat, Lon: at.Lon, Radius: radius}}}))
}

func EncodeObservations(events []schema.Event, shards int) [][][]byte {
	var o learn.Observations
	for i := range events {
		o.Add(&events[i])
	}
	encoded := make([][][]byte, shards)
	for _, p := range o.Drain(shards) {
		encoded[p.Shard] = append(encoded[p.Shard], p.Data)
	}
	return encoded
}

func (f *Fixture) LearnEvents(events ...schema.Event) (changed []enrich.Key) {
	f.Helper()
	f.RunNumber++
	for _, shard := range EncodeObservations(events, 3) {
		keys, err := learn.Apply(f.Context(), f.Lib, f.RunNumber, shard)
		f.RequireNoError(err)
		changed = append(changed, keys...)
	}
	return changed
}

// Calibrate calibrates radii from tracks that LearnEvents has learned from, as the same maintenance run.
func (f *Fixture) Calibrate(tracks ...[]schema.Event) {
	f.Helper()
	c, err := learn.NewCalibrator(f.Context(), f.Lib, f.RunNumber)
	f.RequireNoError(err)
	for _, track := range tracks {
		f.RequireNoError(c.AddTrack(f.Context(), track[:min(len(track), c.RemainingCount)]))
	}
	f.RequireNoError(c.Save(f.Context()))
}

func (f *Fixture) NewLocator() *enrich.Locator {
	return enrich.NewLocator(f.Lib, enrich.DefaultCacheBytes)
}

func (f *Fixture) FillEvent(e schema.Event) schema.Position {
	f.Helper()
	events := []schema.Event{e}
	f.RequireNoError(f.NewLocator().Fill(f.Context(), events))
	return events[0].Position
}

func (f *Fixture) RefineTrack(track []schema.Event) []enrich.Change {
	f.Helper()
	changes, err := f.NewLocator().Refine(f.Context(), [][]schema.Event{track})
	f.RequireNoError(err)
	return changes
}

// AssertPosition checks that Fill and Refine both locate e within tolerance, and their radius, of expected. If expected is zero, neither
// may locate it.
func (f *Fixture) AssertPosition(e schema.Event, expected geo.Point, tolerance float64) {
	f.Helper()
	track := []schema.Event{e}
	f.RefineTrack(track)
	for method, p := range map[string]schema.Position{"Fill": f.FillEvent(e), "Refine": track[0].Position} {
		if distance := geo.FromPosition(&p).DistanceTo(expected); (p.Source == schema.NoSource) != (expected == geo.Point{}) || distance > tolerance || distance > p.Radius() {
			f.Errorf("%s returned %+v, which is %.0f m from %v", method, p, distance, expected)
		}
	}
}

func (f *Fixture) DescribeStation(key enrich.Key) *enrich.Description {
	f.Helper()
	d, err := enrich.DescribeStation(f.Context(), f.Lib, key)
	f.RequireNoError(err)
	return d
}

// NewScanEvent returns an event that observed macs at equal signal levels.
func NewScanEvent(eventTime schema.Time, macs ...schema.MAC) schema.Event {
	e := schema.Event{Entity: "listener", Time: eventTime}
	for _, mac := range macs {
		e.WiFi = append(e.WiFi, schema.WiFi{BSSID: mac, RSSI: -60})
	}
	return e
}

func WithCell(e schema.Event, c schema.CellID) schema.Event {
	e.Cells = append(e.Cells, schema.Cell{CellID: c, RSSI: -90})
	return e
}

func WithGPS(e schema.Event, device string, at geo.Point) schema.Event {
	lat, lon := at.Degrees()
	e.Entity, e.Position = device, schema.NewGPSFix(lat, lon, 10)
	return e
}

// GenerateGPSEvents returns three GPS events near a point for each device.
func GenerateGPSEvents(name string, devices int, at geo.Point, eventTime schema.Time, macs ...schema.MAC) (events []schema.Event) {
	for i := range 3 * devices {
		events = append(events, WithGPS(NewScanEvent(eventTime+schema.Time(i)*60_000, macs...), fmt.Sprint(name, i/3), OffsetPoint(at, float64(i%3*10-10), float64(i%2*10))))
	}
	return events
}

// GenerateTrack returns n events, 3 s apart, on a circular road with an access point every 60 m. Each has its true position as a GPS fix.
func GenerateTrack(random *rand.Rand, centre geo.Point, device string, start schema.Time, speed float64, n int) []schema.Event {
	const ring, spacing = 6000.0, 60.0
	computePoint := func(distance float64) geo.Point {
		sin, cos := math.Sincos(distance / ring * 2 * math.Pi)
		return OffsetPoint(centre, cos*ring/2/math.Pi, sin*ring/2/math.Pi)
	}
	events, offset := make([]schema.Event, n), ring+random.Float64()*ring
	for i := range events {
		distance, e := offset+float64(i)*3*speed, NewScanEvent(start+schema.Time(i)*3000)
		for ap := int(distance/spacing) - 2; ap <= int(distance/spacing)+3; ap++ {
			if level := -35 - 25*math.Log10(10+math.Abs(distance-float64(ap)*spacing)) + 4*random.NormFloat64(); level > -88 {
				e.WiFi = append(e.WiFi, schema.WiFi{BSSID: schema.MAC(1 + ap%int(ring/spacing)), RSSI: int16(level)})
			}
		}
		cell := TestCell
		cell.Cell += uint64(math.Mod(distance, ring) / 1000)
		events[i] = WithGPS(WithCell(e, cell), device, computePoint(distance))
	}
	return events
}

func NewRandom(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// SpyLibrary counts a library's reads of stations, and injects errors.
type SpyLibrary struct {
	enrich.Library
	Gets, Keys, Scans int
	GetErr, PutErr    error
}

func (l *SpyLibrary) Get(ctx context.Context, keys []enrich.Key, visit func(int, enrich.Station) error) error {
	if !slices.Contains(keys, enrich.CalibrationKey) {
		l.Gets, l.Keys = l.Gets+1, l.Keys+len(keys)
	}
	if l.GetErr != nil {
		return l.GetErr
	}
	return l.Library.Get(ctx, keys, visit)
}

func (l *SpyLibrary) Scan(ctx context.Context, visit func(enrich.Station) error) error {
	l.Scans++
	return l.Library.Scan(ctx, visit)
}

func (l *SpyLibrary) PutLearned(ctx context.Context, stations []enrich.Station) error {
	if l.PutErr != nil {
		return errors.Join(l.Library.PutLearned(ctx, stations[:len(stations)/2]), l.PutErr)
	}
	return l.Library.PutLearned(ctx, stations)
}

// ReadRecords returns each encoded learned record, with the run number and changed flag cleared.
func (f *Fixture) ReadRecords() map[enrich.Key]string {
	all := map[enrich.Key]string{}
	f.RequireNoError(f.Lib.Scan(f.Context(), func(s enrich.Station) error {
		var r coverage.Record
		if len(s.Learned) > enrich.MaxLearnedBytes {
			f.Errorf("%v has %d bytes", s.Key, len(s.Learned))
		}
		err := r.Decode(s.Learned)
		r.RunNumber, r.Changed = 0, false
		all[s.Key] = string(r.Append(nil))
		return err
	}))
	return all
}
