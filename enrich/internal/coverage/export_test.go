package coverage

import "fmt"

// CollectSums adds the count and sums of each year of r to sums, keyed by station and year.
func (r *Record) CollectSums(station string, sums map[string][6]uint64) {
	for age, g := range r.grids {
		var sum Tile
		for i := range g.tiles {
			sum.Merge(&g.tiles[i])
		}
		if age == 0 || sum.Count > 0 {
			sums[fmt.Sprint(station, " ", r.year-Hour(age))] = [6]uint64{sum.Count, sum.sumX, sum.sumY, sum.rssiCount, sum.sumRSSI, sum.sumSquare}
		}
	}
}
