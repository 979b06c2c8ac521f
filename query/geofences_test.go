package query_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/geofence"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

// diamond is a geofence that contains the points at a Manhattan distance from radius/4 to radius degrees.
type diamond struct {
	name             string
	lat, lon, radius float64
}

func (d diamond) containsEvent(e locatedEvent) bool {
	distance := math.Abs(e.lat-d.lat) + math.Abs(math.Remainder(e.lon-d.lon, 360))
	return e.accuracy <= 200 && d.radius/4 < distance && distance < d.radius
}

func (d diamond) saveTo(t testing.TB, e *enginetest.Engine) error {
	formatRing := func(r float64) string {
		return fmt.Sprintf("[[%v,%v],[%v,%v],[%v,%v],[%v,%v]]", d.lon+r, d.lat, d.lon, d.lat+r, d.lon-r, d.lat, d.lon, d.lat-r)
	}
	definitions, err := query.ParseGeofences(strings.NewReader(`{"type":"Polygon","coordinates":[`+formatRing(d.radius)+","+formatRing(d.radius/4)+"]}"), "")
	testutil.RequireNoError(t, err)
	definitions[0].Name = d.name
	_, err = e.Querier.SaveGeofences(t.Context(), definitions)
	return err
}

type locatedEvent struct {
	device, app   string
	day, accuracy int
	lat, lon      float64
}

func sendLocatedEvents(e *enginetest.Engine, events []locatedEvent) {
	var lines []string
	for i, v := range events {
		lines = append(lines, fmt.Sprintf(`{"device":%q,"time":"2026-03-0%dT10:%02d:%02dZ","app":%q,"position":{"lat":%.7f,"lon":%.7f,"accuracy":%d}}`,
			v.device, v.day, i/60%60, i%60, v.app, v.lat, math.Remainder(v.lon, 360), v.accuracy))
	}
	e.MustSendRecords(lines...)
}

func TestGeofenceSegmentsMatchModel(t *testing.T) {
	for _, schemaText := range []string{"mobile", "entity: device\nindexed: [place]", "entity: device\nindexed: [district]", "entity: device\nindexed: [app]"} {
		random := rand.New(rand.NewPCG(3, 4))
		e := enginetest.New(t, enginetest.Options{Schema: schemaText, Clock: enginetest.NewClock("2026-03-05T12:00:00Z")})
		// The largest overlaps more districts than a segment looks up by place.
		diamonds := []diamond{{"small", 10, 180, 0.00200005}, {"medium", 10.001, 179.999, 0.02000005}}
		if schemaText == "mobile" {
			diamonds = append(diamonds, diamond{"large", 10, 180, 0.90000005})
		}
		var events []locatedEvent
		for i := range 900 {
			spread := []float64{0.002, 0.02, 0.6}[i%3]
			events = append(events, locatedEvent{fmt.Sprint("d", i%14+i/600*i), []string{"shop", "maps"}[random.IntN(2)], 1 + random.IntN(4), []int{5, 5, 900}[random.IntN(3)],
				math.Round((10+spread*(2*random.Float64()-1))*1e6) / 1e6, math.Round((180+spread*(2*random.Float64()-1))*1e6) / 1e6})
		}
		sendLocatedEvents(e, events[:800])
		e.Maintain()
		sendLocatedEvents(e, events[800:])
		for _, d := range diamonds {
			d.radius += 4e-7 // no event is on an edge
			testutil.RequireNoError(t, d.saveTo(t, e))
			for where, isMember := range map[string]func(inside []locatedEvent) bool{
				`seen("position.geofence", %q)`:               func(v []locatedEvent) bool { return len(v) > 0 },
				`!seen("position.geofence", [%q, "missing"])`: func(v []locatedEvent) bool { return len(v) == 0 },
				`count("position.geofence", %q) > 2`:          func(v []locatedEvent) bool { return len(v) > 2 },
				`%q in values("position.geofence")`:           func(v []locatedEvent) bool { return len(v) > 0 },
				`days("position.geofence", %q, "2026-03-02T11:00:00Z", "now") >= 2`: func(v []locatedEvent) bool {
					return slices.ContainsFunc(v, func(e locatedEvent) bool { return e.day == 3 }) && slices.ContainsFunc(v, func(e locatedEvent) bool { return e.day == 4 })
				},
				`seen({"position.geofence": %q, "app": "shop"}, "2026-03-02", "2026-03-03")`: func(v []locatedEvent) bool {
					return slices.ContainsFunc(v, func(e locatedEvent) bool { return e.app == "shop" && e.day == 2 })
				},
			} {
				insideByDevice := map[string][]locatedEvent{}
				for _, v := range events {
					if insideByDevice[v.device] = slices.Clip(insideByDevice[v.device]); d.containsEvent(v) {
						insideByDevice[v.device] = append(insideByDevice[v.device], v)
					}
				}
				var expected []string
				for device, inside := range insideByDevice {
					if isMember(inside) {
						expected = append(expected, device)
					}
				}
				s, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: fmt.Sprintf(where, d.name), Members: 1000})
				testutil.RequireNoError(t, err)
				slices.Sort(expected)
				if slices.Sort(s.Members); !slices.Equal(s.Members, expected) || len(expected) == 0 {
					t.Errorf("%s, %s, %s:\n     got %v\nexpected %v", schemaText, d.name, where, s.Members, expected)
				}
			}
		}
	}
}

func TestGeofenceSegmentScansOnlyTheBoundary(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	sendLocatedEvents(e, []locatedEvent{{"inside", "a", 1, 5, 40, 116.5}, {"edge", "a", 1, 5, 40, 116.9999}, {"hole", "a", 1, 5, 40, 116}, {"coarse", "a", 1, 900, 40, 116.5}})
	testutil.RequireNoError(t, diamond{"region", 40, 116, 1}.saveTo(t, e))
	for _, where := range []string{`seen("position.geofence", ["region", "typo"])`, `days("position.geofence", ["region", "typo"]) >= 1`} {
		s, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: where, Explain: true})
		testutil.RequireNoError(t, err)
		if s.Count != 2 || s.Explanation.Sure != 1 || s.Explanation.Scanned != 1 || !slices.Equal(s.Warnings, []string{`no geofence "typo" was found`}) {
			t.Errorf("%s: got %+v with %+v", where, s, s.Explanation)
		}
	}
}

func listProfileGeofences(t *testing.T, e *enginetest.Engine) string {
	t.Helper()
	p, err := e.Querier.GetProfile(t.Context(), newSubject("device", "d"), query.ProfileOptions{})
	testutil.RequireNoError(t, err)
	return fmt.Sprint(p.Dimensions[schema.GeofenceName].Latest)
}

func TestGeofenceSaveIsAtomicUnderFailedWrites(t *testing.T) {
	errKilled := errors.New("killed")
	for failAt, isSaved := 0, false; !isSaved; failAt++ {
		remainingWrites := math.MaxInt
		s := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(storetest.Write) error {
			if remainingWrites--; remainingWrites < 0 {
				return errKilled
			}
			return nil
		}}
		e := enginetest.New(t, enginetest.Options{Store: s, Clock: enginetest.NewClock("2026-03-05T12:00:00Z")})
		sendLocatedEvents(e, []locatedEvent{{"d", "a", 1, 5, 40, 116.5}})
		testutil.RequireNoError(t, diamond{"area", 40, 116, 1}.saveTo(t, e))
		remainingWrites = failAt
		isSaved = diamond{"area", 40, 116, 0.8}.saveTo(t, e) == nil
		remainingWrites, e = math.MaxInt, e.Restart()
		if actual := listProfileGeofences(t, e); actual != "[area]" {
			t.Fatalf("after a failure at write %d, the geofences are %s", failAt, actual)
		}
		e.Options.Clock.Advance(2 * time.Hour)
		testutil.RequireNoError(t, e.Querier.DeleteGeofence(t.Context(), "area"))
		testutil.RequireNoError(t, s.Scan(t.Context(), store.Control, store.NewFullSplit(), func(c store.Cell) error {
			if geofence.OwnsRow(c.Row) && string(c.Value) != "{}" {
				t.Errorf("after a failure at write %d and a deletion, row %q has the column %q", failAt, c.Row, c.Column)
			}
			return nil
		}))
	}
}

func TestStaleCatalogReadsReplacedGeofence(t *testing.T) {
	writer := enginetest.New(t, enginetest.Options{LeaseDuration: time.Minute})
	sendLocatedEvents(writer, []locatedEvent{{"d", "a", 1, 5, 40, 116.5}})
	testutil.RequireNoError(t, errors.Join(diamond{"replaced", 40, 116, 1}.saveTo(t, writer), diamond{"deleted", 40, 116, 1}.saveTo(t, writer)))
	reader := enginetest.New(t, writer.Options)
	_, err := reader.Querier.ListGeofences(t.Context())
	testutil.RequireNoError(t, errors.Join(err, diamond{"replaced", 40, 116, 0.9}.saveTo(t, writer), writer.Querier.DeleteGeofence(t.Context(), "deleted")))
	if actual := listProfileGeofences(t, reader); actual != "[replaced]" {
		t.Errorf("with a stale catalog, the geofences are %s", actual)
	}
	testutil.RequireNoError(t, diamond{"added", 40, 116, 1}.saveTo(t, writer))
	_, err = reader.Journal.Refresh(t.Context())
	testutil.RequireNoError(t, err)
	if actual := listProfileGeofences(t, reader); actual != "[added replaced]" {
		t.Errorf("with a current catalog, the geofences are %s", actual)
	}
}
