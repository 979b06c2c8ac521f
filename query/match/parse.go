package match

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"spoor/schema"
)

// Spec is the JSON form of a Match, such as {"event": "purchase", "app": ["a", "b"], "amount": {"gt": 10, "lte": 50}}.
type Spec map[string]json.RawMessage

const (
	maxTerms = 100
	// maxLinearValues is the length above which a term's values are hashed.
	maxLinearValues = 16
)

var boundsByName = map[string]bound{"gt": {minOrder: 1, maxOrder: 1}, "gte": {maxOrder: 1}, "lt": {minOrder: -1, maxOrder: -1}, "lte": {minOrder: -1}}

// Parse validates spec. Every error is the caller's fault.
func Parse(s *schema.Schema, spec Spec) (Match, error) {
	if len(spec) > maxTerms {
		return nil, fmt.Errorf("a match exceeds the limit of %d dimensions", maxTerms)
	}
	m := make(Match, len(spec))
	for i, name := range slices.Sorted(maps.Keys(spec)) {
		if name == "" {
			return nil, errors.New("a dimension name is empty")
		}
		m[i].Dimension = NewDimension(s, name)
		if err := m[i].parse(bytes.TrimSpace(spec[name])); err != nil {
			return nil, fmt.Errorf("dimension %.100q: %w", name, err)
		}
	}
	return m, nil
}

func (t *Term) parse(text []byte) error {
	if bytes.HasPrefix(text, []byte("{")) {
		return t.parseBounds(text)
	}
	if !bytes.HasPrefix(text, []byte("[")) {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	var requested []schema.Value
	if err := json.Unmarshal(text, &requested); err != nil {
		return err
	}
	for _, v := range requested {
		if v.Kind == schema.Composite {
			return fmt.Errorf("a list must hold strings, numbers or booleans, got %.50s", v)
		}
		if v.Kind != schema.None { // null, such as the result of latest without a value, matches nothing
			t.addValue(v.String())
		}
	}
	if len(t.Values) > maxLinearValues {
		t.valueSet = make(map[schema.Value]bool, len(t.Values))
		for _, v := range t.Values {
			t.valueSet[v] = true
		}
	}
	return nil
}

func (t *Term) addValue(text string) {
	t.Texts = append(t.Texts, text)
	for _, v := range schema.ParseCandidates(t.Name, text) {
		if t.asEntity {
			v = v.AsEntity()
		}
		t.Values = append(t.Values, v)
	}
}

func (t *Term) parseBounds(text []byte) error {
	var limits map[string]schema.Value
	if err := json.Unmarshal(text, &limits); err != nil {
		return err
	}
	if len(limits) == 0 {
		return errors.New("bounds are empty: expected gt, gte, lt or lte")
	}
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		b, ok := boundsByName[name]
		if !ok {
			return fmt.Errorf("unknown bound %.50q: expected gt, gte, lt or lte", name)
		}
		if limits[name].Kind == schema.None { // null is unordered, so the term has no values and matches nothing
			t.bounds = nil
			return nil
		}
		if b.limit = limits[name].AsNumber(); b.limit.Kind == schema.None {
			return fmt.Errorf("bound %s must be a number, got %.50q", name, limits[name])
		}
		t.bounds = append(t.bounds, b)
	}
	return nil
}
