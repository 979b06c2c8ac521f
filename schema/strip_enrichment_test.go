package schema

import (
	"bytes"
	"testing"
)

func FuzzAppendWithoutEnrichment(f *testing.F) {
	f.Add([]byte(`{"device":"a","time":1772344800,"place":1,"wifi":[{"bssid":"a4:00:00:00:00:01"},7],"cell":{},"position":{"lat":1,"lon":2,"x":3}}`))
	f.Add([]byte(`{"device":"a","time":1772344800,"wifi":[],"cell":1,"sent":{"wifi":[],"cell":[]},"position":"x"}`))
	f.Add([]byte(`{"device":"a","time":1772344800,"n":1,"position":{"lat":1,"lon":2,"x":"}"}}`))
	f.Add([]byte(`{"device":"a","time":1772344800,"o":{"a":1,"position":{"lat":1},"x":{"place":"p"}}}`))
	f.Add([]byte(`{"device":"a","time":1772344800,"n":1,"position":{"lat":1,"lon":2}}`))
	s, err := Load("mobile")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		_, _ = AppendWithoutEnrichment(nil, record) // invalid input must not cause a panic
		var decoder Decoder
		var event Event
		if decoder.Reset(s, 1772344800000); decoder.Decode(record, &event) != nil {
			return
		}
		actual, err := AppendWithoutEnrichment(nil, s.AppendJSON(nil, &event))
		if expected := s.AppendOriginalJSON(nil, &event); err != nil || !bytes.Equal(actual, expected) {
			t.Errorf("result is %s with error %v, expected %s", actual, err, expected)
		}
	})
}

func TestAppendWithoutEnrichmentDropsDerivedMembers(t *testing.T) {
	const fix = `,"position":{"lat":1,"lon":2,"source":"gps"}`
	for members, expected := range map[string]string{
		`,"place":"p"`:          "",
		fix + `,"district":"d"`: fix,
		`,"position":{"lat":1,"lon":2,"source":"wifi","stations":["s"]},"place":"p","district":"d"`: "",
	} {
		if actual, err := AppendWithoutEnrichment(nil, []byte(`{"n":1`+members+"}")); err != nil || string(actual) != `{"n":1`+expected+"}" {
			t.Errorf("%s: got %s, %v", members, actual, err)
		}
	}
}
