package funnel

import (
	"slices"

	"spoor/schema"
)

// chain is a sequence of events that match the first steps.
type chain struct {
	times []schema.Time
	// values are the breakdown values of its first step.
	values []schema.Value
}

func (c *chain) getStart() schema.Time { return c.times[0] }
func (c *chain) getEnd() schema.Time   { return c.times[len(c.times)-1] }

// isPreferredTo orders chains by greater length, earlier end, later start, and then earlier intermediate steps.
func (c *chain) isPreferredTo(other *chain) bool {
	switch {
	case len(c.times) != len(other.times):
		return len(c.times) > len(other.times)
	case c.getEnd() != other.getEnd():
		return c.getEnd() < other.getEnd()
	case c.getStart() != other.getStart():
		return c.getStart() > other.getStart()
	}
	for i, t := range slices.Backward(c.times) {
		if t != other.times[i] {
			return t < other.times[i]
		}
	}
	return false
}

// chainQueue has the open chains of one length, by ascending end and descending start. A chain that both starts and ends before another is
// dropped, since it cannot be extended further.
type chainQueue struct {
	chains []chain
	head   int
}

func (q *chainQueue) clear() { q.chains, q.head = q.chains[:0], 0 }

// findOpen returns the chain with the latest start among those that end at or after minEnd, if it starts at or after minStart. Neither
// bound may decrease between calls.
func (q *chainQueue) findOpen(minStart, minEnd schema.Time) *chain {
	for q.head < len(q.chains) && q.chains[q.head].getEnd() < minEnd {
		q.head++
	}
	if q.head == len(q.chains) || q.chains[q.head].getStart() < minStart {
		q.clear()
		return nil
	}
	return &q.chains[q.head]
}

// push adds a copy of c, which ends after every queued chain. Unless the next step has its own window, only the latest start matters.
func (q *chainQueue) push(c *chain, hasStepWindow bool) {
	for len(q.chains) > q.head && q.chains[len(q.chains)-1].getStart() < c.getStart() {
		q.chains = q.chains[:len(q.chains)-1]
	}
	if !hasStepWindow && len(q.chains) > q.head {
		return
	}
	if 2*q.head >= len(q.chains) { // swapping keeps each slot's buffer distinct
		for i := q.head; i < len(q.chains); i++ {
			q.chains[i-q.head], q.chains[i] = q.chains[i], q.chains[i-q.head]
		}
		q.chains, q.head = q.chains[:len(q.chains)-q.head], 0
	}
	q.chains = slices.Grow(q.chains, 1)[:len(q.chains)+1]
	q.chains[len(q.chains)-1].copyFrom(c)
}

func (c *chain) copyFrom(source *chain) {
	c.times, c.values = append(c.times[:0], source.times...), source.values
}

// stepMask has bit i set if an event matches step i.
type stepMask uint32

// stepAssigner assigns consecutive steps to distinct simultaneous events, by augmenting paths in their bipartite graph.
type stepAssigner struct {
	masks   []stepMask
	steps   []int // the step assigned to each event, or -1
	visited []bool
}

// countSteps returns how many consecutive steps from first can each have their own event of masks.
func (a *stepAssigner) countSteps(masks []stepMask, first int) (count int) {
	if len(masks) == 1 {
		return int(masks[0] >> first & 1)
	}
	a.masks, a.steps, a.visited = masks, a.steps[:0], slices.Grow(a.visited[:0], len(masks))[:len(masks)]
	for range masks {
		a.steps = append(a.steps, -1)
	}
	for clear(a.visited); a.assignStep(first + count); clear(a.visited) {
		count++
	}
	return count
}

func (a *stepAssigner) assignStep(step int) bool {
	for i, mask := range a.masks {
		if mask>>step&1 == 0 || a.visited[i] {
			continue
		}
		if a.visited[i] = true; a.steps[i] < 0 || a.assignStep(a.steps[i]) {
			a.steps[i] = step
			return true
		}
	}
	return false
}
