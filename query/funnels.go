package query

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/query/aggregate"
	"spoor/query/funnel"
	"spoor/query/match"
	"spoor/query/scan"
	"spoor/schema"
)

// FunnelRequest is a query for how many entities reach each step of a sequence of events.
type FunnelRequest struct {
	CohortFilter
	Steps      []match.Spec `json:"steps" doc:"For each step, the dimensions that its event must match."`
	Within     string       `json:"within,omitempty" doc:"The maximum time from the first step to the last, such as 1h; unlimited by default."`
	StepWithin []string     `json:"step_within,omitempty" doc:"For each step after the first, the maximum time since the previous one, or an empty string."`
	Exclude    []match.Spec `json:"exclude,omitempty" doc:"Events that break a chain if they occur between two of its steps."`
	Constant   string       `json:"constant,omitempty" doc:"A dimension of which all of a chain's events must share a value, such as session."`
	Breakdown  string       `json:"breakdown,omitempty" doc:"A dimension of the first step's event, or a trait as trait(NAME), to count the entities by."`
	Limit      int          `json:"limit,omitempty" doc:"The maximum number of breakdown values; 10 by default." minimum:"0" maximum:"10000"`
	Save       *FunnelSave  `json:"save,omitempty"`
}

// FunnelSave replaces a label with the entities of one step.
type FunnelSave struct {
	Label   string `json:"label"`
	Step    int    `json:"step" doc:"The step that the entities reached, counted from 1."`
	Dropped bool   `json:"dropped,omitempty" doc:"Save only those that did not reach the next step."`
}

// Describe summarizes r for the audit log. It omits values, which may identify an entity.
func (r *FunnelRequest) Describe() string {
	text := fmt.Sprintf("%d steps", len(r.Steps))
	if r.Breakdown != "" {
		text += fmt.Sprintf(" by %.100s", r.Breakdown)
	}
	if r.Save != nil {
		text += fmt.Sprintf("; save %.150s", r.Save.Label)
	}
	return text
}

// Funnel is the response to a FunnelRequest.
type Funnel struct {
	Steps     []FunnelStep  `json:"steps"`
	Breakdown []FunnelGroup `json:"breakdown,omitzero"`
	CohortNotes
}

// FunnelStep counts the entities that reached a step.
type FunnelStep struct {
	Count         uint64   `json:"count"`
	MedianSeconds *float64 `json:"median_seconds,omitempty" doc:"The median time since the previous step."`
	Pending       uint64   `json:"pending,omitempty" doc:"The entities that reached only the previous step, and whose window is still open at to, or now."`
}

// FunnelGroup is the funnel of the entities whose first step has Value.
type FunnelGroup struct {
	Value schema.Value `json:"value"`
	Steps []FunnelStep `json:"steps"`
}

// QueryFunnel counts the entities that reach each of r.Steps.
func (q *Querier) QueryFunnel(ctx context.Context, r FunnelRequest) (*Funnel, error) {
	return finishQuery[*Funnel](q.ScanFunnel(ctx, r, 0))
}

// QueryFunnel is Querier.QueryFunnel without medians, each of which is one entity's time.
func (n *NoisyQuerier) QueryFunnel(ctx context.Context, r FunnelRequest) (*Funnel, error) {
	return finishQuery[*Funnel](n.querier.ScanFunnel(ctx, r, n.minCount))
}

// ScanFunnel reads the events for QueryFunnel. minCount is that of WithNoise, or 0 for exact counts.
func (q *Querier) ScanFunnel(ctx context.Context, r FunnelRequest, minCount uint64) (PartialResult, error) {
	if minCount > 0 {
		r.Save = nil
	}
	limit, err := Paging{Limit: r.Limit}.resolveLimit(defaultProfileLimit)
	if err != nil {
		return nil, err
	}
	c, err := q.newCohortScan(ctx, "funnel", r.CohortFilter, minCount)
	if err != nil {
		return nil, err
	}
	spec, err := c.parseFunnel(&r)
	if err != nil {
		return nil, err
	}
	pendingTime := c.getPendingTime()
	traits, err := c.loadTraitColumns(r.Breakdown)
	if err != nil {
		return nil, err
	} else if len(traits) > 0 {
		spec.Breakdown = ""
	}
	var counters []*aggregate.FunnelCounter
	var selections []*roaring.Bitmap
	err = c.scanCohort(slices.Concat(spec.Steps, spec.Exclude), spec.ListDimensions(), r.Save != nil || len(traits) > 0, func() scan.VisitorFunc {
		matcher, counter, selected := spec.NewMatcher(), aggregate.NewFunnelCounter(len(r.Steps), c.noise != nil, &c.budget), roaring.New()
		counter.ReadEntityValue = traits[r.Breakdown]
		counters, selections = append(counters, counter), append(selections, selected)
		return func(ctx context.Context, e *scan.Entity) error {
			matcher.Reset()
			if err := e.ReadEvents(ctx, matcher.Add); err != nil {
				return err
			}
			if depth := len(matcher.GetStepTimes()); r.Save != nil && (depth == r.Save.Step || depth > r.Save.Step && !r.Save.Dropped) {
				selected.Add(e.Ordinal)
			}
			return counter.AddEntity(e.Ordinal, matcher, pendingTime)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, counter := range counters[1:] {
		counters[0].Merge(counter)
	}
	return &partialFunnel{c, r, limit, counters[0], roaring.FastOr(selections...), c.hidesPending(spec)}, nil
}

// getPendingTime returns the time at which a chain must be open to be pending.
func (c *cohortScan) getPendingTime() schema.Time {
	end := min(c.window.To, c.now)
	if isCountOnly(c.ctx) { // otherwise polling would show the instant at which one entity's window closes
		return RoundOutToHours(c.st.Schema, schema.Window{From: end, To: schema.MaxTime}).From
	}
	return end
}

// hidesPending reports whether the pending counts would let a count-only caller find the time of an event, by varying a window.
func (c *cohortScan) hidesPending(spec *funnel.Spec) bool {
	splitsHour := func(within schema.Time) bool { return int64(within)%time.Hour.Milliseconds() != 0 }
	return isCountOnly(c.ctx) && (splitsHour(spec.Within) || slices.ContainsFunc(spec.StepWithin, splitsHour))
}

func (p *partialFunnel) GetNotes() CohortNotes {
	notes := p.cohortScan.GetNotes()
	if p.omitsPending {
		notes.Warnings = append(slices.Clip(notes.Warnings), "pending is omitted: this key gets it only if within and step_within are multiples of 1h")
	}
	return notes
}

func (p *partialFunnel) Finish() (_ CohortResult, err error) {
	r := &p.request
	result := &Funnel{Steps: p.listFunnelSteps(p.counter.Total)}
	if r.Breakdown != "" {
		result.Breakdown = p.listFunnelGroups()
	}
	var labelName *string
	if r.Save != nil {
		labelName = &r.Save.Label
	}
	result.CohortNotes, err = p.finishScan(labelName, p.selected)
	result.Warnings, result.EntityReads = p.GetNotes().Warnings, p.listEntityReads(result.Breakdown)
	return result, err
}

func (c *cohortScan) parseFunnel(r *FunnelRequest) (spec *funnel.Spec, err error) {
	switch stepCount := len(r.Steps); {
	case stepCount == 0 || stepCount > funnel.MaxSteps || len(r.Exclude) > funnel.MaxSteps:
		return nil, NewInvalidError("a funnel needs from 1 to %d steps and at most as many exclusions, got %d and %d", funnel.MaxSteps, stepCount, len(r.Exclude))
	case len(r.StepWithin) > 0 && len(r.StepWithin) != stepCount-1:
		return nil, NewInvalidError("step_within must have %d durations, one for each step after the first, got %d", stepCount-1, len(r.StepWithin))
	case r.Save != nil && (r.Save.Step < 1 || r.Save.Step > stepCount):
		return nil, NewInvalidError("save.step must be from 1 to %d, got %d", stepCount, r.Save.Step)
	case r.Save != nil:
		if err := CheckLabelName(r.Save.Label); err != nil {
			return nil, err
		}
	}
	spec = &funnel.Spec{Schema: c.st.Schema, Steps: make([]match.Match, len(r.Steps)), StepWithin: make([]schema.Time, len(r.StepWithin)),
		Exclude: make([]match.Match, len(r.Exclude)), Constant: r.Constant, Breakdown: r.Breakdown}
	spec.Within, err = parseFunnelWindow("within", r.Within)
	for i := 0; i < len(r.Steps) && err == nil; i++ {
		spec.Steps[i], err = c.parseMatch(fmt.Sprintf("steps[%d]", i), r.Steps[i])
	}
	for i := 0; i < len(r.StepWithin) && err == nil; i++ {
		spec.StepWithin[i], err = parseFunnelWindow(fmt.Sprintf("step_within[%d]", i), r.StepWithin[i])
	}
	for i := 0; i < len(r.Exclude) && err == nil; i++ {
		spec.Exclude[i], err = c.parseMatch(fmt.Sprintf("exclude[%d]", i), r.Exclude[i])
	}
	return spec, err
}

// parseFunnelWindow returns 0, which is unlimited, for an empty text.
func parseFunnelWindow(parameter, text string) (schema.Time, error) {
	if text == "" {
		return 0, nil
	}
	duration, err := schema.ParseDuration(text)
	if err != nil {
		return 0, NewInvalidError("%s: %v", parameter, err)
	}
	if duration < time.Millisecond {
		return 0, NewInvalidError("%s must be at least 1ms, got %.40q", parameter, text)
	}
	return schema.Time(duration.Milliseconds()), nil
}

func (p *partialFunnel) listFunnelSteps(counts aggregate.FunnelCounts) []FunnelStep {
	steps := make([]FunnelStep, len(counts))
	for i := range counts {
		step := &counts[i]
		if p.noise != nil {
			steps[i] = FunnelStep{Count: p.noise.computeCount(step.Reached.Members), Pending: p.noise.computeCount(step.Pending.Members)}
			if i > 0 { // independent noise could make a step exceed the previous one
				steps[i].Count = min(steps[i].Count, steps[i-1].Count)
			}
		} else if steps[i] = (FunnelStep{Count: step.Reached.Count, Pending: step.Pending.Count}); len(step.Durations) > 0 {
			steps[i].MedianSeconds = new(step.Durations.ComputeMedian() / 1000)
		}
		if p.omitsPending {
			steps[i].Pending = 0
		}
	}
	return steps
}

// listFunnelGroups returns the p.limit groups with the most entities at the first step.
func (p *partialFunnel) listFunnelGroups() []FunnelGroup {
	groups := []FunnelGroup{}
	for value, counts := range p.counter.Groups {
		if steps := p.listFunnelSteps(counts); steps[0].Count > 0 {
			groups = append(groups, FunnelGroup{value, steps})
		}
	}
	slices.SortFunc(groups, func(a, b FunnelGroup) int {
		return cmp.Or(cmp.Compare(b.Steps[0].Count, a.Steps[0].Count), a.Value.Compare(b.Value))
	})
	return groups[:min(len(groups), p.limit)]
}

// WriteCSV writes the result of ToTable.
func (f *Funnel) WriteCSV(w io.Writer) error { return f.ToTable().WriteCSV(w) }

// ToTable returns a row for each step. With a breakdown, it has those of each value instead of the totals.
func (f *Funnel) ToTable() *Aggregate {
	result := &Aggregate{Columns: []string{"step", "count", "median_seconds", "pending"}, CohortNotes: f.CohortNotes}
	addRows := func(prefix []schema.Value, steps []FunnelStep) {
		for i, step := range steps {
			var median schema.Value
			if step.MedianSeconds != nil {
				median = aggregate.FromFloat(*step.MedianSeconds)
			}
			result.Rows = append(result.Rows, append(slices.Clip(prefix), schema.Integer(int64(i+1)), schema.Integer(int64(step.Count)), median, schema.Integer(int64(step.Pending))))
		}
	}
	if f.Breakdown == nil {
		addRows(nil, f.Steps)
		return result
	}
	result.Columns = slices.Insert(result.Columns, 0, "value")
	for _, group := range f.Breakdown {
		addRows([]schema.Value{group.Value}, group.Steps)
	}
	return result
}
