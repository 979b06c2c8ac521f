package geofence

import (
	"context"
	"math"
	"math/bits"
	"slices"

	"github.com/paulmach/orb"

	"spoor/schema"
	"spoor/store/journal"
)

// boundIndex is a hierarchical grid of bounding boxes. A box is listed in the few cells that it overlaps, at a level whose cells are no
// smaller than it.
type boundIndex struct {
	cells map[gridCell][]int32
	// usedLevels has bit n set if level n has a box.
	usedLevels uint32
}

// gridCell is a square whose side is 512 / 2^level degrees.
type gridCell struct{ level, column, row int32 }

const maxGridLevel = 20

func findGridCell(level int, point orb.Point) gridCell {
	scale := float64(int(1)<<level) / 512
	return gridCell{int32(level), int32(math.Floor(point[0] * scale)), int32(math.Floor(point[1] * scale))}
}

func (x *boundIndex) addBound(b orb.Bound, id int) {
	level := maxGridLevel
	for level > 0 && max(getWidth(b), b.Max[1]-b.Min[1]) > 512/float64(int(1)<<level) {
		level -= 2 // fewer levels make a search faster
	}
	if x.cells == nil {
		x.cells = map[gridCell][]int32{}
	}
	x.usedLevels |= 1 << level
	for _, shift := range longitudeShifts {
		west, east := b.Min[0]-float64(shift)-cellMargin, b.Max[0]-float64(shift)+cellMargin
		if west > 180 || east < -180 {
			continue
		}
		first, last := findGridCell(level, orb.Point{west, b.Min[1]}), findGridCell(level, orb.Point{east, b.Max[1]})
		for cell := first; cell.column <= last.column; cell.column++ {
			for cell.row = first.row; cell.row <= last.row; cell.row++ {
				if ids := x.cells[cell]; len(ids) == 0 || ids[len(ids)-1] != int32(id) {
					x.cells[cell] = append(ids, int32(id))
				}
			}
		}
	}
}

// appendCandidates appends distinct ids, among which is that of every box that contains point.
func (x *boundIndex) appendCandidates(ids []int32, point orb.Point) []int32 {
	for levels := x.usedLevels; levels != 0; levels &= levels - 1 {
		ids = append(ids, x.cells[findGridCell(bits.TrailingZeros32(levels), point)]...)
	}
	return ids
}

// Annotate sets the Geofences of events that were read with the projection dimensions, if that is nil or includes schema.GeofenceName.
func (r *Registry) Annotate(ctx context.Context, st *journal.State, dimensions []string, events []*schema.Event) error {
	if dimensions != nil && !slices.Contains(dimensions, schema.GeofenceName) {
		return nil
	}
	c, err := r.GetCatalog(ctx, st)
	if err != nil || len(c.entries) == 0 {
		return err
	}
	var previous *schema.Event
	ids := make([]int32, 0, 16)
	for _, e := range events {
		switch p := &e.Position; {
		case !p.HasPlace():
			continue
		case previous != nil && previous.Position.Lat == p.Lat && previous.Position.Lon == p.Lon:
			e.Geofences = previous.Geofences
		default:
			if ids, err = c.findContaining(ctx, ids, p); err != nil {
				return err
			}
			e.Geofences = c.listNames(ids)
		}
		previous = e
	}
	return nil
}

// findContaining overwrites buffer with the indexes of the entries that contain p. It loads only the shapes whose bounds do.
func (c *Catalog) findContaining(ctx context.Context, buffer []int32, p *schema.Position) ([]int32, error) {
	candidates := c.index.appendCandidates(buffer[:0], position{int64(p.Lon), int64(p.Lat)}.toPoint())
	containing := candidates[:0]
	for _, id := range candidates {
		e := &c.entries[id]
		if !isInBound(e.getBound(), p, func(orb.Point) bool { return true }) {
			continue
		}
		s, err := c.registry.loadShape(ctx, e)
		if err != nil {
			return nil, err
		}
		if s.containsPosition(p) {
			containing = append(containing, id)
		}
	}
	return containing, nil
}

func (c *Catalog) listNames(ids []int32) *[]schema.Value {
	switch len(ids) {
	case 0:
		return nil
	case 1:
		return &c.values[ids[0]]
	}
	names := make([]schema.Value, len(ids))
	for i, id := range ids {
		names[i] = c.values[id][0]
	}
	return &names
}
