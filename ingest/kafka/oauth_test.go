package kafka

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"spoor/ingest/stream"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

// startTokenServer issues the tokens t1, t2 and so on to the client ann, and responds with 503 to the client down.
func startTokenServer(t *testing.T, lifetimeSeconds int) Cluster {
	var tokenCount atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch id, secret, _ := r.BasicAuth(); {
		case id == "down" || r.FormValue("client_id") == "down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case id != "ann" || secret != "s3cret" || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "kafka":
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error":"invalid_client","error_description":"s3cret-not is wrong"}`)
		default:
			fmt.Fprintf(w, `{"access_token":"t%d","expires_in":%d}`, tokenCount.Add(1), lifetimeSeconds)
		}
	}))
	t.Cleanup(server.Close)
	return Cluster{SASL: "oauthbearer", User: "ann", Password: "s3cret", TokenURL: server.URL, Scopes: []string{"kafka"}, Extensions: map[string]string{"pool": "p1"}}
}

func TestConsumeSupportsOAuthBearer(t *testing.T) {
	t.Parallel()
	fake, cluster := startFakeCluster(t), startTokenServer(t, 3600)
	cluster.Brokers = fake.ListenAddrs()
	var authenticatedCount atomic.Int64
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) { // kfake has no OAUTHBEARER
		fake.KeepControl()
		switch request := request.(type) {
		case *kmsg.SASLHandshakeRequest:
			return request.ResponseKind(), nil, request.Mechanism == "OAUTHBEARER"
		case *kmsg.SASLAuthenticateRequest:
			response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
			if message := string(request.SASLAuthBytes); strings.HasPrefix(message, "n,,\x01auth=Bearer t") && strings.HasSuffix(message, "\x01pool=p1\x01\x01") {
				authenticatedCount.Add(1)
			} else {
				response.ErrorCode = kerr.SaslAuthenticationFailed.Code
			}
			return response, nil, true
		}
		return nil, nil, false
	})
	r := newHarness(t, cluster, 1)
	r.produceEvents(3)
	r.assertEqual("accepted", r.consumeUntilIdle(streamtest.NewSink()).Accepted, 3)
	r.assertEqual("authenticated", authenticatedCount.Load() > 0, true)

	for user, isTransient := range map[string]bool{"ann": false, "down": true} {
		cluster.User, cluster.Password = user, "s3cret-not"
		_, err := Consume(t.Context(), nil, r.options, cluster, r.log)
		if text := fmt.Sprint(err); errors.Is(err, stream.ErrUnavailable) != isTransient || !strings.Contains(text, "token endpoint") || strings.Contains(text, "s3cret") {
			t.Errorf("client %s: got error %v", user, err)
		}
	}
}

func TestTokenIsReusedUntilItExpires(t *testing.T) {
	for lifetimeSeconds, expected := range map[int]string{3600: "t1", 1: "t2"} {
		provider, err := startTokenServer(t, lifetimeSeconds).newTokenProvider()
		testutil.RequireNoError(t, err)
		_, err = provider.Token()
		testutil.RequireNoError(t, err)
		if token, err := provider.Token(); err != nil || token.Token != expected {
			t.Errorf("lifetime %d s: got %v and error %v, expected %s", lifetimeSeconds, token, err, expected)
		}
	}
}
