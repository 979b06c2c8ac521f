package expr

import (
	"context"
	"slices"

	"cel.dev/cel-go/common/types/ref"

	"spoor/query"
	"spoor/schema"
)

// ConditionSweep is a Sweep for boolean rules, of which only some are due at each time. An evaluation also sees the events at its time.
type ConditionSweep struct {
	sweep      *Sweep
	conditions []sweptCondition
	// varyingWindows serves the calls whose arguments change with the time.
	varyingWindows SlidingWindows
	isFirstTime    bool
	isDue          []bool // by index in sweep.windows
}

type sweptCondition struct {
	// isPure is set if the result depends only on the values of the program's windows.
	isPure bool
	// lastValues, if not empty, are the values that gave lastResult.
	lastValues []ref.Val
	lastResult bool
	lookback   schema.Time // set if isPure is
}

// NewConditionSweep returns a sweep of programs, in which each evaluation has the given budget.
func NewConditionSweep(ctx context.Context, programs []BoundProgram, budget Budget) *ConditionSweep {
	s := &ConditionSweep{sweep: NewSweep(ctx, programs, budget), conditions: make([]sweptCondition, len(programs))}
	s.isDue = make([]bool, len(s.sweep.windows))
	for i, b := range programs {
		e, c := b.expression, &s.conditions[i]
		c.isPure = !e.readsID && !e.readsNow && !slices.ContainsFunc(e.callSites, func(site *callSite) bool {
			return site.constantSpec == nil || site.constantSpec.newAggregator == nil
		})
		if c.isPure {
			c.lookback = b.GetLookback(ctx, arbitraryTime)
		}
	}
	return s
}

// BeginEntity starts the sweep of h.
func (s *ConditionSweep) BeginEntity(h *query.EntityReader) {
	s.sweep.BeginEntity(h, schema.Window{})
	s.varyingWindows, s.isFirstTime = SlidingWindows{}, true
}

// AdvanceTo sets the evaluation time, which must not be before the entity's previous one. Only the programs at dueIndexes may be
// evaluated at that time, and they share their reads.
func (s *ConditionSweep) AdvanceTo(now schema.Time, dueIndexes []int) error {
	sweep, ev := s.sweep, s.sweep.evaluator
	ev.now, sweep.hasCallStates, sweep.currentWindows = now, false, sweep.currentWindows[:0]
	// A long history that is evaluated only once is cheaper to scan than to load into windows.
	if !s.isFirstTime || ev.entity.Manifest.Measure(schema.UnboundedWindow()).Events <= readAheadEvents {
		clear(s.isDue)
		for _, i := range dueIndexes {
			for _, index := range sweep.windowIndexes[i] {
				if !s.isDue[index] {
					s.isDue[index], sweep.currentWindows = true, append(sweep.currentWindows, sweep.windows[index])
				}
			}
		}
	}
	s.isFirstTime = false
	if err := sweep.sliding.slideWindows(ev, sweep.currentWindows); err != nil {
		return err
	}
	for _, i := range dueIndexes {
		if !s.isDecidedByWindows(i) {
			sweep.publishWindowValues()
			ev.PlanCalls(sweep.programs[i])
		}
	}
	if !sweep.hasCallStates {
		return nil
	}
	return s.varyingWindows.ComputeCalls(ev)
}

// isDecidedByWindows reports whether the program at index, which is due, needs only the current values of its windows.
func (s *ConditionSweep) isDecidedByWindows(index int) bool {
	if !s.conditions[index].isPure || len(s.sweep.currentWindows) == 0 {
		return false
	}
	for _, i := range s.sweep.windowIndexes[index] {
		if s.sweep.windows[i].value == nil {
			return false
		}
	}
	return true
}

// FindUnchangedResult returns the last result of the program at index, if none of its inputs has changed since.
func (s *ConditionSweep) FindUnchangedResult(index int) (isTrue, isFound bool) {
	c := &s.conditions[index]
	if len(c.lastValues) == 0 || len(s.sweep.currentWindows) == 0 {
		return false, false
	}
	for n, i := range s.sweep.windowIndexes[index] {
		if s.sweep.windows[i].value != c.lastValues[n] {
			return false, false
		}
	}
	return c.lastResult, true
}

// EvaluateCondition is Evaluator.EvaluateCondition for the program at index.
func (s *ConditionSweep) EvaluateCondition(index int) (bool, error) {
	s.sweep.publishWindowValues()
	isTrue, err := s.sweep.evaluator.EvaluateCondition(s.sweep.programs[index])
	if c := &s.conditions[index]; err == nil && s.isDecidedByWindows(index) {
		c.lastValues, c.lastResult = c.lastValues[:0], isTrue
		for _, i := range s.sweep.windowIndexes[index] {
			c.lastValues = append(c.lastValues, s.sweep.windows[i].value)
		}
	}
	return isTrue, err
}

// GetLookback is BoundProgram.GetLookback for the program at index, at the evaluation time.
func (s *ConditionSweep) GetLookback(index int) schema.Time {
	if c := &s.conditions[index]; c.isPure {
		return c.lookback
	}
	return s.sweep.programs[index].GetLookback(s.sweep.evaluator.ctx, s.sweep.evaluator.now)
}
