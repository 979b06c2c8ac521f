package expr

import (
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"spoor/query/aggregate"
	"spoor/schema"
)

// suffixStride is the number of points between two of slidingWindow.suffixes.
const suffixStride = 16

// point is one contribution of an event to a call. Its value is a number to aggregate, the latest value, the index of a value to count, or
// the number of days with a match so far.
type point struct {
	time  schema.Time
	value schema.Value
}

// slidingWindow is one call's points. Those in its current window are points[start:end].
type slidingWindow struct {
	*callSpec
	filter eventFilter
	// extractor receives each accepted event once, and accumulator is overwritten to finalize a result.
	extractor, accumulator aggregator
	isDisabled             bool
	// loadedWindow is the range of times that has been read into points, and target the range to aggregate.
	loadedWindow, target schema.Window
	points               []point
	start, end           int
	// value is the result for points[start:end], or nil if the call must be scanned.
	value ref.Val

	// As in a queue made of two stacks, suffixes[i] aggregates points[base+i*suffixStride:split], and tail points[split:merged].
	suffixes                      []schema.Stats
	tail                          schema.Stats
	base, splitIndex, mergedCount int
	// valueCounts has the number of points in the window for each of the extractor's values, and distinctCount how many are not 0.
	valueCounts   []int64
	distinctCount int
	values        []schema.Value // a buffer for one event
}

func newSlidingWindow(q *callSpec) *slidingWindow {
	w := &slidingWindow{callSpec: q, filter: q.newEventFilter(), extractor: q.newAggregator(q), accumulator: q.newAggregator(q)}
	w.reset()
	return w
}

// reset prepares w for another entity, and retains its memory.
func (w *slidingWindow) reset() {
	w.clearPoints(0)
	switch w.extractor.(type) {
	case *statsAggregator, *latestAggregator, *matchAggregator, *nearAggregator, *valueCountAggregator:
		w.isDisabled = w.signature == signatureLinkedDimension
	default:
		w.isDisabled = true
	}
}

// clearPoints makes w an empty window that will load from the time from.
func (w *slidingWindow) clearPoints(from schema.Time) {
	w.loadedWindow, w.points, w.start, w.end, w.value = schema.Window{From: from, To: from}, w.points[:0], 0, 0, nil
	w.valueCounts, w.distinctCount = w.valueCounts[:0], 0
	w.restartStacks()
	switch m := w.extractor.(type) {
	case *matchAggregator:
		m.EventCounter = aggregate.EventCounter{Calendar: m.Calendar}
	case *valueCountAggregator:
		m.Reset()
	}
}

func (w *slidingWindow) restartStacks() {
	if w.suffixes, w.base, w.splitIndex, w.mergedCount = w.suffixes[:0], w.start, w.end, w.end; w.tail.Count > 0 {
		w.tail = schema.Stats{}
	}
}

// dropExpiredPoints frees the points and values before the window, once they outnumber those in it.
func (w *slidingWindow) dropExpiredPoints() {
	if len(w.valueCounts) > 2*(w.end-w.start+readAheadEvents) {
		w.clearPoints(w.target.From)
	} else if 2*w.start > len(w.points) {
		w.points, w.start, w.end = slices.Delete(w.points, 0, w.start), 0, w.end-w.start
		w.restartStacks()
	}
}

func (w *slidingWindow) appendPoints(events []*schema.Event) error {
	if w.isDisabled {
		return nil
	}
	needsOnlyTimes := (w.signature == signatureFilter || w.signature == signatureOptionalFilter) && w.name != "days"
	isFiltered := !w.filter.acceptsAll()
	for i, e := range events {
		switch {
		case isFiltered && !w.filter.accepts(e):
		case needsOnlyTimes:
			w.points = append(w.points, point{time: e.Time})
		default:
			if err := w.appendEventPoints(events[i : i+1]); err != nil {
				return err
			}
		}
	}
	if len(w.points) > 4*maxSlidingEvents || len(w.valueCounts) > 4*maxDistinctValues { // an event can have many values
		w.isDisabled, w.points = true, nil
	}
	return nil
}

// appendEventPoints takes a slice of one event.
func (w *slidingWindow) appendEventPoints(event []*schema.Event) (err error) {
	e := event[0]
	switch m := w.extractor.(type) {
	case *statsAggregator:
		for _, v := range m.ReadNumbers(e) {
			w.points = append(w.points, point{e.Time, v.Clone()})
			// A sum of floats depends on the order of its terms, and must equal that of a scan.
			w.isDisabled = w.isDisabled || v.Kind != schema.Number
		}
	case *valueCountAggregator:
		w.values = m.ReadValues(w.values, e)
		for i := range w.values {
			index := m.FindOrAdd(&w.values[i])
			if w.points = append(w.points, point{e.Time, schema.Integer(int64(index))}); index == len(w.valueCounts) {
				w.valueCounts = append(w.valueCounts, 0)
			}
		}
	case *matchAggregator:
		err = m.Add(event)
		w.points = append(w.points, point{e.Time, schema.Integer(m.DayCount)})
	case *nearAggregator:
		m.found = false
		if err = m.Add(event); m.found {
			w.points = append(w.points, point{time: e.Time})
		}
	case *latestAggregator:
		m.Value = schema.Value{}
		if err = m.Add(event); m.Value.Kind != schema.None {
			w.points = append(w.points, point{e.Time, m.Value})
		}
	}
	return err
}

// slideToTarget makes points[start:end] those of w.target, and updates w.value.
func (w *slidingWindow) slideToTarget() {
	if w.isDisabled || w.target.To > w.loadedWindow.To {
		w.value = nil
		return
	}
	start, end := w.start, w.end
	for end < len(w.points) && w.points[end].time < w.target.To {
		end++
	}
	for start < end && w.points[start].time < w.target.From {
		start++
	}
	if w.loadedWindow.From = w.target.From; start == w.start && end == w.end && w.value != nil {
		return
	}
	if len(w.valueCounts) > 0 {
		w.countValues(w.points[w.start:min(start, w.end)], -1)
		w.countValues(w.points[max(start, w.end):end], 1)
	}
	w.start, w.end = start, end
	w.value = w.aggregatePoints()
}

func (w *slidingWindow) countValues(points []point, change int64) {
	for i := range points {
		count := &w.valueCounts[points[i].value.Int]
		if *count += change; *count == 0 || *count == change {
			w.distinctCount += int(change)
		}
	}
}

func (w *slidingWindow) aggregatePoints() ref.Val {
	points := w.points[w.start:w.end]
	var first, last point
	if len(points) > 0 {
		first, last = points[0], points[len(points)-1]
	}
	switch m := w.accumulator.(type) {
	case *statsAggregator:
		w.computeStats(&m.Stats)
	case *valueCountAggregator:
		if w.distinctCount > maxDistinctValues {
			return nil // the scan reports the limit
		} else if w.function == functions["distinct"] {
			return types.Int(w.distinctCount)
		}
		values := w.extractor.(*valueCountAggregator).Counts
		m.Reset()
		for index, count := range w.valueCounts {
			if count > 0 {
				m.Counts = append(m.Counts, aggregate.ValueCount{Value: values[index].Value, Count: count})
			}
		}
	case *matchAggregator:
		m.Count, m.First, m.Last = int64(len(points)), first.time, last.time
		m.DayCount = min(last.value.Int-first.value.Int+1, m.Count)
	case *nearAggregator:
		m.found = len(points) > 0
	case *latestAggregator:
		m.Value = last.value
	}
	return w.accumulator.result()
}

func (w *slidingWindow) computeStats(stats *schema.Stats) {
	if w.end-w.start <= suffixStride {
		*stats = schema.Stats{}
		for _, p := range w.points[w.start:w.end] {
			stats.Add(p.value)
		}
		return
	}
	if w.start > w.splitIndex {
		w.restartStacks()
	}
	if count := (w.splitIndex - w.base + suffixStride - 1) / suffixStride; len(w.suffixes) != count {
		w.suffixes = slices.Grow(w.suffixes[:0], count)[:count]
		var suffix schema.Stats
		for i := w.splitIndex - w.base - 1; i >= 0; i-- {
			if suffix.Add(w.points[w.base+i].value); i%suffixStride == 0 {
				w.suffixes[i/suffixStride] = suffix
			}
		}
	}
	for ; w.mergedCount < w.end; w.mergedCount++ {
		w.tail.Add(w.points[w.mergedCount].value)
	}
	*stats = w.tail
	for i := w.start; i < w.splitIndex; i++ {
		if (i-w.base)%suffixStride == 0 {
			stats.Merge(&w.suffixes[(i-w.base)/suffixStride])
			break
		}
		stats.Add(w.points[i].value)
	}
}
