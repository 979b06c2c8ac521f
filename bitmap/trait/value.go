package trait

import (
	"cmp"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

// MaxValueBytes limits a value's text, so that a cell of about 1,024 unresolved ids fits the store's limit.
const MaxValueBytes = 1024

var errCorrupt = fmt.Errorf("%w: invalid encoding of a trait's cell", store.ErrCorrupt)

// Kind is the type of a value. Kinds sort as schema.Value.Compare sorts their values.
type Kind uint8

// The Kind values.
const (
	Boolean Kind = iota
	Number
	Text
	kindCount
)

func (k Kind) String() string { return [...]string{"boolean", "number", "text"}[k] }

// GetKind returns the kind of a value that is not null.
func GetKind(v schema.Value) Kind {
	switch v.Kind {
	case schema.Bool:
		return Boolean
	case schema.Number, schema.BigNumber:
		return Number
	}
	return Text
}

// CheckValue returns an error unless v is null or can be stored.
func CheckValue(v schema.Value) error {
	if v.Kind > schema.String {
		return fmt.Errorf("the value must be text, a number, a boolean or null, got %.60s", v)
	}
	if len(v.Text) > MaxValueBytes {
		return fmt.Errorf("the value exceeds the limit of %d bytes, got %d", MaxValueBytes, len(v.Text))
	}
	return nil
}

// appendValue appends v as an index key does, except that it keeps long text whole and can encode null.
func appendValue(dst []byte, v schema.Value) []byte {
	switch v.Kind {
	case schema.None:
		return append(dst, byte(schema.None))
	case schema.Bool, schema.Number:
		return v.AppendKey(dst)
	}
	return wire.AppendBytes(append(dst, byte(v.Kind)), normalizeNumber(v).Text)
}

// normalizeNumber writes a schema.BigNumber with no exponent or trailing zeros, so that equal numbers are equal values.
func normalizeNumber(v schema.Value) schema.Value {
	const maxExponent = 400
	if v.Kind != schema.BigNumber {
		return v
	}
	_, exponentText, hasExponent := strings.Cut(strings.ToLower(v.Text), "e")
	if !hasExponent && !strings.HasSuffix(v.Text, "0") {
		return v
	}
	if exponent, err := strconv.Atoi(cmp.Or(exponentText, "0")); err != nil || max(exponent, -exponent) > maxExponent {
		return v
	}
	if number, ok := new(big.Rat).SetString(v.Text); ok {
		places, _ := number.FloatPrec() // it is exact for a decimal
		if text := number.FloatString(places); len(text) <= MaxValueBytes {
			v.Text = text
		}
	}
	return v
}

// readValue decodes the output of appendValue. The value aliases r's buffer.
func readValue(r *wire.Reader) schema.Value {
	if next := *r; next.Byte() == byte(schema.None) {
		*r = next
		return schema.Value{}
	}
	return schema.ReadKey(r)
}

// parseValue returns a value that does not alias stored.
func parseValue(stored []byte) (schema.Value, error) {
	r := wire.NewReader(stored)
	v := readValue(&r)
	if r.IsCorrupt() || r.Len() > 0 {
		return schema.Value{}, errCorrupt
	}
	return v.Clone(), nil
}

// Orders is a set of results of a comparison.
type Orders uint8

// The elements of Orders.
const (
	Less Orders = 1 << iota
	Equal
	Greater
)

// Term selects the values of one kind that compare with an operand in one of Orders.
type Term struct {
	Kind   Kind
	Orders Orders
	// Compare compares a value of Kind with the operand, and returns -1, 0 or 1. It must not decrease as the value increases.
	Compare func(schema.Value) int
}

// NewTerm returns the term that compares exactly with operand, which must not be null.
func NewTerm(orders Orders, operand schema.Value) Term {
	operand = normalizeNumber(operand)
	return Term{GetKind(operand), orders, func(v schema.Value) int { return v.Compare(operand) }}
}

// NewFloatTerm returns the term that compares each number's nearest float64 with operand, which must not be NaN.
func NewFloatTerm(orders Orders, operand float64) Term {
	return Term{Number, orders, func(v schema.Value) int { return cmp.Compare(v.Float(), operand) }}
}

// ListAllTerms returns terms that together select every value.
func ListAllTerms() (terms []Term) {
	for kind := range kindCount {
		terms = append(terms, Term{kind, Less | Equal | Greater, func(schema.Value) int { return 0 }})
	}
	return terms
}

// Matches reports whether t selects v. No term selects null.
func (t *Term) Matches(v schema.Value) bool {
	return v.Kind != schema.None && GetKind(v) == t.Kind && t.Orders&(Less<<(t.Compare(v)+1)) != 0
}

// compareAnyKind extends Compare to values of every kind.
func (t *Term) compareAnyKind(v schema.Value) int {
	if kind := GetKind(v); kind != t.Kind {
		return cmp.Compare(kind, t.Kind)
	}
	return t.Compare(v)
}
