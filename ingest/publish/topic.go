package publish

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"spoor/ingest/kafka"
)

// topicPublisher publishes to Kafka, which does not deduplicate: consumers must keep the highest spoor-version header for each spoor-id.
type topicPublisher struct{ *kafka.Producer }

func openTopic(ctx context.Context, t target, log *slog.Logger) (_ Publisher, err error) {
	options := kafka.ProducerOptions{Topic: t.name}
	if t.query.Has("partitions") {
		if options.Partitions, err = strconv.Atoi(t.query.Get("partitions")); err != nil {
			return nil, fmt.Errorf("destination parameter partitions must be an integer, got %.60q", t.query.Get("partitions"))
		}
	}
	extensions := map[string]string{}
	for _, pair := range t.query["sasl_extension"] {
		name, value, _ := strings.Cut(pair, "=")
		extensions[name] = value
	}
	producer, err := kafka.NewProducer(ctx, kafka.Cluster{
		Brokers: append([]string{t.host}, t.query["broker"]...),
		TLS:     t.tls, CA: t.ca, Cert: t.cert, Key: t.key,
		SASL: t.query.Get("sasl"), User: t.user, Password: t.password,
		TokenURL: t.query.Get("token_url"), Scopes: t.query["scope"], Extensions: extensions,
	}, options, log)
	if err != nil {
		return nil, err
	}
	return topicPublisher{producer}, nil
}

func (t topicPublisher) Publish(ctx context.Context, documents []Document) error {
	messages := make([]kafka.Message, len(documents))
	for i, d := range documents {
		messages[i] = kafka.Message{Key: []byte(d.Key), Value: d.Body, Headers: map[string]string{
			"spoor-id": d.ID, "spoor-version": strconv.FormatInt(d.Version, 10),
		}}
	}
	tooLarge, err := t.Send(ctx, messages)
	if err != nil {
		return err
	}
	var rejections []Rejection
	for _, i := range tooLarge {
		rejections = append(rejections, Rejection{i, "document exceeds the topic's message size limit"})
	}
	return newRejectedError(rejections)
}
