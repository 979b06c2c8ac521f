package maintain

import (
	"slices"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store/block"
	"spoor/store/journal"
)

// corrector computes the posting and bitmap corrections for changes to one entity's events.
type corrector struct {
	schema  *schema.Schema
	indexer *bitmap.Indexer
	delta   bitmap.Delta
	// candidateBits are the bits of removed events, which another event of the same day may still set.
	candidateBits map[bitmap.Bit]bool
	// bits is a scratch map: for one timestamp, whether the old copies set each bit, and whether the retained copies do.
	bits map[bitmap.Bit]*[2]bool
}

func newCorrector(s *journal.Settings) corrector {
	return corrector{schema: s.Schema, indexer: bitmap.NewIndexer(s, nil), candidateBits: map[bitmap.Bit]bool{}, bits: map[bitmap.Bit]*[2]bool{}}
}

// dropEventsBefore removes the events before t from r and from the index, and returns their count. It clears their bits unconditionally, so
// t must be the start of a day unless o is InvalidOrdinal.
func (c *corrector) dropEventsBefore(r *block.MergedBatch, o dictionary.Ordinal, t schema.Time) int64 {
	count := countEventsBefore(r.Events, t)
	if count == 0 {
		return 0
	}
	clear(c.bits)
	for _, list := range [...]*[]*schema.Event{&r.Events, &r.Conflicting} {
		dropped := (*list)[:countEventsBefore(*list, t)]
		c.indexer.DeletePostings(&c.delta, o, dropped)
		c.collectBits(dropped, 0)
		*list = (*list)[len(dropped):]
	}
	r.Uncompacted = r.Uncompacted[countEventsBefore(r.Uncompacted, t):]
	for bit := range c.bits {
		c.indexer.SetBit(&c.delta, bit, o, false)
	}
	return int64(count)
}

func (c *corrector) collectBits(events []*schema.Event, side int) {
	c.indexer.EachBit(events, func(b bitmap.Bit) {
		sides := c.bits[b]
		if sides == nil {
			sides = new([2]bool)
			c.bits[b.Clone()] = sides
		}
		sides[side] = true
	})
}

// correctIndex writes corrections for each time with conflicting copies or a moved event. moved has those events with their old positions.
func (c *corrector) correctIndex(o dictionary.Ordinal, r *block.MergedBatch, moved []*schema.Event) {
	selectAtTime := func(events []*schema.Event, t schema.Time) []*schema.Event {
		return events[countEventsBefore(events, t):countEventsBefore(events, t+1)]
	}
	var times []schema.Time
	for _, e := range slices.Concat(r.Conflicting, moved) {
		times = append(times, e.Time)
	}
	slices.Sort(times)
	for _, t := range slices.Compact(times) {
		conflicting, winners := selectAtTime(r.Conflicting, t), selectAtTime(r.Events, t)
		old := slices.Concat(conflicting, selectAtTime(moved, t))
		c.indexer.CorrectPostings(&c.delta, o, slices.Concat(old, winners), winners)
		clear(c.bits)
		c.collectBits(old, 0)
		c.collectBits(winners, 1)
		for bit, has := range c.bits {
			// The retained copy of a conflict may be unindexed output of a killed attempt.
			if !has[1] {
				c.candidateBits[bit] = true
			} else if !has[0] || len(conflicting) > 0 {
				c.indexer.SetBit(&c.delta, bit, o, true)
			}
		}
	}
}

func (c *corrector) getCandidateDays() bitmap.Days {
	days := bitmap.Days{From: bitmap.AllDays().To}
	for bit := range c.candidateBits {
		days = bitmap.Days{From: min(days.From, bit.Day), To: max(days.To, bit.Day+1)}
	}
	return days
}

// retainEventBits removes the bits of events from c.candidateBits.
func (c *corrector) retainEventBits(events []*schema.Event) {
	candidateDays := map[schema.Day]bool{}
	for bit := range c.candidateBits {
		candidateDays[bit.Day] = true
	}
	c.schema.ForEachDay(events, func(day schema.Day, events []*schema.Event) {
		if candidateDays[day] {
			c.indexer.EachBit(events, func(b bitmap.Bit) { delete(c.candidateBits, b) })
		}
	})
}

// clearCandidateBits clears the remaining c.candidateBits for o.
func (c *corrector) clearCandidateBits(o dictionary.Ordinal) {
	for bit := range c.candidateBits {
		c.indexer.SetBit(&c.delta, bit, o, false)
	}
	clear(c.candidateBits)
}
