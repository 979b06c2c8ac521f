package coverage

import (
	"testing"

	"spoor/schema"
)

func TestScalesFollowRecentErrorsOfTheirClass(t *testing.T) {
	var c Calibration
	estimate := schema.NewEstimate(48, 11, 500, schema.FromCell)
	for _, step := range []struct {
		sampleCount                 int
		errorMetres, expectedRadius float64
	}{{5, 2000, 500}, {1000, 50_000, 500}, {1000, 990, 1000}, {5 * maxClassSamples, 100, 500}} {
		for range step.sampleCount {
			c.AddSample(&estimate, step.errorMetres)
		}
		scales := c.ComputeScales()
		if radius := scales.ScaleRadius(schema.FromCell, 500); radius != step.expectedRadius {
			t.Errorf("after %+v the radius is %g", step, radius)
		}
		if scales.ScaleRadius(schema.FromCell, 2000) != 2000 || scales.ScaleRadius(schema.FromTrack, 500) != 500 {
			t.Errorf("after %+v another class is scaled: %v", step, scales)
		}
	}
}

func FuzzDecodeCalibration(f *testing.F) {
	seed := Calibration{RunNumber: 7}
	seed.AddSample(new(schema.NewEstimate(48, 11, 50, schema.FromWiFi)), 80)
	var decoded Calibration
	if err := decoded.Decode(seed.Append(nil)); err != nil || decoded != seed {
		f.Fatalf("decoded %+v with error %v, expected %+v", decoded, err, seed)
	}
	f.Add(seed.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second Calibration
		if first.Decode(b) != nil {
			return
		}
		if err := second.Decode(first.Append(nil)); err != nil || *first.ComputeScales() != *second.ComputeScales() {
			t.Fatalf("the encoding of %+v does not round-trip: %v", first, err)
		}
	})
}
