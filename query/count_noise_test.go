package query

import (
	"math"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
)

func TestCountNoiseIsBoundedAndUnbiased(t *testing.T) {
	const trials = 2000
	noise, otherStore := countNoise{[]byte("secret"), 10}, countNoise{[]byte("other"), 10}
	for _, size := range []uint64{10, 14, 305} {
		sum, differingCount := 0.0, 0
		for start := range uint64(trials) {
			runs, array := roaring.New(), roaring.New()
			runs.AddRange(start*100, start*100+size)
			array.AddMany(runs.ToArray())
			count := noise.computeCount(runs)
			if count%10 != 0 || math.Abs(float64(count)-float64(size)) >= 20 || count != noise.computeCount(array) {
				t.Fatalf("a set of %d has count %d as runs and %d as an array", size, count, noise.computeCount(array))
			}
			if sum += float64(count); count != otherStore.computeCount(runs) {
				differingCount++
			}
		}
		if mean := sum / trials; math.Abs(mean-float64(size)) > 0.5 || differingCount < trials/4 {
			t.Errorf("sets of %d have mean count %g, and %d of %d differ under another secret", size, mean, differingCount, trials)
		}
	}
}
