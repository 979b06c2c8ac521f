// Package geofence stores named polygons, and finds those that contain a position or overlap a place.
package geofence

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/paulmach/orb"

	"spoor/internal/wire"
	"spoor/store"
)

const (
	// unitsPerDegree is the precision of an event's position.
	unitsPerDegree = 1e7
	halfTurn       = 180 * unitsPerDegree
	fullTurn       = 2 * halfTurn
	outlineFormat  = 1
)

// position is a longitude and a latitude in units of 1e-7 degrees, so that a shift by fullTurn is exact.
type position [2]int64

func (p position) toPoint() orb.Point {
	return orb.Point{float64(p[0]) / unitsPerDegree, float64(p[1]) / unitsPerDegree}
}

type (
	// ring is closed: its last position equals its first.
	ring []position
	// polygon is an exterior ring followed by its holes.
	polygon []ring
	// outline is a geofence's polygons, with the longitudes that were saved.
	outline []polygon
)

func (o outline) countPoints() (count int) {
	for _, p := range o {
		for _, r := range p {
			count += len(r)
		}
	}
	return count
}

func (o outline) encode() []byte {
	encoded, previous := binary.AppendUvarint([]byte{outlineFormat}, uint64(len(o))), position{}
	for _, p := range o {
		encoded = binary.AppendUvarint(encoded, uint64(len(p)))
		for _, r := range p {
			encoded = binary.AppendUvarint(encoded, uint64(len(r)))
			for _, next := range r {
				encoded = binary.AppendVarint(binary.AppendVarint(encoded, next[0]-previous[0]), next[1]-previous[1])
				previous = next
			}
		}
	}
	return slices.Clone(encoded) // a load holds many outlines, so spare capacity is released
}

func decodeOutline(encoded []byte) (outline, error) {
	r, previous := wire.NewReader(encoded), position{}
	readCount := func(minCount int) int {
		count := r.ReadCount()
		if count < minCount {
			r.MarkCorrupt()
		}
		return count
	}
	if r.Byte() != outlineFormat {
		r.MarkCorrupt()
	}
	o := make(outline, readCount(1))
	for i := range o {
		o[i] = make(polygon, readCount(1))
		for j := range o[i] {
			o[i][j] = make(ring, readCount(minRingPoints))
			for k := range o[i][j] {
				previous = position{previous[0] + r.ReadInt(), previous[1] + r.ReadInt()}
				o[i][j][k] = previous
			}
		}
	}
	if r.IsCorrupt() || r.Len() > 0 {
		return nil, fmt.Errorf("%w: invalid geofence outline", store.ErrCorrupt)
	}
	return o, nil
}

// unwrap returns the polygons on a plane whose longitudes continue past ±180, so that no edge jumps at the antimeridian. Of the planes
// centred on longitudes 0 and 180, it uses the one on which they are narrower. It modifies o.
func (o outline) unwrap() (narrowest orb.MultiPolygon, bound orb.Bound) {
	for _, p := range o {
		for _, r := range p {
			r.unwrap()
		}
	}
	for _, centre := range [...]int64{0, halfTurn} {
		plane := make(orb.MultiPolygon, len(o))
		for i, p := range o {
			exteriorCentre := p[0].getCentreLongitude()
			exteriorCentre += findShift(exteriorCentre, centre)
			for _, r := range p {
				plane[i] = append(plane[i], r.toShiftedRing(findShift(r.getCentreLongitude(), exteriorCentre)))
			}
		}
		if b := plane.Bound(); narrowest == nil || getWidth(b) < getWidth(bound)-1/unitsPerDegree {
			narrowest, bound = plane, b
		}
		if getWidth(bound) <= 180 {
			break
		}
	}
	return narrowest, bound
}

func getWidth(b orb.Bound) float64 { return b.Max[0] - b.Min[0] }

// findShift returns the multiple of fullTurn that moves longitude nearest to target.
func findShift(longitude, target int64) int64 {
	return int64(math.RoundToEven(float64(target-longitude)/fullTurn)) * fullTurn
}

func (r ring) getCentreLongitude() int64 {
	west, east := r[0][0], r[0][0]
	for _, p := range r {
		west, east = min(west, p[0]), max(east, p[0])
	}
	return (west + east) / 2
}

func (r ring) toShiftedRing(shift int64) orb.Ring {
	shifted := make(orb.Ring, len(r))
	for i, p := range r {
		shifted[i] = position{p[0] + shift, p[1]}.toPoint()
	}
	return shifted
}

// unwrap makes each edge that spans over 180 degrees cross the antimeridian instead, in place. It leaves r as it is if that would not
// close it, or if r already has longitudes past ±180.
func (r ring) unwrap() {
	if slices.ContainsFunc(r, func(p position) bool { return max(p[0], -p[0]) > halfTurn }) {
		return
	}
	shifts, edgeCount := make([]int64, len(r)), len(r)-1
	for i := 1; i < len(r); i++ {
		from, to := r[i-1][0], r[i][0]
		// An edge from -180 to 180 that follows or precedes one along the antimeridian is a side of a band around the world.
		isBandSide := max(to-from, from-to) == fullTurn && (r[(i+edgeCount-2)%edgeCount][0] == from || r[(i+1)%edgeCount][0] == to)
		if shifts[i] = shifts[i-1]; !isBandSide {
			shifts[i] += findShift(to, from)
		}
	}
	for i := 0; i < len(r) && shifts[edgeCount] == 0; i++ {
		r[i][0] += shifts[i]
	}
}
