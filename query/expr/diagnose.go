package expr

import (
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common"

	"spoor/query"
)

// findToken returns the token at a location, or an empty one at the end. For the parenthesis of a call, it returns the function's name.
func (c *corrector) findToken(at common.Location) token {
	offset := 0
	for range at.Line() - 1 {
		offset += strings.IndexByte(c.source[offset:], '\n') + 1
	}
	offset += len(fmt.Sprintf("%.*s", max(at.Column(), 0), c.source[offset:]))
	index := slices.IndexFunc(c.tokens, func(t token) bool { return t.end > offset })
	if index < 0 {
		return token{start: len(c.source), end: len(c.source)}
	}
	if index > 0 && c.tokens[index].text == "(" && identifierPattern.MatchString(c.tokens[index-1].text) {
		index--
	}
	return c.tokens[index]
}

// newError returns a query.Diagnostic for CEL's message about a location, or for a known mistake that explains it.
func (s parsedSource) newError(at common.Location, message string, isSyntax bool) error {
	if len(s.source.Content()) > 4*maxExpressionLength {
		return query.NewInvalidError("%s exceeds the limit of %d characters", s.description, maxExpressionLength)
	}
	c := newCorrector(s.source.Content(), s.params)
	marked := c.findToken(at)
	index := slices.IndexFunc(c.corrections, func(candidate correction) bool {
		if isSyntax && strings.Contains("([{", candidate.text) { // an earlier syntax error can be why a bracket seems open
			return marked.text == ""
		}
		return isSyntax && candidate.isSyntax || !isSyntax && candidate.token == marked
	})
	if index < 0 {
		return query.NewDiagnostic(s.description, c.source, marked.start, marked.end, message)
	}
	mistake := c.corrections[index]
	d := query.NewDiagnostic(s.description, c.source, mistake.start, mistake.end, mistake.message)
	d.Suggestion = c.buildSuggestion()
	return d
}

// CheckPlaceholders rejects a message that has a {{ with no }}. Compile accepts one, so that a rule that is already live still runs.
func (p *Program) CheckPlaceholders() error {
	start := len(p.Message) - len(p.messageLiterals[len(p.messageLiterals)-1])
	if offset := strings.Index(p.Message[start:], "{{"); offset >= 0 {
		return query.NewDiagnostic("message", p.Message, start+offset, start+offset+len("{{"), `"{{" is never closed: end the message's expression with }}`)
	}
	return nil
}
