package alert_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"spoor/app/alert"
	"spoor/app/engine/enginetest"
	"spoor/query/expr"
)

func newBlockingHandler(release <-chan struct{}) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { <-release }
}

func computeSignature(key, text string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(text))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func TestDeliveryRetriesWithBackoffAndIgnoresRedirects(t *testing.T) {
	r := newHarness(t, enginetest.Options{}, alert.Flags{NotifySecret: []string{"ops=whsec_a2V5"}}, expr.Definition{Expr: thresholdExpr})
	redirectTarget := newReceiver(t)
	r.setHandler(http.RedirectHandler(redirectTarget.URL, http.StatusTemporaryRedirect).ServeHTTP)
	r.MustSendRecords(formatPurchase("a", 0, 500))
	var attemptSeconds []int
	for second := range 10 {
		if r.runner.RunOnce(t.Context()) != nil {
			attemptSeconds = append(attemptSeconds, second)
		}
		r.Options.Clock.Advance(time.Second)
	}
	if fmt.Sprint(attemptSeconds) != "[0 1 3 7]" || len(redirectTarget.requests) > 0 {
		t.Errorf("got attempts at seconds %v and %d redirects, expected [0 1 3 7] and 0", attemptSeconds, len(redirectTarget.requests))
	}
	r.setHandler(nil)
	r.Options.Clock.Advance(time.Minute)
	r.expectAlerts("a")
	r.Options.Clock.Advance(time.Hour)
	r.expectAlerts("a")
	h := r.requests[len(r.requests)-1].Header
	if expected := "v1," + computeSignature("key", r.notices[0].Key+"."+h.Get("Webhook-Timestamp")+"."+r.bodies[0]); len(r.requests) != 5 || h.Get("Webhook-Signature") != expected {
		t.Errorf("the last of %d requests has headers %v, expected signature %s", len(r.requests), h, expected)
	}
}

func TestErrorsOmitURL(t *testing.T) {
	r := newDefaultHarness(t)
	r.Server.Close()
	r.MustSendRecords(formatPurchase("a", 0, 500))
	if errorText := fmt.Sprint(r.runner.RunOnce(t.Context()), r.listAlerts(alert.Filter{}).Alerts[0]); !strings.Contains(errorText, "refused") || strings.Contains(errorText, "s3cret") {
		t.Error(errorText)
	}
	for _, f := range []alert.Flags{
		{Notify: []string{"https://127.0.0.1/?token=s3cret"}}, {Notify: []string{"ops=file:///s3cret"}}, {Notify: []string{"ops=http://user:s3cret%@127.0.0.1"}},
		{Notify: []string{"ops=kafka://user:s3cret@127.0.0.1"}}, {NotifySecret: []string{"ops=s3cret"}}, {Notify: []string{"a=" + r.URL, "a=" + r.URL + "/s3cret"}},
	} {
		if _, err := r.Alerts.NewRunner(t.Context(), f, 1); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("flags %v: got error %v, expected one without the secret", f, err)
		}
	}
}

func TestTemplatesEscapeSubstitutedValues(t *testing.T) {
	writeFile := func(name, text string) string {
		path := filepath.Join(t.TempDir(), name)
		return must(path, os.WriteFile(path, []byte(text), 0o600))
	}
	for template, expected := range map[string]string{
		"slack":    `{"text":"Hi \u0026lt;!all\u0026gt; \"\u0026amp;{{key}}","mrkdwn":false}`,
		"dingtalk": `{"msgtype":"text","text":{"content":"Hi \u003c!all\u003e \"\u0026{{key}}"}}`,
		writeFile("sms.form", "To=1&Body={{ message }}\n"): `To=1&Body=Hi+%3C%21all%3E+%22%26%7B%7Bkey%7D%7D`,
		writeFile("own.json", `["{{rule}}/{{entity}}"]`):   `["big/a"]`,
	} {
		r := newHarness(t, enginetest.Options{}, alert.Flags{NotifyTemplate: []string{"ops=" + template}}, expr.Definition{Expr: "true", Message: `Hi {{latest("name")}}`})
		r.MustSendRecords(`{"device":"a","time":"2026-03-10T00:00:00Z","name":"<!all> \"&{{key}}"}`)
		if must(0, r.runner.RunOnce(t.Context())); r.bodies[0] != expected {
			t.Errorf("got %s, expected %s", r.bodies[0], expected)
		}
	}
	r := newDefaultHarness(t)
	for _, template := range []string{writeFile("a.json", `{"a":{{message}}}`), writeFile("a.json", `"{{nothing}}"`), writeFile("a.txt", "{{message}}")} {
		if _, err := r.Alerts.NewRunner(t.Context(), alert.Flags{Notify: []string{"ops=" + r.URL}, NotifyTemplate: []string{"ops=" + template}}, 1); err == nil {
			t.Errorf("invalid template %s was accepted", must(os.ReadFile(template)))
		}
	}
}

func TestDingTalkSignsRequestsAndReportsErrcode(t *testing.T) {
	r := newHarness(t, enginetest.Options{}, alert.Flags{NotifyTemplate: []string{"ops=dingtalk"}, NotifySecret: []string{"ops=SEC1"}}, expr.Definition{Expr: thresholdExpr})
	r.setHandler(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"errcode":130101}`) })
	r.MustSendRecords(formatPurchase("a", 0, 500))
	if err := r.runner.RunOnce(t.Context()); !strings.Contains(fmt.Sprint(err), "130101") {
		t.Errorf("got error %v, expected errcode 130101", err)
	}
	if q := r.requests[0].URL.Query(); q.Get("sign") != computeSignature("SEC1", q.Get("timestamp")+"\nSEC1") || q.Get("token") != "s3cret" {
		t.Errorf("got %v", q)
	}
}

func TestKafkaDestinationReceivesAlert(t *testing.T) {
	cluster := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "alerts")))
	defer cluster.Close()
	r := newDefaultHarness(t)
	r.runner = must(r.Alerts.NewRunner(t.Context(), alert.Flags{Notify: []string{"ops=kafka://" + cluster.ListenAddrs()[0] + "/alerts"}}, 1))
	r.MustSendRecords(formatPurchase("a", 0, 500))
	must(0, r.runner.RunOnce(t.Context()))
	listed := r.listAlerts(alert.Filter{}).Alerts[0]
	if listed.Delivered == 0 {
		t.Fatalf("got %+v", listed)
	}
	client := must(kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics("alerts")))
	defer client.Close()
	if got := client.PollFetches(t.Context()).Records()[0]; string(got.Key) != "a" || !strings.Contains(string(got.Value), listed.Key) {
		t.Errorf("got %s: %s", got.Key, got.Value)
	}
}
