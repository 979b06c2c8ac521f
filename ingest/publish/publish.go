// Package publish forwards enriched events to a Kafka topic or a search index.
package publish

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"spoor/ingest/stream"
)

// Document is one published event.
type Document struct {
	ID      string // the document id, which is stable across retries and revisions
	Key     string // the entity's id
	Version int64  // a non-negative version; the highest version of an ID takes precedence
	Body    []byte // a JSON object
}

// Publisher is a destination. It is safe for concurrent use.
type Publisher interface {
	// Publish returns nil once all documents are durable, or a *RejectedError once all except those listed are. After any other error some
	// may be published; retrying is idempotent.
	Publish(ctx context.Context, documents []Document) error
	// Close releases the connections.
	Close()
}

// ErrUnavailable marks a transient error from Open or Publish.
var ErrUnavailable = stream.ErrUnavailable

// RejectedError lists the documents that the destination rejected permanently.
type RejectedError struct{ Rejections []Rejection }

// Rejection is one rejected document. Reason contains no field values, so it is safe to log.
type Rejection struct {
	Index  int // the index in the documents passed to Publish
	Reason string
}

func (e *RejectedError) Error() string {
	return fmt.Sprintf("%d documents rejected permanently; first reason: %s", len(e.Rejections), e.Rejections[0].Reason)
}

func newRejectedError(rejections []Rejection) error {
	if len(rejections) == 0 {
		return nil
	}
	slices.SortFunc(rejections, func(a, b Rejection) int { return a.Index - b.Index })
	return &RejectedError{rejections}
}

type target struct {
	host, name     string
	user, password string
	tls            bool
	ca, cert, key  string
	query          url.Values
}

var validPath = regexp.MustCompile(`^/[A-Za-z0-9][A-Za-z0-9._-]*$`)

// Open connects to kafka://HOST:PORT/TOPIC, or opensearch:// or
// elasticsearch://HOST:PORT/INDEX, where it creates a missing index. Any may have
// USER:PASSWORD@ and ?tls=true, ca, cert and key; Kafka also sasl, token_url, scope, sasl_extension, broker and partitions.
func Open(ctx context.Context, address string, log *slog.Logger) (Publisher, error) {
	u, err := url.Parse(address)
	// The error omits the URL, since any part of a malformed one may belong to the password.
	if err != nil || u.Port() == "" || u.Fragment != "" || !validPath.MatchString(u.Path) || strings.Contains(u.RawQuery, "@") {
		return nil, errors.New("invalid destination URL: expected kafka://HOST:PORT/TOPIC or opensearch://HOST:PORT/INDEX, with any password percent-encoded")
	}
	switch u.Scheme {
	case "kafka":
		t, err := parseTarget(u, "sasl", "token_url", "scope", "sasl_extension", "broker", "partitions")
		if err != nil {
			return nil, err
		}
		return openTopic(ctx, t, log)
	case "opensearch", "elasticsearch":
		t, err := parseTarget(u)
		if err != nil {
			return nil, err
		}
		return openIndex(ctx, t)
	}
	return nil, fmt.Errorf("cannot publish to %s://: use kafka, opensearch or elasticsearch", u.Scheme)
}

func parseTarget(u *url.URL, settings ...string) (t target, err error) {
	if t.query, err = url.ParseQuery(u.RawQuery); err != nil {
		return t, fmt.Errorf("invalid query in destination URL: %w", err)
	}
	settings = append(settings, "tls", "ca", "cert", "key")
	for name := range t.query {
		if !slices.Contains(settings, name) {
			return t, fmt.Errorf("unknown %s:// parameter %q: expected one of %s", u.Scheme, name, strings.Join(settings, ", "))
		}
	}
	if t.query.Has("tls") {
		if t.tls, err = strconv.ParseBool(t.query.Get("tls")); err != nil {
			return t, fmt.Errorf("destination parameter tls must be true or false, got %.60q", t.query.Get("tls"))
		}
	}
	t.host, t.name, t.user = u.Host, u.Path[1:], u.User.Username()
	t.password, _ = u.User.Password()
	t.ca, t.cert, t.key = t.query.Get("ca"), t.query.Get("cert"), t.query.Get("key")
	t.tls = t.tls || t.ca != "" || t.cert != ""
	return t, nil
}
