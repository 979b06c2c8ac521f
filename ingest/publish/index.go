package publish

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"spoor/internal/tlsfiles"
)

// indexMapping maps strings to keyword and all numbers to double. By default, an integer first value would make the index truncate later
// ones.
const indexMapping = `{"mappings":{
	"dynamic_date_formats":["strict_date_time"],
	"dynamic_templates":[
		{"text":{"match_mapping_type":"string","mapping":{"type":"keyword","ignore_above":8191}}},
		{"times":{"match_mapping_type":"date","mapping":{"type":"date","format":"strict_date_optional_time||epoch_millis"}}},
		{"whole":{"match_mapping_type":"long","mapping":{"type":"double"}}},
		{"fractional":{"match_mapping_type":"double","mapping":{"type":"double"}}}],
	"properties":{"` + pointField + `":{"type":"geo_point","ignore_malformed":true}}}}`

const (
	requestTimeout   = time.Minute
	maxResponseBytes = 64 << 20
)

// indexPublisher publishes to OpenSearch or Elasticsearch, using only the API common to both.
type indexPublisher struct {
	target
	client        *http.Client
	hasAccepted   atomic.Bool
	lastRejection atomic.Pointer[string]
}

func openIndex(ctx context.Context, t target) (Publisher, error) {
	tlsConfig, err := tlsfiles.LoadConfig(t.ca, t.cert, t.key)
	if err != nil {
		return nil, err
	}
	x := &indexPublisher{target: t, client: &http.Client{
		Timeout:       requestTimeout,
		Transport:     &http.Transport{TLSClientConfig: tlsConfig, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	// Checking first supports an existing index for users with write but not create permission.
	err = x.sendRequest(ctx, http.MethodHead, "", nil, nil)
	if f, ok := errors.AsType[responseError](err); ok && f.Status == http.StatusNotFound {
		err = x.sendRequest(ctx, http.MethodPut, "", []byte(indexMapping), nil)
	}
	if f, _ := errors.AsType[responseError](err); err != nil && f.Cause.Type != "resource_already_exists_exception" {
		x.Close()
		return nil, err
	}
	return x, nil
}

func (p *indexPublisher) Close() { p.client.CloseIdleConnections() }

// responseError is the server's status for a request, or for one item of a bulk request.
type responseError struct {
	Status int `json:"status"`
	Cause  struct {
		Type   string `json:"type"`
		Reason string `json:"reason"`
	} `json:"error"`
}

var fieldNamePattern = regexp.MustCompile(`^[^'\[]*(field|mapper|mapping for) \[[^\]]*\]`)

// Error omits most of Cause.Reason, which can contain ids and values.
func (e responseError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("status %d %s %s", e.Status, e.Cause.Type, fieldNamePattern.FindString(e.Cause.Reason)))
}

// documentErrorPattern matches the type or reason of parsing and mapping errors. The type illegal_argument_exception alone is ambiguous: it
// is also used for a missing pipeline or write index.
var documentErrorPattern = regexp.MustCompile(`(?i)pars(e|ing)|mapp(er|ing)|\bfields?\b`)

// isDocumentError reports whether one document's content caused the error, so that other documents may succeed.
func (e responseError) isDocumentError() bool {
	return e.Status == http.StatusBadRequest && !errors.Is(e, ErrUnavailable) && documentErrorPattern.MatchString(e.Cause.Type+" "+e.Cause.Reason)
}

// Is matches ErrUnavailable for transient errors. These include a closed or blocked index, which an operator or freed disk space resolves.
func (e responseError) Is(kind error) bool {
	return kind == ErrUnavailable && (e.Status >= 500 || e.Status == http.StatusTooManyRequests || e.Status == http.StatusRequestTimeout ||
		e.Cause.Type == "cluster_block_exception" || e.Cause.Type == "index_closed_exception")
}

func (p *indexPublisher) wrapError(err error) error {
	return fmt.Errorf("index %q at %s: %w", p.name, p.host, err)
}

// sendRequest sends a request for the index, and decodes a successful response into result unless it is nil.
func (p *indexPublisher) sendRequest(ctx context.Context, method, path string, body []byte, result any) error {
	address := url.URL{Scheme: "http", Host: p.host, Path: "/" + p.name}
	if p.tls {
		address.Scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, method, address.String()+path, bytes.NewReader(body))
	if err != nil {
		return p.wrapError(err)
	}
	request.Header.Set("Content-Type", "application/json")
	if p.user != "" {
		request.SetBasicAuth(p.user, p.password)
	}
	response, err := p.client.Do(request)
	if err != nil {
		return p.wrapError(fmt.Errorf("%w: %w", ErrUnavailable, err))
	}
	defer func() { _ = response.Body.Close() }()
	decoder := json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes))
	if response.StatusCode != http.StatusOK {
		var f responseError
		_ = decoder.Decode(&f) // a proxy's error page is not JSON; the status suffices
		f.Status = response.StatusCode
		return p.wrapError(f)
	}
	if result != nil {
		if err := decoder.Decode(result); err != nil {
			return p.wrapError(fmt.Errorf("%w: decoding the response: %w", ErrUnavailable, err))
		}
	}
	return nil
}
