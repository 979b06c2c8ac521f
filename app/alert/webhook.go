package alert

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxConcurrentPosts = 16
	// firstAttemptTimeout is short enough for an unresponsive receiver to be retried within five seconds.
	firstAttemptTimeout, sendTimeout = 3 * time.Second, 15 * time.Second
)

type webhook struct {
	url    *url.URL
	secret []byte
	*template
	client *http.Client
}

func newWebhook(u *url.URL, secret string, t *template) (*webhook, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = maxConcurrentPosts
	w := &webhook{url: u, secret: []byte(secret), template: t, client: &http.Client{
		Transport: transport,
		// Do not follow redirects: a receiver could use them to direct requests to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if encoded, ok := strings.CutPrefix(secret, "whsec_"); ok { // the Standard Webhooks secret format
		var err error
		if w.secret, err = base64.StdEncoding.DecodeString(encoded); err != nil || len(w.secret) == 0 {
			return nil, errors.New("invalid --notify-secret: expected base64 after the whsec_ prefix")
		}
	}
	return w, nil
}

func (w *webhook) close() { w.client.CloseIdleConnections() }

func (w *webhook) sendAlert(ctx context.Context, alerts []*Alert) []error {
	failures := make([]error, len(alerts))
	var group errgroup.Group
	var isThrottled atomic.Bool
	group.SetLimit(maxConcurrentPosts)
	for i, a := range alerts {
		group.Go(func() error {
			if isThrottled.Load() {
				failures[i] = errNotAttempted
				return nil
			}
			failures[i] = w.postAlert(ctx, a)
			if _, ok := errors.AsType[throttledError](failures[i]); ok {
				isThrottled.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait() // Wait always returns nil: errors are recorded in failures
	return failures
}

func (w *webhook) computeSignature(text string) string {
	mac := hmac.New(sha256.New, w.secret)
	mac.Write([]byte(text))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func (w *webhook) newRequest(ctx context.Context, a *Alert) (*http.Request, error) {
	body, now := w.renderBody(&a.Notice), time.Now()
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	timestamp := strconv.FormatInt(now.Unix(), 10)
	r.Header = http.Header{"Content-Type": {w.mediaType}, "User-Agent": {"spoor"}, "Webhook-Id": {a.Key}, "Webhook-Timestamp": {timestamp}}
	switch {
	case len(w.secret) == 0:
	case w.isDingTalk:
		timestamp, parameters := strconv.FormatInt(now.UnixMilli(), 10), r.URL.Query()
		parameters.Set("timestamp", timestamp)
		parameters.Set("sign", w.computeSignature(timestamp+"\n"+string(w.secret)))
		r.URL.RawQuery = parameters.Encode()
	default:
		r.Header.Set("Webhook-Signature", "v1,"+w.computeSignature(a.Key+"."+timestamp+"."+string(body)))
	}
	return r, nil
}

func (w *webhook) postAlert(ctx context.Context, a *Alert) error {
	timeout := sendTimeout
	if a.Attempts == 0 {
		timeout = firstAttemptTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := w.newRequest(ctx, a)
	if err != nil {
		return redactAddress(err)
	}
	response, err := w.client.Do(request)
	if err != nil {
		return redactAddress(err)
	}
	defer response.Body.Close()                                          //nolint:errcheck // a failed Close loses no data that was read
	responseBody, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status code determines success
	if response.StatusCode/100 != 2 {
		err := fmt.Errorf("the receiver returned HTTP status %d", response.StatusCode)
		if retryAfter := parseRetryAfter(response.Header.Get("Retry-After")); retryAfter > 0 || response.StatusCode == http.StatusTooManyRequests {
			return throttledError{err, retryAfter}
		}
		return err
	}
	// DingTalk reports errors in the body, with status 200.
	var result struct{ Errcode int }
	if w.isDingTalk && json.Unmarshal(responseBody, &result) == nil && result.Errcode != 0 {
		err := fmt.Errorf("the receiver returned errcode %d", result.Errcode)
		if result.Errcode == dingTalkThrottledCode {
			return throttledError{err, dingTalkBlockDuration}
		}
		return err
	}
	return nil
}

func redactAddress(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("DNS lookup of the receiver's host failed")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("verification of the receiver's TLS certificate failed")
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the request to the receiver timed out")
	}
	return errors.New("the connection failed before a response was received")
}
