package block

import (
	"time"

	"spoor/schema"
)

const (
	// An entity with fewer than minSummarizedHistory events has no interval summaries: decoding it is fast enough.
	minSummarizedHistory = 1 << 16
	// minSummaryEvents is the minimum event count of a summarized interval.
	minSummaryEvents = 1 << 10
	day              = 24 * time.Hour
)

// summaryLevels are the interval lengths. Each divides the next, and the steps of an overview are multiples of them.
var summaryLevels = [...]time.Duration{time.Minute, 5 * time.Minute, time.Hour, 6 * time.Hour, day, 8 * day, 64 * day, 512 * day}

// findInterval returns the interval of level that contains t. Intervals are aligned to the days of s.
func findInterval(s *schema.Schema, level int, t schema.Time) schema.Window {
	today, days := s.ToDay(t), schema.Day(max(summaryLevels[level]/day, 1))
	w := schema.Window{From: s.DayStart(today - today%days), To: s.DayStart(today - today%days + days)}
	if summaryLevels[level] >= day {
		return w
	}
	length := schema.Time(summaryLevels[level].Milliseconds())
	from := t - (t-w.From)%length
	return schema.Window{From: from, To: min(from+length, w.To)}
}

// SummaryInterval is an interval that needs a summary.
type SummaryInterval struct {
	schema.Window
	// IsRoot is set if no larger interval that contains this one is planned.
	IsRoot bool

	level      int
	checksum   uint64
	blockBytes int
}

// SummaryPlan updates an entity's interval summaries.
type SummaryPlan struct {
	// Intervals are in time order, and each precedes those that it contains.
	Intervals []SummaryInterval
	// Obsolete are the summaries to remove once Intervals are written.
	Obsolete []*SummaryMeta
}

// IsEmpty reports whether the summaries are up to date.
func (p *SummaryPlan) IsEmpty() bool { return len(p.Intervals)+len(p.Obsolete) == 0 }

type summaryPlanner struct {
	SummaryPlan
	schema *schema.Schema
	blocks blockIndex
	// sealedEnd is the start of the last overflow block. Compaction rewrites earlier blocks only for late events.
	sealedEnd schema.Time
	current   map[summaryKey]bool
}

type summaryKey struct {
	level int
	end   schema.Time
}

// PlanSummaries compares an entity's summaries with all its compacted blocks.
func PlanSummaries(s *schema.Schema, summaries []SummaryMeta, compacted []Meta) SummaryPlan {
	eventCount, sealedEnd := 0, schema.Time(0)
	for i := range compacted {
		if eventCount += compacted[i].Count; compacted[i].Overflow {
			sealedEnd = max(sealedEnd, compacted[i].First)
		}
	}
	if eventCount < minSummarizedHistory {
		if len(summaries) == 0 {
			return SummaryPlan{}
		}
		sealedEnd = 0
	}
	p := summaryPlanner{schema: s, blocks: newBlockIndex(compacted), sealedEnd: sealedEnd, current: make(map[summaryKey]bool, len(summaries))}
	for i := range summaries {
		meta := &summaries[i]
		level, isCurrent := meta.getLevel(), p.blocks.isCurrent(meta)
		if isCurrent {
			p.current[summaryKey{level, meta.interval.To}] = true
		}
		if !isCurrent || meta.flags&isOversized != 0 && level+1 < len(summaryLevels) && findInterval(s, level+1, meta.interval.From).To <= sealedEnd {
			p.Obsolete = append(p.Obsolete, meta)
		}
	}
	if sealedEnd > 0 {
		p.planLevel(len(summaryLevels)-1, schema.Window{From: p.blocks[0].First, To: sealedEnd}, true)
	}
	return p.SummaryPlan
}

// planLevel plans the intervals of level that overlap w, and those inside them.
func (p *summaryPlanner) planLevel(level int, w schema.Window, isRoot bool) {
	for t := w.From; t < min(w.To, p.sealedEnd); {
		interval := findInterval(p.schema, level, t)
		if t = max(interval.To, t+1); p.current[summaryKey{level, interval.To}] {
			continue
		}
		size := p.estimateSize(interval)
		if size.Events < minSummaryEvents {
			continue
		}
		isSealed := interval.To <= p.sealedEnd
		if isSealed {
			p.Intervals = append(p.Intervals, SummaryInterval{interval, isRoot, level, p.blocks.computeChecksum(interval), size.Bytes})
		}
		if level > 0 {
			p.planLevel(level-1, schema.Window{From: max(interval.From, 0), To: interval.To}, !isSealed)
		}
	}
}

// estimateSize assumes that each block's events are evenly spaced.
func (p *summaryPlanner) estimateSize(w schema.Window) Size {
	var eventCount, byteCount float64
	p.blocks.forEachOverlap(w, func(meta *Meta) {
		share := float64(min(meta.Last+1, w.To)-max(meta.First, w.From)) / float64(meta.Last+1-meta.First)
		eventCount, byteCount = eventCount+share*float64(meta.Count), byteCount+share*float64(meta.Size)
	})
	return Size{Events: int(eventCount), Bytes: int(byteCount)}
}
