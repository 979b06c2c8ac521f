package schema

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"spoor/internal/wire"
)

func parseRat(text string) *big.Rat {
	r, _ := new(big.Rat).SetString(text)
	return r
}

// generateNumber favours values near the limits of float64 and int64.
func generateNumber(r *rand.Rand) string {
	boundaries := []int64{0, 100, 1 << 53, 1 << 61, 1e18, math.MaxInt64, math.MinInt64, r.Int64(), -r.Int64N(1e6)}
	digits := big.NewInt(boundaries[r.IntN(len(boundaries))])
	digits.Add(digits, big.NewInt(r.Int64N(5)-2))
	text := fmt.Sprintf("%se%d", digits, []int{0, 0, 1, -1, -2, -r.IntN(21)}[r.IntN(6)])
	if r.IntN(3) > 0 {
		text = parseRat(text).FloatString(21)
	}
	return text
}

func TestNumbersAreExactAndOrdered(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 10_000 {
		a, b := generateNumber(random), generateNumber(random)
		v, w, order := ParseNumber(a), ParseNumber(b), parseRat(a).Cmp(parseRat(b))
		if nearest, _ := parseRat(a).Float64(); parseRat(v.String()).Cmp(parseRat(a)) != 0 || v.Float() != nearest {
			t.Fatalf("%s became %s, or %v", a, v, v.Float())
		}
		if (order != 0 || v.Kind == Number) && (v.Compare(w) != order || (v == w) != (order == 0)) {
			t.Fatalf("%s and %s compare as %d", a, b, v.Compare(w))
		}
	}
}

func TestStatsAreExactInAnyGrouping(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		var total, part Stats
		var terms []string
		sum, minimum, maximum := new(big.Rat), parseRat("1e30"), parseRat("-1e30")
		flush := func() {
			var loaded Stats
			r := wire.NewReader(part.AppendTo(nil))
			loaded.Load(&r)
			total.Merge(&loaded)
			part = Stats{}
		}
		for count := 1 + random.IntN(8); len(terms) < count; {
			text := generateNumber(random)
			if ParseNumber(text).Kind != Number {
				continue
			}
			n := parseRat(text)
			if terms = append(terms, text); n.Cmp(minimum) < 0 {
				minimum = n
			}
			if sum.Add(sum, n); n.Cmp(maximum) > 0 {
				maximum = n
			}
			if part.Add(ParseNumber(text)); random.IntN(3) == 0 || len(terms) == count {
				flush()
			}
		}
		expected, _ := sum.Float64()
		if total.Sum() != expected || total.Count != int64(len(terms)) || parseRat(total.Min.String()).Cmp(minimum) != 0 || parseRat(total.Max.String()).Cmp(maximum) != 0 {
			t.Fatalf("%v: sum %v, expected %v; count %d, from %s to %s", terms, total.Sum(), expected, total.Count, total.Min, total.Max)
		}
	}
}

func TestAppendKeyKeepsLongTextsDistinct(t *testing.T) {
	long := strings.Repeat("é", 5000)
	if a, b := Text(long+"a").AppendKey(nil), Text(long+"b").AppendKey(nil); string(a) == string(b) || len(a) > 300 {
		t.Errorf("the keys are %q and %q", a, b)
	}
}

func FuzzReadKey(f *testing.F) {
	tower := CellID{Radio: NR, MCC: 999, MNC: 999, Area: 1<<24 - 1, Cell: 1<<36 - 2}
	for _, v := range []Value{Text("a"), Boolean(true), Decimal(math.MinInt64, 3), ParseNumber("1e99"), MAC(1<<48 - 2).Value(), tower.Value(), PlaceAt(90, 179).Value()} {
		r := wire.NewReader(v.AppendKey(nil))
		if got := ReadKey(&r); got != v || r.Len() != 0 || !json.Valid(v.AppendJSON(nil)) {
			f.Errorf("%s was decoded as %s", v, got)
		}
		f.Add(v.AppendKey(nil))
	}
	f.Fuzz(func(t *testing.T, key []byte) {
		stats, r := wire.NewReader(key), wire.NewReader(key)
		new(Stats).Load(&stats)
		v := ReadKey(&r)
		if r.IsCorrupt() || len(v.Text) > maxKeyTextBytes {
			return
		}
		v.Compare(Integer(1))
		if reader := wire.NewReader(v.AppendKey(nil)); ReadKey(&reader) != v {
			t.Errorf("%s does not round-trip through AppendKey", v)
		}
	})
}
