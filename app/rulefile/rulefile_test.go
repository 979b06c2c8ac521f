package rulefile

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"spoor/internal/testutil"
	"spoor/schema"
)

func parseAndRunCases(t *testing.T, schemaText, text string) error {
	s, err := schema.Parse([]byte(schemaText))
	testutil.RequireNoError(t, err)
	f, err := Parse("directory/r.yaml", []byte(text))
	if err != nil {
		return err
	}
	return f.RunTestCases(t.Context(), s)
}

func TestExampleRulesPassTheirCases(t *testing.T) {
	files, err := Read("../../examples/rules")
	s, _ := schema.Load("mobile")
	if err != nil || len(files) != 4 {
		t.Fatalf("read %d files: %v", len(files), err)
	}
	for _, f := range files {
		if err := f.RunTestCases(t.Context(), s); err != nil || len(f.Cases) < 2 {
			t.Errorf("%s has %d cases: %v", f.Name, len(f.Cases), err)
		}
	}
}

func TestInvalidFilesReportErrors(t *testing.T) {
	const events = "events: [{user: 7, time: '2020-01-01T00:00:00Z', n: 2}]"
	for text, expected := range map[string]string{
		"expr: '[sum(\"n\"), label(\"vip\")]'\ncases: [{" + events + ", labels: {vip: true}, want: [2.0, true]}]": "<nil>",
		"expr: sum('n')\ncases: [{name: odd, " + events + ", want: 3}]":                                           `r, case "odd": got 2, expected 3; sum("n") is 2`,
		"expr: sum('n')\ncases: [{" + events + "}]":                                                               "requires the keys events",
		"expr: 'true'\ncases: [{events: [{user: a}], want: true}]":                                                "event 1 was rejected",
		"exp: 'true'":  `unknown field "exp"`,
		"expr: sum(":   "line 1, column 4",
		"name: a rule": "invalid rule name",
	} {
		if got := fmt.Sprint(parseAndRunCases(t, "entity: user\nretention: 1d", text)); !strings.Contains(got, expected) {
			t.Errorf("%s\ngot %s, expected %s", text, got, expected)
		}
	}
}

func TestParseAcceptsWindowsEncodings(t *testing.T) {
	for _, textEncoding := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		text, _ := textEncoding.NewEncoder().Bytes([]byte("description: café\r\nexpr: 'true'\r\n"))
		if f, err := Parse("r.yaml", text); err != nil || f.Description != "café" {
			t.Errorf("encoding %v: got %+v, %v", textEncoding, f, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("expr: a\nparams: {n: {type: int, default: 1}}\ncases: [{events: &e [{a: 1}]}, {events: *e}]")
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := Parse("r.yaml", []byte(text)); err == nil && file.Name == "" {
			t.Error("the rule has no name")
		}
	})
}
