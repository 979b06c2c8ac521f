// Package registry converts Avro, Protobuf and JSON records in Confluent's framing to JSON, using the schemas of a schema registry.
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/twmb/franz-go/pkg/sr"

	"spoor/ingest/stream"
	"spoor/internal/tlsfiles"
)

// Options is the registry connection configuration. The struct tags define command-line flags.
type Options struct {
	URL      string `name:"schema-registry" placeholder:"URL" help:"The schema registry for Avro, Protobuf and JSON Schema records in Kafka."`
	User     string `name:"schema-registry-user" help:"Schema registry user or API key."`
	Password string `name:"schema-registry-password" help:"Schema registry password. Prefer the environment variable: flags are visible in the process list."`
	CA       string `name:"schema-registry-ca" placeholder:"FILE" help:"PEM CA certificates to trust for the registry, instead of the system's."`
	Cert     string `name:"schema-registry-cert" placeholder:"FILE" help:"PEM client certificate for the registry."`
	Key      string `name:"schema-registry-key" placeholder:"FILE" help:"PEM key of the client certificate."`
}

const (
	requestTimeout = 10 * time.Second
	// maxCachedSchemas bounds the cache, and maxReferences the schemas that one imports, directly or not.
	maxCachedSchemas, maxReferences = 1000, 1000
)

// ErrUnusableSchema means that the registry has no schema with a record's id, or that the schema does not compile.
var ErrUnusableSchema = errors.New("unusable schema")

// Client fetches and caches schemas. It is safe for concurrent use.
type Client struct {
	api    *sr.Client
	host   string
	log    *slog.Logger
	codecs *otter.Cache[schemaID, codec] // entries never expire, since a schema is immutable
}

// NewClient returns nil if o.URL is empty. It sends no request.
func NewClient(o Options, log *slog.Logger) (*Client, error) {
	if o.URL == "" {
		return nil, nil
	}
	u, err := url.Parse(o.URL)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" { // err may quote a password
		return nil, errors.New("invalid --schema-registry: expected http://HOST:PORT or https://HOST:PORT")
	}
	if u.Scheme == "http" && o.CA+o.Cert != "" {
		return nil, errors.New("--schema-registry-ca and --schema-registry-cert require an https:// URL")
	}
	tlsConfig, err := tlsfiles.LoadConfig(o.CA, o.Cert, o.Key)
	if err != nil {
		return nil, err
	}
	options := []sr.ClientOpt{sr.URLs(o.URL), sr.UserAgent("spoor"), sr.HTTPClient(&http.Client{Timeout: requestTimeout}), sr.DialTLSConfig(tlsConfig)}
	if o.User != "" {
		options = append(options, sr.BasicAuth(o.User, o.Password))
	}
	api, err := sr.NewClient(options...)
	return &Client{api, u.Host, log, otter.Must(&otter.Options[schemaID, codec]{MaximumSize: maxCachedSchemas})}, err
}

// getCodec returns the codec of a schema, and waits while the registry is unavailable.
func (c *Client) getCodec(ctx context.Context, id schemaID) (found codec, err error) {
	found, isCached := c.codecs.GetIfPresent(id)
	if isCached {
		return found, nil
	}
	var root sr.Schema
	var references []namedSchema
	err = stream.Retry(ctx, c.log, "reading from the schema registry", func() (err error) {
		if root, err = c.fetchSchema(ctx, id); err == nil {
			references, err = c.fetchReferences(ctx, root, map[sr.SchemaReference]bool{})
		}
		return classifyError(err)
	})
	if err == nil {
		if found, err = compileCodec(root, references); err != nil {
			err = fmt.Errorf("%w: %w", ErrUnusableSchema, err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("schema %s in the registry at %s: %w", id, c.host, err)
	}
	c.codecs.Set(id, found)
	return found, nil
}

func (c *Client) fetchSchema(ctx context.Context, id schemaID) (sr.Schema, error) {
	if id.guid == "" {
		return c.api.SchemaByID(ctx, id.number)
	}
	found, err := c.api.SchemaByGUID(ctx, id.guid)
	return found.Schema, err
}

// namedSchema is the text of a referenced schema. In Protobuf, name is its import path.
type namedSchema struct{ name, text string }

// fetchReferences returns the schemas that s depends on, each after its own dependencies.
func (c *Client) fetchReferences(ctx context.Context, s sr.Schema, visited map[sr.SchemaReference]bool) (all []namedSchema, err error) {
	if s.Type == sr.TypeJSON { // JSON is decoded without its schema
		return nil, nil
	}
	for _, reference := range s.References {
		if visited[reference] {
			continue
		}
		if visited[reference] = true; len(visited) > maxReferences {
			return nil, fmt.Errorf("%w: it has more than %d references", ErrUnusableSchema, maxReferences)
		}
		// Retained records can outlive a soft-deleted version.
		found, err := c.api.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
		if err != nil {
			return nil, err
		}
		dependencies, err := c.fetchReferences(ctx, found.Schema, visited)
		if err != nil {
			return nil, err
		}
		all = append(append(all, dependencies...), namedSchema{reference.Name, found.Schema.Schema})
	}
	return all, nil
}

// classifyError wraps err in stream.ErrUnavailable, unless a retry cannot succeed.
func classifyError(err error) error {
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if err == nil || isUntrusted || errors.Is(err, http.ErrSchemeMismatch) || errors.Is(err, ErrUnusableSchema) {
		return err
	}
	response, ok := errors.AsType[*sr.ResponseError](err)
	switch {
	case !ok:
		return fmt.Errorf("%w: %w", stream.ErrUnavailable, err)
	case response.StatusCode >= 500 || response.StatusCode == http.StatusTooManyRequests || response.StatusCode == http.StatusRequestTimeout:
		return fmt.Errorf("%w: the schema registry returned HTTP status %d", stream.ErrUnavailable, response.StatusCode)
	case response.ErrorCode/100 == http.StatusNotFound: // the registry's own 404, not a proxy's
		return fmt.Errorf("%w: %.200s", ErrUnusableSchema, response.Message)
	}
	return fmt.Errorf("HTTP status %d: check --schema-registry and its credentials", response.StatusCode)
}
