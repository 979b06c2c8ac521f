// Package coverage models where a station is observed: tiles of summed observations, their stored form and their classification.
package coverage

import (
	"math"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"spoor/enrich/internal/geo"
	"spoor/schema"
)

const (
	MaxTiles     = 64
	unitsPerStep = 100 // the grid counts in steps of 1e-5 degrees, about a metre
	finestShift  = 3   // the smallest tile's side is 8 steps
	maxLevel     = 23  // at this level, one tile covers the Earth
)

// Hour is a time in hours since 1970.
type Hour uint32

const (
	day  Hour = 24
	year      = 365 * day
)

func ToHour(t schema.Time) Hour { return Hour(max(t, 0) / 3_600_000) }

// DeviceFilter is a Bloom filter of device ids, with 2 bits for each. It is too small to identify a device.
type DeviceFilter uint32

func NewDeviceFilter(device string) DeviceFilter {
	h := xxh3.HashString(device)
	first := h % 32
	return 1<<first | 1<<((first+1+(h>>32)%31)%32)
}

// Count estimates the number of devices. It distinguishes one from several with high probability.
func (f DeviceFilter) Count() float64 {
	set := float64(bits.OnesCount32(uint32(f)))
	if set <= 8 {
		return math.Ceil(set / 2)
	}
	return -16 * math.Log(1-set/32.5)
}

// containsAll reports whether every device in other is probably in w.
func (f DeviceFilter) containsAll(other DeviceFilter) bool { return other&^f == 0 }

// Tile sums the observations of a station in one grid square. Merging is commutative and associative.
type Tile struct {
	key                uint64 // the tile's grid row, then its grid column
	Count, sumX, sumY  uint64 // the observation count, and coordinate sums in steps from 180°W and the south pole
	rssiCount          uint64 // the number of observations with a signal level
	sumRSSI, sumSquare uint64 // the sum of the negated signal levels, and of their squares
	First, Last        Hour
	Devices            DeviceFilter
}

// NewTile returns the finest tile that contains one observation, with no signal level.
func NewTile(at geo.Point, hour Hour, devices DeviceFilter) Tile {
	x := uint64(int64(at.Lon)+geo.MaxLongitude+unitsPerStep/2) / unitsPerStep
	y := uint64(int64(at.Lat)+geo.MaxLongitude/2+unitsPerStep/2) / unitsPerStep
	return Tile{key: y>>finestShift<<32 | x>>finestShift, Count: 1, sumX: x, sumY: y, First: hour, Last: hour, Devices: devices}
}

func (t Tile) WithRSSI(rssi int16) Tile {
	if IsValidRSSI(rssi) {
		t.rssiCount, t.sumRSSI, t.sumSquare = 1, uint64(-rssi), uint64(-rssi)*uint64(-rssi)
	}
	return t
}

func (t *Tile) Merge(u *Tile) {
	t.Count, t.sumX, t.sumY = t.Count+u.Count, t.sumX+u.sumX, t.sumY+u.sumY
	t.rssiCount, t.sumRSSI, t.sumSquare = t.rssiCount+u.rssiCount, t.sumRSSI+u.sumRSSI, t.sumSquare+u.sumSquare
	t.First, t.Last, t.Devices = min(t.First, u.First), max(t.Last, u.Last), t.Devices|u.Devices
}

func (t *Tile) computeMean() geo.Point {
	scale := unitsPerStep / float64(t.Count)
	return geo.Point{Lat: int32(float64(t.sumY)*scale - geo.MaxLongitude/2), Lon: int32(float64(t.sumX)*scale - geo.MaxLongitude)}
}

// computeParentKey returns the key of the enclosing tile, the given number of levels coarser.
func computeParentKey(key uint64, rssiCount uint8) uint64 {
	return key>>32>>rssiCount<<32 | uint64(uint32(key)>>rssiCount)
}

// grid is a station's observations at the finest level that needs at most
// maxTiles. Each level doubles a tile's side.
type grid struct {
	level uint8
	tiles []Tile // the tiles, sorted by key
}

// computeSide returns a tile's height in metres. Its width is smaller away from the equator.
func (g *grid) computeSide() float64 {
	return float64(uint64(1)<<(finestShift+g.level)) * unitsPerStep * geo.MetresPerUnit
}

// add merges in a tile of the given level, which is no coarser than the grid's.
func (g *grid) add(t *Tile, level uint8) {
	key := computeParentKey(t.key, g.level-level)
	i := 0
	for i < len(g.tiles) && g.tiles[i].key < key {
		i++
	}
	if i < len(g.tiles) && g.tiles[i].key == key {
		g.tiles[i].Merge(t)
		return
	}
	g.tiles = slices.Insert(g.tiles, i, *t)
	g.tiles[i].key = key
	for len(g.tiles) > MaxTiles {
		g.coarsen()
	}
}

func (g *grid) merge(other *grid) {
	if len(g.tiles) == 0 {
		g.level, g.tiles = other.level, append(g.tiles, other.tiles...)
		return
	}
	for g.level < other.level {
		g.coarsen()
	}
	for i := range other.tiles {
		g.add(&other.tiles[i], other.level)
	}
}

func (g *grid) coarsen() {
	g.level++
	var order [MaxTiles + 1]uint64 // keys use 55 bits, and the low 8 hold an index
	for i := range g.tiles {
		order[i] = computeParentKey(g.tiles[i].key, 1)<<8 | uint64(i)
	}
	slices.Sort(order[:len(g.tiles)])
	var children [MaxTiles + 1]Tile
	count := copy(children[:], g.tiles)
	g.tiles = g.tiles[:0]
	for _, entry := range order[:count] {
		child := &children[entry&0xff]
		child.key = entry >> 8
		if last := len(g.tiles) - 1; last >= 0 && g.tiles[last].key == child.key {
			g.tiles[last].Merge(child)
		} else {
			g.tiles = append(g.tiles, *child)
		}
	}
}

// History holds a station's observations from the year of the newest one and the previous year. Whole years expire at once, which keeps the
// result independent of arrival order.
type History struct {
	OptedOut bool
	year     Hour    // the newest observation's year, counted from 1970
	grids    [2]grid // the grids of that year and of the previous year
}

func (h *History) reset() {
	*h = History{grids: [2]grid{{tiles: h.grids[0].tiles[:0]}, {tiles: h.grids[1].tiles[:0]}}}
}

func (h *History) OptOut() {
	h.reset()
	h.OptedOut = true
}

// getGridForYear returns the grid for year y, or nil if y has expired or the station opted out.
func (h *History) getGridForYear(y Hour) *grid {
	if h.OptedOut || y+1 < h.year {
		return nil
	}
	for range min(max(y, h.year)-h.year, 2) {
		h.grids = [2]grid{{tiles: h.grids[1].tiles[:0]}, h.grids[0]}
	}
	h.year = max(h.year, y)
	return &h.grids[h.year-y]
}

func (h *History) Add(t *Tile) {
	if g := h.getGridForYear(t.Last / year); g != nil {
		g.add(t, 0)
	}
}

func (h *History) Merge(other *History) {
	if other.OptedOut {
		h.OptOut()
	}
	for age := range other.grids {
		if from := &other.grids[age]; len(from.tiles) > 0 {
			if g := h.getGridForYear(other.year - Hour(age)); g != nil {
				g.merge(from)
			}
		}
	}
}

// Coarsen halves the resolution of one year, the older while it has over a quarter of maxTiles.
func (h *History) Coarsen() { h.grids[encodeFlag(len(h.grids[1].tiles) > MaxTiles/4, 1)].coarsen() }

// TileCapacity returns the number of tiles that h has allocated.
func (h *History) TileCapacity() int { return cap(h.grids[0].tiles) + cap(h.grids[1].tiles) }

// Remove subtracts an erased device's observations, other, from h or, if discard is set, deletes their tiles. It also deletes the tiles that
// have only that device.
func (h *History) Remove(other *History, discard bool) { h.remove(other, discard, true) }

// Retract subtracts the observations of other from h, and keeps the remaining observations of their devices.
func (h *History) Retract(other *History) { h.remove(other, false, false) }

func (h *History) remove(other *History, discard, deleteDeviceTiles bool) {
	if h.OptedOut {
		return
	}
	for age := range other.grids {
		from := &other.grids[age]
		if targetAge := int(h.year) - int(other.year) + age; len(from.tiles) > 0 && targetAge >= 0 && targetAge < len(h.grids) {
			h.grids[targetAge].remove(from, discard)
		}
		// The device's other tiles are from events that have since expired.
		for i := range from.tiles {
			if device := from.tiles[i].Devices; deleteDeviceTiles && device.Count() == 1 {
				for j := range h.grids {
					h.grids[j].tiles = slices.DeleteFunc(h.grids[j].tiles, func(t Tile) bool { return t.Devices == device })
				}
			}
		}
	}
	if len(h.grids[0].tiles) == 0 && len(h.grids[1].tiles) > 0 { // the stored form requires tiles in the newer year
		h.year, h.grids = h.year-1, [2]grid{h.grids[1], {tiles: h.grids[0].tiles}}
	}
}

func (h *History) IsEmpty() bool { return !h.OptedOut && len(h.grids[0].tiles) == 0 }

func (g *grid) remove(other *grid, discard bool) {
	for g.level < other.level {
		g.coarsen()
	}
	for i := range other.tiles {
		removed := &other.tiles[i]
		key := computeParentKey(removed.key, g.level-other.level)
		index := slices.IndexFunc(g.tiles, func(t Tile) bool { return t.key == key })
		// A device sets 2 bits, so with fewer in common none of these devices is in the tile.
		if index < 0 || bits.OnesCount32(uint32(g.tiles[index].Devices&removed.Devices)) < 2 {
			continue
		}
		if discard || !g.subtract(&g.tiles[index], removed) {
			g.tiles = slices.Delete(g.tiles, index, index+1)
		}
	}
}

// subtract subtracts u's sums from t's, and reports whether the remainder is a valid tile of g. The hours and the Bloom filter cannot be
// subtracted, and remain upper bounds.
func (g *grid) subtract(t, u *Tile) bool {
	if t.Count <= u.Count || t.sumX < u.sumX || t.sumY < u.sumY || t.rssiCount < u.rssiCount || t.sumRSSI < u.sumRSSI || t.sumSquare < u.sumSquare {
		return false
	}
	t.Count, t.sumX, t.sumY = t.Count-u.Count, t.sumX-u.sumX, t.sumY-u.sumY
	t.rssiCount, t.sumRSSI, t.sumSquare = t.rssiCount-u.rssiCount, t.sumRSSI-u.sumRSSI, t.sumSquare-u.sumSquare
	x, y := g.computeCorner(t)
	side := uint64(1) << (finestShift + g.level)
	isMeanInside := func(sum, start uint64) bool { return sum >= t.Count*start && sum < t.Count*(start+side) }
	return t.rssiCount <= t.Count && isMeanInside(t.sumX, x) && isMeanInside(t.sumY, y)
}
