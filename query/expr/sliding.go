package expr

import (
	"cmp"
	"maps"
	"slices"

	"spoor/schema"
	"spoor/store"
)

// SlidingWindows computes calls incrementally for one entity at ascending times, so that evaluating a rule
// at each of n events does not read its window n times. The zero value is ready to use.
type SlidingWindows struct {
	// windows has nil for a call that has been planned only once, which a plain scan serves as well.
	windows map[string]*slidingWindow
	// readAheadEnd, if not 0, is a time from which no evaluation will need events.
	readAheadEnd  schema.Time
	due, unloaded []*slidingWindow
	dimensions    []string
}

const (
	// maxSlidingEvents bounds the memory of one call. A larger window is scanned.
	maxSlidingEvents = 1 << 20
	readAheadEvents  = 4096
)

// ComputeCalls sets the value of each call planned in s that can be computed incrementally.
func (sw *SlidingWindows) ComputeCalls(s *Evaluator) error {
	if sw.windows == nil {
		sw.windows = map[string]*slidingWindow{}
	}
	maps.DeleteFunc(sw.windows, func(key string, w *slidingWindow) bool { return w == nil && s.callStates[key] == nil })
	sw.due = sw.due[:0]
	for _, a := range s.pendingCalls {
		w, wasPlanned := sw.windows[a.key]
		if w == nil && wasPlanned {
			w = newSlidingWindow(a.callSpec)
		}
		if sw.windows[a.key] = w; w != nil {
			sw.due = append(sw.due, w)
		}
	}
	if err := sw.slideWindows(s, sw.due); err != nil {
		return err
	}
	for _, w := range sw.due {
		if a := s.callStates[w.key]; w.value != nil {
			a.value, a.isPending, a.remainingWindow = w.value, false, schema.Window{}
		}
	}
	s.pendingCalls = slices.DeleteFunc(s.pendingCalls, func(a *callState) bool { return !a.isPending })
	return nil
}

// slideWindows sets the value of each of windows as of s.now, or nil if its events must be scanned.
func (sw *SlidingWindows) slideWindows(s *Evaluator, windows []*slidingWindow) error {
	for _, w := range windows {
		w.target = w.getVisibleWindow(s)
		// The newest value is usually among the events since the previous evaluation, or else in the last blocks.
		if w.needsOnlyNewest && w.loadedWindow.To > 0 {
			w.target.From = min(max(w.loadedWindow.From, w.target.From), w.target.To)
		} else if w.needsOnlyNewest {
			w.target.From = s.entity.Manifest.FindRecentStart(w.target, readAheadEvents)
		}
	}
	if err := sw.slideToTargets(s, windows); err != nil {
		return err
	}
	for i, w := range windows {
		if !w.needsOnlyNewest || w.value == nil {
			continue
		}
		if w.start < w.end {
			w.loadedWindow.From = w.points[w.end-1].time
		} else if full := w.getVisibleWindow(s); full.From < w.target.From {
			w.target = full
			if err := sw.slideToTargets(s, windows[i:i+1]); err != nil {
				return err
			}
		}
	}
	return nil
}

// getVisibleWindow returns the call's window as of s.now, which may be empty but is never reversed.
func (w *slidingWindow) getVisibleWindow(s *Evaluator) schema.Window {
	window := w.resolveWindow(s.now)
	window.To = max(s.entity.ClampWindow(window).To, window.From)
	return window
}

func (sw *SlidingWindows) slideToTargets(s *Evaluator, windows []*slidingWindow) error {
	sw.unloaded = sw.unloaded[:0]
	for _, w := range windows {
		if w.isDisabled {
			continue
		}
		hasEndReceded := w.end > 0 && w.points[w.end-1].time >= w.target.To // a bound in months can move backwards
		if hasEndReceded || w.target.From < w.loadedWindow.From || w.target.From > w.loadedWindow.To {
			w.clearPoints(w.target.From)
		}
		if w.target.To <= w.loadedWindow.To {
			continue
		}
		if size := s.entity.Manifest.Measure(w.target); size.Events > maxSlidingEvents || s.budget.checkSize(size) != nil {
			w.clearPoints(0)
			continue
		}
		w.dropExpiredPoints()
		sw.unloaded = append(sw.unloaded, w)
	}
	// Windows whose missing events overlap share a scan.
	slices.SortFunc(sw.unloaded, func(a, b *slidingWindow) int { return cmp.Compare(a.loadedWindow.To, b.loadedWindow.To) })
	for pending := sw.unloaded; len(pending) > 0; {
		until, n := pending[0].target.To, 1
		for ; n < len(pending) && pending[n].loadedWindow.To <= until; n++ {
			until = max(until, pending[n].target.To)
		}
		if err := sw.loadPoints(s, pending[:n], until); err != nil {
			return err
		}
		pending = pending[n:]
	}
	for _, w := range windows {
		w.slideToTarget()
	}
	return nil
}

// loadPoints reads the events before until, and about readAheadEvents more, into windows, which are sorted by loaded.To.
func (sw *SlidingWindows) loadPoints(s *Evaluator, windows []*slidingWindow, until schema.Time) error {
	sw.dimensions = slices.Grow(sw.dimensions[:0], 1) // not nil, which would select every dimension
	for _, w := range windows {
		sw.dimensions = append(sw.dimensions, w.projection...)
	}
	reader := *s.entity
	reader.Visible.To = sw.readAheadEnd
	aheadCount, loadedEnd := 0, schema.MaxTime
	err := reader.ScanDimensions(s.ctx, schema.Window{From: windows[0].loadedWindow.To, To: schema.MaxTime}, sw.dimensions, func(events []*schema.Event) error {
		for _, w := range windows {
			if err := w.appendPoints(sliceByWindow(events, schema.Window{From: w.loadedWindow.To, To: schema.MaxTime})); err != nil {
				return err
			}
		}
		if aheadCount += len(sliceByWindow(events, schema.Window{From: until, To: schema.MaxTime})); aheadCount >= readAheadEvents {
			loadedEnd = events[len(events)-1].Time + 1
			return store.ErrStopIteration
		}
		return s.ctx.Err()
	})
	for _, w := range windows {
		w.loadedWindow.To = loadedEnd
	}
	return store.IgnoreStopIteration(err)
}
