// Package client is a small Go client of spoor's HTTP API. It needs only the standard library.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Client is safe for concurrent use.
type Client struct {
	// URL is the server's base URL, such as http://127.0.0.1:8080.
	URL string
	// Key is an API key, if the server requires one.
	Key string
	// HTTP is http.DefaultClient if nil.
	HTTP *http.Client
	// Attempts is the maximum number of attempts on status 429 or 503; 4 if zero. Resent events are deduplicated.
	Attempts int
}

// Error is an error response from the server.
type Error struct {
	Status  int    `json:"status"`
	Detail  string `json:"detail"`
	Request string `json:"request"` // the request id in the server's logs

	retryAfter time.Duration
}

func (e *Error) Error() string { return fmt.Sprintf("spoor: %d: %s", e.Status, e.Detail) }

// IsNotFound reports whether an error means that there is no such entity, rule or label.
func IsNotFound(err error) bool {
	apiErr, ok := errors.AsType[*Error](err)
	return ok && apiErr.Status == http.StatusNotFound
}

// Do sends body, unless it is nil, as JSON to target, a path with an optional query, and decodes the response into result. Numbers in
// interface values are json.Number, so that long ids stay exact.
func (c *Client) Do(ctx context.Context, method, target string, body, result any) (err error) {
	var encodedBody []byte
	if body != nil {
		if encodedBody, err = json.Marshal(body); err != nil {
			return err
		}
	}
	for attempt := 1; ; attempt++ {
		err := c.sendRequest(ctx, method, target, encodedBody, result)
		apiErr, _ := errors.AsType[*Error](err)
		if apiErr == nil || attempt >= cmp.Or(c.Attempts, 4) ||
			apiErr.Status != http.StatusTooManyRequests && apiErr.Status != http.StatusServiceUnavailable {
			return err
		}
		select { // jitter keeps clients from retrying simultaneously
		case <-time.After(apiErr.retryAfter + rand.N(time.Duration(attempt)*100*time.Millisecond)):
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		}
	}
}

func (c *Client) sendRequest(ctx context.Context, method, target string, body []byte, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.URL, "/")+target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json")
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()              //nolint:errcheck // a failed Close loses no data that was read
	defer io.Copy(io.Discard, response.Body) //nolint:errcheck // drained for connection reuse
	decoder := json.NewDecoder(response.Body)
	decoder.UseNumber()
	if response.StatusCode == http.StatusOK {
		return decoder.Decode(result)
	}
	apiErr := &Error{Detail: http.StatusText(response.StatusCode)}
	_ = decoder.Decode(apiErr)                                     // a proxy's response may not be JSON
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")) // seconds is 0 if the header is absent, so the delay is only the jitter
	apiErr.Status, apiErr.retryAfter = response.StatusCode, time.Duration(seconds)*time.Second
	return apiErr
}

// buildTarget returns the path of the escaped parts, with the non-empty parameters as its query.
func buildTarget(parameters map[string]string, parts ...string) string {
	path, query := "/v1", url.Values{}
	for _, part := range parts {
		path += "/" + strings.ReplaceAll(url.PathEscape(part), ".", "%2E") // an id may be ".."
	}
	for name, value := range parameters {
		if value != "" {
			query.Set(name, value)
		}
	}
	if len(query) == 0 {
		return path
	}
	return path + "?" + query.Encode()
}
