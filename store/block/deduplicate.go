package block

import (
	"cmp"
	"slices"

	"spoor/schema"
)

// EventCopy is one stored copy of an event.
type EventCopy struct {
	*schema.Event
	RunIndex  int32 // the index of the run that contains the copy
	Compacted bool

	identity schema.Identity
}

// Deduplicate fills r from copies of one entity's events. It reorders copies.
func (mb *MergedBatch) Deduplicate(copies []EventCopy) {
	mb.reset()
	for i := 1; i < len(copies); i++ {
		if copies[i].Time < copies[i-1].Time {
			slices.SortFunc(copies, func(a, b EventCopy) int { return cmp.Compare(a.Time, b.Time) })
			break
		}
	}
	for len(copies) > 0 {
		n := 1
		for n < len(copies) && copies[n].Time == copies[0].Time {
			n++
		}
		if n == 1 {
			mb.appendEvent(copies[0].Event, copies[0].Compacted)
		} else {
			mb.deduplicateTimestamp(copies[:n])
		}
		copies = copies[n:]
	}
}

func (mb *MergedBatch) reset() {
	mb.Events, mb.Conflicting, mb.Uncompacted = mb.Events[:0], mb.Conflicting[:0], mb.Uncompacted[:0]
}

func (mb *MergedBatch) appendEvent(e *schema.Event, compacted bool) {
	mb.Events = append(mb.Events, e)
	if !compacted {
		mb.Uncompacted = append(mb.Uncompacted, e)
	}
}

// deduplicateTimestamp resolves copies that all have the same Time.
func (mb *MergedBatch) deduplicateTimestamp(copies []EventCopy) {
	singleRun := true
	for i := range copies {
		copies[i].identity = copies[i].Identity()
		singleRun = singleRun && copies[i].RunIndex == copies[0].RunIndex
	}
	slices.SortFunc(copies, func(a, b EventCopy) int { return a.identity.Compare(b.identity) })
	distinct, differ := 0, false
	for remaining := copies; len(remaining) > 0; distinct++ {
		winner, compacted, n := remaining[0].Event, remaining[0].Compacted, 1
		for ; n < len(remaining) && remaining[n].identity == remaining[0].identity; n++ {
			compacted, differ = compacted || remaining[n].Compacted, differ || !remaining[n].Equal(winner)
			if remaining[n].Supersedes(winner) {
				winner = remaining[n].Event
			}
		}
		mb.appendEvent(winner, compacted)
		remaining = remaining[n:]
	}
	if differ || distinct > 1 && !singleRun {
		for i := range copies {
			mb.Conflicting = append(mb.Conflicting, copies[i].Event)
		}
	}
}

// FindEvent returns the event in r with e's time and identity, or nil.
func (mb *MergedBatch) FindEvent(e *schema.Event) *schema.Event {
	identity := e.Identity()
	index, found := slices.BinarySearchFunc(mb.Events, e, func(other, e *schema.Event) int {
		if other.Time != e.Time {
			return cmp.Compare(other.Time, e.Time)
		}
		return other.Identity().Compare(identity)
	})
	if !found {
		return nil
	}
	return mb.Events[index]
}
