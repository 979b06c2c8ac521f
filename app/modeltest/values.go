package modeltest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// A value is a bool, a json.Number without redundant zeros, or a string.

const millisPerDay = 24 * 60 * 60 * 1000

func formatTimestamp(t int64) string {
	return time.UnixMilli(t).UTC().Format("2006-01-02T15:04:05.000Z")
}

func encodeJSON(v any) string { return string(mustSucceed(json.Marshal(v))) }

func decodeJSON(text []byte, into any) {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(into); err != nil {
		panic(fmt.Errorf("%w: %.200s", err, text))
	}
}

func canonicalizeValue(v any) any {
	switch v := v.(type) {
	case json.Number:
		return normalizeNumber(string(v))
	case []any:
		for i := range v {
			v[i] = canonicalizeValue(v[i])
		}
	case object:
		for name := range v {
			v[name] = canonicalizeValue(v[name])
		}
	}
	return v
}

func normalizeNumber(number string) json.Number {
	if strings.Contains(number, "e") {
		number = parseRational(number).FloatString(18)
	}
	if strings.Contains(number, ".") {
		number = strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
	}
	return json.Number(number)
}

func parseRational(number string) *big.Rat {
	r, _ := new(big.Rat).SetString(number)
	return r
}

func compareNumbers(a, b string) int {
	if a == b {
		return 0
	}
	if order := cmp.Compare(mustSucceed(json.Number(a).Float64()), mustSucceed(json.Number(b).Float64())); order != 0 {
		return order
	}
	return parseRational(a).Cmp(parseRational(b))
}

var decimalPattern = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)

// extractNumber returns v as number text, if v is a number or a decimal string.
func extractNumber(v any) (string, bool) {
	switch v := v.(type) {
	case json.Number:
		return string(v), true
	case string:
		if decimalPattern.MatchString(v) {
			return string(normalizeNumber(v)), true
		}
	}
	return "", false
}

func matchesText(text string, v any) bool {
	switch v := v.(type) {
	case string:
		return v == text
	case json.Number:
		return decimalPattern.MatchString(text) && normalizeNumber(text) == v
	}
	return fmt.Sprint(v) == text
}

// compareValues orders booleans, then numbers, then strings.
func compareValues(a, b any) int {
	rank := func(v any) (int, string) {
		switch v := v.(type) {
		case json.Number:
			return 1, string(v)
		case string:
			return 2, v
		}
		return 0, fmt.Sprint(v)
	}
	kindA, textA := rank(a)
	kindB, textB := rank(b)
	if kindA == 1 && kindB == 1 {
		return compareNumbers(textA, textB)
	}
	return cmp.Or(cmp.Compare(kindA, kindB), strings.Compare(textA, textB))
}
