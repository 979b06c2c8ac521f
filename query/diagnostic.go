package query

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Diagnostic marks one token of an expression. As an error, it wraps ErrInvalid.
type Diagnostic struct {
	Field      string `json:"field" doc:"The expression that has the token, such as where or expr."`
	Message    string `json:"message"`
	Line       int    `json:"line"`
	Column     int    `json:"column" doc:"The column of the token's first character, from 1, in code points."`
	Before     string `json:"before" doc:"Up to 60 characters that precede the token on its line."`
	Token      string `json:"token" doc:"Up to 60 characters of the token. It is empty at the end of the expression."`
	After      string `json:"after" doc:"Up to 60 characters that follow the token on its line."`
	Suggestion string `json:"suggestion,omitempty" doc:"The whole expression, corrected."`
}

// NewDiagnostic marks the bytes [start, end) of source.
func NewDiagnostic(field, source string, start, end int, message string) *Diagnostic {
	const maxExcerptRunes = 60
	getFirstLine := func(text string) string {
		line, _, _ := strings.Cut(text, "\n")
		if truncated := fmt.Sprintf("%.*s", maxExcerptRunes, line); len(truncated) < len(line) {
			return truncated + "…"
		}
		return line
	}
	before := source[strings.LastIndexByte(source[:start], '\n')+1 : start]
	d := &Diagnostic{Field: field, Message: message, Line: strings.Count(source[:start], "\n") + 1, Column: utf8.RuneCountInString(before) + 1,
		Before: before, Token: getFirstLine(source[start:end]), After: getFirstLine(source[end:])}
	if runes := []rune(before); len(runes) > maxExcerptRunes {
		d.Before = "…" + string(runes[len(runes)-maxExcerptRunes:])
	}
	return d
}

func (d *Diagnostic) Error() string {
	return fmt.Sprintf("%s, at line %d, column %d: %s", d.Field, d.Line, d.Column, d.Message)
}

func (d *Diagnostic) Unwrap() error { return ErrInvalid }

// FindSimilarName returns the candidate that name is most likely a misspelling of, ignoring case, or "" if none is close.
func FindSimilarName(name string, candidates []string) (similar string) {
	normalize := strings.NewReplacer(" ", "", "-", "", "_", "").Replace
	name = normalize(strings.ToLower(name))
	maxDistance := min((utf8.RuneCountInString(name)+1)/3, 3)
	for _, candidate := range candidates {
		candidateKey := normalize(strings.ToLower(candidate))
		if lengthDifference := len(candidateKey) - len(name); max(lengthDifference, -lengthDifference) > utf8.UTFMax*maxDistance || len(name) > 200 {
			continue
		}
		if distance := levenshtein.ComputeDistance(name, candidateKey); distance <= maxDistance {
			similar, maxDistance = candidate, distance-1
		}
	}
	return similar
}

// unknownNameError is an error about a name that an expression may have as a string literal.
type unknownNameError struct {
	error
	name string
	// candidates are the valid names. They are not in the error's text, since not every caller may read them.
	candidates []string
}

func (e unknownNameError) Unwrap() error { return e.error }

// MarkUnknownName converts an error about an unknown label or dimension to a Diagnostic, if source has the name as a literal.
// It returns any other err unchanged.
func MarkUnknownName(err error, field, source string) error {
	if unknown, ok := errors.AsType[unknownNameError](err); ok {
		if d := markLiteral(field, source, unknown.name, unknown.candidates, unknown.Error()); d != nil {
			return d
		}
	}
	return err
}

// markLiteral marks the first string literal of source that equals value, and suggests a similar candidate. It returns nil if there is none.
func markLiteral(field, source, value string, candidates []string, message string) *Diagnostic {
	for _, literal := range []string{strconv.Quote(value), "'" + value + "'"} {
		start := strings.Index(source, literal)
		if start < 0 {
			continue
		}
		d := NewDiagnostic(field, source, start, start+len(literal), message)
		if similar := FindSimilarName(value, candidates); similar != "" {
			replacement := strconv.Quote(similar)
			if d.Suggestion = source[:start] + replacement + source[start+len(literal):]; !strings.HasSuffix(message, replacement) {
				d.Message += "; did you mean " + replacement + "?"
			}
		}
		return d
	}
	return nil
}

// diagnoseUnseenValue returns a correction of the first value in where that was never seen, if its dimension has a similar one.
func (s *segmentEvaluator) diagnoseUnseenValue(where string) *Diagnostic {
	index := slices.IndexFunc(s.warnings, func(warning string) bool { return strings.HasSuffix(warning, neverSeenSuffix) })
	if index < 0 || isCountOnly(s.ctx) {
		return nil
	}
	dimension, value, _ := strings.Cut(strings.TrimSuffix(s.warnings[index], neverSeenSuffix), " ")
	// The correction is optional, so an error, as for a linked dimension, only omits it.
	top, err := s.ListTopValues(s.ctx, dimension, "", MaxLimit)
	if err != nil {
		return nil
	}
	candidates := make([]string, len(top.Values))
	for i, valueCount := range top.Values {
		candidates[i] = valueCount.Value.String()
	}
	if d := markLiteral("where", where, value, candidates, s.warnings[index]); d != nil && d.Suggestion != "" {
		return d
	}
	return nil
}
