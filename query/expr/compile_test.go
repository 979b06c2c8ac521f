package expr_test

import (
	"errors"
	"testing"

	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
)

func FuzzCompile(f *testing.F) {
	s, err := schema.Load("mobile")
	if err != nil {
		f.Fatal(err)
	}
	for _, source := range []string{`seen({"a": [1, null]}, "-1d", now, "01:00-02:00")`, `near(1, 2, 3)`, `visitors("wifi", top("wifi"))`, `values("a").all(x, count("a", x) > 1)`} {
		f.Add(source, "{{id}}")
	}
	f.Fuzz(func(t *testing.T, source, message string) {
		if _, err := expr.Compile(s, expr.Definition{Expr: source, Message: message}); err != nil && !errors.Is(err, query.ErrInvalid) {
			t.Error(err)
		}
	})
}
