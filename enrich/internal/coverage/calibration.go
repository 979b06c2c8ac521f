package coverage

import (
	"encoding/binary"
	"math"

	"spoor/schema"
)

const (
	// An estimate's class is its source and its radius band. The bands end at 64 m, 256 m, 1,024 m, 4,096 m and infinity.
	sourceCount, bandCount = 3, 5
	firstBandLimit         = 64.0
	// Bucket i counts the errors up to 2^(i/bucketsPerDoubling) radii. No useful scale covers an error past the last bucket, which is more
	// likely from a false GPS fix or a relocated station.
	bucketsPerDoubling = 10
	bucketCount        = 3*bucketsPerDoubling + 1
	// targetCoverage exceeds the promised 90%, since samples are correlated and later events differ from them.
	targetCoverage = 0.95
	// priorSampleCount errors within the radius are assumed in each class, so that a few outliers do not change its scale.
	priorSampleCount = 100
	// maxClassSamples makes old samples decay: a class that reaches it is halved.
	maxClassSamples = 1 << 13
)

var calibratedSources = [sourceCount]schema.Source{schema.FromWiFi, schema.FromCell, schema.FromTrack}

// Calibration has a histogram of errors, relative to the uncalibrated radius, for each class of estimates.
type Calibration struct {
	// RunNumber is the last maintenance run that added samples.
	RunNumber  uint32
	histograms [sourceCount * bandCount][bucketCount]uint64
}

func findClass(source schema.Source, radius float64) (class int) {
	for class < len(calibratedSources)-1 && calibratedSources[class] != source {
		class++
	}
	class *= bandCount
	for limit := firstBandLimit; radius > limit && class%bandCount < bandCount-1; limit *= 4 {
		class++
	}
	return class
}

func countSamples(histogram *[bucketCount]uint64) (count uint64) {
	for _, n := range histogram {
		count += n
	}
	return count
}

// AddSample records the error in metres of an uncalibrated estimate.
func (c *Calibration) AddSample(estimate *schema.Position, errorMetres float64) {
	bucket := math.Ceil(bucketsPerDoubling * math.Log2(max(errorMetres/estimate.Radius(), 1)))
	if bucket >= bucketCount {
		return
	}
	histogram := &c.histograms[findClass(estimate.Source, estimate.Radius())]
	if histogram[int(bucket)]++; countSamples(histogram) >= maxClassSamples {
		for i := range histogram {
			histogram[i] /= 2
		}
	}
}

// CountSamples returns the sample count of all classes.
func (c *Calibration) CountSamples() (count uint64) {
	for class := range c.histograms {
		count += countSamples(&c.histograms[class])
	}
	return count
}

// Scales has the factor by which each class's radius is multiplied. It is never below 1.
type Scales [sourceCount * bandCount]float64

// ComputeScales returns the smallest scales that give targetCoverage.
func (c *Calibration) ComputeScales() *Scales {
	scales := new(Scales)
	for class := range c.histograms {
		histogram := &c.histograms[class]
		required, covered, bucket := targetCoverage*float64(countSamples(histogram)+priorSampleCount), histogram[0]+priorSampleCount, 0
		for float64(covered) < required {
			bucket++
			covered += histogram[bucket]
		}
		scales[class] = math.Exp2(float64(bucket) / bucketsPerDoubling)
	}
	return scales
}

// ScaleRadius returns the calibrated radius of an estimate.
func (s *Scales) ScaleRadius(source schema.Source, radius float64) float64 {
	return radius * s[findClass(source, radius)]
}

// Apply calibrates the radius of p, which is an estimate or empty.
func (s *Scales) Apply(p *schema.Position) {
	if radius := s.ScaleRadius(p.Source, p.Radius()); radius > p.Radius() {
		p.Accuracy = schema.NewEstimate(0, 0, radius, p.Source).Accuracy
	}
}

// CalibrationClass describes one class of estimates.
type CalibrationClass struct {
	Source    string  `json:"source"`
	MinRadius float64 `json:"min_radius"` // the exclusive lower limit of the uncalibrated radius, in metres
	Samples   uint64  `json:"samples"`
	Scale     float64 `json:"scale"`
}

// ListClasses describes the classes that have samples.
func (c *Calibration) ListClasses() (classes []CalibrationClass) {
	for class, scale := range c.ComputeScales() {
		if count, band := countSamples(&c.histograms[class]), class%bandCount; count > 0 {
			minRadius := firstBandLimit * math.Pow(4, float64(band-1)) * float64(min(band, 1))
			classes = append(classes, CalibrationClass{calibratedSources[class/bandCount].String(), minRadius, count, scale})
		}
	}
	return classes
}

// Append appends the stored form. It starts with the header of a Moving station, so that readers of footprints ignore it.
func (c *Calibration) Append(dst []byte) []byte {
	header := Record{Status: Moving, RunNumber: c.RunNumber}
	dst = append(dst, header.Append(nil)[:headerSize]...)
	for class := range c.histograms {
		for _, count := range c.histograms[class] {
			dst = binary.AppendUvarint(dst, count)
		}
	}
	return dst
}

// Decode is the inverse of Append.
func (c *Calibration) Decode(b []byte) error {
	header, err := DecodeHeader(b)
	if err != nil {
		return err
	}
	in := newReader(b[headerSize:])
	for class := range c.histograms {
		for bucket := range c.histograms[class] {
			c.histograms[class][bucket] = in.readBounded(maxClassSamples)
		}
	}
	if c.RunNumber = header.RunNumber; in.IsCorrupt() || in.Len() > 0 {
		return ErrCorrupt
	}
	return nil
}
