package bulkload_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine/enginetest"
)

const (
	csv, json                    = "text/csv", "application/json"
	roaring32Type, roaring64Type = "application/x-roaring", "application/x-roaring64"
)

type testServer struct {
	*enginetest.Engine
	t       *testing.T
	handler http.Handler
}

func newServer(t *testing.T, ids ...string) testServer {
	e := enginetest.New(t, enginetest.Options{})
	s := wrapEngine(t, e)
	s.postEvents(ids...)
	return s
}

func (s testServer) postEvents(ids ...string) {
	for _, id := range ids {
		s.MustSendRecords(fmt.Sprintf(`{"device":%q,"time":"2026-03-01T00:00:00Z","os":"ios"}`, id))
	}
}

// assertResponse sends request, such as "GET /", checks that the response has status and contains text, and returns its body.
func (s testServer) assertResponse(request, mediaType, body string, status int, text string) string {
	s.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", mediaType)
	r.Header.Set("Accept", mediaType)
	r.RemoteAddr = "127.0.0.1:1"
	if s.handler.ServeHTTP(w, r); w.Code != status || !strings.Contains(w.Body.String(), text) {
		s.t.Fatalf("%s: got %d %q, expected %d %q", request, w.Code, w.Body, status, text)
	}
	return w.Body.String()
}

func (s testServer) assertMembers(where string, expected ...string) {
	s.t.Helper()
	got := strings.Fields(s.assertResponse("POST /v1/segments/export", json, fmt.Sprintf(`{"where":%q}`, where), 200, "device\n"))[1:]
	if slices.Sort(got); !slices.Equal(got, expected) {
		s.t.Fatalf("%s: got members %q, expected %q", where, got, expected)
	}
}

func TestOptOutLabelIncludesIDsIngestedLater(t *testing.T) {
	s := newServer(t, "a", "b")
	s.assertResponse("PUT /v1/labels/out", csv, "a\nlater\n", 200, `"count":1,"unknown":1`)
	s.assertMembers(`label("out")`, "a")
	s.postEvents("later")
	s.assertMembers(`!label("out")`, "b")
	s.assertResponse("POST /v1/segments/query", json, `{"where":"!label(\"typo\")"}`, 400, "no label")
	s.assertResponse("PUT /v1/labels/out", roaring32Type, "", 400, "bits")
	s.assertResponse("PUT /v1/labels/out?bits=ids", roaring64Type, "\xff\xff\xff\xff\xff\xff\x00\x00", 400, "truncated")
	s.assertResponse("PUT /v1/labels/out", csv, "b\n\"open\n", 400, "line 2")
	s.assertResponse("PUT /v1/labels/out", "image/png", "b", 415, csv)
	s.assertMembers(`label("out")`, "a", "later")
	s.assertResponse("POST /v1/entities/device/batch", json, `{"ids":["nobody","later"]}`, 200, `"labels":["out"]`)
	s.assertResponse("GET /v1/entities/device/b", json, "", 200, `"labels":[]`)
	s.assertResponse("DELETE /v1/labels/out", json, "", 200, "out")
	s.assertResponse("GET /v1/labels/out", csv, "", 404, "no label")
	s.assertResponse("GET /v1/labels", json, "", 200, `{"labels":[]}`)
}

func TestErasureRemovesEntityFromLabels(t *testing.T) {
	s := newServer(t, "a", "=b")
	s.assertResponse("PUT /v1/labels/ios", json, `{"where":"seen(\"os\", \"ios\")"}`, 200, `"count":2`)
	s.Erase("a")
	for range 2 {
		s.assertResponse("GET /v1/labels", json, "", 200, `{"name":"ios","count":1}`)
		if got := s.assertResponse("GET /v1/labels/ios", "*/*", "", 200, ""); got != "'=b\n" {
			t.Fatalf("the list is %q", got)
		}
		s.Maintain()
	}
	s.assertResponse("PUT /v1/labels/again", csv, "'=b\n", 200, `"count":1,"unknown":0`)
}

func TestLabelsRoundTripAsBitmaps(t *testing.T) {
	s := newServer(t, "7", "4000000000", "9000000000", "text")
	s.assertResponse("PUT /v1/labels/x", csv, "7\n4000000000\n", 200, "")
	for _, mediaType := range []string{roaring32Type, roaring64Type} {
		for _, bits := range []string{"?bits=ids", "?bits=ordinals"} {
			s.assertResponse("PUT /v1/labels/y?allow_empty=true", csv, "", 200, `"count":0`)
			s.assertResponse("PUT /v1/labels/y"+bits, mediaType, s.assertResponse("GET /v1/labels/x"+bits, mediaType, "", 200, ""), 200, `"count":2,"unknown":0`)
			s.assertMembers(`label("y")`, "4000000000", "7")
		}
	}
	s.assertResponse("PUT /v1/labels/x", csv, "9000000000\n", 200, "")
	s.assertResponse("GET /v1/labels/x?bits=ids", roaring32Type, "", 400, "32 bits")
	s.assertResponse("PUT /v1/labels/x", csv, "text\n", 200, "")
	s.assertResponse("GET /v1/labels/x?bits=ids", roaring64Type, "", 400, "not unsigned integers")
}

func TestUploadIgnoresUnassignedOrdinals(t *testing.T) {
	s := newServer(t, "a", "b")
	all := roaring.New()
	all.AddRange(0, 1<<20)
	data, _ := all.ToBytes()
	s.assertResponse("PUT /v1/labels/x?bits=ordinals", roaring32Type, string(data), 200, `"count":2,"unknown":0,"ignored":1048574`)
	s.postEvents("stranger")
	s.assertMembers(`label("x")`, "a", "b")
}

func TestEmptyUploadKeepsTheLabel(t *testing.T) {
	s := newServer(t, "a", "b")
	emptyBitmap, _ := roaring.New().ToBytes()
	unallocatedOrdinals, _ := roaring.BitmapOf(1 << 30).ToBytes()
	for _, upload := range []struct{ parameters, mediaType, body string }{
		{"", csv, ""}, {"", csv, "\ufeff\r\n \n"}, {"", csv, "Device ID\n"}, {"", csv, "device,city\n,Oslo\n"}, {"", csv, "null\nundefined\n"},
		{"column=IDFA", csv, ""}, {"column=IDFA", csv, "IDFA\n"},
		{"bits=ids", roaring32Type, string(emptyBitmap)}, {"bits=ids", roaring64Type, string(make([]byte, 8))}, {"bits=ordinals", roaring32Type, string(unallocatedOrdinals)},
	} {
		s.assertResponse("PUT /v1/labels/out", csv, "a\n", 200, `"count":1`)
		s.assertResponse("PUT /v1/labels/out?"+upload.parameters, upload.mediaType, upload.body, 400, "allow_empty")
		s.assertMembers(`label("out")`, "a")
		s.assertResponse("PUT /v1/labels/out?allow_empty=true&"+upload.parameters, upload.mediaType, upload.body, 200, `"count":0,"unknown":0`)
	}
	s.assertResponse("PUT /v1/labels/out", csv, "Advertising ID\n", 400, "no ids")
	s.assertResponse("PUT /v1/labels/out?allow_empty=perhaps", csv, "", 400, "true or false")
}

func TestAmbiguousIDColumnIsRejected(t *testing.T) {
	s := newServer(t, "a", "b")
	s.assertResponse("PUT /v1/labels/out", csv, "b\n", 200, `"unknown":0}`)
	const twoCandidates, unrecognisedName = "Device ID,Device,Date\na,Pixel 8,2026-03-02\n", "Advertising ID;Device\na;Pixel 8\n"
	s.assertResponse("PUT /v1/labels/out", csv, twoCandidates, 400, `[\"Device ID\" \"Device\"]`)
	s.assertResponse("PUT /v1/labels/out", csv, unrecognisedName, 400, "Advertising ID")
	s.assertResponse("PUT /v1/labels/out?column=device", csv, "device,device\na,b\n", 400, "the id column is ambiguous")
	s.assertResponse("PUT /v1/labels/out?column=missing", csv, twoCandidates, 400, "missing")
	s.assertResponse("PUT /v1/labels/out?column=device&bits=ids", roaring32Type, "", 400, "only to a table")
	s.assertMembers(`label("out")`, "b")

	s.assertResponse("PUT /v1/labels/out?column=device_id", csv, twoCandidates, 200, `"count":1,"unknown":0,"column":"Device ID"`)
	s.assertResponse("PUT /v1/labels/out?column=Advertising+ID", csv, unrecognisedName, 200, `"count":1,"unknown":0,"column":"Advertising ID"`)
	s.assertResponse("PUT /v1/labels/out", csv, "order_id,device\n7,a\n", 200, `"count":1,"unknown":0,"column":"device"`)
	s.assertMembers(`label("out")`, "a")
}
