package expr

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"spoor/query"
	"spoor/schema"
)

// maxResultBytes limits the JSON encoding of a result.
const maxResultBytes = 256 << 10

func toCELValue(v schema.Value) ref.Val {
	switch {
	case v.Kind == schema.None:
		return types.NullValue
	case v.Kind == schema.Bool:
		return types.Bool(v.Int != 0)
	case v.Kind == schema.Number && v.Scale == 0:
		return types.Int(v.Int)
	case v.IsNumber():
		return types.Double(v.Float())
	}
	return types.String(v.String())
}

// formatScalar formats a CEL scalar as an unquoted query parameter.
func formatScalar(value ref.Val) (string, bool) {
	switch v := value.(type) {
	case types.String:
		return string(v), true
	case types.Int, types.Uint, types.Bool:
		return fmt.Sprint(v.Value()), true
	case types.Double:
		return strconv.FormatFloat(float64(v), 'f', -1, 64), true
	}
	return "", false
}

// toFloat converts a CEL int, uint or double.
func toFloat(value ref.Val) (float64, bool) {
	switch v := value.(type) {
	case types.Int:
		return float64(v), true
	case types.Uint:
		return float64(v), true
	case types.Double:
		return float64(v), true
	}
	return 0, false
}

func toCELList(values []schema.Value) ref.Val {
	list := make([]ref.Val, len(values))
	for i, v := range values {
		list[i] = toCELValue(v)
	}
	return types.NewRefValList(types.DefaultTypeAdapter, list)
}

func toCELTimestamp(t schema.Time) ref.Val { return types.Timestamp{Time: t.UTC()} }

// nowLocation is UTC. Its identity marks the variable now and the timestamps computed from it, through
// bindings and conditionals. A window that ends at now includes that instant; one that ends at an
// event's time, such as last_seen(), excludes it even when the two are equal.
var nowLocation = time.FixedZone("UTC", 0)

func appendJSON(dst []byte, v ref.Val) (_ []byte, err error) {
	switch v := v.(type) {
	case types.Null:
		dst = append(dst, "null"...)
	case types.Bool:
		dst = strconv.AppendBool(dst, bool(v))
	case types.Int:
		dst = strconv.AppendInt(dst, int64(v), 10)
	case types.String:
		dst = schema.AppendString(dst, string(v))
	case types.Timestamp:
		dst = schema.AppendString(dst, schema.FromTime(v.Time).String())
	case types.Duration:
		return appendJSON(dst, v.ConvertToType(types.StringType))
	case types.Double, types.Uint, types.Bytes:
		if f, ok := v.(types.Double); ok && (math.IsNaN(float64(f)) || math.IsInf(float64(f), 0)) {
			return appendJSON(dst, types.NullValue)
		}
		text, _ := json.Marshal(v.Value()) // Marshal cannot fail for finite numbers and bytes
		dst = append(dst, text...)
	case traits.Lister:
		dst = append(dst, '[')
		for it, first := v.Iterator(), true; err == nil && it.HasNext() == types.True; first = false {
			if !first {
				dst = append(dst, ',')
			}
			dst, err = appendJSON(dst, it.Next())
		}
		dst = append(dst, ']')
	case traits.Mapper:
		dst, err = appendObject(dst, v)
	default:
		err = query.NewInvalidError("a result of type %s cannot be encoded as JSON", v.Type().TypeName())
	}
	if err == nil && len(dst) > maxResultBytes {
		err = query.NewError(query.ErrLimitExceeded, "the result exceeds the limit of %d KB", maxResultBytes>>10)
	}
	return dst, err
}

func appendObject(dst []byte, m traits.Mapper) (_ []byte, err error) {
	type member struct {
		name  string
		value ref.Val
	}
	var members []member
	for it := m.Iterator(); it.HasNext() == types.True; {
		key := it.Next()
		name, _ := formatScalar(key)
		members = append(members, member{name, m.Get(key)})
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	dst = append(dst, '{')
	for i := 0; err == nil && i < len(members); i++ {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst, err = appendJSON(append(schema.AppendString(dst, members[i].name), ':'), members[i].value)
	}
	return append(dst, '}'), err
}

// getLenientOperator returns the implementation of operator for dynamically typed operands, or nil if CEL's suffices. As in SQL, null is
// unordered and propagates through arithmetic. Mixed int and double operands are converted to double.
func getLenientOperator(operator string) func(a, b ref.Val) ref.Val {
	switch operator {
	case operators.Less:
		return newComparisonOperator(func(order types.Int) bool { return order < 0 })
	case operators.LessEquals:
		return newComparisonOperator(func(order types.Int) bool { return order <= 0 })
	case operators.Greater:
		return newComparisonOperator(func(order types.Int) bool { return order > 0 })
	case operators.GreaterEquals:
		return newComparisonOperator(func(order types.Int) bool { return order >= 0 })
	case operators.Add:
		return newArithmeticOperator(traits.Adder.Add)
	case operators.Subtract:
		return newArithmeticOperator(traits.Subtractor.Subtract)
	case operators.Multiply:
		return newArithmeticOperator(traits.Multiplier.Multiply)
	case operators.Divide:
		return newArithmeticOperator(traits.Divider.Divide)
	}
	return nil
}

func newComparisonOperator(predicate func(order types.Int) bool) func(a, b ref.Val) ref.Val {
	compare := newArithmeticOperator(traits.Comparer.Compare)
	return func(a, b ref.Val) ref.Val {
		switch order := compare(a, b).(type) {
		case types.Int:
			return types.Bool(predicate(order))
		case types.Null:
			return types.False
		default:
			return order
		}
	}
}

func newArithmeticOperator[T any](apply func(T, ref.Val) ref.Val) func(a, b ref.Val) ref.Val {
	return func(a, b ref.Val) ref.Val {
		switch x, y := a.Type(), b.Type(); {
		case x == types.NullType || y == types.NullType:
			return types.NullValue
		case x == types.IntType && y == types.DoubleType || x == types.DoubleType && y == types.IntType:
			a, b = a.ConvertToType(types.DoubleType), b.ConvertToType(types.DoubleType)
		}
		if left, ok := a.(T); ok {
			return apply(left, b)
		}
		return types.MaybeNoSuchOverloadErr(a)
	}
}
