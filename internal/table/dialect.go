package table

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

const noQuote = "none"

// Dialect has the properties of a table that its content does not determine. The struct tags define command-line flags.
type Dialect struct {
	Columns []string `placeholder:"NAME,..." env:"-" help:"The column names of a table that has no header."`
	Quote   string   `placeholder:"CHAR|none" help:"The character that encloses a cell, or none. Default: a double quote."`
	Escape  string   `placeholder:"CHAR" help:"The character that escapes a quote, such as the backslash that Spark writes. Default: the quote is doubled."`
	Null    string   `placeholder:"TEXT,..." help:"The unquoted cells that have no value. Default: \\N,NULL,null,NaN."`
}

var defaultNullMarkers = []string{`\N`, "NULL", "null", "NaN"}

// ParseDialect reads the query parameters that are named after Dialect's flags.
func ParseDialect(parameters url.Values) Dialect {
	d := Dialect{Quote: parameters.Get("quote"), Escape: parameters.Get("escape"), Null: parameters.Get("null")}
	if columns := parameters.Get("columns"); columns != "" {
		d.Columns = strings.Split(columns, ",")
	}
	return d
}

// Check returns an error if the dialect is invalid.
func (d Dialect) Check() error {
	isValid := func(text string) bool {
		return text == "" || len(text) == 1 && strings.Contains("\"'`\\~^$%&*/?@!#", text)
	}
	switch {
	case d.Quote != noQuote && !isValid(d.Quote):
		return fmt.Errorf("quote must be none or one punctuation character that is not a separator, got %.20q", d.Quote)
	case !isValid(d.Escape):
		return fmt.Errorf("escape must be one punctuation character that is not a separator, got %.20q", d.Escape)
	case slices.Contains(d.Columns, ""):
		return errors.New("columns has an empty name")
	}
	return nil
}

func (d Dialect) newSplitter() splitter {
	s := splitter{quote: '"', nullMarkers: defaultNullMarkers}
	if d.Quote == noQuote {
		s.quote = 0
	} else if d.Quote != "" {
		s.quote = d.Quote[0]
	}
	if d.Escape != "" && d.Escape[0] != s.quote {
		s.escape = d.Escape[0]
	}
	if d.Null != "" {
		s.nullMarkers = strings.Split(d.Null, ",")
	}
	return s
}
