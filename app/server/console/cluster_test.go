//go:build cluster

package console_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/server/console"
	"spoor/ingest/kafka"
	"spoor/ingest/stream"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/hbase"
	"spoor/store/journal"
)

func openHBase(t *testing.T) store.Store {
	u := &url.URL{Scheme: "hbase", Host: streamtest.GetAddress(2181), Path: "/test_" + rand.Text()[:10], RawQuery: "regions=1"}
	t.Cleanup(func() { testutil.WaitForSuccess(t, func() error { return hbase.Drop(context.Background(), u) }) })
	s, err := hbase.Open(t.Context(), u, true)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, s.Close()) })
	return s
}

// consumeNewTopic consumes a new Kafka topic into e until the test ends, and returns a function that sends it records.
func consumeNewTopic(t *testing.T, e *enginetest.Engine) (send func([]kafka.Message)) {
	topic, cluster, log := "test-"+rand.Text(), kafka.Cluster{Brokers: []string{streamtest.GetAddress(9092)}}, slog.New(slog.DiscardHandler)
	producer, err := kafka.NewProducer(t.Context(), cluster, kafka.ProducerOptions{Topic: topic, Partitions: 1}, log)
	testutil.RequireNoError(t, err)
	t.Cleanup(producer.Close)
	var consumer sync.WaitGroup
	t.Cleanup(consumer.Wait)
	consumer.Go(func() {
		options := stream.Options{Topics: []string{topic}, Group: topic, Lag: e.Metrics.SetLag}
		if _, err := kafka.Consume(t.Context(), e.Pipeline, options, cluster, log); t.Context().Err() == nil {
			t.Errorf("the consumer stopped early: %v", err)
		}
	})
	return func(messages []kafka.Message) {
		testutil.RequireNoError(t, stream.Retry(t.Context(), log, "sending", func() error {
			_, err := producer.Send(t.Context(), messages)
			return err
		}))
	}
}

func TestConsoleShowsLagAndOutageOnHBase(t *testing.T) {
	s := &faultyStore{Store: openHBase(t)}
	e := enginetest.New(t, enginetest.Options{Store: s})
	send := consumeNewTopic(t, e)
	defer s.isDown.Store(false)
	sendDevices := func(prefix string, count int) {
		messages := make([]kafka.Message, count)
		for i := range messages {
			messages[i].Value = fmt.Appendf(nil, `{"device":"%s%d","time":%d,"os":"ios"}`, prefix, i, time.Now().UnixMilli())
		}
		send(messages)
	}
	b := newTab(t, e, console.Options{})
	b.allowError("503 (Service Unavailable)")
	// Health is revalidated on each check, instead of every 5 seconds.
	waitForLag := func(recordCount int) {
		t.Helper()
		b.clickElement("nav a", "Health")
		b.waitForScript(`document.querySelector(".tiles")?.textContent.includes(%s) || !dispatchEvent(new Event("focus"))`, fmt.Sprintf("Consumer lag%drecords", recordCount))
	}
	waitForTotal := func(deviceCount int) {
		t.Helper()
		b.waitUntil("the events to be visible", func() bool { return b.countSegment("true") == deviceCount })
		b.clickElement("nav a", "Explore")
		b.selectOption("Step", "")
		b.waitForText("[data-card=chart] .stat", fmt.Sprint("devices", deviceCount))
	}

	sendDevices("early", 20)
	b.openPage("")
	waitForTotal(20)

	s.isDown.Store(true)
	time.Sleep(journal.MaxStaleness)
	sendDevices("late", 37)
	b.clickElement("button", "7d")
	b.waitForState(".columns.builder", "failed")
	b.waitForScript(`!document.querySelector("[data-card=chart]")`)
	waitForLag(37)
	b.waitForText("[role=alert]", "The store is unavailable")

	s.isDown.Store(false)
	waitForLag(0)
	waitForTotal(57)
}
