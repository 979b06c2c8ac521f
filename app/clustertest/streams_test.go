//go:build cluster

package clustertest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

func TestConsumePublishesRocketMQEventsToOpenSearch(t *testing.T) {
	const readingCount = 40
	name, nameServer := "test-"+strings.ToLower(rand.Text()), streamtest.GetAddress(9876)
	rlog.SetLogLevel("error")
	resolver := primitive.NewPassthroughResolver([]string{nameServer})
	topics, err := admin.NewAdmin(admin.WithResolver(resolver))
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, topics.CreateTopic(t.Context(), admin.WithTopicCreate(name), admin.WithBrokerAddrCreate(streamtest.GetAddress(10911))))
	testutil.RequireNoError(t, topics.Close())
	sender, err := rocketmq.NewProducer(producer.WithNsResolver(resolver), producer.WithGroupName(name))
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, sender.Start())
	defer sender.Shutdown()           //nolint:errcheck // every message was acknowledged
	for n := range 2 * readingCount { // each reading is sent twice
		testutil.WaitForSuccess(t, func() error {
			reading := fmt.Appendf(nil, `{"station":"gate","time":%d,"level":2.5}`, 1772323200000+n%readingCount)
			_, err := sender.SendSync(t.Context(), primitive.NewMessage(name, reading))
			return err
		})
	}

	cli, index := cliRunner{"--store", t.TempDir(), "--schema", "telemetry"}, streamtest.GetAddress(9200)+"/"+name
	cli.runCommand(t, "consume", "--rocketmq", nameServer, "--topic", name, "--group", name, "--until-idle", "--publish", "opensearch://"+index)
	var stored struct{ Events int }
	if testutil.RequireNoError(t, json.Unmarshal([]byte(cli.runCommand(t, "profile", "gate", "--json")), &stored)); stored.Events != readingCount {
		t.Errorf("%d readings are stored", stored.Events)
	}
	var indexed struct{ Count int }
	for _, path := range []string{"/_refresh", "/_count"} {
		response, err := http.Get("http://" + index + path)
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, json.NewDecoder(response.Body).Decode(&indexed))
		testutil.RequireNoError(t, response.Body.Close())
	}
	if indexed.Count != readingCount {
		t.Errorf("%d readings are indexed", indexed.Count)
	}
}
