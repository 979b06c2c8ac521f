package feature

import (
	"spoor/internal/grow"
	"spoor/internal/wire"
	"spoor/query"
	"spoor/query/expr"
)

// maxTextBytes bounds Results.Text.
const maxTextBytes = 64 << 20

// ErrResultsTooLarge means that a computation needs fewer rows.
var ErrResultsTooLarge = query.NewError(query.ErrLimitExceeded, "the strings and lists in the results exceed the limit of %d MB: send fewer rows", maxTextBytes>>20)

// Results is a compact list of expr.Result. Its fields are exported for serialisation.
type Results struct {
	Kinds []expr.ResultKind
	// Bits has expr.Result.Bits or, for a string or JSON, its offset in Text shifted left by 32, plus its length.
	Bits []int64
	Text []byte
}

// GetResult returns the result at index, whose text aliases r.Text.
func (r *Results) GetResult(index int) expr.Result {
	kind, bits := r.Kinds[index], r.Bits[index]
	if kind < expr.StringResult {
		return expr.Result{Kind: kind, Bits: bits}
	}
	return expr.Result{Kind: kind, Text: wire.UnsafeString(r.Text[bits>>32:][:uint32(bits)])}
}

// appendText returns the element of r.Bits that refers to text.
func (r *Results) appendText(text string) (int64, error) {
	offset := len(r.Text)
	if offset+len(text) > maxTextBytes {
		return 0, ErrResultsTooLarge
	}
	r.Text = append(grow.Double(r.Text, len(text)), text...)
	return int64(offset)<<32 | int64(len(text)), nil
}
