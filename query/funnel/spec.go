package funnel

import (
	"cmp"
	"slices"

	"spoor/query/match"
	"spoor/schema"
)

// Spec is a Definition in terms of dimensions. It is immutable, so goroutines can share it. Empty fields impose no constraint.
type Spec struct {
	Schema *schema.Schema
	Steps  []match.Match
	Within schema.Time
	// StepWithin has Step.Within for the steps after the first.
	StepWithin          []schema.Time
	Exclude             []match.Match
	Constant, Breakdown string
}

// ListDimensions returns the dimensions that s reads.
func (s *Spec) ListDimensions() []string {
	names := slices.DeleteFunc([]string{s.Constant, s.Breakdown}, func(name string) bool { return name == "" })
	for _, m := range slices.Concat(s.Steps, s.Exclude) {
		names = append(names, m.ListDimensions()...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// NewMatcher returns a matcher for one goroutine.
func (s *Spec) NewMatcher() *Matcher {
	d := Definition{Within: cmp.Or(s.Within, schema.MaxTime), ReadConstant: s.newValueReader(s.Constant), ReadBreakdown: s.newValueReader(s.Breakdown)}
	for _, m := range s.Steps {
		d.Steps = append(d.Steps, Step{Matches: new(m.NewMatcher()).Matches})
	}
	for i, within := range s.StepWithin {
		d.Steps[i+1].Within = within
	}
	var exclusions []*match.Matcher
	for _, m := range s.Exclude {
		exclusions = append(exclusions, new(m.NewMatcher()))
	}
	if exclusions != nil {
		d.IsExcluded = func(e *schema.Event) bool {
			return slices.ContainsFunc(exclusions, func(m *match.Matcher) bool { return m.Matches(e) })
		}
	}
	return NewMatcher(d)
}

func (s *Spec) newValueReader(name string) ValueReader {
	if name == "" {
		return nil
	}
	dimension := match.NewDimension(s.Schema, name)
	var values []schema.Value
	return func(dst []schema.Value, e *schema.Event) []schema.Value {
		values = dimension.ReadValues(values, e)
		return append(dst, values...)
	}
}
