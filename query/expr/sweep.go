package expr

import (
	"context"
	"slices"

	"spoor/query"
	"spoor/schema"
)

// Sweep evaluates programs for one entity after another, each at ascending times. An evaluation sees only the events strictly before its
// time. A Sweep is not safe for concurrent use.
type Sweep struct {
	programs  []BoundProgram
	evaluator *Evaluator
	sliding   SlidingWindows
	windows   []*slidingWindow
	// windowIndexes has, for each program, the indexes in windows of its calls.
	windowIndexes [][]int
	// currentWindows have been slid to the evaluation time, and states has their values.
	currentWindows []*slidingWindow
	states         []callState
	// rootWindows has the window of each program that is a single call, which needs no interpreter, and otherwise nil.
	rootWindows []*slidingWindow
	// hasCallStates is set once the evaluator has the windows' current values.
	hasCallStates bool
}

// NewSweep returns a sweep of programs, in which each evaluation has the given budget.
func NewSweep(ctx context.Context, programs []BoundProgram, budget Budget) *Sweep {
	s := &Sweep{programs: programs, evaluator: NewEvaluator(ctx, nil, 0, budget), rootWindows: make([]*slidingWindow, len(programs)),
		windowIndexes: make([][]int, len(programs))}
	for i, b := range programs {
		for _, q := range listTimeInvariantCalls(ctx, b) {
			index := slices.IndexFunc(s.windows, func(w *slidingWindow) bool { return w.key == q.key })
			if index < 0 {
				index, s.windows = len(s.windows), append(s.windows, newSlidingWindow(q))
			}
			if s.windowIndexes[i] = append(s.windowIndexes[i], index); b.isSingleCall() {
				s.rootWindows[i] = s.windows[index]
			}
		}
	}
	s.states = make([]callState, len(s.windows))
	return s
}

// arbitraryTime is late enough that no window is cut off at time 0.
const arbitraryTime = 1 << 41

// listTimeInvariantCalls returns the calls of b that aggregate events, and that have the same arguments at two different times.
func listTimeInvariantCalls(ctx context.Context, b BoundProgram) (calls []*callSpec) {
	planCalls := func(now schema.Time) map[string]*callState {
		s := NewEvaluator(ctx, new(query.EntityReader), now, DefaultBudget())
		s.PlanCalls(b)
		return s.callStates
	}
	later := planCalls(arbitraryTime + 1)
	for key, a := range planCalls(arbitraryTime) {
		if later[key] != nil && a.newAggregator != nil {
			calls = append(calls, a.callSpec)
		}
	}
	return calls
}

// isSingleCall reports whether the whole expression is one call that reads the store, with constant arguments.
func (p *Program) isSingleCall() bool {
	sites := p.expression.callSites
	return len(sites) == 1 && sites[0].constantSpec != nil && sites[0].ID() == p.expression.rootID
}

// FindCurrentStateCall returns the text of a call whose result is the same at every evaluation time, since its data has no history, or "".
// It omits traits, which ListTraits reports.
func (p *Program) FindCurrentStateCall() string {
	for _, s := range p.expression.callSites {
		if f := functions[s.Function()]; f.newAggregator == nil && f.signature != signatureLinkedValue && f.signature != signatureTrait {
			return s.text
		}
	}
	return ""
}

// BeginEntity starts the sweep of h, whose evaluations will see only the events in visible.
func (s *Sweep) BeginEntity(h *query.EntityReader, visible schema.Window) {
	h.Visible, s.evaluator.entity, s.sliding.readAheadEnd = visible, h, visible.To
	for _, w := range s.windows {
		w.reset()
	}
}

// AdvanceTo sets the evaluation time, which must be positive and not before the entity's previous one.
func (s *Sweep) AdvanceTo(now schema.Time) error {
	s.evaluator.now, s.evaluator.entity.Visible.To, s.hasCallStates = now, min(now, s.sliding.readAheadEnd), false
	s.currentWindows = s.windows
	return s.sliding.slideWindows(s.evaluator, s.windows)
}

// publishWindowValues replaces the evaluator's call results with the windows' values, once for each evaluation time.
func (s *Sweep) publishWindowValues() {
	if s.hasCallStates {
		return
	}
	e := s.evaluator
	clear(e.callStates)
	e.pendingCalls, s.hasCallStates = nil, true
	for i, w := range s.currentWindows {
		if state := &s.states[i]; w.value != nil {
			state.callSpec, state.value, e.callStates[w.key] = w.callSpec, w.value, state
		}
	}
}

// Evaluate returns the result of the program at index.
func (s *Sweep) Evaluate(index int) (Result, error) {
	if w := s.rootWindows[index]; w != nil && w.value != nil {
		return toResult(w.value)
	}
	s.publishWindowValues()
	b := s.programs[index]
	value, err := s.evaluator.newEvaluation(b).evaluate(b.expression)
	if err != nil {
		return Result{}, err
	}
	return toResult(value)
}
