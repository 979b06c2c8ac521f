package table

import (
	"strings"
	"testing"

	"spoor/internal/testutil"
)

// listRows returns each row's cells joined by bars, or an exclamation mark and its error.
func listRows(r *Reader) (rows []string) {
	for r.Next() {
		if err := r.RowErr(); err != nil {
			rows = append(rows, "!"+err.Error())
		} else {
			rows = append(rows, strings.Join(r.Cells(), "|"))
		}
	}
	return rows
}

func TestReaderAppliesDialectAndLosesNoRow(t *testing.T) {
	const csv, tsv = "k,text,n\n", "k\ttext\tn\n"
	for name, c := range map[string]struct {
		dialect  Dialect
		text     string
		expected []string // "!TEXT" is an error that contains TEXT
	}{
		"TSV with a pair of literal quotes":      {text: tsv + "a\t\"cut\t1\nb\tx\t2\nc\t9\"\t3", expected: []string{`a|"cut|1`, "b|x|2", `c|9"|3`}},
		"TSV with an unclosed quote":             {text: tsv + "a\t\"cut\t1\nb\t\"so\" good\t2", expected: []string{`a|"cut|1`, `b|"so" good|2`}},
		"TSV with literal quotes in two cells":   {text: tsv + "a\t\"cut\t9\"", expected: []string{`a|"cut|9"`}},
		"TSV with quoted cells":                  {text: tsv + "a\t\"x\ty\"\t\"1\n2\"\nb\t\"\"\"\"\t\"3\n4\"", expected: []string{"a|x\ty|1\n2", "b|\"|3\n4"}},
		"CSV with a pair of literal quotes":      {text: csv + "a,\"cut,1\nb,x,2\nc,9\",3", expected: []string{"!--quote none", "b|x|2", `c|9"|3`}},
		"CSV without quoting":                    {Dialect{Quote: "none"}, csv + "a,\"cut,1\nc,9\",3", []string{`a|"cut|1`, `c|9"|3`}},
		"CSV with an explicit quote":             {Dialect{Quote: `"`}, csv + "a,\"cut,1\nc,9\",3", []string{"a|cut,1\nc,9|3"}},
		"single quotes":                          {Dialect{Quote: "'"}, csv + `a,'it''s, "x"',1`, []string{`a|it's, "x"|1`}},
		"undeclared backslash escapes":           {text: csv + `a,"5\" disk",1` + "\n" + `b,x,"5\""`, expected: []string{"!--escape", "!--escape"}},
		"undeclared backslash escapes in TSV":    {text: tsv + "a\t\"5\\\" disk\"\t1", expected: []string{"!--escape"}},
		"an undeclared escape before a comma":    {text: csv + `a,"5\", black",`, expected: []string{"!--escape"}},
		"a backslash before a closing quote":     {text: csv + `a,"C:\",1`, expected: []string{`a|C:\|1`}},
		"backslash escapes":                      {Dialect{Escape: `\`}, csv + `a,"5\" \\ \x\"",\\host` + "\n" + `b,"",""""`, []string{`a|5" \ \x"|\\host`, `b||"`}},
		"the text format of a database":          {Dialect{Quote: "none", Escape: `\`}, tsv + `a\\N	"x\ty\n\	z	\N`, []string{"a\\N|\"x\ty\n\tz"}},
		"null markers":                           {text: csv + `\N,NULL,NaN` + "\n" + `"\N",Null,NA`, expected: []string{"", `\N|Null|NA`}},
		"declared null markers":                  {Dialect{Null: "NA,-"}, csv + "NULL,NA,-", []string{"NULL"}},
		"no header":                              {Dialect{Columns: []string{"k", "text"}}, "\nk;1,5,6\nb;2;3", []string{"k|1,5,6", "!3 cells"}},
		"a header that has the declared columns": {Dialect{Columns: []string{"k", "text"}}, "K,Text\na,b", []string{"a|b"}},
	} {
		r, err := Open(strings.NewReader(c.text), Options{Dialect: c.dialect, ExpectedColumns: []string{"k", "text"}})
		testutil.RequireNoError(t, err)
		rows := listRows(r)
		isEqual := len(rows) == len(c.expected)
		for i := 0; isEqual && i < len(rows); i++ {
			cause, isError := strings.CutPrefix(c.expected[i], "!")
			isEqual = rows[i] == c.expected[i] || isError && strings.HasPrefix(rows[i], "!") && strings.Contains(rows[i], cause)
		}
		if !isEqual {
			t.Errorf("%s: got %q, expected %q", name, rows, c.expected)
		}
	}
}

func TestOpenRejectsInvalidDialect(t *testing.T) {
	for _, dialect := range []Dialect{{Quote: "double"}, {Quote: ","}, {Escape: "none"}, {Columns: []string{"a", ""}}} {
		if _, err := Open(strings.NewReader(""), Options{Dialect: dialect}); err == nil {
			t.Errorf("%+v was accepted", dialect)
		}
	}
}
