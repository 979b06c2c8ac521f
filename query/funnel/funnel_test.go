package funnel

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
)

// A test event's Revision has a bit for each step that it matches, and then these bits.
const (
	excludedBit = 8 + iota
	firstConstantBit
	secondConstantBit
)

func newBitTest(bit int) func(*schema.Event) bool {
	return func(e *schema.Event) bool { return e.Revision>>bit&1 != 0 }
}

func readConstants(dst []schema.Value, e *schema.Event) []schema.Value {
	for _, bit := range []int{firstConstantBit, secondConstantBit} {
		if newBitTest(bit)(e) {
			dst = append(dst, schema.Integer(int64(bit)))
		}
	}
	return dst
}

// canExtend reports whether an event at time t may follow the steps at times.
func canExtend(d Definition, events []*schema.Event, times []schema.Time, t schema.Time) bool {
	if len(times) == 0 {
		return true
	}
	previous := times[len(times)-1]
	return t >= previous && t-times[0] <= d.Within && t-previous <= cmp.Or(d.Steps[len(times)].Within, d.Within) &&
		!slices.ContainsFunc(events, func(e *schema.Event) bool {
			return d.IsExcluded != nil && d.IsExcluded(e) && previous < e.Time && e.Time < t
		})
}

// searchChains enumerates every chain, and returns the preferred one and whether one of its length is open at time end.
func searchChains(d Definition, all []*schema.Event, end schema.Time) (best chain, isPending bool) {
	partitions := [][]*schema.Event{all}
	if d.ReadConstant != nil {
		partitions = nil
		for _, bit := range []int{firstConstantBit, secondConstantBit} {
			partitions = append(partitions, slices.DeleteFunc(slices.Clone(all), func(e *schema.Event) bool { return !newBitTest(bit)(e) }))
		}
	}
	getRank := func(times []schema.Time) []schema.Time {
		reversed := slices.Clone(times)
		slices.Reverse(reversed)
		return append([]schema.Time{-schema.Time(len(times)), reversed[0], -times[0]}, reversed...)
	}
	maxOpenLength := -1
	for _, events := range partitions {
		var extend func(times []schema.Time, used []*schema.Event)
		extend = func(times []schema.Time, used []*schema.Event) {
			if len(times) > 0 && (best.times == nil || slices.Compare(getRank(times), getRank(best.times)) < 0) {
				best = chain{times: slices.Clone(times)}
				for _, e := range events {
					if e.Time == times[0] && d.Steps[0].Matches(e) {
						best.values = d.ReadBreakdown(best.values, e)
					}
				}
			}
			if len(times) == len(d.Steps) {
				return
			}
			if len(times) > 0 && canExtend(d, events, times, end) {
				maxOpenLength = max(maxOpenLength, len(times))
			}
			for _, e := range events {
				if d.Steps[len(times)].Matches(e) && !slices.Contains(used, e) && canExtend(d, events, times, e.Time) {
					extend(append(times, e.Time), append(used, e))
				}
			}
		}
		extend(nil, nil)
	}
	return best, maxOpenLength == len(best.times)
}

func TestMatcherAgreesWithExhaustiveSearch(t *testing.T) {
	for seed := range uint64(1500) {
		random := rand.New(rand.NewPCG(seed, 0))
		d := Definition{Within: schema.Time(random.IntN(16)), ReadBreakdown: func(dst []schema.Value, e *schema.Event) []schema.Value { return append(dst, e.ID) }}
		for i := range 1 + random.IntN(5) {
			d.Steps = append(d.Steps, Step{Matches: newBitTest(i), Within: schema.Time(random.IntN(2) * random.IntN(5))})
		}
		if random.IntN(2) == 0 {
			d.IsExcluded = newBitTest(excludedBit)
		}
		if random.IntN(3) == 0 {
			d.ReadConstant = readConstants
		}
		matcher := NewMatcher(d)
		for range 5 {
			var events []*schema.Event
			end, description := schema.Time(100), ""
			for i := range random.IntN(14) {
				end += schema.Time(random.IntN(3))
				flags := random.Int64N(32)&random.Int64N(32) | random.Int64N(4)<<firstConstantBit | random.Int64N(6)/5<<excludedBit
				events = append(events, &schema.Event{Time: end, ID: schema.Integer(int64(i)), Revision: flags})
				description += fmt.Sprintf(" %d:%011b", int64(end), flags)
			}
			split := len(events) / 2
			for split > 0 && events[split].Time == events[split-1].Time {
				split--
			}
			matcher.Reset()
			testutil.RequireNoError(t, cmp.Or(matcher.Add(events[:split]), matcher.Add(events[split:])))
			end += schema.Time(1 + random.IntN(3))
			expected, isPending := searchChains(d, events, end)
			values := slices.SortedFunc(slices.Values(matcher.GetBreakdownValues()), schema.Value.Compare)
			if !slices.Equal(matcher.GetStepTimes(), expected.times) || !slices.Equal(values, expected.values) || matcher.IsPending(end) != isPending {
				t.Fatalf("seed %d, events%s: got %d, %v, pending %t; expected %d, %v, pending %t",
					seed, description, matcher.GetStepTimes(), values, matcher.IsPending(end), expected.times, expected.values, isPending)
			}
		}
	}
}
