package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/schema"
)

func newExplodeOptions(t testing.TB) Options {
	s, err := schema.Parse([]byte("{entity: d, time: t, mappings: {m: {explode: log.points, drop: raw}}}"))
	testutil.RequireNoError(t, err)
	return Options{Schema: s, Mapping: "m"}
}

func TestLargeDocumentIsExploded(t *testing.T) {
	const pointCount = 12_000
	var points strings.Builder
	for i := range pointCount {
		fmt.Fprintf(&points, `{"t":%d,"n":"]}%d"},`, 1772344800+i, i)
	}
	large := `["` + strings.Repeat("x", ingest.MaxRecordBytes) + `"]`
	compact := `{"raw":` + large + `,"os":"ios","log":{"points":[` + points.String() + `{"t":"never"}],"v":2},"d":"a"}`
	var pretty bytes.Buffer
	testutil.RequireNoError(t, json.Indent(&pretty, []byte(compact), "", "  "))
	const next = "\n" + `{"d":"b","log":{"points":[{"t":1772344800,"n":NaN}]}}`
	for _, document := range []string{compact, pretty.String()} {
		events, rejections := decodeEvents(t, []byte(document+next), newExplodeOptions(t))
		if len(events) != pointCount+1 || len(rejections) != 1 {
			t.Fatalf("got %d events and %d rejections", len(events), len(rejections))
		}
		if expected := `{"t":"2026-03-01T06:00:07.000Z","d":"a","n":"]}7","os":"ios","log":{"v":2}}`; events[7] != expected {
			t.Errorf("got %s, expected %s", events[7], expected)
		}
		if r := rejections[0]; !json.Valid(r.Data) || !bytes.Contains(r.Data, []byte("never")) || len(r.Data) > 200 {
			t.Errorf("the rejected element cannot be replayed: %.300s", r.Data)
		}
	}
	for reason, document := range map[string]string{
		"truncated": compact[:len(compact)-1000], "drop": strings.Replace(compact, "raw", "kept", 1), "no events": `{"raw":` + large + `,"log":{"points":[]}}`,
	} {
		events, rejections := decodeEvents(t, []byte(document+next), newExplodeOptions(t))
		if len(events) != 1 || len(rejections) != 1 || !strings.Contains(rejections[0].Reason, reason) {
			t.Errorf("%s: got %d events and %d rejections", reason, len(events), len(rejections))
		}
	}
	o := newExplodeOptions(t)
	o.MaxBytes = 1 << 20
	if _, err := ingestRecords(strings.NewReader(strings.Replace(compact, "ios", strings.Repeat("x", 2000), 1)), o); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v, expected ErrTooLarge", err)
	}
}

func FuzzLargeDocument(f *testing.F) {
	f.Add(`,"log":{"points":[{"t":1},2]},"d":"a"}`)
	f.Add(`,"log":{"points":[{"t`)
	o, prefix := newExplodeOptions(f), `{"raw":"`+strings.Repeat("x", ingest.MaxRecordBytes)+`"`
	f.Fuzz(func(t *testing.T, suffix string) {
		if records, err := ingestRecords(strings.NewReader(prefix+suffix), o); records == "" && err == nil {
			t.Error("the document was neither read nor rejected")
		}
	})
}
