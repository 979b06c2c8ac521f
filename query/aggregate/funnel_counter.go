package aggregate

import (
	"github.com/RoaringBitmap/roaring/v2"

	"spoor/query/funnel"
	"spoor/schema"
)

// FunnelCounter counts the entities that reach each step of a funnel. It is not safe for concurrent use.
type FunnelCounter struct {
	Total FunnelCounts
	// Groups has the counts for each breakdown value, or for null.
	Groups map[schema.Value]FunnelCounts
	// ReadEntityValue, if set, gives the breakdown value by ordinal, in place of the matcher.
	ReadEntityValue func(ordinal uint32) schema.Value

	keepsMembers bool
	budget       *Budget
}

// FunnelCounts has an element for each step.
type FunnelCounts []StepCounts

// StepCounts describes the entities of one step.
type StepCounts struct {
	Reached EntityCount
	// Pending reached only the previous step, and can still reach this one.
	Pending EntityCount
	// Durations are the milliseconds since the previous step. They are not recorded if the counter keeps members.
	Durations Histogram
}

// EntityCount counts distinct entities.
type EntityCount struct {
	Count   uint64
	Members *roaring.Bitmap // nil unless the counter keeps members
}

func (c *EntityCount) add(ordinal uint32) {
	if c.Count++; c.Members != nil {
		c.Members.Add(ordinal)
	}
}

func (c *EntityCount) merge(other EntityCount) {
	if c.Count += other.Count; c.Members != nil {
		c.Members.Or(other.Members)
	}
}

// NewFunnelCounter returns a counter that records either each count's members or the durations.
func NewFunnelCounter(stepCount int, keepsMembers bool, budget *Budget) *FunnelCounter {
	c := &FunnelCounter{Groups: map[schema.Value]FunnelCounts{}, keepsMembers: keepsMembers, budget: budget}
	c.Total = c.newCounts(stepCount)
	return c
}

func (c *FunnelCounter) newCounts(stepCount int) FunnelCounts {
	counts := make(FunnelCounts, stepCount)
	for i := range counts {
		if c.keepsMembers {
			counts[i].Reached.Members, counts[i].Pending.Members = roaring.New(), roaring.New()
		} else {
			counts[i].Durations = Histogram{}
		}
	}
	return counts
}

// AddEntity counts an entity whose events before end m has received.
func (c *FunnelCounter) AddEntity(ordinal uint32, m *funnel.Matcher, end schema.Time) error {
	times, values, isPending := m.GetStepTimes(), m.GetBreakdownValues(), m.IsPending(end)
	if err := c.addChain(c.Total, ordinal, times, isPending); err != nil || len(times) == 0 || m.ReadBreakdown == nil && c.ReadEntityValue == nil {
		return err
	}
	if c.ReadEntityValue != nil {
		values = []schema.Value{c.ReadEntityValue(ordinal)}
	} else if len(values) == 0 {
		values = []schema.Value{{}}
	}
	for _, v := range values {
		counts, err := c.findGroup(v)
		if err == nil {
			err = c.addChain(counts, ordinal, times, isPending)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findGroup returns the counts of a breakdown value, and creates them if necessary.
func (c *FunnelCounter) findGroup(v schema.Value) (FunnelCounts, error) {
	if counts := c.Groups[v]; counts != nil {
		return counts, nil
	}
	const stepBytes = 320
	c.Groups[v] = c.newCounts(len(c.Total))
	return c.Groups[v], c.budget.Reserve(valueBytes + len(v.Text) + len(c.Total)*stepBytes)
}

func (c *FunnelCounter) addChain(counts FunnelCounts, ordinal uint32, times []schema.Time, isPending bool) (err error) {
	if isPending {
		counts[len(times)].Pending.add(ordinal)
	}
	for i := 0; i < len(times) && err == nil; i++ {
		if counts[i].Reached.add(ordinal); c.keepsMembers {
			err = c.budget.Reserve(ordinalBytes)
		} else if i > 0 {
			err = counts[i].Durations.Add(int64(times[i]-times[i-1]), c.budget)
		}
	}
	return err
}

// Merge moves other's counts into c.
func (c *FunnelCounter) Merge(other *FunnelCounter) {
	c.Total.merge(other.Total)
	for v, counts := range other.Groups {
		if c.Groups[v] == nil {
			c.Groups[v] = counts
		} else {
			c.Groups[v].merge(counts)
		}
	}
}

func (counts FunnelCounts) merge(other FunnelCounts) {
	for i := range counts {
		counts[i].Reached.merge(other[i].Reached)
		counts[i].Pending.merge(other[i].Pending)
		counts[i].Durations.Merge(other[i].Durations)
	}
}
