package geofence

import (
	"github.com/paulmach/orb"
	"github.com/paulmach/orb/clip"
	"github.com/paulmach/orb/planar"
)

// coverage is how much of a cell is inside polygons. That of a union is the maximum.
type coverage uint8

const (
	notCovered coverage = iota
	// partlyCovered means that an edge passes within cellMargin of the cell.
	partlyCovered
	fullyCovered
)

// cellMargin, in degrees, exceeds the rounding errors of clipping and of assigning a position to a cell.
const cellMargin = 1e-6

// raster divides bound into side by side cells, row by row from the south-west. side is a power of two.
type raster struct {
	bound orb.Bound
	side  int
	cells []coverage
}

func newRaster(bound orb.Bound, side int) *raster {
	return &raster{bound, side, make([]coverage, side*side)}
}

// getCoverage requires a point that is strictly inside r.bound.
func (r *raster) getCoverage(point orb.Point) coverage {
	toIndex := func(axis int) int {
		return int((point[axis] - r.bound.Min[axis]) / (r.bound.Max[axis] - r.bound.Min[axis]) * float64(r.side))
	}
	return r.cells[toIndex(1)*r.side+toIndex(0)]
}

func (r *raster) getCorner(column, row int) orb.Point {
	b, side := r.bound, float64(r.side)
	return orb.Point{b.Min[0] + (b.Max[0]-b.Min[0])*float64(column)/side, b.Min[1] + (b.Max[1]-b.Min[1])*float64(row)/side}
}

func (r *raster) addPolygons(polygons orb.MultiPolygon) {
	for _, p := range polygons {
		r.addSquare(p, 0, 0, r.side)
	}
}

// addSquare clips p to a square of cells, and subdivides it only while an edge crosses it, so the cost follows the boundary.
func (r *raster) addSquare(p orb.Polygon, column, row, side int) {
	square := orb.Bound{Min: r.getCorner(column, row), Max: r.getCorner(column+side, row+side)}.Pad(cellMargin)
	if !square.Intersects(p.Bound()) {
		return
	}
	p = clip.Polygon(square, p.Clone())
	c := partlyCovered
	switch {
	case hasInteriorEdge(p, square):
		for quadrant := 0; quadrant < 4 && side > 1; quadrant++ {
			r.addSquare(p, column+quadrant%2*side/2, row+quadrant/2*side/2, side/2)
		}
		if side > 1 {
			return
		}
	case planar.PolygonContains(p, square.Center()):
		c = fullyCovered
	default:
		return
	}
	for i := range side * side {
		cell := &r.cells[(row+i/side)*r.side+column+i%side]
		*cell = max(*cell, c)
	}
}

// hasInteriorEdge reports whether p, which is clipped to square, has an edge that does not lie along a side of square.
func hasInteriorEdge(p orb.Polygon, square orb.Bound) bool {
	const tolerance = cellMargin / 100 // an intersection with a side can be rounded
	for _, r := range p {
		for i := 1; i < len(r); i++ {
			if edge := (orb.Bound{Min: r[i], Max: r[i]}).Extend(r[i-1]); edge.Intersects(square.Pad(-tolerance)) {
				return true
			}
		}
	}
	return false
}
