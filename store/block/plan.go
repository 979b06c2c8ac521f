package block

import (
	"cmp"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
)

// Plan is a compaction of one block list: its input blocks, and where its output must be split so that compacted blocks never overlap.
type Plan struct {
	Inputs []Meta
	fences []schema.Time // the start of each retained overlap group
}

// overlapGroup is a set of blocks and new data whose time ranges overlap.
type overlapGroup struct {
	TimeRange
	blocks                    []Meta
	size                      int
	dirty, overflow, selected bool
}

// NewPlan selects the compacted blocks to rewrite with newBytes of data in the dirty ranges: those that overlap them, and adjacent ones up
// to growthFactor times larger. This size-tiered policy bounds both the block count and write amplification.
func NewPlan(compacted []Meta, dirty []TimeRange, newBytes int) Plan {
	return NewCountedPlan(compacted, dirty, newBytes, 1)
}

// NewCountedPlan is NewPlan that leaves a dirty range's adjacent blocks alone until at least minNeighborCount of them can be merged.
func NewCountedPlan(compacted []Meta, dirty []TimeRange, newBytes, minNeighborCount int) Plan {
	const smallBlockBytes, growthFactor = 2 << 10, 4
	if len(compacted) == 0 {
		return Plan{}
	}
	groups := groupOverlaps(compacted, dirty)
	for i := range groups {
		if !groups[i].dirty {
			continue
		}
		selectedBytes, bounds := newBytes+groups[i].size, [2]int{i, i}
		for side, step := range [...]int{-1, 1} {
			for j := i + step; j >= 0 && j < len(groups); j += step {
				s := &groups[j]
				if s.dirty || s.selected || s.overflow || s.size > max(smallBlockBytes, growthFactor*selectedBytes) {
					break
				}
				bounds[side], selectedBytes = j, selectedBytes+s.size
			}
		}
		if bounds[1]-bounds[0] < minNeighborCount {
			bounds = [2]int{i, i}
		}
		for j := bounds[0]; j <= bounds[1]; j++ {
			groups[j].selected = true
		}
	}
	var p Plan
	for _, s := range groups {
		if s.selected {
			p.Inputs = append(p.Inputs, s.blocks...)
		} else {
			p.fences = append(p.fences, s.First)
		}
	}
	return p
}

func groupOverlaps(compacted []Meta, dirty []TimeRange) []overlapGroup {
	all := make([]overlapGroup, 0, len(compacted)+len(dirty))
	for i := range compacted {
		all = append(all, overlapGroup{TimeRange: compacted[i].TimeRange, blocks: compacted[i : i+1 : i+1], size: compacted[i].Size, overflow: compacted[i].Overflow})
	}
	for _, span := range dirty {
		all = append(all, overlapGroup{TimeRange: span, dirty: true})
	}
	slices.SortFunc(all, func(a, b overlapGroup) int { return cmp.Compare(a.First, b.First) })
	joined := all[:1]
	for _, s := range all[1:] {
		last := &joined[len(joined)-1]
		if s.First > last.Last {
			joined = append(joined, s)
			continue
		}
		last.TimeRange, last.blocks, last.size = last.Union(s.TimeRange), append(last.blocks, s.blocks...), last.size+s.size
		last.dirty, last.overflow = last.dirty || s.dirty, last.overflow || s.overflow
	}
	return joined
}

// ListRetained returns the blocks of compacted that are not in p.Inputs.
func (p *Plan) ListRetained(compacted []Meta) []Meta {
	if len(compacted) == len(p.Inputs) {
		return nil
	}
	replaced := make(map[string]bool, len(p.Inputs))
	for i := range p.Inputs {
		replaced[wire.UnsafeString(p.Inputs[i].Column)] = true
	}
	return slices.DeleteFunc(slices.Clone(compacted), func(r Meta) bool { return replaced[string(r.Column)] })
}

// FindLimit returns the exclusive end bound of a new block that starts at first.
func (p *Plan) FindLimit(first schema.Time) schema.Time {
	if i, _ := slices.BinarySearch(p.fences, first+1); i < len(p.fences) {
		return p.fences[i]
	}
	return schema.MaxTime
}

// AppendRunRanges appends the time range of each run in an event block. They are narrower than the block's range if it has late events.
func (m *Meta) AppendRunRanges(dst []TimeRange) []TimeRange {
	if m.Body == nil {
		return append(dst, m.TimeRange)
	}
	for body := wire.NewReader(m.Body); body.Len() > 0; {
		dst = append(dst, readRun(&body).TimeRange)
	}
	return dst
}
