package match_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"spoor/internal/testutil"
	"spoor/query/match"
	"spoor/schema"
)

func parseMatch(t testing.TB, text string) (match.Match, error) {
	s, err := schema.Load("mobile")
	testutil.RequireNoError(t, err)
	var spec match.Spec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return nil, err
	}
	return match.Parse(s, spec)
}

var event = &schema.Event{Entity: "d1", WiFi: []schema.WiFi{{BSSID: 0x14e4dd2019cc}}, Fields: []schema.Field{
	{Name: "app", Value: schema.Text("shop")},
	{Name: "amount", Value: schema.Decimal(105, 1)},
	{Name: "code", Value: schema.Text("12")},
	{Name: "large", Value: schema.Integer(1<<53 + 1)},
	{Name: "sizes", Value: schema.Value{Kind: schema.Composite, Text: "[1,9]"}},
}}

func TestMatches(t *testing.T) {
	for text, expected := range map[string]bool{
		`{}`:                                  true,
		`{"app": "shop", "amount": 10.50}`:    true,
		`{"app": "shop", "amount": 10}`:       false,
		`{"app": ["maps", null, "shop"]}`:     true,
		`{"app": []}`:                         false,
		`{"absent": null}`:                    false,
		`{"code": 12, "device": "d1"}`:        true,
		`{"wifi": "14-E4-DD-20-19-CC"}`:       true,
		`{"large": 9007199254740992}`:         false,
		`{"large": {"gt": 9007199254740992}}`: true,
		`{"amount": {"gt": 10.5}}`:            false,
		`{"amount": {"gte": 10.5, "lt": 11}}`: true,
		`{"amount": {"lt": 10.5}}`:            false,
		`{"amount": {"lte": 10.5}}`:           true,
		`{"amount": {"gt": 1, "lt": null}}`:   false,
		`{"app": {"gt": 0}}`:                  false,
		`{"sizes": {"gt": 8}}`:                true,
		`{"sizes": {"gt": 1, "lt": 9}}`:       false,
		`{"code": [1,2,3,4,5,6,7,8,9,12]}`:    true,
	} {
		m, err := parseMatch(t, text)
		testutil.RequireNoError(t, err)
		if matcher := m.NewMatcher(); matcher.Matches(event) != expected {
			t.Errorf("%s: expected %t", text, expected)
		}
	}
}

func TestListDimensionsOmitsEntityID(t *testing.T) {
	m, err := parseMatch(t, `{"os": "ios", "device": "d1", "amount": {"gt": 1}}`)
	if names := m.ListDimensions(); err != nil || !slices.Equal(names, []string{"amount", "os"}) {
		t.Errorf("got %q, error %v", names, err)
	}
}

func TestParseNamesTheCause(t *testing.T) {
	for text, expected := range map[string]string{
		`{"": 1}`:              "name is empty",
		`{"a": {}}`:            "bounds are empty",
		`{"a": {"above": 1}}`:  `unknown bound "above"`,
		`{"a": {"gt": "ten"}}`: "gt must be a number",
		`{"a": [[1]]}`:         `dimension "a": a list must hold`,
	} {
		if _, err := parseMatch(t, text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got error %v, expected %q", text, err, expected)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"app": ["a", 1, null], "amount": {"gt": 1e400}, "wifi": true}`)
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := parseMatch(t, text); err == nil {
			matcher := m.NewMatcher()
			if matcher.Matches(new(schema.Event)) && len(m.ListDimensions()) > 0 {
				t.Errorf("%s matches an event without fields", text)
			}
		}
	})
}
