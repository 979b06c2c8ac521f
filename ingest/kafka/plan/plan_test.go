package plan

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"pgregory.net/rapid"

	"spoor/ingest/kafka"
	"spoor/internal/testutil"
)

const header = "name,sources,per_hour,mean_kb\n"

func writeTable(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "streams.csv")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func runPlan(t *testing.T, options Options) (actual Plan, err error) {
	err = Run(t.Context(), options, slog.Default(), func(p Plan) error { actual = p; return nil })
	return actual, err
}

func formatPlan(p Plan) (text string) {
	for _, s := range p.Streams {
		text += fmt.Sprintf("%s=%d/%d%s ", s.Name, s.Partitions, s.Threads, s.Applied)
	}
	return strings.TrimSpace(text)
}

func TestPlanFromTableMatchesExpectedWeights(t *testing.T) {
	for name, c := range map[string]struct{ rows, weights, expected string }{
		// Fractions 3/4 and 1/4 have entropy 0.8113; 1 and 0 have entropy 0.
		"by hand":    {"a,30,5,8\nb,10,5,0", "{0.1588 0.0000 0.8412}", "a=8/32 b=2/5"},
		"one stream": {"a,3,6,9", "{0.3333 0.3333 0.3333}", "a=8/32"},
		"all equal":  {"a,7,7,7\nb,7,7,7\nc,7,7,7", "{0.3333 0.3333 0.3333}", "a=8/32 b=8/32 c=8/32"},
		"all zero":   {"a,0,0,0\nb,0,0,0", "{0.3333 0.3333 0.3333}", "a=1/1 b=1/1"},
		"exact half": {"a,6,6,6\nb,3,3,3\nc,0,0,0", "{0.3333 0.3333 0.3333}", "a=8/32 b=4/16 c=1/1"},
	} {
		p, err := runPlan(t, Options{Streams: writeTable(t, header+c.rows), Brokers: 4, Cores: 32})
		if weights := fmt.Sprintf("%.4f", p.Weights); err != nil || weights != c.weights || formatPlan(p) != c.expected {
			t.Errorf("%s: got %s, %s, %v", name, weights, formatPlan(p), err)
		}
	}
}

func TestInvalidTableIsRejected(t *testing.T) {
	for text, expected := range map[string]string{
		header:                                   "no streams",
		"name,sources,per_hour\na,1,1":           `no column "mean_kb"`,
		header + "a,1,often,1":                   "line 2: per_hour",
		header + "a,1,NaN,1":                     "line 2: per_hour",
		header + "a,3.200,1,1":                   "not a whole number",
		header + "a,1,1,1\nb,2,2,2\nTotal,3,3,3": "is the sum",
		header + "a,-1,1,1":                      "sources is -1",
		header + "a,1,1,1\na,2,2,2":              "already on line 2",
	} {
		if _, err := runPlan(t, Options{Streams: writeTable(t, text), Brokers: 1}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestPlanSatisfiesInvariants(t *testing.T) {
	value := rapid.OneOf(rapid.Just(0.0), rapid.Just(5.0), rapid.Float64Range(0, maxMetricValue))
	rapid.Check(t, func(t *rapid.T) {
		streams := make([]Stream, rapid.IntRange(1, 8).Draw(t, "streams"))
		for i := range streams {
			streams[i].TrafficMetrics = TrafficMetrics{value.Draw(t, "sources"), value.Draw(t, "per hour"), value.Draw(t, "size")}
		}
		p := computePlan(streams, 3, 16)
		if _, err := json.Marshal(p); err != nil || math.Abs(p.Weights.Sources+p.Weights.PerHour+p.Weights.MeanKB-1) > 1e-9 {
			t.Fatalf("weights %v, %v", p.Weights, err)
		}
		for _, a := range streams {
			for _, b := range streams {
				if a.Partitions < 1 || a.Partitions > 6 || a.Threads < 1 || a.Threads > 16 || a.Score > b.Score && a.Partitions < b.Partitions {
					t.Fatalf("%+v beside %+v", a, b)
				}
			}
		}
	})
}

func startFakeCluster(t *testing.T) kafka.Cluster {
	fake, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(1, "heavy"), kfake.SeedTopics(3, "light"))
	testutil.RequireNoError(t, err)
	t.Cleanup(fake.Close)
	return kafka.Cluster{Brokers: fake.ListenAddrs()}
}

func produceMessages(t *testing.T, cluster kafka.Cluster, topic string, keyCount, messagesPerKey int) {
	producer, err := kafka.NewProducer(t.Context(), cluster, kafka.ProducerOptions{Topic: topic}, slog.Default())
	testutil.RequireNoError(t, err)
	defer producer.Close()
	var messages []kafka.Message
	for i := range keyCount * messagesPerKey {
		messages = append(messages, kafka.Message{Key: fmt.Append(nil, i%keyCount), Value: make([]byte, 512)})
	}
	_, err = producer.Send(t.Context(), messages)
	testutil.RequireNoError(t, err)
}

func TestPlanMeasuresAppliesAndWatchesTopics(t *testing.T) {
	cluster := startFakeCluster(t)
	produceMessages(t, cluster, "heavy", 50, 3)
	produceMessages(t, cluster, "light", 2, 3)
	options := Options{Cluster: cluster, Window: 30 * time.Minute, Cores: 8}
	p, err := runPlan(t, options)
	testutil.RequireNoError(t, err)
	if heavy := p.Streams[0]; heavy.TrafficMetrics != (TrafficMetrics{50, 6, 0.5}) || *heavy.Current != 1 || formatPlan(p) != "heavy=4/8 light=1/1" {
		t.Errorf("got %+v", p)
	}
	var text strings.Builder
	testutil.RequireNoError(t, p.WriteText(&text))
	if actual := text.String(); !strings.Contains(actual, "heavy: adding partitions moves keys") || !strings.Contains(actual, "light: the topic keeps its 3") {
		t.Errorf("got %s", actual)
	}

	options.Apply, options.Watch, options.Every = true, true, 10*time.Millisecond
	if _, err := runPlan(t, options); err == nil {
		t.Error("expected an error for Apply without Topics")
	}
	options.Topics = []string{"heavy", "light"}
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	defer stop()
	var seen []string
	testutil.RequireNoError(t, Run(ctx, options, slog.Default(), func(p Plan) error {
		if seen = append(seen, formatPlan(p)); len(seen) == 1 {
			produceMessages(t, cluster, "light", 1000, 3)
		} else {
			stop()
		}
		return nil
	}))
	if actual := strings.Join(seen, "; "); actual != "heavy=4/8grown light=1/1; heavy=1/1 light=4/8grown" {
		t.Errorf("got %s", actual)
	}
}

func TestApplyCreatesTopicsFromTable(t *testing.T) {
	options := Options{Cluster: startFakeCluster(t), Streams: writeTable(t, header+"fresh,1,1,1"), Cores: 2, Apply: true}
	for _, expected := range []string{"fresh=4/2created", "fresh=4/2"} {
		if p, err := runPlan(t, options); err != nil || formatPlan(p) != expected {
			t.Errorf("got %s, %v; expected %s", formatPlan(p), err, expected)
		}
	}
}
