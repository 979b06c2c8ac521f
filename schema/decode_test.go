package schema

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"spoor/internal/testutil"
)

const decodingTime Time = 1_772_409_600_000 // 2026-03-02

func newMobileDecoder(t testing.TB) (*Schema, *Decoder) {
	s, err := Load("mobile")
	testutil.RequireNoError(t, err)
	d := new(Decoder)
	d.Reset(s, decodingTime)
	return s, d
}

// buildRecord wraps members in an otherwise valid event.
func buildRecord(members string) string { return `{"device":"d","time":1772323200000,` + members + `}` }

const southWestFix = `"position":{"lat":-34.6,"lon":-58.375,"source":"gps"},"place":"69y7ptk","district":"69y7p"`

var normalizationCases = [][2]string{
	{`"a":1.50,"b":null,"c":[1e2,{"z":1,"y":"\u00e9"}]`, `"a":1.5,"c":[100,{"y":"é","z":1}]`},
	{`"n":123456789012345678901234567890`, `"n":123456789012345678901234567890`},
	{`"a":1,"a":2`, `"a":2`},
	{` "a\"b" : "x\n" `, `"a\"b":"x\n"`},
	{`"id":"null"`, `"sent":{"id":"null"}`},
	{`"place":"home","district":7`, `"sent":{"district":7,"place":"home"}`},
	{`"wifi":[{"BSSID":"14-E4-DD-20-19-CC","rssi":"-73","band":5},{"bssid":"02:00:00:00:00:00"}]`,
		`"sent":{"wifi":[{"bssid":"02:00:00:00:00:00"}]},"wifi":[{"bssid":"14:e4:dd:20:19:cc","rssi":-73,"band":5}]`},
	{`"wifi":"on"`, `"sent":{"wifi":"on"}`},
	{`"wifi":[{"bssid":"14:e4:dd:20:19:cc","ssid":null,"rssi":null}]`, `"wifi":[{"bssid":"14:e4:dd:20:19:cc"}]`},
	{`"cell":{"radio":"LTE","mcc":"460","mnc":"00","area":4097,"cell":20003973}`, `"cell":[{"radio":"lte","mcc":460,"mnc":0,"area":4097,"cell":20003973}]`},
	{`"cell":[{"radio":"gsm","mcc":460,"mnc":0,"area":1,"cell":65535}]`, `"sent":{"cell":[{"area":1,"cell":65535,"mcc":460,"mnc":0,"radio":"gsm"}]}`},
	{`"Lat":-34.6,"long":-58.375,"accuracy":"NA"`, southWestFix},
	{`"lat":"34.6S","lng":"w 58,375","position":null`, southWestFix},
	{`"position":{"lat":"34°36'S","lon":"58° 22′ 30″ W"}`, southWestFix},
	{`"position":"SRID=4326;POINT (-58.375 -34.6)"`, southWestFix},
	{`"N/S":"S","latitude":34.6,"a":1,"longitude":-58.375,"lon_dir":"west"`, `"a":1,` + southWestFix},
	{`"position":{"lat":34.6,"lon":58.375,"ns":"S"},"ew":"W"`, southWestFix},
	{`"lat":-34.6,"lon":-58.375,"ns":"N","ew":"prod"`, `"ns":"N","ew":"prod",` + southWestFix},
	{`"lat":7,"lon":8,"position":{"lat":-34.6,"lon":-58.375}`, `"lat":7,"lon":8,` + southWestFix},
	{`"lat":7,"ns":"S"`, `"lat":7,"ns":"S"`},
	{`"lat":"34.6W","lon":"58.375S"`, `"sent":{"position":{"lat":"34.6W","lon":"58.375S"}}`},
	{`"date":"2026-02-01"`, `"date":"2026-02-01"`},
	{`"Date":"28.02.2026","time":"9:00 PM -03:00","a":1`, `"a":1`},
	{`"position":{"lat":0,"lon":0}`, `"sent":{"position":{"lat":0,"lon":0}}`},
	{`"position":{"lat":1,"lon":2,"source":"ip"}`, `"sent":{"position":{"lat":1,"lon":2,"source":"ip"}}`},
	{`"position":{"lat":39.778856,"lon":116.552203,"accuracy":200,"speed":3}`,
		`"position":{"lat":39.778856,"lon":116.552203,"accuracy":200,"source":"gps","speed":3},"place":"wx4fk1w","district":"wx4fk"`},
	{`"position":{"lat":39.778856,"lon":116.552203,"accuracy":200.01}`,
		`"position":{"lat":39.778856,"lon":116.552203,"accuracy":200.01,"source":"gps"},"district":"wx4fk"`},
}

func TestDecodeNormalizesEvents(t *testing.T) {
	s, d := newMobileDecoder(t)
	for _, c := range normalizationCases {
		var e Event
		if err := d.Decode([]byte(buildRecord(c[0])), &e); err != nil {
			t.Errorf("%s: %v", c[0], err)
		} else if got, expected := string(s.AppendJSON(nil, &e)), `{"time":"2026-03-01T00:00:00.000Z","device":"d",`+c[1]+`}`; got != expected {
			t.Errorf("%s\n     got %s\nexpected %s", c[0], got, expected)
		}
	}
}

var rejectionCases = [][2]string{
	{`[1]`, "not a JSON object"},
	{buildRecord(`"a":1`) + "x", "trailing data"},
	{buildRecord(`"a":NaN`), "NaN"},
	{buildRecord(`"a":1,`), "not valid JSON"},
	{buildRecord(`"wifi":[1,]`), "not valid JSON"},
	{buildRecord("\"a\":\"\xff\""), "UTF-8"},
	{buildRecord(`"revision":-1`), "revision"},
	{buildRecord(`"a":` + strings.Repeat("[", 40) + strings.Repeat("]", 40)), "nested"},
	{buildRecord(`"` + strings.Repeat("n", 300) + `":1`), "name is longer"},
	{`{"time":1772323200000}`, "device is missing"},
	{`{"device":"undefined","time":1772323200000}`, "device"},
	{`{"device":["d"],"time":1772323200000}`, "text or a number"},
	{`{"device":7.310442981e+18,"time":1772323200000}`, "device: the id 7.310442981e+18 was rounded"},
	{buildRecord(`"id": 7310442981123456000.0`), "rounded"},
	{`{"device":"d","day":"2026-03-01","time":"06:00:00"}`, "--date-field"},
	{`{"device":"d","date":"01/02/2026","time":"06:00:00"}`, "--date-order"},
	{`{"device":"d"}`, "time is missing"},
	{`{"device":"d","time":"1979-12-31T23:59:59Z"}`, "before 1980"},
	{`{"device":"d","time":"2026-03-03T00:00:00.001Z"}`, "a day ahead"},
}

func TestDecodeRejectsInvalidRecordsWithReason(t *testing.T) {
	_, d := newMobileDecoder(t)
	for _, c := range rejectionCases {
		if err := d.Decode([]byte(c[0]), new(Event)); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.80s: got %v, expected a reason containing %q", c[0], err, c[1])
		}
	}
}

func TestIdentityMatchesOnlyDuplicates(t *testing.T) {
	_, d := newMobileDecoder(t)
	read := func(members string) *Event {
		e := new(Event)
		testutil.RequireNoError(t, d.Decode([]byte(buildRecord(members)), e))
		return e
	}
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{`"id":12,"a":1`, `"id":"12","a":2`, true},
		{`"a":1,"b":{"x":1,"y":2}`, `"b":{"y":2,"x":1.0},"a":1`, true},
		{`"wifi":["14:e4:dd:20:19:cc","14:e4:dd:20:19:cd"]`, `"wifi":["14:E4:DD:20:19:CD","14:e4:dd:20:19:cc"]`, true},
		{`"id":"null","a":1`, `"id":"null","a":2`, false},
		{`"a":1`, `"a":"1"`, false},
		{`"a":1,"b":2`, `"a":2,"b":1`, false},
		{`"position":{"lat":1,"lon":2}`, `"position":{"lat":2,"lon":1}`, false},
	} {
		a, b := read(c.a), read(c.b)
		if (a.Identity() == b.Identity()) != c.same {
			t.Errorf("%s and %s: expected identity equality to be %v", c.a, c.b, c.same)
		}
		if c.same && a.Supersedes(b) == b.Supersedes(a) {
			t.Errorf("%s and %s: Supersedes depends on argument order", c.a, c.b)
		}
	}
	plain, filled := read(`"a":1`), read(`"a":1`)
	if filled.Position = NewEstimate(1, 2, 50, FromWiFi); plain.Identity() != filled.Identity() || !filled.Supersedes(plain) {
		t.Error("a located copy must have the same identity and supersede the original")
	}
}

// checkDecoding compares a decoder with warm member caches to a new one, and both to encoding/json.
func checkDecoding(t *testing.T, s *Schema, used *Decoder, text []byte) {
	var newDecoder Decoder
	var a, b Event
	newDecoder.Reset(s, decodingTime)
	err, usedErr := newDecoder.Decode(text, &a), used.Decode(text, &b)
	if (err == nil) != (usedErr == nil) || err == nil && !a.Equal(&b) {
		t.Fatalf("%s\n new decoder: %+v, %v\nused decoder: %+v, %v", text, a, err, b, usedErr)
	}
	if valid := json.Valid(text); err == nil && !valid || err != nil && valid && strings.Contains(err.Error(), "not valid JSON") {
		t.Fatalf("%s: valid is %v, and the error is %v", text, valid, err)
	}
	if err != nil {
		return
	}
	var sent, decoded map[string]any
	out := s.AppendJSON(nil, &a)
	if json.Unmarshal(text, &sent) != nil { // a number exceeds the float64 range
		return
	}
	if err := json.Unmarshal(out, &decoded); err != nil && !json.Valid(out) {
		t.Fatalf("%s was re-encoded as %s: %v", text, out, err)
	}
	for name, v := range sent {
		if n, isNumber := v.(float64); isNumber && s.getEventRole(name) == otherRole && !strings.EqualFold(name, defaultDateField) && decoded[name] != n {
			t.Fatalf("%s was re-encoded as %s", text, out)
		} else if str, isText := v.(string); isText && s.getEventRole(name) == otherRole && !strings.EqualFold(name, defaultDateField) && decoded[name] != str {
			t.Fatalf("%s was re-encoded as %s", text, out)
		}
	}
}

func listSampleRecords() (all []string) {
	for _, c := range normalizationCases {
		all = append(all, buildRecord(c[0]))
	}
	for _, c := range rejectionCases {
		all = append(all, c[0])
	}
	return all
}

func TestDecodeIsIndependentOfPreviousRecords(t *testing.T) {
	s, d := newMobileDecoder(t)
	random, samples := rand.New(rand.NewPCG(1, 1)), listSampleRecords()
	for range 3000 {
		text := []byte(samples[random.IntN(len(samples))])
		for range 4 {
			checkDecoding(t, s, d, text)
			const alphabet = "{}[]\",:\\ 10-.eu"
			at := random.IntN(len(text))
			text = slices.Replace(bytes.Clone(text), at, at+random.IntN(2), alphabet[random.IntN(len(alphabet))])
		}
	}
}

func TestDecodeAcceptsOnlyValidJSONNumbers(t *testing.T) {
	s, d := newMobileDecoder(t)
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		number := make([]byte, 1+random.IntN(5))
		for i := range number {
			number[i] = "0017--..e "[random.IntN(10)]
		}
		checkDecoding(t, s, d, []byte(buildRecord(`"n":`+string(number))))
	}
}

func FuzzDecode(f *testing.F) {
	for _, text := range listSampleRecords() {
		f.Add([]byte(text), []byte(text))
	}
	s, d := newMobileDecoder(f)
	f.Fuzz(func(t *testing.T, before, text []byte) {
		d.Reset(s, decodingTime)
		checkDecoding(t, s, d, before)
		checkDecoding(t, s, d, text)
	})
}

func TestTimeStringMatchesStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		at := Time(random.Int64N(1 << 42))
		if expected := at.UTC().Format("2006-01-02T15:04:05.000Z"); at.String() != expected {
			t.Fatalf("got %s, expected %s", at, expected)
		}
	}
}

// These zones have offset transitions that skip or repeat midnight.
func TestDayStartReturnsFirstInstant(t *testing.T) {
	for _, name := range []string{"America/Sao_Paulo", "America/Havana", "Asia/Amman", "Asia/Beirut", "Atlantic/Azores", "Australia/Lord_Howe"} {
		zone, err := time.LoadLocation(name)
		testutil.RequireNoError(t, err)
		s := &Schema{Zone: zone}
		for day := Day(17_500); day < 19_400; day++ {
			if start := s.DayStart(day); s.ToDay(start) != day || s.ToDay(start-1) != day-1 {
				t.Fatalf("in %s, %s does not start at %s", name, day, start)
			}
		}
	}
}
