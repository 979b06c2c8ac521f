package alert

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"

	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
	"spoor/store/journal"
)

// evaluation is one rule's progress through one entity's events, in order of time.
//
// The rule is evaluated at each new event, and at the newest. A late event also changes the results after
// it, so the following events are evaluated again: those whose sliding windows contain it, and
// then more until a result agrees with the timeline.
type evaluation struct {
	*alertRule
	// programIndex is the rule's index in the sweep, unless it has a bindError.
	programIndex int
	timeline     timeline
	newTimes     []schema.Time
	samples      []sample
	failure      *FailedEvaluation
	// affectedUntil is the last time whose sliding windows contain a new event seen so far.
	affectedUntil schema.Time
	hasDiverged   bool
}

func (e *evaluation) isNewTime(t schema.Time) bool {
	_, found := slices.BinarySearch(e.newTimes, t)
	return found
}

// isDueAt reports whether the rule is evaluated at an event's time t.
func (e *evaluation) isDueAt(t, newest schema.Time) bool {
	return e.hasDiverged || t <= e.affectedUntil || e.isNewTime(t) || t == newest && len(e.newTimes) > 0
}

// newSweep returns a sweep of the rules that have no bindError, in order.
func (c *pollCycle) newSweep(ctx context.Context) *expr.ConditionSweep {
	var programs []expr.BoundProgram
	for _, r := range c.rules {
		if r.bindError == nil {
			programs = append(programs, r.BoundProgram)
		}
	}
	return expr.NewConditionSweep(ctx, programs, c.Rules.Budget)
}

// evaluateEntity updates an entity's state for its new events, and adds the alerts that are due to s.Pending.
func (c *pollCycle) evaluateEntity(ctx context.Context, h *query.EntityReader, times *eventTimes, sweep *expr.ConditionSweep, s *entityState) (changed bool, failures []*FailedEvaluation, err error) {
	if err := times.loadEntity(ctx, h); err != nil || len(times.newTimes) == 0 {
		return false, nil, err
	}
	evaluations, programCount := make([]evaluation, len(c.rules)), 0
	for i := range evaluations {
		e := &evaluations[i]
		e.alertRule, e.timeline = &c.rules[i], s.Timelines[c.rules[i].timelineKey]
		if e.bindError == nil {
			e.programIndex, programCount = programCount, programCount+1
		}
		if e.newTimes, err = times.dropReplays(ctx, e.timeline.PrunedBefore); err != nil {
			return false, nil, err
		}
	}
	if err := c.collectSamples(ctx, h, times, sweep, evaluations); err != nil {
		return false, nil, err
	}
	for i := range evaluations {
		e := &evaluations[i]
		if e.failure != nil {
			if e.failure.Entity, err = h.ReadID(ctx); err != nil {
				return false, nil, err
			}
			failures = append(failures, e.failure)
		}
		if len(e.samples) == 0 {
			continue
		}
		updated, alertTimes := e.timeline.applySamples(e.samples, schema.Time(e.CooldownDuration.Milliseconds()))
		if updated.isEqual(e.timeline) {
			continue
		}
		if s.Timelines == nil {
			s.Timelines = map[string]timeline{}
		}
		s.Timelines[e.timelineKey], changed = updated, true
		for _, t := range alertTimes {
			id, err := h.ReadID(ctx)
			if err != nil {
				return false, nil, err
			}
			s.Pending = append(s.Pending, &Alert{Destination: e.Notify, Raised: c.Journal.Now(), Key: rand.Text(), Rule: e.name,
				Version: e.version, Entity: id, Time: t, Message: expr.NewEvaluator(ctx, h, t, c.Rules.Budget).FormatMessage(e.BoundProgram)})
		}
	}
	if changed {
		maps.DeleteFunc(s.Timelines, func(name string, _ timeline) bool {
			return !slices.ContainsFunc(c.rules, func(w alertRule) bool { return w.timelineKey == name })
		})
	}
	return changed, failures, nil
}

// collectSamples evaluates the rules at each time that one is due, so that they share their reads.
func (c *pollCycle) collectSamples(ctx context.Context, h *query.EntityReader, times *eventTimes, sweep *expr.ConditionSweep, evaluations []evaluation) error {
	entity, newest := journal.Key(h.Manifest.Row), h.Manifest.LastTime()
	due, dueIndexes := make([]*evaluation, 0, len(evaluations)), make([]int, 0, len(evaluations))
	sweep.BeginEntity(h)
	for now := times.newTimes[0]; now <= newest; {
		due, dueIndexes = due[:0], dueIndexes[:0]
		for i := range evaluations {
			switch e := &evaluations[i]; {
			case !e.isDueAt(now, newest):
			case e.bindError != nil:
				e.addFailure(now, e.bindError)
			case c.limiter.isThrottled(e.name, entity):
				c.skippedEvaluations.WithLabelValues(e.name).Inc()
				e.addFailure(now, errThrottled)
			default:
				due, dueIndexes = append(due, e), append(dueIndexes, e.programIndex)
			}
		}
		if err := sweep.AdvanceTo(now, dueIndexes); err != nil {
			return err
		}
		for _, e := range due {
			isTrue, err := c.evaluateRule(sweep, e, entity)
			if rule.IsRuleError(err) {
				e.addFailure(now, err)
				continue
			} else if err != nil {
				return err
			}
			isNew := e.isNewTime(now)
			e.addSample(sample{now, isTrue, !isNew})
			if isNew && now < times.newestOld {
				e.affectedUntil = now + sweep.GetLookback(e.programIndex)
			}
		}
		if now == newest {
			break
		}
		next := min(findTimeAfter(times.newTimes, now), newest)
		if slices.ContainsFunc(evaluations, func(e evaluation) bool { return e.hasDiverged || e.affectedUntil > now }) {
			following, err := times.findNextTime(ctx, now)
			if err != nil {
				return err
			}
			next = min(next, following)
		}
		now = next
	}
	return ctx.Err()
}

func (e *evaluation) addSample(s sample) {
	e.samples, e.hasDiverged = append(e.samples, s), !e.timeline.isUnchangedBy(s)
}

// addFailure records that there is no result at t. An earlier result for t is kept.
func (e *evaluation) addFailure(t schema.Time, err error) {
	if e.failure == nil {
		e.failure = &FailedEvaluation{Rule: e.name, Version: e.version, First: t, Error: err.Error()}
	}
	e.failure.Last = t
	if !e.isNewTime(t) || e.timeline.hasTransitionAt(t) {
		e.addSample(sample{t, e.timeline.isTrueAt(t), true})
	}
}

// evaluateRule evaluates one rule, and retries it once if it exceeds its budget.
func (c *pollCycle) evaluateRule(sweep *expr.ConditionSweep, w *evaluation, entity journal.Key) (isTrue bool, err error) {
	if isTrue, isFound := sweep.FindUnchangedResult(w.programIndex); isFound {
		return isTrue, nil
	}
	startTime := time.Now()
	if isTrue, err = sweep.EvaluateCondition(w.programIndex); errors.Is(err, query.ErrLimitExceeded) {
		// The budget may have been used by a scan shared with a more expensive rule, or by a store stall.
		startTime = time.Now()
		isTrue, err = sweep.EvaluateCondition(w.programIndex)
	}
	elapsed := time.Since(startTime)
	if c.Rules.ObserveEvaluation(w.name, elapsed, err); rule.IsRuleError(err) {
		c.reportRuleError(w.name, entity, elapsed, err)
	}
	return isTrue, err
}
