package cli

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/mattn/go-runewidth"

	"spoor/query"
)

// printDiagnostic writes the line of an expression, carets under its token, and any suggestion. It writes nothing if d is nil.
func printDiagnostic(w io.Writer, d *query.Diagnostic) {
	if d == nil {
		return
	}
	// A space replaces each control character, which keeps the carets aligned and prevents terminal escape sequence injection.
	sanitize := func(text string) string {
		return strings.Map(func(r rune) rune {
			if r == '\n' || unicode.IsGraphic(r) {
				return r
			}
			return ' '
		}, text)
	}
	before, token := sanitize(d.Before), sanitize(d.Token)
	fmt.Fprintf(w, "  %s%s%s\n  %s%s\n", before, token, sanitize(d.After), strings.Repeat(" ", runewidth.StringWidth(before)), strings.Repeat("^", max(runewidth.StringWidth(token), 1)))
	if d.Suggestion != "" {
		fmt.Fprintf(w, "try: %s\n", sanitize(d.Suggestion))
	}
}
