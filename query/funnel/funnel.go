// Package funnel finds the longest chain of steps in one entity's events, in one pass.
//
// Each step is a different event, at or after the previous one. Simultaneous events may be taken in any order.
package funnel

import (
	"cmp"
	"errors"
	"math/bits"
	"slices"

	"spoor/schema"
)

// MaxSteps limits the steps of a funnel.
const MaxSteps = 32

// maxOpenEntries limits the constant values of one entity, and the open chains of one step.
const maxOpenEntries = 100_000

// ErrTooManyChains means that an entity exceeds the matcher's memory limit.
var ErrTooManyChains = errors.New("an entity has more than 100,000 open funnel chains")

// Step is one step of a funnel.
type Step struct {
	Matches func(*schema.Event) bool
	// Within, if not 0, is the maximum time since the previous step.
	Within schema.Time
}

// ValueReader appends an event's distinct values of one dimension to dst.
type ValueReader func(dst []schema.Value, e *schema.Event) []schema.Value

// Definition describes a funnel. Only one goroutine calls its functions.
type Definition struct {
	Steps []Step // from 1 to MaxSteps
	// Within is the maximum time from the first step to the last.
	Within schema.Time
	// IsExcluded, if set, selects events that break a chain if they are later than one step and earlier than the next.
	IsExcluded func(*schema.Event) bool
	// ReadConstant, if set, reads a dimension of which a chain's events, and those that break it, must share a value.
	ReadConstant ValueReader
	// ReadBreakdown, if set, reads the values for Matcher.GetBreakdownValues.
	ReadBreakdown ValueReader
}

// Matcher evaluates a Definition on one entity at a time. Its chain is the longest; of several, the first to end, and then the last to start.
type Matcher struct {
	Definition
	best chain
	// partitions has the state for each constant value, or only one. Its capacity is reused between entities.
	partitions     []partition
	indexesByValue map[schema.Value]int

	assigner      stepAssigner
	matches       []matchedEvent
	masks         []stepMask
	extensions    []chain
	values        []schema.Value
	lastBreakdown []schema.Value // shared by consecutive chains with equal values
}

// partition has, at index i, the open chains of i+1 steps.
type partition []chainQueue

type matchedEvent struct {
	event        *schema.Event
	partitionKey schema.Value
	mask         stepMask
	isExcluded   bool
}

// NewMatcher returns a matcher that has seen no events.
func NewMatcher(d Definition) *Matcher {
	return &Matcher{Definition: d, indexesByValue: map[schema.Value]int{}, extensions: make([]chain, len(d.Steps))}
}

// Reset prepares m for another entity.
func (m *Matcher) Reset() {
	m.best, m.partitions = chain{times: m.best.times[:0]}, m.partitions[:0]
	clear(m.indexesByValue)
}

// GetStepTimes returns the time of each step that the entity reached. It is valid until the next call of Add or Reset.
func (m *Matcher) GetStepTimes() []schema.Time { return m.best.times }

// GetBreakdownValues returns the values of the events that match the first step at the chain's start.
func (m *Matcher) GetBreakdownValues() []schema.Value { return m.best.values }

// IsPending reports whether an event at time t, after all those added, could make the entity reach one more step.
func (m *Matcher) IsPending(t schema.Time) bool {
	length := len(m.best.times)
	return length > 0 && length < len(m.Steps) && slices.ContainsFunc(m.partitions, func(p partition) bool { return m.findOpen(p, length, t) != nil })
}

// Add takes the entity's next events, oldest first. Events of the same millisecond must be in the same call.
func (m *Matcher) Add(events []*schema.Event) error {
	for start := 0; start < len(events) && len(m.best.times) < len(m.Steps); {
		t := events[start].Time
		for m.matches = m.matches[:0]; start < len(events) && events[start].Time == t; start++ {
			m.matchEvent(events[start])
		}
		if m.ReadConstant != nil {
			slices.SortFunc(m.matches, func(a, b matchedEvent) int { return a.partitionKey.Compare(b.partitionKey) })
		}
		for remaining := m.matches; len(remaining) > 0; {
			count := 1
			for count < len(remaining) && remaining[count].partitionKey.Equal(remaining[0].partitionKey) {
				count++
			}
			if err := m.addSimultaneous(remaining[:count], t); err != nil {
				return err
			}
			remaining = remaining[count:]
		}
	}
	return nil
}

func (m *Matcher) matchEvent(e *schema.Event) {
	match := matchedEvent{event: e, isExcluded: m.IsExcluded != nil && m.IsExcluded(e)}
	for i := range m.Steps {
		if m.Steps[i].Matches(e) {
			match.mask |= 1 << i
		}
	}
	switch {
	case match.mask == 0 && !match.isExcluded:
	case m.ReadConstant == nil:
		m.matches = append(m.matches, match)
	default:
		m.values = m.ReadConstant(m.values[:0], e)
		for _, match.partitionKey = range m.values {
			m.matches = append(m.matches, match)
		}
	}
}

// addSimultaneous extends one partition's chains with its events at time t.
func (m *Matcher) addSimultaneous(matches []matchedEvent, t schema.Time) error {
	union, isExcluded := stepMask(0), false
	m.masks = m.masks[:0]
	for i := range matches {
		m.masks, union, isExcluded = append(m.masks, matches[i].mask), union|matches[i].mask, isExcluded || matches[i].isExcluded
	}
	p := m.findPartition(matches[0].partitionKey, union&1 != 0)
	if p == nil {
		return nil
	}
	// Every extension is computed before any is queued, so that no event serves two steps.
	var extended stepMask
	for remaining := union; remaining != 0; remaining &= remaining - 1 {
		step, prefix := bits.TrailingZeros32(uint32(remaining)), &chain{}
		if step == 0 {
			prefix.values = m.readBreakdown(matches)
		} else if prefix = m.findOpen(p, step, t); prefix == nil {
			continue
		}
		for last := step + m.assigner.countSteps(m.masks, step) - 1; last >= step; last-- {
			c := &m.extensions[last]
			if extended>>last&1 != 0 && prefix.getStart() < c.getStart() {
				continue
			}
			for c.copyFrom(prefix); len(c.times) <= last; {
				c.times = append(c.times, t)
			}
			extended |= 1 << last
		}
	}
	for i := 0; isExcluded && i < len(p); i++ {
		p[i].clear()
	}
	for ; extended != 0; extended &= extended - 1 {
		last := bits.TrailingZeros32(uint32(extended))
		c := &m.extensions[last]
		if c.isPreferredTo(&m.best) {
			m.best.copyFrom(c)
		}
		if last == len(p) {
			continue
		}
		m.findOpen(p, last+1, t) // drops expired chains
		if p[last].push(c, m.Steps[last+1].Within != 0); max(len(p[last].chains)-p[last].head, len(m.partitions)) > maxOpenEntries {
			return ErrTooManyChains
		}
	}
	return nil
}

// findOpen returns the best chain that an event at time t can extend with step, or nil.
func (m *Matcher) findOpen(p partition, step int, t schema.Time) *chain {
	return p[step-1].findOpen(t-m.Within, t-cmp.Or(m.Steps[step].Within, m.Within))
}

// findPartition returns nil if the value has no partition and create is false.
func (m *Matcher) findPartition(value schema.Value, create bool) partition {
	if m.ReadConstant == nil && len(m.partitions) > 0 {
		return m.partitions[0]
	}
	if index, exists := m.indexesByValue[value]; exists {
		return m.partitions[index]
	}
	if !create {
		return nil
	}
	index := len(m.partitions)
	if m.ReadConstant != nil {
		m.indexesByValue[value.Clone()] = index
	}
	if m.partitions = slices.Grow(m.partitions, 1)[:index+1]; m.partitions[index] == nil {
		m.partitions[index] = make(partition, len(m.Steps)-1)
	}
	for i := range m.partitions[index] {
		m.partitions[index][i].clear()
	}
	return m.partitions[index]
}

func (m *Matcher) readBreakdown(matches []matchedEvent) []schema.Value {
	if m.ReadBreakdown == nil {
		return nil
	}
	m.values = m.values[:0]
	for i := range matches {
		if matches[i].mask&1 != 0 {
			m.values = m.ReadBreakdown(m.values, matches[i].event)
		}
	}
	if m.values = schema.Deduplicate(m.values); !slices.Equal(m.values, m.lastBreakdown) {
		m.lastBreakdown = make([]schema.Value, len(m.values))
		for i, v := range m.values {
			m.lastBreakdown[i] = v.Clone()
		}
	}
	return m.lastBreakdown
}
