// Package feature computes point-in-time features: expressions evaluated for (entity, time) rows, from the events strictly before each time.
package feature

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
	"spoor/store/journal"
)

const (
	maxFeatures  = 1000
	maxNameBytes = 256
)

// Feature defines one output column.
type Feature struct {
	Name string         `json:"name"`
	Expr string         `json:"expr" doc:"A rule expression, or a published rule as NAME or NAME@VERSION."`
	Args expr.Arguments `json:"args,omitempty" doc:"Values for a published rule's parameters."`
}

// Spec is the features of a training set, and what they may read.
type Spec struct {
	Features          []Feature `json:"features"`
	Where             string    `json:"where,omitempty" doc:"A segment's condition. The rows of other entities have null features."`
	From              string    `json:"from,omitempty" doc:"Hides the events before this time."`
	To                string    `json:"to,omitempty" doc:"Hides the events from this time on."`
	AllowCurrentState bool      `json:"allow_current_state,omitempty" doc:"Permit calls such as label, whose current value may depend on events after a row's time."`
}

// Source is the store that features are computed from.
type Source struct {
	Journal    *journal.Journal
	Querier    *query.Querier
	Rules      *rule.Registry
	Dictionary *dictionary.Dictionary
}

// Set is a compiled Spec. It is safe for concurrent use.
type Set struct {
	Names []string
	// Kinds has each feature's type, or expr.NullResult if that depends on the data.
	Kinds []expr.ResultKind
	// RuleVersions has NAME@VERSION for each feature that is a published rule.
	RuleVersions map[string]string

	source   Source
	warnings []string
	programs []expr.BoundProgram
	window   schema.Window
	members  *roaring.Bitmap // nil selects every entity
}

// Compile validates spec, and fixes its rule versions and its segment's members.
func Compile(ctx context.Context, source Source, spec Spec) (*Set, error) {
	if count := len(spec.Features); count == 0 || count > maxFeatures {
		return nil, query.NewInvalidError("features must have from 1 to %d features, got %d", maxFeatures, count)
	}
	st, err := source.Journal.State(ctx)
	if err != nil {
		return nil, err
	}
	s := &Set{source: source, RuleVersions: map[string]string{}}
	if s.window, err = query.ParseWindow(st.Schema, spec.From, spec.To, source.Journal.Now()); err != nil {
		return nil, err
	}
	s.window.To = max(s.window.To, 1) // EntityReader.Visible takes 0 as unbounded
	for _, f := range spec.Features {
		if f.Name == "" || len(f.Name) > maxNameBytes || slices.Contains(s.Names, f.Name) {
			return nil, query.NewInvalidError("a feature's name must be unique and have from 1 to %d bytes, got %.60q", maxNameBytes, f.Name)
		}
		if err := s.addFeature(ctx, f, spec.AllowCurrentState); err != nil {
			return nil, fmt.Errorf("feature %s: %w", f.Name, err)
		}
	}
	if spec.Where != "" {
		s.members, err = source.Querier.SelectMembers(ctx, spec.Where)
	}
	return s, err
}

func (s *Set) addFeature(ctx context.Context, f Feature, allowCurrentState bool) error {
	compiled, err := s.resolveRule(ctx, f.Expr)
	if err != nil {
		return err
	}
	program, err := compiled.Bind(f.Args)
	if err != nil {
		return err
	}
	if entity := program.Schema.Entity; program.EntityType != entity {
		return query.NewInvalidError("the rows are of type %s, but the rule's entity is %s", entity, program.EntityType)
	}
	if call := program.FindCurrentStateCall(); call != "" && !allowCurrentState {
		return query.NewInvalidError("%.100s has only its current value, which can leak what happened after a row's time: "+
			"remove the call, or set allow_current_state (--allow-current-state)", call)
	}
	if err := s.checkTraits(ctx, f.Name, program.Program); err != nil {
		return err
	}
	if compiled.Name != "" {
		s.RuleVersions[f.Name] = fmt.Sprint(compiled.Name, "@", compiled.Version)
	}
	for _, warning := range s.source.Rules.CheckDimensions(ctx, program.Definition) {
		s.warnings = append(s.warnings, fmt.Sprintf("feature %s: %s", f.Name, warning))
	}
	s.Names, s.Kinds, s.programs = append(s.Names, f.Name), append(s.Kinds, program.GetResultKind()), append(s.programs, program)
	return nil
}

// checkTraits rejects an unknown trait, and warns that the others are not point-in-time.
func (s *Set) checkTraits(ctx context.Context, featureName string, p *expr.Program) error {
	names, readsTraits := p.ListTraits()
	if !readsTraits {
		return nil
	}
	s.warnings = append(s.warnings, fmt.Sprintf("feature %s: traits have no history, so it uses their current values, and not those at each row's time", featureName))
	existing, err := s.source.Querier.ListTraitNames(ctx)
	for _, name := range names {
		if err == nil && !slices.Contains(existing, name) {
			err = query.NewInvalidError("%s", query.DescribeUnknownTrait(name, existing))
		}
	}
	return err
}

var ruleReferencePattern = regexp.MustCompile(`^([^@]+)(?:@([1-9]\d{0,8}))?$`)

// resolveRule compiles text as an expression or, if it is not one, looks it up as a rule's name.
func (s *Set) resolveRule(ctx context.Context, text string) (*rule.CompiledRule, error) {
	draft, err := s.source.Rules.CompileDraft(ctx, expr.Definition{Expr: text})
	reference := ruleReferencePattern.FindStringSubmatch(text)
	if !errors.Is(err, query.ErrInvalid) || reference == nil || !expr.IsValidName(reference[1]) {
		return draft, err
	}
	version, _ := strconv.Atoi(reference[2]) // 0, the live version, if it is absent
	return s.source.Rules.GetRule(ctx, reference[1], version)
}

// CheckColumns returns an error if a feature has the name of one of the input's columns.
func (s *Set) CheckColumns(columns []string) error {
	for _, name := range s.Names {
		if slices.Contains(columns, name) {
			return query.NewInvalidError("feature %s has the name of a column of the rows: rename the feature", name)
		}
	}
	return nil
}

// ListWarnings reports unknown dimensions, and each feature whose sliding window at the time earliest includes expired events.
func (s *Set) ListWarnings(ctx context.Context, earliest schema.Time) []string {
	warnings := slices.Clone(s.warnings)
	for i, program := range s.programs {
		cutoff := program.Schema.RetentionCutoff(s.source.Journal.Now())
		if cutoff > s.window.From && earliest-program.GetLookback(ctx, earliest) < cutoff {
			warnings = append(warnings, fmt.Sprintf("feature %s: the row at %s needs events before %s, which have expired", s.Names[i], earliest, cutoff))
		}
	}
	return warnings
}
