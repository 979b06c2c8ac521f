package coverage

import (
	"math"
	"slices"

	"spoor/enrich/internal/geo"
)

// WeightedTile is a tile's mean position, weight and signal statistics.
type WeightedTile struct {
	At           geo.Point
	index        uint8 // the tile's index in its grid, plus maxTiles for the older grid
	devices      DeviceFilter
	Weight       float64
	Side         float64
	MeanRSSI     float64 // the mean signal level, or 0 if none was given
	RSSIVariance float64 // the variance of the signal levels
}

func (h *History) getTile(m *WeightedTile) *Tile {
	return &h.grids[m.index/MaxTiles].tiles[m.index%MaxTiles]
}

// appendWeightedTiles appends every tile of h. Weight grows sublinearly with the observation count, so that a stationary device cannot
// dominate, and has a half-life of half a year.
func (h *History) appendWeightedTiles(tiles []WeightedTile) []WeightedTile {
	newest := Hour(0)
	for i := range h.grids[0].tiles {
		newest = max(newest, h.grids[0].tiles[i].Last)
	}
	for age := range h.grids {
		g := &h.grids[age]
		for i := range g.tiles {
			t := &g.tiles[i]
			m := WeightedTile{At: t.computeMean(), index: uint8(age*MaxTiles + i), devices: t.Devices, Side: g.computeSide()}
			m.Weight = math.Sqrt(math.Sqrt(min(float64(t.Count), 32*t.Devices.Count()))) * computeDecay(max(newest, t.Last)-t.Last, year/2)
			if t.rssiCount > 0 {
				m.MeanRSSI = -float64(t.sumRSSI) / float64(t.rssiCount)
				m.RSSIVariance = max(float64(t.sumSquare)/float64(t.rssiCount)-geo.Square(m.MeanRSSI), 0)
			}
			tiles = append(tiles, m)
		}
	}
	return tiles
}

// computeDecay approximates 2^(-age/halfLife), interpolating linearly between multiples of halfLife.
func computeDecay(age, halfLife Hour) float64 {
	return (1 - float64(age%halfLife)/float64(2*halfLife)) / float64(uint64(1)<<min(age/halfLife, 60))
}

// capDeviceWeight prevents one device from outweighing two or more others, regardless of its tile count.
func capDeviceWeight(tiles []WeightedTile) {
	var dominant DeviceFilter // the Boyer-Moore majority vote candidate: any device with over half of the weight
	margin := 0.0
	for i := range tiles {
		if m := &tiles[i]; m.devices == dominant {
			margin += m.Weight
		} else if margin -= m.Weight; margin < 0 {
			dominant, margin = m.devices, -margin
		}
	}
	var dominantWeight, otherWeight float64
	var allDevices DeviceFilter
	for i := range tiles {
		if allDevices |= tiles[i].devices; tiles[i].devices == dominant {
			dominantWeight += tiles[i].Weight
		} else {
			otherWeight += tiles[i].Weight
		}
	}
	if dominant.Count() > 1 || allDevices.Count() < 3 || dominantWeight <= otherWeight {
		return
	}
	for i := range tiles {
		if tiles[i].devices == dominant {
			tiles[i].Weight *= otherWeight / dominantWeight / 4
		}
	}
}

// SumTiles returns the sum of all tiles, and their count.
func (r *Record) SumTiles() (Tile, int) {
	all, tiles := Tile{First: math.MaxUint32}, r.appendWeightedTiles(nil)
	for i := range tiles {
		all.Merge(r.getTile(&tiles[i]))
	}
	return all, len(tiles)
}

// ListTrustedTiles returns the tiles that locating may use, with their final weights.
func (r *Record) ListTrustedTiles() []WeightedTile {
	all := r.appendWeightedTiles(make([]WeightedTile, 0, len(r.grids[0].tiles)+len(r.grids[1].tiles)))
	trusted := slices.DeleteFunc(all, func(m WeightedTile) bool { return !r.trustedTiles.has(&m) })
	capDeviceWeight(trusted)
	return trusted
}
