package featurefile

import (
	"strconv"
	"strings"

	"github.com/parquet-go/parquet-go"

	"spoor/internal/wire"
	"spoor/query/expr"
)

// columnType is the narrowest Parquet type that holds a column's values exactly.
type columnType struct {
	kind expr.ResultKind
	// hasLargeInteger is set by an integer that a double would round.
	hasLargeInteger bool
}

func (t *columnType) addValue(v expr.Result) {
	isNumber := func(kind expr.ResultKind) bool { return kind == expr.IntResult || kind == expr.DoubleResult }
	t.hasLargeInteger = t.hasLargeInteger || v.Kind == expr.IntResult && (v.Bits > 1<<53 || v.Bits < -1<<53)
	switch {
	case v.Kind == expr.NullResult:
	case t.kind == expr.NullResult || t.kind == v.Kind:
		t.kind = v.Kind
	case isNumber(t.kind) && isNumber(v.Kind) && !t.hasLargeInteger:
		t.kind = expr.DoubleResult
	default:
		t.kind = expr.StringResult
	}
}

func (t *columnType) isText() bool { return t.kind == expr.NullResult || t.kind >= expr.StringResult }

func (t *columnType) getNode() parquet.Node {
	switch t.kind {
	case expr.BoolResult:
		return parquet.Leaf(parquet.BooleanType)
	case expr.IntResult:
		return parquet.Int(64)
	case expr.DoubleResult:
		return parquet.Leaf(parquet.DoubleType)
	case expr.TimeResult:
		return parquet.Timestamp(parquet.Millisecond)
	}
	return parquet.String()
}

// toValue converts v, which t has been given, to a value of the optional leaf column at index.
func (t *columnType) toValue(v expr.Result, index int) parquet.Value {
	var value parquet.Value
	switch {
	case v.Kind == expr.NullResult:
		return parquet.NullValue().Level(0, 0, index)
	case v.Kind >= expr.StringResult:
		value = parquet.ByteArrayValue(wire.UnsafeBytes(v.Text))
	case t.isText():
		value = parquet.ByteArrayValue(v.AppendText(nil))
	case t.kind == expr.BoolResult:
		value = parquet.BooleanValue(v.Bits != 0)
	case t.kind == expr.DoubleResult:
		value = parquet.DoubleValue(v.Float())
	default:
		value = parquet.Int64Value(v.Bits)
	}
	return value.Level(0, 1, index)
}

// parseCell returns a CSV cell as a boolean or a number, unless that would lose digits or leading zeros, and otherwise as text.
func parseCell(cell string) expr.Result {
	var buffer [32]byte
	switch cell {
	case "":
		return expr.Result{}
	case "true", "True", "TRUE":
		return expr.Result{Kind: expr.BoolResult, Bits: 1}
	case "false", "False", "FALSE":
		return expr.Result{Kind: expr.BoolResult}
	}
	if !strings.Contains(cell, ".") {
		if n, err := strconv.ParseInt(cell, 10, 64); err == nil && string(strconv.AppendInt(buffer[:0], n, 10)) == cell {
			return expr.Result{Kind: expr.IntResult, Bits: n}
		}
	}
	if f, err := strconv.ParseFloat(cell, 64); err == nil && strings.ContainsAny(cell, ".e") {
		decimal := strings.TrimSuffix(strings.TrimRight(cell, "0"), ".")
		if string(strconv.AppendFloat(buffer[:0], f, 'f', -1, 64)) == decimal || string(strconv.AppendFloat(buffer[:0], f, 'e', -1, 64)) == cell {
			return expr.NewDoubleResult(f)
		}
	}
	return expr.Result{Kind: expr.StringResult, Text: cell}
}
