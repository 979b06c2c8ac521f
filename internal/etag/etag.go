// Package etag implements the preconditions of RFC 9110 for writes. A request's context carries its precondition, and the code that
// writes the resource calls Check inside its compare-and-set, which makes the check atomic with the write.
package etag

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ErrPreconditionFailed means that the resource is not in the state that the request expects.
var ErrPreconditionFailed = errors.New("precondition failed")

// Format returns the strong entity tag of revision, which must not contain a double quote.
func Format(revision string) string { return `"` + revision + `"` }

// Precondition has the entity tags of If-Match and If-None-Match, with their quotes. A nil list is an absent header.
type Precondition struct{ ifMatch, ifNoneMatch []string }

const tagSyntax = `(?:W/)?"[^"\s]*"`

var (
	tagPattern  = regexp.MustCompile(`^\*$|` + tagSyntax)
	listPattern = regexp.MustCompile(`^(?:\*|` + tagSyntax + `(?:[ \t]*,[ \t,]*` + tagSyntax + `)*)$`)
)

// Parse parses the field lines of If-Match and If-None-Match.
func Parse(ifMatch, ifNoneMatch []string) (p Precondition, err error) {
	if p.ifMatch, err = parseTags("If-Match", ifMatch); err == nil {
		p.ifNoneMatch, err = parseTags("If-None-Match", ifNoneMatch)
	}
	return p, err
}

func parseTags(header string, lines []string) ([]string, error) {
	list := strings.Trim(strings.Join(lines, ","), ", \t")
	if len(lines) > 0 && !listPattern.MatchString(list) {
		return nil, fmt.Errorf(`%s must be * or entity tags in double quotes, such as "3", got %.80q`, header, list)
	}
	return tagPattern.FindAllString(list, -1), nil
}

type contextKey struct{}

// WithPrecondition returns a context in which Check evaluates p. The zero Precondition always holds.
func WithPrecondition(ctx context.Context, p Precondition) context.Context {
	return context.WithValue(ctx, contextKey{}, p)
}

// Check evaluates the precondition of ctx against the current revision of a resource, which is empty if it does not exist.
// The arguments kind and name, such as "rule" and "fraud", identify the resource in the error.
func Check(ctx context.Context, kind, name, revision string) error {
	p, _ := ctx.Value(contextKey{}).(Precondition)
	tag, exists := Format(revision), revision != ""
	containsAny := func(tags []string, candidates ...string) bool {
		return exists && slices.ContainsFunc(tags, func(t string) bool { return slices.Contains(candidates, t) })
	}
	switch {
	case p.ifMatch != nil && !exists:
		return fmt.Errorf("%w: %s %.150q does not exist: it may have been deleted", ErrPreconditionFailed, kind, name)
	case p.ifMatch != nil && !containsAny(p.ifMatch, "*", tag):
		return fmt.Errorf("%w: %s %.150q has changed since it was read: its ETag is now %s", ErrPreconditionFailed, kind, name, tag)
	case containsAny(p.ifNoneMatch, "*", tag, "W/"+tag):
		return fmt.Errorf("%w: %s %.150q already exists, with the ETag %s", ErrPreconditionFailed, kind, name, tag)
	}
	return nil
}
