package query

import (
	"slices"
	"strings"

	"spoor/bitmap"
	"spoor/query/match"
	"spoor/schema"
)

// maxSegmentKeys limits the values, and the places, that one segment looks up. Further terms are scanned.
const maxSegmentKeys = 100_000

// condition is a lookup of one indexed or linked dimension.
type condition struct {
	isLinked bool
	// alternatives has one entry for each requested value, with its candidate index keys.
	alternatives []alternative
}

// newActivityCondition returns the condition that every event satisfies.
func newActivityCondition() condition {
	return condition{alternatives: []alternative{{keys: []bitmap.Key{bitmap.NewKey(bitmap.ActiveEntitiesDimension)}}}}
}

type alternative struct {
	text string
	keys []bitmap.Key
}

func (c *condition) listKeys() []bitmap.Key {
	var keys []bitmap.Key
	for _, alternative := range c.alternatives {
		keys = append(keys, alternative.keys...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// findConditions returns at least one condition, all of which an event that satisfies m must satisfy. If isEquivalent, there is only one,
// and the converse holds too.
func (s *segmentEvaluator) findConditions(m match.Match) (conditions []condition, isEquivalent bool) {
	if c, ok := s.findCondition(m); ok {
		return []condition{c}, true
	}
	for i := range m {
		if c, ok := s.findCondition(m[i : i+1]); ok {
			conditions = append(conditions, c)
		}
	}
	if conditions == nil {
		conditions = []condition{newActivityCondition()}
	}
	return conditions, false
}

// findCondition returns the lookup that is equivalent to m, if the index has one.
func (s *segmentEvaluator) findCondition(m match.Match) (c condition, ok bool) {
	if len(m) == 0 {
		return newActivityCondition(), true
	}
	names, combinations := make([]string, len(m)), 1
	for i := range m {
		if m[i].HasBounds() || strings.Contains(m[i].Name, "+") {
			return c, false
		}
		names[i], combinations = m[i].Name, min(combinations*len(m[i].Texts), maxSegmentKeys+1)
	}
	dimension := strings.Join(names, "+")
	isLinked, err := s.usesPostings(dimension)
	if err != nil || s.keyCount+combinations > maxSegmentKeys {
		return c, false
	}
	c.isLinked, s.keyCount = isLinked, s.keyCount+combinations
	if combinations > 0 {
		c.addAlternatives(dimension, m)
	}
	return c, true
}

func (c *condition) addAlternatives(dimension string, terms match.Match) {
	forEachCombination(terms, nil, [][]schema.Value{nil}, func(texts []string, candidates [][]schema.Value) {
		next := alternative{text: dimension + " " + strings.Join(texts, "+")}
		for _, values := range candidates {
			if !c.isLinked {
				next.keys = append(next.keys, bitmap.NewKey(dimension, values...))
			} else if key, ok := bitmap.NewPostingKey(dimension, values[0]); ok {
				next.keys = append(next.keys, key)
			}
		}
		c.alternatives = append(c.alternatives, next)
	})
}

// forEachCombination calls visit for each combination of one text per term, with its candidate values.
func forEachCombination(terms match.Match, texts []string, candidates [][]schema.Value, visit func([]string, [][]schema.Value)) {
	if len(terms) == 0 {
		visit(texts, candidates)
		return
	}
	for _, text := range terms[0].Texts {
		var extended [][]schema.Value
		for _, v := range schema.ParseCandidates(terms[0].Name, text) {
			for _, values := range candidates {
				extended = append(extended, append(slices.Clip(values), v))
			}
		}
		forEachCombination(terms[1:], append(texts, text), extended, visit)
	}
}

// usesPostings reports whether dimension is indexed by postings rather than bitmaps. It rejects one that is not indexed.
func (s *segmentEvaluator) usesPostings(dimension string) (bool, error) {
	if strings.Contains(dimension, schema.GeofenceName) {
		return false, NewInvalidError("%s has no index, so this query cannot use it: use it in a condition, or in `spoor aggregate`", schema.GeofenceName)
	}
	indexed, entities := s.st.Schema.Indexed, s.st.Schema.Entities
	if !slices.Contains(indexed, dimension) && !slices.Contains(entities, dimension) {
		return false, NewInvalidError("%.100q is not indexed, so this query cannot use it; indexed dimensions: %s. Use `spoor aggregate`, or add it to the schema and run `spoor bitmap rebuild`",
			dimension, strings.Join(slices.Concat(indexed, entities), ", "))
	}
	return !slices.Contains(indexed, dimension), checkIndexReady(s.st, dimension)
}
