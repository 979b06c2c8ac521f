package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"spoor/internal/testutil"
)

const (
	validPoint = `water,station=gate-7 level=1.5 1772323200004000000`
	validJSON  = `{"measurement":"water","station":"gate-7","level":1.5,"time":"2026-03-01T00:00:00.004Z"}`
)

func TestConverterTranslatesLineProtocol(t *testing.T) {
	converter := pointConverter{timeField: "time", precision: precisions["ns"]}
	for _, c := range []struct{ line, expected string }{
		{validPoint, validJSON},
		{`a\ b,k\==v\,w i=-9223372036854775808i,u=18446744073709551615u,f=.5,b=T,s="say \"hi\"\n" 0`,
			`{"measurement":"a b","k=":"v,w","i":-9223372036854775808,"u":18446744073709551615,"f":0.5,"b":true,"s":"say \"hi\"\n","time":"1970-01-01T00:00:00.000Z"}`},
		{`water s="never closed`, "closing quote"},
		{validPoint, validJSON},
		{`water,unit=cm,site=a unit=3i 0`, `"site":"a","sent_unit":"cm","unit":3,`},
		{`water id=7310442981123456789 0`, `"id":7.310442981123457e+18`},
		{`water unit=3i 0`, `"water","unit":3,`},
		{`water level=1e999 1`, "out of range"},
		{`water,time=x level=1`, `cannot be named "time"`},
		{`water level=1 soon`, "invalid timestamp"},
		{`water`, "column"},
		{`water level=1`, time.Now().UTC().Format(`"time":"2006-`)},
	} {
		record, err := converter.convertLine([]byte(c.line))
		actual := string(record)
		if err != nil {
			actual = err.Error()
		}
		if !strings.Contains(actual, c.expected) {
			t.Errorf("%s\n got %s\nexpected %s", c.line, actual, c.expected)
		}
	}
}

func TestSubMillisecondTimestampsGiveDistinctIDs(t *testing.T) {
	converter := pointConverter{timeField: "time", idField: "key", precision: precisions["ns"]}
	getID := func(line string) string {
		record, err := converter.convertLine([]byte(line))
		var event struct{ Key string }
		testutil.RequireNoError(t, errors.Join(err, json.Unmarshal(record, &event)))
		return event.Key
	}
	if id := getID(`door,key=k open=1 1772323200004000001`); id != "k" {
		t.Errorf("the line's own id became %q", id)
	}
	lineByID := map[string]string{}
	for _, line := range []string{
		`door open=1 1772323200004000000`, `door open=1 1772323200004000001`,
		`door open=1 1772323200004000002`, `window open=1 1772323200004000002`,
	} {
		id := getID(line)
		if other, exists := lineByID[id]; exists || id != getID(line) {
			t.Errorf("%q has id %q, which changes on a retry or is also that of %q", line, id, other)
		}
		lineByID[id] = line
	}
}

// Every line yields valid JSON or an error, and does not affect the next line.
func FuzzConvertLine(f *testing.F) {
	f.Add([]byte(validPoint))
	f.Add([]byte(`a,b=c\ d e="f\\",g=1i`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if line = bytes.TrimSpace(line); len(line) == 0 || line[0] == '#' || bytes.ContainsRune(line, '\n') {
			return
		}
		converter := pointConverter{timeField: "time", precision: precisions["ns"]}
		if record, err := converter.convertLine(line); err == nil && !json.Valid(record) {
			t.Errorf("%q became %q", line, record)
		}
		if record, err := converter.convertLine([]byte(validPoint)); string(record) != validJSON {
			t.Errorf("after %q: %s, %v", line, record, err)
		}
	})
}
