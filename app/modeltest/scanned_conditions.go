package modeltest

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// eventMatch is a MATCH and the equivalent predicate.
type eventMatch struct {
	text    string
	matches func(*event) bool
}

func listNumbers(e *event, dimension string) (numbers []*big.Rat) {
	for _, v := range e.values[dimension] {
		if text, ok := extractNumber(v); ok {
			numbers = append(numbers, parseRational(text))
		}
	}
	return numbers
}

// generateEventMatch combines dimensions that are indexed in only some schemas with numeric bounds.
func (h *Harness) generateEventMatch() eventMatch {
	var members []string
	var predicates []func(*event) bool
	for _, dimension := range []string{"event", "app", "tags"} {
		if text := h.pickValueText(dimension); h.random.IntN(3) == 0 {
			members = append(members, fmt.Sprintf("%q: %s", dimension, strconv.Quote(text)))
			predicates = append(predicates, func(e *event) bool { return e.hasValue(dimension, text) })
		}
	}
	if h.random.IntN(3) == 0 {
		low, high := pickRandom[int64](h.random, -3, 1, 20), pickRandom[int64](h.random, 1, 30, 50)
		members = append(members, fmt.Sprintf(`"amount": {"gt": %d, "lte": %d}`, low, high))
		predicates = append(predicates, func(e *event) bool {
			return slices.ContainsFunc(listNumbers(e, "amount"), func(n *big.Rat) bool { return n.Cmp(big.NewRat(low, 1)) > 0 && n.Cmp(big.NewRat(high, 1)) <= 0 })
		})
	}
	return eventMatch{"{" + strings.Join(members, ", ") + "}", func(e *event) bool {
		return !slices.ContainsFunc(predicates, func(matches func(*event) bool) bool { return !matches(e) })
	}}
}

// hasScannedDimensions reports whether retained events have the dimensions of generateEventMatch. One that no event has is an error.
func (h *Harness) hasScannedDimensions() bool {
	cutoff := h.Model.getRetentionCutoff(h.Now())
	return !slices.ContainsFunc([]string{"event", "app", "tags", "amount"}, func(dimension string) bool {
		return len(h.Model.filterEvents(func(e *event) bool { return e.time >= cutoff && e.values[dimension] != nil })) == 0
	})
}

// generateScannedCondition returns a condition that bitmaps cannot decide.
func (h *Harness) generateScannedCondition() condition {
	if !h.hasScannedDimensions() {
		return newTrueCondition()
	}
	m, window, bound := h.generateEventMatch(), h.pickSegmentWindow(), 1+h.random.IntN(3)
	selectEvents := func(events []*event, matches func(*event) bool) []*event {
		selected := slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return !window.containsEvent(e) || !matches(e) })
		return slices.SortedFunc(slices.Values(selected), func(a, b *event) int { return cmp.Compare(a.time, b.time) })
	}
	arguments := m.text + window.formatArguments()
	switch h.random.IntN(6) {
	case 0:
		return condition{"seen(" + arguments + ")", func(events []*event) bool { return len(selectEvents(events, m.matches)) > 0 }}
	case 1:
		return condition{fmt.Sprintf("count(%s) == %d", arguments, bound), func(events []*event) bool { return len(selectEvents(events, m.matches)) == bound }}
	case 2: // true for an entity without matching events
		return condition{fmt.Sprintf(`sum("amount", %s) < %d.005`, arguments, 20*bound), func(events []*event) bool {
			sum := new(big.Rat)
			for _, e := range selectEvents(events, m.matches) {
				for _, n := range listNumbers(e, "amount") {
					sum.Add(sum, n)
				}
			}
			return sum.Cmp(big.NewRat(int64(20_000*bound+5), 1000)) < 0
		}}
	case 3:
		return condition{fmt.Sprintf(`distinct("app", %s) > %d`, arguments, bound), func(events []*event) bool {
			return countDistinctApps(selectEvents(events, m.matches)) > bound
		}}
	case 4:
		timeout := pickRandom[int64](h.random, 40_000, 3_600_000, millisPerDay)
		return condition{fmt.Sprintf(`sessions("%dms", %s) %% 2 == 1`, timeout, arguments), func(events []*event) bool {
			selected, sessionCount := selectEvents(events, m.matches), 0
			for i, e := range selected {
				if i == 0 || e.time-selected[i-1].time > timeout {
					sessionCount++
				}
			}
			return sessionCount%2 == 1
		}}
	}
	steps, within := []eventMatch{m, h.generateEventMatch(), h.generateEventMatch()}, pickRandom[int64](h.random, 1, 40_000, millisPerDay)
	text := fmt.Sprintf(`funnel([%s, %s, %s], "%dms"%s) == %d`, steps[0].text, steps[1].text, steps[2].text, within, window.formatArguments(), bound)
	return condition{text, func(events []*event) bool {
		return extendChain(selectEvents(events, func(*event) bool { return true }), steps, within, nil) == bound
	}}
}

// extendChain returns the length of the longest chain of distinct events that starts with chain. events are sorted by time.
func extendChain(events []*event, steps []eventMatch, within int64, chain []*event) int {
	longest := len(chain)
	for _, e := range events {
		if longest == len(steps) || len(chain) > 0 && e.time > chain[0].time+within {
			break
		}
		if (len(chain) == 0 || e.time >= chain[len(chain)-1].time) && !slices.Contains(chain, e) && steps[len(chain)].matches(e) {
			longest = max(longest, extendChain(events, steps, within, append(chain, e)))
		}
	}
	return longest
}
