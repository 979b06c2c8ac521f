package segment

import (
	"strings"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
)

func TestRetryWithMessageIDKeepsItsAssignedTime(t *testing.T) {
	const now = schema.Time(1772344800000) // 2026-03-01T06:00:00Z
	for _, c := range []struct {
		first, second string
		isRetry       bool
	}{
		{`"messageId":"m"`, `"messageId":"m"`, true},
		{`"messageId":"m","sentAt":"2026-03-01T06:00:00Z"`, `"messageId":"m","sentAt":"2026-03-01T06:40:00Z"`, true},
		{`"messageId":"m","timestamp":5,"sentAt":6`, `"messageId":"m","timestamp":5,"sentAt":6`, true},
		{`"messageId":"m"`, `"messageId":"n"`, false},
		{`"messageId":null`, `"messageId":null`, false},
		{`"event":"e"`, `"event":"e"`, false},
	} {
		handler, _ := newHandler(t, "entity: device")
		var timestamps [2]string
		for i, members := range []string{c.first, c.second} {
			records, err := handler.translator.translateBody("track", []byte(`{"userId":"u",`+members+`}`), now+schema.Time(i*40*60_000), reserveUnlimited)
			testutil.RequireNoError(t, err)
			_, timestamps[i], _ = strings.Cut(string(records[0].Data), `"timestamp":`)
		}
		if (timestamps[0] == timestamps[1]) != c.isRetry {
			t.Errorf("%s, then %s: timestamps are %q, and isRetry is %v", c.first, c.second, timestamps, c.isRetry)
		}
	}
}
