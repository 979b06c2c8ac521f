package expr

import (
	"math"

	"spoor/schema"
)

// fixTree holds position fixes under a binary tree of bounding circles, so that a search for the
// maximum speed skips every subtree that cannot exceed the speed found so far.
type fixTree struct {
	// levels[0] has the fixes, and levels[k][i] bounds levels[0][i<<k : (i+1)<<k]. A bound is itself a
	// fix, from which the speed to any later fix is at least that from each fix it bounds.
	levels [][]fix
	// comparisonCount is the number of nodes that searches have visited.
	comparisonCount int
}

func (t *fixTree) add(f fix) {
	for level := 0; ; level++ {
		if level == len(t.levels) {
			t.levels = append(t.levels, nil)
		}
		if t.levels[level] = append(t.levels[level], f); len(t.levels[level])%2 == 1 {
			return
		}
		f = boundFixes(t.levels[0][len(t.levels[0])-2<<level:])
	}
}

// boundFixes returns their centroid at the latest of their times. Its radius may be negative.
func boundFixes(fixes []fix) fix {
	bound := fix{radius: math.Inf(1)}
	for _, f := range fixes {
		bound.lat, bound.lon, bound.time = bound.lat+f.lat/float64(len(fixes)), bound.lon+f.lon/float64(len(fixes)), max(bound.time, f.time)
	}
	for _, f := range fixes {
		bound.radius = min(bound.radius, f.radius-schema.DistanceMetres(bound.lat, bound.lon, f.lat, f.lon))
	}
	return bound
}

// findMaxSpeed returns the greater of speed and the maximum speed from any fix to next, in metres a second.
func (t *fixTree) findMaxSpeed(next fix, speed float64) float64 {
	for level, nodes := range t.levels {
		if len(nodes)%2 == 1 { // the last node has no parent
			speed = t.searchNode(level, len(nodes)-1, next, speed)
		}
	}
	return speed
}

func (t *fixTree) searchNode(level, index int, next fix, speed float64) float64 {
	t.comparisonCount++
	node := t.levels[level][index]
	upperBound := node.computeSpeed(next, schema.DistanceMetres(node.lat, node.lon, next.lat, next.lon))
	if level == 0 || upperBound <= speed {
		return max(speed, upperBound)
	}
	return t.searchNode(level-1, 2*index, next, t.searchNode(level-1, 2*index+1, next, speed))
}
