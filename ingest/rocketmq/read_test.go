package rocketmq

import (
	"log/slog"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"spoor/ingest/stream"
)

func TestOnlyGapToMinOffsetCountsAsExpired(t *testing.T) {
	q := queue{Topic: "t", BrokerName: "a"}
	m := &groupMember{expectedOffsets: map[queue]int64{q: 10}}
	m.feeder, _ = stream.NewFeeder(t.Context(), nil, stream.Options{}, nil, slog.New(slog.DiscardHandler))
	for _, offset := range []int64{50, 51, 90} {
		message := &primitive.MessageExt{QueueOffset: offset}
		message.WithProperty(primitive.PropertyMinOffset, "50")
		m.detectExpiredMessages(q, []*primitive.MessageExt{message})
	}
	if summary, _ := m.feeder.Close(); summary.Expired != 40 {
		t.Errorf("%d expired, want 40", summary.Expired)
	}
}

func TestResolverRequiresNameServer(t *testing.T) {
	if _, err := (Cluster{}).newResolver(t.Context()); err == nil {
		t.Error("expected an error for empty NameServers")
	}
}
