package geolocate

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"spoor/enrich"
	"spoor/enrich/learn"
	"spoor/schema"
	"spoor/store/storetest"
)

// newTestLocator has two access points at latitude 48, one at 52, a cell tower at 48.01, and an area at 50.
func newTestLocator(t testing.TB) *enrich.Locator {
	lib := enrich.NewStoreLibrary(storetest.NewMemory())
	newStation := func(key enrich.Key, lat int32) enrich.Station {
		return enrich.Station{Key: key, Imported: enrich.Imported{Lat: lat * 1e5, Lon: 11e7, Radius: 50}}
	}
	cell := schema.CellID{Radio: schema.NR, MCC: 262, MNC: 1, Area: 7, Cell: 60000000003}
	if err := lib.PutImported(t.Context(), []enrich.Station{
		newStation(enrich.WiFiKey(1), 4800), newStation(enrich.WiFiKey(2), 4800), newStation(enrich.WiFiKey(3), 5200), newStation(enrich.CellKey(cell), 4801),
		newStation(enrich.CellKey(schema.CellID{Radio: schema.UMTS, MCC: 262, MNC: 3, Area: 7, Cell: 70000}), 4900),
	}); err != nil {
		t.Fatal(err)
	}
	var o learn.Observations
	o.Add(&schema.Event{Position: schema.NewGPSFix(50, 11, 5), Cells: []schema.Cell{{Radio: schema.GSM, MCC: 262, Area: 8, Cell: 9}}})
	if _, err := learn.Apply(t.Context(), lib, 1, [][]byte{o.Drain(1)[0].Data}); err != nil {
		t.Fatal(err)
	}
	return enrich.NewLocator(lib, 0)
}

type responseBody struct {
	Response
	Failure
}

func sendRequest(t *testing.T, l *enrich.Locator, r *http.Request) (status int, actual responseBody) {
	w := httptest.NewRecorder()
	NewHandler(l).ServeHTTP(w, r)
	if err := json.Unmarshal(w.Body.Bytes(), &actual); err != nil || w.Code != 200 && (actual.Error.Code != w.Code || len(actual.Error.Errors) != 1) {
		t.Fatalf("%d %s: %v", w.Code, w.Body, err)
	}
	return w.Code, actual
}

func newPostRequest(body string) *http.Request {
	return httptest.NewRequest(http.MethodPost, "/v1/geolocate?key=any", strings.NewReader(body))
}

const (
	singleAccessPoint = `{"macAddress":"00:00:00:00:00:01","signalStrength":-60.5}`
	accessPointPair   = `{"wifiAccessPoints":[` + singleAccessPoint + `,{"macAddress":"000000000002","channel":6}]}`
	tower             = `"radioType":"nr","homeMobileCountryCode":"262","cellTowers":[{"mobileNetworkCode":1,"locationAreaCode":7,"newRadioCellId":60000000003}]`
	area              = `"cellTowers":[{"mobileCountryCode":262,"mobileNetworkCode":0,"locationAreaCode":8}]`
)

func TestHandlerReturnsPositionOrError(t *testing.T) {
	l := newTestLocator(t)
	for name, c := range map[string]struct {
		body   string
		status int
		lat    float64
		code   string // the fallback or the reason
	}{
		"two access points":        {accessPointPair, 200, 48, ""},
		"one":                      {`{"wifiAccessPoints":[` + singleAccessPoint + `]}`, 404, 0, "notFound"},
		"one, twice":               {`{"wifiAccessPoints":[` + singleAccessPoint + `,` + singleAccessPoint + `]}`, 404, 0, "notFound"},
		"one and an unknown":       {`{"wifiAccessPoints":[` + singleAccessPoint + `,{"macAddress":"000000000009"}]}`, 404, 0, "notFound"},
		"two that are apart":       {`{"wifiAccessPoints":[` + singleAccessPoint + `,{"macAddress":"000000000003"}]}`, 404, 0, "notFound"},
		"one that opted out":       {strings.Replace(accessPointPair, `"channel":6`, `"ssid":"a_nomap"`, 1), 404, 0, "notFound"},
		"one and a cell":           {`{"wifiAccessPoints":[` + singleAccessPoint + `],` + tower + `}`, 200, 48.01, ""},
		"an area":                  {`{` + area + `}`, 200, 50, "lacf"},
		"an area, forbidden":       {`{"fallbacks":{"lacf":false},` + area + `}`, 404, 0, "notFound"},
		"an area, forbidden by 0":  {`{"fallbacks":{"lacf":0},` + area + `}`, 404, 0, "notFound"},
		"a UMTS cell called GSM":   {`{"cellTowers":[{"mobileCountryCode":262.0,"mobileNetworkCode":"003","locationAreaCode":"07","cellId":70000,"signalStrength":""}]}`, 200, 49, ""},
		"a code that is no number": {`{"homeMobileNetworkCode":"x"}`, 400, 0, "parseError"},
		"no body":                  {``, 404, 0, "notFound"},
		"broken JSON":              {`{"cellTowers":`, 400, 0, "parseError"},
		"the wrong type":           {`{"cellTowers":7}`, 400, 0, "parseError"},
		"a body over its size":     {strings.Repeat(" ", maxBodyBytes) + accessPointPair, 413, 0, "requestTooLarge"},
	} {
		status, actual := sendRequest(t, l, newPostRequest(c.body))
		code := actual.Fallback
		if status != 200 {
			code = actual.Error.Errors[0].Reason
		}
		if status != c.status || math.Abs(actual.Location.Lat-c.lat) > 1e-4 || code != c.code || (actual.Accuracy > 0) != (status == 200) {
			t.Errorf("%s: got %d %+v", name, status, actual)
		}
	}
}

func TestHandlerAcceptsGzipWithinLimit(t *testing.T) {
	for body, expected := range map[string]int{accessPointPair: 200, strings.Repeat(" ", maxBodyBytes) + accessPointPair: 413} {
		var compressed bytes.Buffer
		w := gzip.NewWriter(&compressed)
		if _, err := w.Write([]byte(body)); err != nil || w.Close() != nil {
			t.Fatal(err)
		}
		r := newPostRequest(compressed.String())
		r.Header.Set("Content-Encoding", "gzip")
		if status, _ := sendRequest(t, newTestLocator(t), r); status != expected {
			t.Errorf("got %d, expected %d", status, expected)
		}
	}
}

func TestHandlerReturns503OnReadError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if status, _ := sendRequest(t, newTestLocator(t), newPostRequest(accessPointPair).WithContext(ctx)); status != 503 {
		t.Errorf("got %d", status)
	}
}

func FuzzHandler(f *testing.F) {
	l := newTestLocator(f)
	f.Add(accessPointPair)
	f.Add(`{` + tower + `}`)
	f.Fuzz(func(t *testing.T, body string) {
		if status, actual := sendRequest(t, l, newPostRequest(body)); status >= 500 {
			t.Errorf("got %+v", actual)
		}
	})
}
