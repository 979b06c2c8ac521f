package schema

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"

	"spoor/internal/wire"
)

// Stats summarises numbers. The sum is exact, and so independent of order and grouping; only a BigNumber is added as a float64.
type Stats struct {
	Count    int64
	Min, Max Value

	sums       [MaxScale + 1]int128 // the partial sums, indexed by the decimal scale of their terms
	inexactSum float64
}

type int128 struct{ hi, lo uint64 }

func (i *int128) add(b int128) {
	var carry uint64
	i.lo, carry = bits.Add64(i.lo, b.lo, 0)
	i.hi += b.hi + carry
}

// Add counts v, which must be a number.
func (s *Stats) Add(v Value) {
	s.updateBounds(v, v, 1)
	if v.Kind == Number {
		s.sums[v.Scale].add(int128{uint64(v.Int >> 63), uint64(v.Int)})
	} else {
		s.inexactSum += v.Float()
	}
}

// Merge adds the numbers summarised by other.
func (s *Stats) Merge(other *Stats) {
	if other.Count == 0 {
		return
	}
	s.updateBounds(other.Min, other.Max, other.Count)
	for scale := range s.sums {
		s.sums[scale].add(other.sums[scale])
	}
	s.inexactSum += other.inexactSum
}

func (s *Stats) updateBounds(low, high Value, count int64) {
	if s.Count == 0 || low.Compare(s.Min) < 0 {
		s.Min = low.Clone()
	}
	if s.Count == 0 || high.Compare(s.Max) > 0 {
		s.Max = high.Clone()
	}
	s.Count += count
}

// Sum returns the float64 nearest to the exact sum.
func (s *Stats) Sum() float64 {
	total, small := s.computeSum64()
	sum := total.Float()
	if !small {
		sum = s.computeBigSum()
	}
	if sum += s.inexactSum; math.IsNaN(sum) { // NaN results from overflows of both signs
		return 0
	}
	return max(min(sum, math.MaxFloat64), -math.MaxFloat64)
}

// computeSum64 adds the per-scale sums in 64 bits, and reports whether they fit.
func (s *Stats) computeSum64() (total Value, fits bool) {
	total.Kind = Number
	for scale, part := range s.sums {
		if part == (int128{}) {
			continue
		}
		n := int64(part.lo)
		if total, fits = total.Rescaled(uint8(scale)); !fits || part.hi != uint64(n>>63) || n > 1<<61 || n < -1<<61 {
			return total, false
		}
		total.Int += n
	}
	return total, true
}

func (s *Stats) computeBigSum() float64 {
	total := new(big.Int)
	for _, part := range s.sums {
		n := big.NewInt(int64(part.hi))
		n.Add(n.Lsh(n, 64), new(big.Int).SetUint64(part.lo))
		total.Add(total.Mul(total, big.NewInt(10)), n)
	}
	sum, _ := new(big.Rat).SetFrac(total, big.NewInt(1e18)).Float64()
	return sum
}

// Mean returns the arithmetic mean, or NaN if Count is 0.
func (s *Stats) Mean() float64 { return s.Sum() / float64(s.Count) }

// Rescaled returns v with the given scale, which is not canonical, and whether it fits in 62 bits.
func (v Value) Rescaled(scale uint8) (Value, bool) {
	const limit = 1 << 61
	for ; v.Scale < uint32(scale) && v.Int < limit/10 && v.Int > -limit/10; v.Scale++ {
		v.Int *= 10
	}
	return v, v.Scale == uint32(scale) && v.Int < limit && v.Int > -limit
}

// AppendTo appends the stored form.
func (s *Stats) AppendTo(dst []byte) []byte {
	dst = s.Max.AppendKey(s.Min.AppendKey(binary.AppendUvarint(dst, uint64(s.Count))))
	dst = binary.AppendUvarint(dst, math.Float64bits(s.inexactSum))
	for scale, part := range s.sums {
		if part != (int128{}) {
			// The high half is nearly always just the low half's sign.
			dst = binary.AppendVarint(append(dst, byte(scale+1)), int64(part.lo))
			dst = binary.AppendVarint(dst, int64(part.hi)-int64(part.lo)>>63)
		}
	}
	return append(dst, 0)
}

// Load decodes the output of AppendTo into s.
func (s *Stats) Load(r *wire.Reader) {
	*s = Stats{Count: int64(r.ReadUint()), Min: ReadKey(r), Max: ReadKey(r), inexactSum: math.Float64frombits(r.ReadUint())}
	for tag := int(r.Byte()); tag != 0; tag = int(r.Byte()) {
		if tag > len(s.sums) {
			r.MarkCorrupt()
			return
		}
		lo := r.ReadInt()
		s.sums[tag-1] = int128{uint64(r.ReadInt() + lo>>63), uint64(lo)}
	}
}
