package expr_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
)

func TestCompileMarksTokenAndSuggestsCorrection(t *testing.T) {
	s, err := schema.Load("mobile")
	testutil.RequireNoError(t, err)
	params := map[string]expr.Param{"limit": {Type: "int"}}
	for _, c := range []struct{ marked, suggestion string }{ // «» encloses the expected token
		{`seen("os", "ios") «and» seen("app", "a and b")`, `seen("os", "ios") && seen("app", "a and b")`},
		{`«not» seen("os", "ios") OR True`, `!seen("os", "ios") || true`},
		{`«not» count() > 3 and true`, `!(count() > 3) && true`},
		{`«not»(seen("os", "ios"))`, `!(seen("os", "ios"))`},
		{`os «=» "android"`, `seen("os", "android")`},
		{`«os» == "ios" && app != shop`, `seen("os", "ios") && !seen("app", "shop")`},
		{`«os» in ["ios", "android"]`, `seen("os", ["ios", "android"])`},
		{`«amount» > 100`, `latest("amount") > 100`},
		{`seen(«“os”», “北京”)`, `seen("os", "北京")`},
		{`seen("北京", «ios»)`, `seen("北京", "ios")`},
		{"true &&\n  «cuont»() > 1", "true &&\n  count() > 1"},
		{`count() > «limit»`, `count() > params.limit`},
		{`values("app").all(x, x == "a") «&» true`, `values("app").all(x, x == "a") && true`},
		{`seen«(»"os", "ios"`, `seen("os", "ios")`},
		{`seen("os", «"ios)»`, `seen("os", "ios")`},
		{`latest("os") «not» in ["a"]`, ""},
		{`seen("a" «"b"»)`, ""},
		{`1 < «count»("app")`, ""},
		{`count() >«»`, ""},
	} {
		source := strings.NewReplacer("«", "", "»", "").Replace(c.marked)
		_, err := expr.Compile(s, expr.Definition{Expr: source, Params: params})
		d, ok := errors.AsType[*query.Diagnostic](err)
		if !ok || !errors.Is(err, query.ErrInvalid) {
			t.Errorf("%s: got %v, expected a Diagnostic", source, err)
			continue
		}
		lines := strings.Split(c.marked, "\n")
		if d.Line != len(lines) || d.Before+"«"+d.Token+"»"+d.After != lines[d.Line-1] || d.Column != len([]rune(d.Before))+1 || d.Suggestion != c.suggestion {
			t.Errorf("%s: got %+v, expected the suggestion %s", c.marked, *d, c.suggestion)
		}
		if _, err := expr.Compile(s, expr.Definition{Expr: d.Suggestion, Params: params}); d.Suggestion != "" && err != nil {
			t.Errorf("the suggestion %s does not compile: %v", d.Suggestion, err)
		}
	}
}

func TestCompileDiagnosesRandomTokens(t *testing.T) {
	s, err := schema.Load("mobile")
	testutil.RequireNoError(t, err)
	tokens := append(strings.Fields(`os seen cuont not and in = == != > ( ) [ ] { } , : ? " ' “ ” "a" 1 . // \\ 北`), " ", " ", " ", "\n", "\xff")
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		var source strings.Builder
		for range 1 + r.IntN(8) {
			source.WriteString(tokens[r.IntN(len(tokens))])
		}
		if _, err := expr.Compile(s, expr.Definition{Expr: source.String()}); err != nil && !errors.Is(err, query.ErrInvalid) {
			t.Errorf("%q: got %v, expected ErrInvalid", source.String(), err)
		}
	}
}
