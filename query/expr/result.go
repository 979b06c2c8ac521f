package expr

import (
	"math"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"spoor/schema"
)

// ResultKind is the type of a Result.
type ResultKind uint8

// The kinds of results.
const (
	NullResult ResultKind = iota
	BoolResult
	IntResult
	DoubleResult
	TimeResult
	StringResult
	JSONResult // any other type, such as a list
)

// Result is the value of an expression. The zero value is null.
type Result struct {
	// Text is a string, or JSON.
	Text string
	// Bits is 0 or 1, an integer, the bits of a finite float64, or a schema.Time.
	Bits int64
	Kind ResultKind
}

// NewDoubleResult returns f, or null if it is not finite.
func NewDoubleResult(f float64) Result {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return Result{}
	}
	return Result{Kind: DoubleResult, Bits: int64(math.Float64bits(f))}
}

func toResult(v ref.Val) (Result, error) {
	switch v := v.(type) {
	case types.Null:
		return Result{}, nil
	case types.Bool:
		return Result{Kind: BoolResult, Bits: schema.Boolean(bool(v)).Int}, nil
	case types.Int:
		return Result{Kind: IntResult, Bits: int64(v)}, nil
	case types.Double:
		return NewDoubleResult(float64(v)), nil
	case types.Timestamp:
		return Result{Kind: TimeResult, Bits: int64(schema.FromTime(v.Time))}, nil
	case types.Duration:
		return toResult(v.ConvertToType(types.StringType))
	case types.String:
		if len(v) <= maxResultBytes {
			return Result{Kind: StringResult, Text: string(v)}, nil
		}
	}
	text, err := appendJSON(nil, v)
	if err != nil {
		return Result{}, err
	}
	return Result{Kind: JSONResult, Text: string(text)}, nil
}

// GetResultKind returns the kind of the program's results other than null, or NullResult if that depends on the data.
func (p *Program) GetResultKind() ResultKind {
	if p.isSingleCall() {
		switch p.expression.callSites[0].Function() {
		case "min", "max", "mean":
			return DoubleResult
		case "first_seen", "last_seen":
			return TimeResult
		}
	}
	return map[types.Kind]ResultKind{
		types.BoolKind: BoolResult, types.IntKind: IntResult, types.DoubleKind: DoubleResult, types.TimestampKind: TimeResult,
		types.StringKind: StringResult, types.DurationKind: StringResult, types.ListKind: JSONResult, types.MapKind: JSONResult,
	}[p.expression.resultType.Kind()]
}

// Float returns an IntResult or a DoubleResult as a float64.
func (r Result) Float() float64 {
	if r.Kind == IntResult {
		return float64(r.Bits)
	}
	return math.Float64frombits(uint64(r.Bits))
}

// AppendText appends r as a table's cell: null is empty, and a string is not quoted.
func (r Result) AppendText(dst []byte) []byte {
	switch r.Kind {
	case BoolResult:
		return strconv.AppendBool(dst, r.Bits != 0)
	case IntResult:
		return strconv.AppendInt(dst, r.Bits, 10)
	case DoubleResult:
		if size := math.Abs(r.Float()); size != 0 && (size < 1e-6 || size >= 1e21) {
			return strconv.AppendFloat(dst, r.Float(), 'e', -1, 64)
		}
		return strconv.AppendFloat(dst, r.Float(), 'f', -1, 64)
	case TimeResult:
		return schema.Time(r.Bits).Append(dst)
	}
	return append(dst, r.Text...)
}

// AppendJSON appends r as JSON.
func (r Result) AppendJSON(dst []byte) []byte {
	switch r.Kind {
	case NullResult:
		return append(dst, "null"...)
	case StringResult:
		return schema.AppendString(dst, r.Text)
	case TimeResult:
		return append(r.AppendText(append(dst, '"')), '"')
	}
	return r.AppendText(dst)
}
