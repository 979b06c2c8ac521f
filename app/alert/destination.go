package alert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"spoor/ingest/publish"
	"spoor/query/expr"
)

// Flags configure the destinations. Each is repeatable, and its environment variable takes space-separated values.
type Flags struct {
	Notify         []string `sep:"none" placeholder:"NAME=URL" help:"A destination for alerts: a webhook, or kafka://HOST:PORT/TOPIC."`
	NotifySecret   []string `sep:"none" placeholder:"NAME=SECRET" help:"The secret that signs the webhook's requests. Prefer the environment variable, which the process list does not show."`
	NotifyTemplate []string `sep:"none" placeholder:"NAME=TEMPLATE" help:"The destination's body template: slack, dingtalk, or a .json or .form file."`
	NotifyRate     []string `sep:"none" placeholder:"NAME=RATE" help:"The destination's rate limit, such as 5/s, 20/m or 100/h. Default: 1/s for slack, 20/m for dingtalk, otherwise none."`
}

// destination is a named alert endpoint that the operator configured.
type destination struct {
	name string
	sender
	sendInterval time.Duration // 0 if there is no rate limit
	wakeup       chan struct{}
}

// sender delivers alerts. Its errors never include the URL, any part of which may be a secret.
type sender interface {
	// sendAlert returns one error per alert, nil if it was delivered.
	sendAlert(ctx context.Context, alerts []*Alert) []error
	close()
}

// parsePairs parses NAME=VALUE pairs. Its errors omit the values, which may be secrets.
func parsePairs(flag string, flagValues []string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, text := range flagValues {
		for pair := range strings.FieldsSeq(text) {
			name, value, _ := strings.Cut(pair, "=")
			if !expr.IsValidName(name) || value == "" {
				return nil, fmt.Errorf("invalid --%s: expected NAME=VALUE without spaces, with a NAME of letters, digits, dots, dashes and underscores", flag)
			}
			if pairs[name] != "" {
				return nil, fmt.Errorf("--%s has the duplicate name %s", flag, name)
			}
			pairs[name] = value
		}
	}
	return pairs, nil
}

func (f Flags) openDestinations(ctx context.Context, log *slog.Logger) (destinations []*destination, err error) {
	urls, urlErr := parsePairs("notify", f.Notify)
	secrets, secretErr := parsePairs("notify-secret", f.NotifySecret)
	templates, templateErr := parsePairs("notify-template", f.NotifyTemplate)
	rates, rateErr := parsePairs("notify-rate", f.NotifyRate)
	if err := errors.Join(urlErr, secretErr, templateErr, rateErr); err != nil {
		return nil, err
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(secrets)), slices.Collect(maps.Keys(templates)), slices.Collect(maps.Keys(rates))) {
		if urls[name] == "" {
			return nil, errors.New("--notify-rate, --notify-secret or --notify-template refers to a destination that --notify does not define")
		}
	}
	for name, text := range urls {
		d := &destination{name: name, wakeup: make(chan struct{}, 1)}
		t, err := loadTemplate(templates[name])
		if err == nil {
			d.sendInterval, err = parseRate(cmp.Or(rates[name], t.defaultRate))
		}
		if err == nil {
			d.sender, err = newSender(ctx, text, secrets[name], t, log)
		}
		if err != nil {
			return nil, fmt.Errorf("--notify %s: %w", name, err)
		}
		destinations = append(destinations, d)
	}
	return destinations, nil
}

func newSender(ctx context.Context, address, secret string, t *template, log *slog.Logger) (sender, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Host == "" || !slices.Contains([]string{"http", "https", "kafka"}, u.Scheme):
		return nil, errors.New("invalid URL: expected http://…, https://… or kafka://HOST:PORT/TOPIC")
	case u.Scheme == "kafka" && secret != "":
		return nil, errors.New("--notify-secret is supported only for webhooks, not for kafka:// URLs")
	case u.Scheme == "kafka":
		return newKafkaSender(ctx, address, t, log)
	}
	return newWebhook(u, secret, t)
}

// kafkaSender publishes alerts to Kafka, with Entity as the record key and Key as the document id.
type kafkaSender struct {
	address string
	*template
	log       *slog.Logger
	publisher publish.Publisher
}

// newKafkaSender returns configuration errors but ignores ErrUnavailable, so that a server can start while Kafka is down.
func newKafkaSender(ctx context.Context, address string, body *template, log *slog.Logger) (*kafkaSender, error) {
	t := &kafkaSender{address: address, template: body, log: log}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err := t.connect(ctx); err != nil && !errors.Is(err, publish.ErrUnavailable) && ctx.Err() == nil {
		return nil, err
	}
	return t, nil
}

func (s *kafkaSender) connect(ctx context.Context) (err error) {
	if s.publisher == nil {
		s.publisher, err = publish.Open(ctx, s.address, s.log)
	}
	return err
}

func (s *kafkaSender) close() {
	if s.publisher != nil {
		s.publisher.Close()
	}
}

func (s *kafkaSender) sendAlert(ctx context.Context, alerts []*Alert) []error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	documents := make([]publish.Document, len(alerts))
	for i, a := range alerts {
		documents[i] = publish.Document{ID: a.Key, Key: a.Entity, Body: s.renderBody(&a.Notice)}
	}
	err := s.connect(ctx)
	if err == nil {
		err = s.publisher.Publish(ctx, documents)
	}
	rejection, isPartialFailure := errors.AsType[*publish.RejectedError](err)
	if !isPartialFailure {
		return slices.Repeat([]error{err}, len(alerts))
	}
	failures := make([]error, len(alerts))
	for _, r := range rejection.Rejections {
		failures[r.Index] = errors.New(r.Reason)
	}
	return failures
}
