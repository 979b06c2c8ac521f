package query

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"spoor/bitmap"
	"spoor/query/scan"
	"spoor/schema"
	"spoor/store"
)

// CheckDimensions rejects a name that is in neither the schema nor any retained event, since a negated misspelling would select every
// entity. A count-only caller may use only the indexed and linked dimensions: any other can be an identifier, such as an email address.
func (q *Querier) CheckDimensions(ctx context.Context, names []string) error {
	st, err := q.journal.State(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if isCountOnly(ctx) && !slices.Contains(listIndexedDimensions(st.Schema), name) {
			return NewInvalidError("dimension %.100q is not indexed, so it requires a key with the scope members; indexed dimensions: %s",
				name, strings.Join(listIndexedDimensions(st.Schema), ", "))
		}
		if q.IsKnownDimension(st.Schema, name) {
			continue
		}
		if err := q.findDimension(ctx, st.Schema, name); err != nil {
			return err
		}
		q.ConfirmDimension(name)
	}
	return nil
}

// findDimension searches a sample, which almost always suffices, and then every event.
func (q *Querier) findDimension(ctx context.Context, s *schema.Schema, name string) error {
	sample, err := q.SampleDimensions(ctx, []string{name}, nil)
	if err != nil || sample.Names[name] {
		return err
	}
	if !sample.IsComplete {
		err = q.runScan(ctx, scan.Request{Dimensions: []string{name}}, "", func() scan.VisitorFunc {
			dimension := schema.NewDimension(name)
			return func(ctx context.Context, entity *scan.Entity) error {
				return entity.ReadEvents(ctx, func(events []*schema.Event) error {
					if slices.ContainsFunc(events, func(e *schema.Event) bool { return len(dimension.Append(nil, e)) > 0 }) {
						return store.ErrStopIteration
					}
					return nil
				})
			}
		})
	}
	switch {
	case err == nil:
		nearest := sample.FindNearestName(s, name)
		return unknownNameError{NewInvalidError("dimension %.100q is not in the schema or in any event; the nearest name is %.100q", name, nearest), name, []string{nearest}}
	case errors.Is(err, ErrLimitExceeded):
		return NewError(ErrLimitExceeded, "dimension %.100q is not in the schema or in any event read before the timeout; the nearest name is %.100q", name, sample.FindNearestName(s, name))
	}
	return store.IgnoreStopIteration(err)
}

// IsKnownDimension reports, without reading the store, whether name is in the schema or was confirmed.
func (q *Querier) IsKnownDimension(s *schema.Schema, name string) bool {
	if slices.Contains(s.Indexed, name) && !strings.Contains(name, "+") {
		return true
	}
	_, isFound := q.foundDimensions.GetIfPresent(name)
	return isFound || slices.Contains(listSchemaDimensions(s), name)
}

// ConfirmDimension records that an event has the dimension name.
func (q *Querier) ConfirmDimension(name string) { q.foundDimensions.Set(name, struct{}{}) }

func listIndexedDimensions(s *schema.Schema) []string {
	names := slices.Clone(s.Entities)
	for _, indexed := range s.Indexed {
		names = append(names, bitmap.SplitDimension(indexed)...)
	}
	if slices.Contains(names, schema.PlaceName) {
		names = append(names, schema.GeofenceName)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// listSchemaDimensions returns the dimensions that are valid even if no event has them.
func listSchemaDimensions(s *schema.Schema) []string {
	builtIn := schema.DerivedDimensions()
	return slices.Concat([]string{s.Entity}, builtIn[:], listIndexedDimensions(s))
}

// FindNearestName returns the name in the schema or the sample at the minimum edit distance from name, ignoring case. Ties are broken in
// lexical order.
func (s *DimensionSample) FindNearestName(sch *schema.Schema, name string) string {
	return findNearestName(slices.AppendSeq(listSchemaDimensions(sch), maps.Keys(s.Names)), name)
}

func findNearestName(candidates []string, name string) (nearest string) {
	normalize := func(text string) string { return strings.ToLower(text[:min(len(text), 100)]) }
	minDistance := 0
	for _, candidate := range candidates {
		distance := levenshtein.ComputeDistance(normalize(name), normalize(candidate))
		if nearest == "" || distance < minDistance || distance == minDistance && candidate < nearest {
			nearest, minDistance = candidate, distance
		}
	}
	return nearest
}
